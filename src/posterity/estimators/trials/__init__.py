"""The density of one trial given θ and its covariates, made to be summed over many trials."""

from posterity.estimators.trials.density import TrialDensity
from posterity.estimators.trials.fitting import fit_trial_density
from posterity.estimators.trials.sums import GroupSums

__all__ = ["GroupSums", "TrialDensity", "fit_trial_density"]
