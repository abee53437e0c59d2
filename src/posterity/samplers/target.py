"""A posterior in ℝᵈ, with a limit on the work spent on it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from posterity.arrays import Floats
from posterity.priors import Prior


class Source(Protocol):
    """A normalised distribution on ℝᵈ from which a sampler can start."""

    def sample(self, n: int, rng: np.random.Generator) -> Floats: ...
    def log_prob(self, u: Floats) -> Floats: ...


class Exhausted(Exception):
    """The evaluations or the time have run out."""


@dataclass(frozen=True)
class RealPrior:
    """The prior as a `Source`."""

    prior: Prior

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self.prior.to_real(self.prior.sample(n, rng))

    def log_prob(self, u: Floats) -> Floats:
        return self.prior.log_prob_real(u)


@dataclass
class Target:
    """Prior times likelihood. `log_likelihood` takes rows of linear θ, all inside the prior.

    `misfit` is as `Problem.misfit_job` describes it. Its rows count as evaluations too.
    """

    prior: Prior
    log_likelihood: Callable[[Floats], Floats]
    limit: float = np.inf
    deadline: float | None = None
    misfit: Callable[[Floats], Floats] | None = None
    spent: int = 0
    refusals: int = 0
    cut_short: bool = False
    """Whether any refusal was for want of time."""

    def __call__(self, u: Floats) -> Floats:
        """The unnormalised log density of u; never NaN."""
        self._spend(len(u))
        density = np.full(len(u), -np.inf)
        rows = np.flatnonzero(np.isfinite(u).all(axis=1))
        theta, log_prior = self.prior.from_real(u[rows]), self.prior.log_prob_real(u[rows])
        inside = np.isfinite(log_prior) & np.isfinite(theta).all(axis=1)
        if inside.any():
            density[rows[inside]] = log_prior[inside] + self.log_likelihood(theta[inside])
        return np.where(np.isfinite(density), density, -np.inf)

    def terms(self, u: Floats) -> Floats:
        """For each u, its rough log density, and then the residuals and log scales behind it."""
        assert self.misfit is not None
        self._spend(len(u))
        terms = self.misfit(self.prior.from_real(u))
        terms[:, 0] += self.prior.log_prob_real(u)
        return terms

    @contextmanager
    def within(self, share: float) -> Iterator[None]:
        """For a while, allow only this share of the limit, and of the time that is left."""
        limit, deadline = self.limit, self.deadline
        self.limit *= share
        if deadline is not None:
            self.deadline = deadline - (1 - share) * max(deadline - time.monotonic(), 0)
        try:
            yield
        finally:
            self.limit, self.deadline = limit, deadline

    def _spend(self, count: int) -> None:
        late = self.deadline is not None and time.monotonic() > self.deadline
        if late or self.spent + count > self.limit:
            self.refusals += 1
            self.cut_short |= late
            raise Exhausted
        self.spent += count
