"""Moved to `methods/tempered_proposal.py`."""

from posterity.methods.tempered_proposal import TemperedProposal as Region
from posterity.methods.tempered_proposal import nearest_normal, truncation_finding

__all__ = ["Region", "nearest_normal", "truncation_finding"]
