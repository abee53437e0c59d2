"""Problems, and the seeded runner that simulates them."""

from posterity.simulation.problem import Layout, Problem
from posterity.simulation.runner import Runner

__all__ = ["Layout", "Problem", "Runner"]
