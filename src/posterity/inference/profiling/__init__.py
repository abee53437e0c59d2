"""Profile likelihoods, and the confidence intervals that follow from them."""

from posterity.inference.profiling.driver import profile
from posterity.inference.profiling.profiles import Profiles

__all__ = ["Profiles", "profile"]
