"""The best parameters of a problem with a likelihood."""

from posterity.inference.fitting.driver import fit
from posterity.inference.fitting.optima import Optima

__all__ = ["Optima", "fit"]
