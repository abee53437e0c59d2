"""What stands behind a posterior: an estimator at one observation, or a pool of draws."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from posterity.archive import TRANSIENT, storable
from posterity.arrays import Floats, Seed, generator
from posterity.errors import InputError, UnsupportedError

SUPERCHAINS = 4


class Distribution(Protocol):
    """A distribution over θ, on the linear scale. A `Prior` is one."""

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        """(n, d) draws, equally weighted and without repeats."""

    def log_prob(self, theta: ArrayLike) -> Floats:
        """The normalised log density. Raises `UnsupportedError` where there is none."""


@runtime_checkable
class Conditional(Protocol):
    """q(θ | x), cheap to ask about any x."""

    def sample(self, x: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        """(m, n, d) draws for m datasets."""

    def log_prob(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """ln q(θ | x) for paired rows, or for many θ and one dataset.

        Raises `UnsupportedError` where there is no density.
        """


@storable("conditioned")
@dataclass(frozen=True, eq=False)
class Conditioned:
    """A conditional distribution at one dataset."""

    conditional: Conditional
    x: Floats

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        return self.conditional.sample(self.x[None], n, seed=seed)[0]

    def log_prob(self, theta: ArrayLike) -> Floats:
        return self.conditional.log_prob(theta, self.x[None])


def superchains(draws: NDArray[Any]) -> NDArray[Any]:
    """Draws in their order, chain after chain, cut into (`SUPERCHAINS`, draws, ...)."""
    return draws[: len(draws) // SUPERCHAINS * SUPERCHAINS].reshape(
        SUPERCHAINS, -1, *draws.shape[1:]
    )


@storable("pool")
@dataclass(frozen=True, eq=False)
class Pool:
    """Distinct, equally weighted draws from a sampler.

    While the problem is at hand, `draw_more` continues the sampler and `density` gives the
    normalised log density. A saved pool keeps only its draws.
    """

    theta: Floats
    draw_more: Callable[[int, np.random.Generator], Floats] | None = field(
        default=None, metadata=TRANSIENT
    )
    density: Callable[[Floats], Floats] | None = field(default=None, metadata=TRANSIENT)
    chain: NDArray[np.intp] | None = None
    """The chain of each draw, if they are in their order, chain after chain."""

    def in_order(self, n: int, seed: Seed = 0) -> tuple[Floats, NDArray[np.intp]]:
        """The draws of `sample` in their order, and their chains.

        If it holds fewer than `n`, each is repeated in its place, so that the effective size holds.
        """
        assert self.chain is not None
        held = len(self.theta)
        rows = np.arange(n) * held // n if n > held else generator(seed).choice(held, n, False)
        return self.theta[np.sort(rows)], self.chain[np.sort(rows)]

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        rng, held = generator(seed), len(self.theta)
        if n <= held:
            return self.theta[rng.choice(held, n, replace=False)]
        if self.draw_more is None:
            raise InputError(f"n is {n:,}, but this posterior holds {held:,} distinct draws")
        return rng.permutation(np.concatenate([self.theta, self.draw_more(n - held, rng)]))

    def log_prob(self, theta: ArrayLike) -> Floats:
        if self.density is None:
            raise UnsupportedError("this posterior is a set of draws, and has no density")
        return self.density(np.asarray(theta, dtype=np.float64))


def sample_up_to(distribution: Distribution, n: int, seed: Seed = 0) -> Floats:
    """n draws, or all that a pool holds if it was loaded from a file and can make no more."""
    if isinstance(distribution, Pool) and distribution.draw_more is None:
        n = min(n, len(distribution.theta))
    return distribution.sample(n, seed=seed)
