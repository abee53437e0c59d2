"""Pseudo-marginal Metropolis–Hastings, for chains in lock step whose likelihood is estimated.

A chain keeps its state's estimate until it moves. With an unbiased estimate that leaves the exact
posterior invariant (Andrieu and Roberts 2009).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.priors import Prior
from posterity.results import Pool
from posterity.samplers.mixture import StudentMixture
from posterity.samplers.weights import effective_size, resample

RUNS = 2
"""How many independent groups the particles and chains form, so that they can be compared."""


@dataclass(frozen=True, eq=False)
class Particles:
    """Weighted points of ℝᵈ, each with the data simulated there and the number of its run."""

    u: Floats
    x: Floats
    weight: Floats
    run: NDArray[np.intp]
    origin: NDArray[np.intp] | None = None
    """For the states of chains, the chain and the step at which it came there."""

    @classmethod
    def independent(cls, u: Floats, x: Floats) -> "Particles":
        """Equally weighted draws, dealt out among the runs."""
        return cls(u, x, np.ones(len(u)), np.arange(len(u)) % RUNS)

    @classmethod
    def join(cls, parts: Sequence["Particles"]) -> "Particles":
        has_origins = all(part.origin is not None for part in parts)
        names = ["u", "x", "weight", "run"] + ["origin"] * has_origins
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def __len__(self) -> int:
        return len(self.u)

    def __getitem__(self, rows: Any) -> "Particles":
        origin = None if self.origin is None else self.origin[rows]
        return Particles(self.u[rows], self.x[rows], self.weight[rows], self.run[rows], origin)

    @property
    def log_weights(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self.weight)

    @property
    def size(self) -> float:
        """The effective number of particles, if none repeats."""
        return effective_size(self.log_weights)

    def by_run(self) -> list["Particles"]:
        return [self[self.run == run] for run in range(RUNS)]

    def weighted(self, weight: Floats) -> "Particles":
        return replace(self, weight=weight)

    def distinct(self) -> "Particles":
        """The copies of each particle merged, and their weights added."""
        _, first, copy_of = np.unique(self.u, axis=0, return_index=True, return_inverse=True)
        return self[first].weighted(np.bincount(copy_of, self.weight).astype(float))

    def in_order(self, n: int, prior: Prior, rng: np.random.Generator) -> Pool | None:
        """`n` equally weighted states, chain after chain; None if these are no states of chains."""
        if self.origin is None:
            return None
        ordered = np.lexsort(self.origin.T[::-1])
        rows = ordered[np.sort(resample(self.log_weights[ordered], n, rng))]
        return Pool(prior.from_real(self.u[rows]), chain=self.origin[rows, 0])

    def resampled(self, n: int, rng: np.random.Generator) -> "Particles":
        """`n` equally weighted particles, each run's share drawn from that run alone."""
        parts = [run[resample(run.log_weights, n // RUNS, rng)] for run in self.by_run()]
        return Particles.join([part.weighted(np.ones(len(part))) for part in parts])


class Chains:
    """One chain from each of the `start` particles, whose log likelihoods are given.

    `estimate(u)` gives the log likelihoods of a batch, and the data to keep with each. A proposal
    is, with probability `jumps`, a fresh draw from the guide of the chain's run, and otherwise a
    random-walk step shaped like one of the guide's components. A known `ceiling` on the log
    likelihood spares the estimates that could not be accepted anyway.
    """

    def __init__(
        self,
        start: Particles,
        log_likelihood: Floats,
        guides: Sequence[StudentMixture],
        log_prior: Callable[[Floats], Floats],
        estimate: Callable[[Floats], tuple[Floats, Floats]],
        *,
        jumps: float,
        ceiling: float = np.inf,
    ) -> None:
        self._guides, self._log_prior, self._estimate = guides, log_prior, estimate
        self._jumps, self._ceiling = jumps, ceiling
        # The weight of a state counts the steps for which its chain has held it.
        self._origin = np.outer(np.arange(len(start)), [1, 0])
        self._now = Particles(
            start.u.copy(), start.x.copy(), np.ones(len(start)), start.run, self._origin
        )
        self._past: list[Particles] = []
        self._prior = log_prior(start.u)
        self.log_likelihood = log_likelihood.copy()
        self.moves = np.zeros(len(start), dtype=int)
        """How often each chain has moved."""
        self._steps, self._total = 1, start.u.copy()

    @property
    def states(self) -> Particles:
        """Where the chains are now, equally weighted."""
        return replace(self._now, weight=np.ones(len(self._now)), origin=None)

    def visits(self) -> Particles:
        """Every state so far, weighted by how long it was held."""
        return Particles.join([*self._past, self._now]).distinct()

    def efficiency(self) -> float:
        """The effective number of draws, from the spread between chains, over `visits().size`."""
        visits = self.visits()
        variance = np.cov(visits.u.T, aweights=visits.weight, bias=True).reshape(-1)
        variance = variance[:: visits.u.shape[1] + 1]
        between = (self._total / self._steps).var(axis=0, ddof=1)
        effective = len(self._now) * np.min(variance / np.maximum(between, 1e-300))
        return float(np.clip(effective, 1, visits.size) / visits.size)

    def step(self, rng: np.random.Generator, most: int) -> None:
        """Advance every chain, or `most` of them chosen at random while the rest wait."""
        now, n = self._now, len(self._now)
        u, log_hastings = self._propose(rng)
        prior = self._log_prior(u)
        with np.errstate(invalid="ignore"):
            slack = prior - self._prior + log_hastings + rng.exponential(size=n)
            needed = self.log_likelihood - slack
        hopeful = np.flatnonzero((needed < self._ceiling) & (rng.permutation(n) < most))
        if len(hopeful):
            values, x = self._estimate(u[hopeful])
            taken = values > needed[hopeful]
            moved = hopeful[taken]
            self._past.append(now[moved])
            now.u[moved], now.x[moved], now.weight[moved] = u[moved], x[taken], 0
            self._prior[moved], self.log_likelihood[moved] = prior[moved], values[taken]
            self.moves[moved] += 1
            self._origin[moved, 1] = self._steps
        now.weight[:] += 1
        self._steps += 1
        self._total += now.u

    def _propose(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Candidates, and ln k(u | u′) − ln k(u′ | u)."""
        here = self._now.u
        u, log_hastings = here.copy(), np.zeros(len(here))
        jumping = rng.random(len(here)) < self._jumps
        for run, guide in enumerate(self._guides):
            members = self._now.run == run
            jump, walk = np.flatnonzero(members & jumping), np.flatnonzero(members & ~jumping)
            u[jump] = guide.sample(len(jump), rng)
            back, forth = np.split(guide.log_prob(np.concatenate([here[jump], u[jump]])), 2)
            log_hastings[jump] = back - forth
            # Neither the step's shape nor its length depends on the state, so it is symmetric.
            shapes = rng.choice(len(guide.weights), len(walk), p=guide.weights)
            lengths = 1.7 / np.sqrt(guide.dim) * np.exp(0.6 * rng.standard_normal((len(walk), 1)))
            u[walk] += lengths * guide.noise(shapes, rng)
        return u, log_hastings
