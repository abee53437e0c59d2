"""Fixed features that suit the structure of a dataset, and their reduction to a few summaries."""

from posterity.estimators.structures.bank import Bank
from posterity.estimators.structures.catalogue import bank_for
from posterity.simulation.structure import possible_structures

__all__ = ["Bank", "bank_for", "possible_structures"]
