"""The simulation store, and the decision whether what it holds is still current."""

from posterity.simulation.store.store import Store

__all__ = ["Store"]
