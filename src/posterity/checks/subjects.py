"""Whatever a user may bring to be checked, as a `Conditional` and pairs of arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, Seed, as_floats, failed_rows, generator
from posterity.errors import InputError, UnsupportedError
from posterity.results import Conditional


@dataclass(frozen=True, eq=False)
class Sampled:
    """A posterior known only through a function (x, n, rng) -> (n, d) draws."""

    function: Callable[[Floats, int, np.random.Generator], ArrayLike]

    def sample(self, x: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        rng = generator(seed)
        return np.stack([self._draws(each, n, rng) for each in np.asarray(x)])

    def _draws(self, x: Floats, n: int, rng: np.random.Generator) -> Floats:
        draws = as_floats(self.function(x.copy(), n, rng), "what the posterior returns")
        if draws.ndim not in (1, 2) or len(draws) != n:
            raise InputError(
                f"the posterior returned shape {draws.shape} for n={n}; it must be (n, parameters)"
            )
        return draws.reshape(n, -1)

    def log_prob(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        raise UnsupportedError("this posterior has no density")


@dataclass(frozen=True, eq=False)
class Saved:
    """Draws for each test case, whose number stands in for its data."""

    draws: Floats

    def sample(self, x: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        """Evenly spaced draws, which thins a Markov chain as far as it can be."""
        spaced = np.linspace(0, self.draws.shape[1] - 1, n).astype(np.intp)
        return self.draws[np.asarray(x, np.intp).reshape(-1, 1), spaced]

    def log_prob(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        raise UnsupportedError("saved draws have no density")


def as_conditional(posterior: Any) -> Conditional:
    """An estimator as it is, and a function (x, n, rng) wrapped."""
    if isinstance(posterior, Conditional):
        return posterior
    if callable(posterior):
        return Sampled(posterior)
    raise InputError(
        f"cannot draw from a {type(posterior).__name__}: give a fitted estimator, or a function "
        "(x, n, rng) that returns n draws"
    )


def as_pairs(theta: ArrayLike, x: ArrayLike) -> tuple[Floats, Floats]:
    """θ as (m, d) and x with m rows of at least one axis each."""
    theta, x = as_floats(theta, "theta"), as_floats(x, "x")
    if theta.ndim not in (1, 2) or x.ndim == 0 or len(theta) != len(x) or not theta.size * x.size:
        raise InputError(
            f"pairs need one row of theta for each row of x; got shapes {theta.shape} and {x.shape}"
        )
    theta = theta.reshape(len(theta), -1)
    if not np.isfinite(theta).all():
        raise InputError(f"theta is not finite in row {np.isfinite(theta).all(axis=1).argmin()}")
    return theta, x[:, None] if x.ndim == 1 else x


def usable_pairs(theta: ArrayLike, x: ArrayLike) -> tuple[Floats, Floats]:
    """`as_pairs`, without the failed simulations."""
    theta, x = as_pairs(theta, x)
    return theta[~failed_rows(x)], x[~failed_rows(x)]


def as_names(names: Sequence[str] | None, dim: int) -> tuple[str, ...]:
    if names is None:
        return tuple(f"parameter {index + 1}" for index in range(dim))
    if isinstance(names, str) or len(names) != dim:
        raise InputError(f"names must hold one name for each of the {dim} parameters, not {names}")
    return tuple(map(str, names))
