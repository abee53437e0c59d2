"""Posteriors and verdicts, as plain values."""

from posterity.results.distributions import Conditional, Conditioned, Distribution, Pool
from posterity.results.fit import Fit, Learning
from posterity.results.posterior import DRAWS, Posterior
from posterity.results.scope import Scope
from posterity.results.verdict import CUT_SHORT, Finding, Status, Subject, Verdict

__all__ = [
    "CUT_SHORT",
    "DRAWS",
    "Conditional",
    "Conditioned",
    "Distribution",
    "Finding",
    "Fit",
    "Learning",
    "Pool",
    "Posterior",
    "Scope",
    "Status",
    "Subject",
    "Verdict",
]
