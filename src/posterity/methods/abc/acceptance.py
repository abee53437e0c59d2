"""ABC's acceptance region, with a distance that adapts in every generation (Prangle 2017).

Generation t accepts x if dᵢ(x) ≤ εᵢ for every i ≤ t. So the regions are nested, although each
distance dᵢ(x) = ‖sᵢ(x)‖ has summaries sᵢ of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats, failed_rows
from posterity.distance import norms
from posterity.methods.abc.runs import FEWEST_IN_RUN, RUNS
from posterity.methods.abc.summaries import Learned, Scaled, Summary
from posterity.samplers.particles import Particles


@dataclass(frozen=True)
class AcceptanceSettings:
    idle_generations: int = 3
    """A criterion that has rejected nothing for this long is dropped, or the cost is quadratic."""
    kept_every: int = 8
    """But these stay, to keep out far datasets that a local summary may take for near ones."""
    scaled_on: int = 1000
    """Accepted datasets, and as many rejected, which fix each scale to about 3%."""
    learned_on: int = 1000
    """The fewest datasets to regress on: a few for each regressor."""
    learned_share: float = 0.25
    """Beyond those, only the nearest are regressed on, since a linear fit is best when local."""


SETTINGS = AcceptanceSettings()


@dataclass(eq=False)
class Criterion:
    """One generation's condition, ‖summary(x)‖ ≤ tolerance."""

    summary: Summary
    tolerance: float
    generation: int
    last_needed: int
    """The latest generation in which it rejected a dataset that all newer criteria accepted."""


@dataclass(eq=False)
class AcceptanceRegion:
    """Summaries are fitted to the latest `memory` rejected datasets, and may be `learned`.

    Accepted ones would flatter a learned summary, and so make the posterior too narrow. With a
    `floor`, the distance is the plain Euclidean one, and the tolerance stops there.
    """

    learned: bool
    memory: int
    floor: float | None = None
    targets: Callable[[Floats], Floats] = np.asarray
    """From u to what learned summaries predict."""
    criteria: list[Criterion] = field(default_factory=list)
    _rejected: list[Particles] = field(default_factory=list)

    @property
    def summary(self) -> Summary:
        return self.criteria[-1].summary

    @property
    def tolerance(self) -> float:
        return self.criteria[-1].tolerance if self.criteria else np.inf

    @property
    def is_narrowest(self) -> bool:
        return self.tolerance <= (self.floor or 0)

    def remember(self, particles: Particles) -> None:
        """Keep simulations that will never be accepted, to fit summaries to."""
        self._rejected.append(particles[np.flatnonzero(~failed_rows(particles.x))[-self.memory :]])
        while sum(map(len, self._rejected[1:])) >= self.memory:
            del self._rejected[0]

    def remembered(self, like: Particles) -> tuple[Floats, Floats]:
        """Their u and x, which may have no rows."""
        seen = Particles.join([like[:0], *self._rejected])
        return seen.u[-self.memory :], seen.x[-self.memory :]

    def accepts(self, particles: Particles) -> NDArray[np.bool_]:
        """Which particles lie inside. The others are remembered."""
        rows = np.flatnonzero(~failed_rows(particles.x))
        for each in reversed(self.criteria):
            if not len(rows):
                break
            near = norms(each.summary(particles.x[rows])) <= each.tolerance
            if not near.all():
                rows, each.last_needed = rows[near], self.criteria[-1].generation
        inside = np.zeros(len(particles), dtype=bool)
        inside[rows] = True
        self.remember(particles[~inside])
        return inside

    def narrow(self, particles: Particles, share: float) -> NDArray[np.bool_]:
        """Add the criterion that about this share of each run meets, and say which particles do."""
        summary = self.refit(particles)
        distances = norms(summary(particles.x))
        tolerance = max(_quantile(distances, particles.chain % RUNS, share), self.floor or 0)
        now = self.criteria[-1].generation + 1 if self.criteria else 0
        self.criteria = [
            each
            for each in self.criteria
            if now - each.last_needed < SETTINGS.idle_generations
            or each.generation % SETTINGS.kept_every == 0
        ]
        self.criteria.append(Criterion(summary, tolerance, now, now))
        self.remember(particles[distances > tolerance])
        return distances <= tolerance

    def refit(self, particles: Particles, all_near: bool = False) -> Summary:
        """The summary that suits the latest simulations, or the nearest if they are not all so."""
        if self.floor is not None:
            return _unscaled
        u, x = self.remembered(particles)
        if self.learned and len(u) >= 2 * FEWEST_IN_RUN + u.shape[1]:
            if self.criteria and not all_near:
                count = max(int(SETTINGS.learned_share * len(u)), SETTINGS.learned_on)
                nearest = np.argsort(norms(self.summary(x)))[:count]
                u, x = u[nearest], x[nearest]
            return Learned.fit(self.targets(u), x)
        return Scaled.fit(np.vstack([particles.x[: SETTINGS.scaled_on], x[-SETTINGS.scaled_on :]]))


def _unscaled(x: Floats) -> Floats:
    return x


def _quantile(distances: Floats, run: NDArray[np.intp], share: float) -> float:
    """The distance within which every run has this share.

    Where ties at that distance would keep far more, it is the next one down, unless that keeps
    under a fifth of the share.
    """
    ordered = [np.sort(distances[run == each]) for each in range(RUNS)]

    def within(share: float) -> float:
        counts = (min(max(round(share * len(own)), FEWEST_IN_RUN), len(own)) for own in ordered)
        return max(own[count - 1] for own, count in zip(ordered, counts, strict=True))

    tolerance = within(share)
    is_tied = np.mean(distances <= tolerance) > (1 + share) / 2 or np.isinf(tolerance)
    if is_tied and within(share / 5) < tolerance:
        return float(distances[distances < tolerance].max())
    return float(tolerance)
