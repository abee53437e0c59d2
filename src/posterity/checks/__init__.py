"""Checks for any posterior, ours or another tool's, and the verdict that follows from them."""

from posterity.checks.budget import default_check_simulations
from posterity.checks.calibration import FEWEST_CASES as FEWEST_CASES
from posterity.checks.checking import check
from posterity.checks.classifier import bagged_probabilities as bagged_probabilities
from posterity.checks.correction import importance_correct
from posterity.checks.judging import judge
from posterity.checks.judging import stamp as stamp
from posterity.checks.local import LocalCalibration, hpd_values, local_calibration, pit_values
from posterity.checks.modes import with_modes as with_modes
from posterity.checks.neighbours import typicality_finding as typicality_finding
from posterity.checks.recalibration import Recalibrated, recalibrate
from posterity.checks.surrogates import emulator_calibration, joint_calibration, ratio_calibration
from posterity.checks.two_sample import LocalTest, c2st, local_c2st
from posterity.checks.validation import Validation, validate

__all__ = [
    "LocalCalibration",
    "LocalTest",
    "Recalibrated",
    "Validation",
    "c2st",
    "check",
    "default_check_simulations",
    "emulator_calibration",
    "hpd_values",
    "importance_correct",
    "joint_calibration",
    "judge",
    "local_c2st",
    "local_calibration",
    "pit_values",
    "ratio_calibration",
    "recalibrate",
    "validate",
]
