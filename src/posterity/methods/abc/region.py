"""The datasets that count as close to the observation: a region that only ever narrows."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats, failed_rows
from posterity.errors import InputError
from posterity.methods.abc.summaries import Learned, Scaled, Summary
from posterity.samplers.pseudo_marginal import RUNS, Particles

FEWEST = 5
"""A run is never left with fewer particles."""
_SPARED = 8
_SCALED_ON = 1000
_LEARNED_ON = 1000


@dataclass(eq=False)
class Ball:
    summary: Summary
    radius: float
    generation: int
    last_needed: int
    """The latest generation in which it rejected a dataset that all newer balls accepted."""


@dataclass(eq=False)
class Region:
    """An intersection of balls around the observation, each in its own distance (Prangle 2017).

    Every narrowing refits the distance to the latest `memory` rejected simulations. Accepted ones
    would flatter a learned summary, and so make the posterior too narrow. With a `floor`, the
    distance is the plain Euclidean one, and the tolerance stops there.
    """

    learned: bool
    memory: int
    floor: float | None = None
    balls: list[Ball] = field(default_factory=list)
    _rejected: list[Particles] = field(default_factory=list)

    @property
    def summary(self) -> Summary:
        return self.balls[-1].summary

    @property
    def tolerance(self) -> float:
        return self.balls[-1].radius if self.balls else np.inf

    @property
    def is_narrowest(self) -> bool:
        return self.tolerance <= (self.floor or 0)

    def remember(self, particles: Particles) -> None:
        """Keep simulations that will never be accepted, to fit distances to."""
        self._rejected.append(particles[~failed_rows(particles.x)][-self.memory :])
        while sum(map(len, self._rejected[1:])) >= self.memory:
            del self._rejected[0]

    def accepts(self, particles: Particles) -> NDArray[np.bool_]:
        """Which particles lie inside. The others are remembered."""
        rows = np.flatnonzero(~failed_rows(particles.x))
        for ball in reversed(self.balls):
            if not len(rows):
                break
            near = distances(ball.summary(particles.x[rows])) <= ball.radius
            if not near.all():
                rows, ball.last_needed = rows[near], self.balls[-1].generation
        inside = np.zeros(len(particles), dtype=bool)
        inside[rows] = True
        self.remember(particles[~inside])
        return inside

    def narrow(self, particles: Particles, share: float) -> Particles:
        """Add the ball that holds about this share of each run, and return what it holds."""
        summary = self.refit(particles)
        distance = distances(summary(particles.x))
        tolerance = max(_quantile(distance, particles.run, share), self.floor or 0)
        now = self.balls[-1].generation + 1 if self.balls else 0
        # Testing every ball would cost the square of the generations. Idle ones go, but for a few
        # that keep out far datasets, which a local summary may take for near ones.
        self.balls = [
            b for b in self.balls if now - b.last_needed < 3 or b.generation % _SPARED == 0
        ]
        self.balls.append(Ball(summary, tolerance, now, now))
        self.remember(particles[distance > tolerance])
        return particles[distance <= tolerance]

    def refit(self, particles: Particles) -> Summary:
        """The summary that suits the latest simulations."""
        if self.floor is not None:
            return _unscaled
        seen = Particles.join([particles[:0], *self._rejected])[-self.memory :]
        if self.learned and len(seen) >= 2 * FEWEST + particles.u.shape[1]:
            if self.balls:
                # A linear fit is best where it is local.
                order = np.argsort(distances(self.summary(seen.x)))
                seen = seen[order[: max(len(seen) // 4, _LEARNED_ON)]]
            return Learned.fit(seen.u, seen.x)
        return Scaled.fit(np.vstack([particles.x[:_SCALED_ON], seen.x[-_SCALED_ON:]]))


def _unscaled(x: Floats) -> Floats:
    return x


def distances(summaries: Floats) -> Floats:
    """From the observation; infinite where a value is missing and cannot be compared."""
    distance = np.sqrt(np.einsum("nk,nk->n", summaries, summaries))
    return np.where(np.isnan(distance), np.inf, distance)


def _quantile(distance: Floats, run: NDArray[np.intp], share: float) -> float:
    """The distance within which every run has this share, or the next one down if ties spoil it."""
    ordered = [np.sort(distance[run == each]) for each in range(RUNS)]

    def within(share: float) -> float:
        return max(own[min(max(round(share * len(own)), FEWEST), len(own)) - 1] for own in ordered)

    tolerance = within(share)
    spoilt = np.mean(distance <= tolerance) > (1 + share) / 2 or np.isinf(tolerance)
    if spoilt and within(share / 5) < tolerance:
        return float(distance[distance < tolerance].max())
    return float(tolerance)


def sift(
    draw: Callable[[int], Particles], region: Region, n: int, batch: int, stop: Callable[[], bool]
) -> list[Particles]:
    """What the region accepts of `n` draws, made a batch at a time until `stop` says so."""
    kept = []
    for start in range(0, n, batch):
        particles = draw(min(batch, n - start))
        kept.append(particles[region.accepts(particles)])
        if stop():
            break
    return kept


def dealt(parts: list[Particles]) -> Particles:
    """Independent draws, shared equally among the runs. Too few are an error."""
    joined = Particles.join(parts)
    if len(joined) < RUNS * FEWEST:
        raise InputError(
            f"only {len(joined)} of the datasets simulated from the prior succeeded, too few to "
            "start from; check the simulator and the prior, or raise simulations"
        )
    return Particles.independent(joined.u, joined.x)
