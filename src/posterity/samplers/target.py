"""A posterior in ℝᵈ, with a limit on the work spent on it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from posterity import progress
from posterity.arrays import Floats
from posterity.differences import Derivatives
from posterity.priors import Prior
from posterity.samplers.quadratic_model import finite
from posterity.samplers.surrogate import NeuralSurrogate, SurrogateTraining
from posterity.samplers.transport_map import TransportMap

_DIFFERENCE, _SLOPE_STEP = 1e-7, 1e-6
_MOST_VALUES = 2**22
IDLE_LANES = 3
"""The likelihoods that a batch of very few gradients wastes."""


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
        return self.prior.to_real(self.prior.sample(n, rng), rng)

    def log_prob(self, u: Floats) -> Floats:
        return self.prior.log_prob_real(u)


def posterior_log_density(
    prior: Prior, log_likelihood: Callable[[Floats], Floats], log_evidence: float, theta: Floats
) -> Floats:
    """Normalised, at rows of linear θ. The likelihood is evaluated only inside the prior."""
    values = prior.log_prob(theta)
    if (inside := values > -np.inf).any():
        values[inside] += log_likelihood(theta[inside]) - log_evidence
    return values


@dataclass(frozen=True)
class Differentiator:
    """A likelihood's derivatives by rows of linear θ, and what a row costs in likelihoods."""

    function: Callable[[Floats], Derivatives]
    cost: float
    rougher: tuple["Differentiator", ...] = ()
    """Ever cheaper ones, of the same likelihood less accurately solved."""


@dataclass
class Target:
    """Prior times likelihood. `log_likelihood` takes rows of linear θ, all inside the prior.

    It may have its `own_gradient`, and derivatives with a `gauss_newton` matrix. Both may be rough.
    """

    prior: Prior
    log_likelihood: Callable[[Floats], Floats]
    limit: float = np.inf
    deadline: float | None = None
    own_gradient: Differentiator | None = None
    gauss_newton: Differentiator | None = None
    training: SurrogateTraining | None = None
    counterparts: Sequence[Sequence[int]] = ()
    """As an `Objective` has them."""
    surrogate: NeuralSurrogate | None = None
    """While there is one, it answers for `with_gradient`."""
    owed: float = 0.0
    """The fraction of a likelihood that its work has not yet been charged."""
    roughness: int = 0
    """0 for `own_gradient` itself, and k for the k-th of its rougher ones."""
    spent: int = 0
    cut_short: bool = False
    """Whether any refusal was for want of time."""

    def __call__(self, u: Floats) -> Floats:
        """The unnormalised log density of u; never NaN."""
        self.spend(len(u))
        density = np.full(len(u), -np.inf)
        rows = np.flatnonzero(np.isfinite(u).all(axis=1))
        theta, log_prior = self.prior.from_real(u[rows]), self.prior.log_prob_real(u[rows])
        inside = np.isfinite(log_prior) & np.isfinite(theta).all(axis=1)
        if inside.any():
            density[rows[inside]] = log_prior[inside] + self.log_likelihood(theta[inside])
        return np.where(np.isfinite(density), density, -np.inf)

    @property
    def gradient_cost(self) -> float:
        """In likelihoods."""
        if self.surrogate:
            return self.surrogate.cost
        return self.prior.dim + 1 if self._own_gradient is None else self._own_gradient.cost

    @property
    def least_gradient_cost(self) -> float:
        return replace(self, roughness=self.most_roughness).gradient_cost

    @property
    def _own_gradient(self) -> Differentiator | None:
        """The chain rule below needs independent parameters."""
        if self.own_gradient is None or not self.prior.marginals:
            return None
        return (self.own_gradient, *self.own_gradient.rougher)[self.roughness]

    @property
    def most_roughness(self) -> int:
        return 0 if self.own_gradient is None else len(self.own_gradient.rougher)

    def gradient(self, w: Floats, box: TransportMap) -> Floats:
        return self.with_gradient(w, box)[1]

    @np.errstate(invalid="ignore", over="ignore")
    def with_gradient(self, w: Floats, box: TransportMap) -> tuple[Floats, Floats]:
        """The log density of w, the coordinates of a map without shears, and its gradient.

        Both are as rough as `own_gradient` is. A failure is −∞ and zeros.
        """
        if box.warp:
            x, log_slopes, bends = box.warp.inverse(w)
            density, gradient = self.with_gradient(x, replace(box, warp=None))
            density = np.fmax(density - log_slopes.sum(axis=1), -np.inf)
            return density, finite((gradient - bends) * np.exp(-log_slopes))
        if self.surrogate:
            return self._by_surrogate(self.surrogate, w, box)
        density, gradient, u = np.full(len(w), -np.inf), np.zeros(w.shape), box.inverse(w)
        rows = np.flatnonzero(np.isfinite(u).all(axis=1))
        size = max(_MOST_VALUES // w.shape[1] ** 2, 1)
        for block in (rows[start : start + size] for start in range(0, len(rows), size)):
            if self._own_gradient is None:
                density[block], gradient[block] = self._by_differences(w[block], box)
            else:
                density[block], gradient[block] = self._by_chain_rule(u[block], box)
        return np.fmax(density, -np.inf), finite(gradient)

    def gauss_newton_terms(self, u: Floats, box: TransportMap) -> tuple[Floats, Floats]:
        """The likelihood's gradient and Gauss–Newton matrix in the box. Zero at a failure."""
        assert self.gauss_newton is not None
        (_, gradients, matrices), slopes = self._differentiate(self.gauss_newton, u, box)
        assert matrices is not None
        return finite(gradients * slopes), finite(matrices * slopes[:, None] * slopes[:, :, None])

    def report(self, state: str) -> None:
        progress.report(f"After {self.spent:,} likelihoods, {state}.")

    def _by_surrogate(
        self, surrogate: NeuralSurrogate, w: Floats, box: TransportMap
    ) -> tuple[Floats, Floats]:
        whole, self.owed = divmod(self.owed + len(w) * surrogate.cost, 1)
        self.spend(int(whole))
        density, gradient, unknown = surrogate.with_gradient(w)
        if unknown.any():
            self.spend(IDLE_LANES)
            with self.guided_by(None):
                density[unknown], gradient[unknown] = self.with_gradient(w[unknown], box)
        return np.fmax(density, -np.inf), finite(gradient)

    def _by_chain_rule(self, u: Floats, box: TransportMap) -> tuple[Floats, Floats]:
        """The prior is a standard normal in u, and flat in a box."""
        assert self._own_gradient is not None
        found, slopes = self._differentiate(self._own_gradient, u, box)
        free = u * ~box.boxed
        log_prior = np.log(box.spread).sum() - np.sum(~box.boxed) * np.log(2 * np.pi) / 2
        log_prior -= np.square(free).sum(axis=1) / 2
        return found.log_likelihood + log_prior, found.gradient * slopes - free * box.spread

    def _differentiate(
        self, by: Differentiator, u: Floats, box: TransportMap
    ) -> tuple[Derivatives, Floats]:
        """Derivatives by θ, and each dθ/dw, for independent parameters."""
        self.spend(math.ceil(len(u) * by.cost))
        step = -np.copysign(_SLOPE_STEP, u)
        theta, beside = self.prior.from_real(np.stack([u, u + step]))
        return by.function(theta), (beside - theta) / step * box.slopes(u)

    def _by_differences(self, w: Floats, box: TransportMap) -> tuple[Floats, Floats]:
        dim = w.shape[1]
        inward = np.where(w > 0, -_DIFFERENCE, _DIFFERENCE)
        u = box.inverse((w[:, None] + inward[:, None] * np.eye(dim + 1, dim, -1)).reshape(-1, dim))
        values = (self(u) - box.log_jacobian(u)).reshape(-1, dim + 1)
        return values[:, 0], (values[:, 1:] - values[:, :1]) / inward

    @contextmanager
    def guided_by(self, surrogate: NeuralSurrogate | None) -> Iterator[None]:
        """For a while, `with_gradient` is this surrogate's, if there is one."""
        before, self.surrogate = self.surrogate, surrogate
        try:
            yield
        finally:
            self.surrogate = before

    @contextmanager
    def within(self, share: float) -> Iterator[None]:
        """For a while, allow only this share of the limit, and of the time that is left."""
        limit, deadline = self.limit, self.deadline
        self.limit *= (share := min(share, 1))
        if deadline is not None:
            self.deadline = deadline - (1 - share) * max(deadline - time.monotonic(), 0)
        try:
            yield
        finally:
            self.limit, self.deadline = limit, deadline

    def spend(self, count: int) -> None:
        late = self.deadline is not None and time.monotonic() > self.deadline
        if late or self.spent + count > self.limit:
            self.cut_short |= late
            raise Exhausted
        self.spent += count
