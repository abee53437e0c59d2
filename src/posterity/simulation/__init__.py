"""Problems, and the seeded runner that simulates them."""

from posterity.simulation.problem import Layout, Problem
from posterity.simulation.runner import Runner
from posterity.simulation.shards import Shards
from posterity.simulation.store import Store

__all__ = ["Layout", "Problem", "Runner", "Shards", "Store"]
