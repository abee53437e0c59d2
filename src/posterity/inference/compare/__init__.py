"""`compare`: several methods and estimators on the same simulations, ranked."""

from posterity.inference.compare.candidates import combinations
from posterity.inference.compare.ranking import (
    DEFAULT_CANDIDATES,
    DEFAULT_SCORES,
    Comparison,
    compare,
)

__all__ = ["DEFAULT_CANDIDATES", "DEFAULT_SCORES", "Comparison", "combinations", "compare"]
