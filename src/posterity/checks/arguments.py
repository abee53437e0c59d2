"""Whatever a user may bring to be checked, as a `Conditional` and pairs of arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, Seed, as_data, failed_rows, generator, paired_parameters
from posterity.errors import InputError, UnsupportedError
from posterity.labels import axes_of, names_of
from posterity.results import Conditional


@dataclass(frozen=True, eq=False)
class FromFunction:
    """A posterior known only through a function (x, n, rng) -> (n, d) draws."""

    function: Callable[[Floats, int, np.random.Generator], ArrayLike]
    names: Sequence[str] | None = None
    """The parameters, to which labelled draws are matched."""

    def sample(self, x: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        rng = generator(seed)
        return np.stack([self._draws(each, n, rng) for each in np.asarray(x)])

    def _draws(self, x: Floats, n: int, rng: np.random.Generator) -> Floats:
        draws = self.function(x.copy(), n, rng)
        draws = as_data(draws, "what the posterior returns", names=self.names)
        if draws.ndim not in (1, 2) or len(draws) != n:
            raise InputError(
                f"the posterior returned shape {draws.shape} for n={n}; it must be (n, parameters)"
            )
        return draws.reshape(n, -1)

    def log_prob(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        raise UnsupportedError("this posterior has no density")


@dataclass(frozen=True, eq=False)
class SavedDraws:
    """Draws for each test case, whose number stands in for its data."""

    draws: Floats

    def sample(self, x: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        """Evenly spaced draws, which thins a Markov chain as far as it can be."""
        spaced = np.linspace(0, self.draws.shape[1] - 1, n).astype(np.intp)
        return self.draws[np.asarray(x, np.intp).reshape(-1, 1), spaced]

    def log_prob(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        raise UnsupportedError("saved draws have no density")


def as_conditional(posterior: Any, names: Sequence[str] | None = None) -> Conditional:
    """An estimator as it is, and a function (x, n, rng) wrapped."""
    if isinstance(posterior, Conditional):
        return posterior
    if callable(posterior):
        return FromFunction(posterior, names)
    raise InputError(
        f"cannot draw from a {type(posterior).__name__}: give a fitted estimator, or a function "
        "(x, n, rng) that returns n draws"
    )


def parameter_names(
    posterior: Any, theta: Any, names: Sequence[str] | None = None
) -> Sequence[str] | None:
    """The order of the draws' columns: the posterior's own names, `names`, or those of θ."""
    own = getattr(posterior, "names", None)
    if own is not None and (names is None or set(names) == set(own)):
        return tuple(own)
    return names_of(theta, "theta") if names is None else names


def as_pairs(
    theta: Any, x: Any, posterior: Any = None, names: Sequence[str] | None = None
) -> tuple[Floats, Floats]:
    """θ as (m, d) and x with m rows of at least one axis each, in the posterior's order.

    `names` are those of the columns of a plain θ.
    """
    wanted = parameter_names(posterior, theta, names)
    is_plain = names_of(theta, "theta") is None
    theta = paired_parameters(theta, x, wanted)
    if is_plain and names and wanted and wanted is not names and theta.shape[1:] == (len(names),):
        theta = theta[:, [list(names).index(name) for name in wanted]]
    x = as_datasets(posterior, x, "x", like=x)
    if theta.ndim not in (1, 2) or x.ndim == 0 or len(theta) != len(x) or not theta.size * x.size:
        raise InputError(
            f"pairs need one row of theta for each row of x; got shapes {theta.shape} and {x.shape}"
        )
    theta = theta.reshape(len(theta), -1)
    if not np.isfinite(theta).all():
        raise InputError(f"theta is not finite in row {np.isfinite(theta).all(axis=1).argmin()}")
    return theta, x[:, None] if x.ndim == 1 else x


def as_datasets(posterior: Any, x: Any, what: str, like: Any) -> Floats:
    """x matched to the labels that the posterior was trained on, or else to those of `like`."""
    if hasattr(posterior, "as_data"):
        return posterior.as_data(x)
    return as_data(x, what, axes_of(like, what)[1:])


def as_saved(draws: Any, theta: Any, x: Any, names: Sequence[str] | None) -> Floats:
    """Saved draws with the cases and the parameters in the order that `as_pairs` gives them."""
    return paired_parameters(draws, x if axes_of(x, "x") else theta, names, "the saved draws")


def usable_pairs(
    theta: Any, x: Any, posterior: Any = None, names: Sequence[str] | None = None
) -> tuple[Floats, Floats]:
    """`as_pairs`, without the failed simulations."""
    theta, x = as_pairs(theta, x, posterior, names)
    return theta[~failed_rows(x)], x[~failed_rows(x)]


def as_names(names: Sequence[str] | None, dim: int) -> tuple[str, ...]:
    if names is None:
        return tuple(f"parameter {index + 1}" for index in range(dim))
    if isinstance(names, str) or len(names) != dim:
        raise InputError(f"names must hold one name for each of the {dim} parameters, not {names}")
    return tuple(map(str, names))
