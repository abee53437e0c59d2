"""Posteriors and verdicts, as plain values."""

from posterity.results.distributions import Conditional, Conditioned, Distribution, Pool
from posterity.results.fit import Fit
from posterity.results.posterior import DRAWS, Posterior
from posterity.results.verdict import Finding, Status, Verdict

__all__ = [
    "DRAWS",
    "Conditional",
    "Conditioned",
    "Distribution",
    "Finding",
    "Fit",
    "Pool",
    "Posterior",
    "Status",
    "Verdict",
]
