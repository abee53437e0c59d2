"""The constants of `carl`."""

from dataclasses import dataclass
from typing import final


@final
@dataclass(frozen=True)
class CarlSettings:
    contrasts: int = 8
    """Other datasets that each θ is scored with, so that their class adds little noise."""
    most_fresh: int = 20_000
    """Simulations for calibration. A curve on the line needs no more."""
    most_profiled: int = 5
    """Parameters, for intervals in the run's record: each is a search over all the others."""

    cells: int = 256
    """Scores are counted in cells of equal mass, so that a fit's cost ignores their number."""
    bins: int = 16
    """The resolution of the histogram and the kernel."""
    freedoms: tuple[float, ...] = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
    """Prior standard deviations of the offsets: from trusting the score to replacing it."""
    anchor_counts: tuple[int, ...] = (1, 4, 16)
    fewest_for_anchor: int = 200
    """How many curves are tried over parameter space, each with at least so many pairs."""
    folds: int = 4
    """Of the cross-validation that chooses among both."""
    newton_steps: int = 30
    """A bound; the logistic fits are convex, and converge sooner."""

    prior_draws: int = 20_000
    """Their range bounds the search for a maximum, for an unbounded prior too."""
    scan: int = 64
    most_starts: int = 8
    """The likelihood is scanned at `scan` d² of them, and the best 2d start a search."""
    iterations: int = 15
    """For each parameter. A longer search only chases the network's rounding errors."""
    stretch: float = 10.0
    """The search's unit, in prior sds. Finite differences would otherwise drown in rounding."""


CARL = CarlSettings()
