"""Checks for any posterior, ours or another tool's, and the verdict that follows from them.

The names that `__all__` lacks are for the library's other packages, not for users.
"""

from posterity.checks import ecdf_bands as ecdf_bands
from posterity.checks.budget import default_check_simulations
from posterity.checks.censoring import is_censored as is_censored
from posterity.checks.checking import check
from posterity.checks.checking import is_for_data_of as is_for_data_of
from posterity.checks.classifier import bagged_probabilities as bagged_probabilities
from posterity.checks.combinations import constant_combinations as constant_combinations
from posterity.checks.contrasts import Contrasts as Contrasts
from posterity.checks.contrasts import SetsLikelihood as SetsLikelihood
from posterity.checks.cross_validation import can_cross_validate as can_cross_validate
from posterity.checks.cross_validation import cross_validated as cross_validated
from posterity.checks.identifiability import DETERMINED as DETERMINED
from posterity.checks.identifiability import with_combinations as with_combinations
from posterity.checks.identifiability import words_by_sides as words_by_sides
from posterity.checks.importance_correction import importance_correct
from posterity.checks.judging import judge
from posterity.checks.judging import stamp as stamp
from posterity.checks.judging import with_notes as with_notes
from posterity.checks.local_coverage import (
    LocalCalibration,
    hpd_values,
    local_calibration,
    pit_values,
)
from posterity.checks.misspecification import typicality_finding as typicality_finding
from posterity.checks.multimodality import find_modes as find_modes
from posterity.checks.predictive import BAND_LEVELS as BAND_LEVELS
from posterity.checks.prior_influence import contraction as contraction
from posterity.checks.prior_influence import identifiability_words as identifiability_words
from posterity.checks.recalibration import Recalibrated, recalibrate
from posterity.checks.sbc import FEWEST_CASES as FEWEST_CASES
from posterity.checks.summed_error import SUMMED as SUMMED
from posterity.checks.summed_error import SummedError as SummedError
from posterity.checks.summed_error import cases_at_posterior as cases_at_posterior
from posterity.checks.summed_error import measured_at_posterior as measured_at_posterior
from posterity.checks.summed_error import measured_over_prior as measured_over_prior
from posterity.checks.summed_error import mode_doubts as mode_doubts
from posterity.checks.summed_error import set_by_set as set_by_set
from posterity.checks.surrogates import emulator_calibration, joint_calibration, ratio_calibration
from posterity.checks.trial_fit import TRIAL_FIT as TRIAL_FIT
from posterity.checks.trial_fit import trial_fit_finding as trial_fit_finding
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
