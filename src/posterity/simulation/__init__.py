"""Problems, and the seeded runner that simulates them."""

from posterity.simulation.problem import Problem
from posterity.simulation.runner import Runner
from posterity.simulation.shards import Shards
from posterity.simulation.spec import Layout, ProblemSpec
from posterity.simulation.store import Store

__all__ = ["Layout", "Problem", "ProblemSpec", "Runner", "Shards", "Store"]
