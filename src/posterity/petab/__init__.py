"""PEtab problems, versions 1 and 2, read into one internal form and compiled."""

from posterity.petab.loading import load
from posterity.petab.measurements import read_observation
from posterity.petab.problem import PetabProblem

__all__ = ["PetabProblem", "load", "read_observation"]
