"""PEtab problems, versions 1 and 2, read into one internal form and compiled."""

from posterity.petab.loading import load, unbundle
from posterity.petab.problem import PetabProblem

__all__ = ["PetabProblem", "load", "unbundle"]
