"""Conditional density estimators: any density, any mapping, any proper score, one training loop."""

from posterity.checkpointing import checkpointing
from posterity.estimators import densities, mappings, scores
from posterity.estimators.emulator import Emulator
from posterity.estimators.estimator import Estimator
from posterity.estimators.fitted import Fitted, Wrapper
from posterity.estimators.layers import Fixed
from posterity.estimators.network import Network, Scored
from posterity.estimators.queries import ScaledDensity
from posterity.estimators.ratio_classifier import RatioClassifier
from posterity.estimators.schedule import History, Training
from posterity.estimators.training import train

__all__ = [
    "Emulator",
    "Estimator",
    "Fitted",
    "Fixed",
    "History",
    "Network",
    "RatioClassifier",
    "ScaledDensity",
    "Scored",
    "Training",
    "Wrapper",
    "checkpointing",
    "densities",
    "mappings",
    "scores",
    "train",
]
