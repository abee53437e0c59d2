"""What training minimises."""

from posterity.estimators.scores.base import Score, Sum
from posterity.estimators.scores.of_density import Hyvarinen, Log, Power, Quadratic, Spherical
from posterity.estimators.scores.of_draws import Energy, Kernel, Variogram
from posterity.estimators.scores.of_quantiles import CRPS, DawidSebastiani, Interval, Pinball
from posterity.estimators.scores.of_ratios import GeneralizedKL, Logistic
from posterity.estimators.scores.velocity import Velocity

__all__ = [
    "CRPS",
    "DawidSebastiani",
    "Energy",
    "GeneralizedKL",
    "Hyvarinen",
    "Interval",
    "Kernel",
    "Log",
    "Logistic",
    "Pinball",
    "Power",
    "Quadratic",
    "Score",
    "Spherical",
    "Sum",
    "Variogram",
    "Velocity",
]
