"""Array types, and the checks on arguments that every layer shares."""

import zlib
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from posterity.errors import InputError

Floats: TypeAlias = NDArray[np.float64]
Seed: TypeAlias = int | np.random.Generator


def as_floats(values: ArrayLike, argument: str) -> Floats:
    """`values` as float64, or an error that names the argument."""
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{argument} must be an array of numbers: {error}") from error


def as_parameters(theta: ArrayLike, dim: int, argument: str = "theta") -> Floats:
    """`theta` as float64 with `dim` parameters in its last axis."""
    values = as_floats(theta, argument)
    if values.shape[-1:] != (dim,):
        raise InputError(
            f"{argument} has shape {values.shape}, but its last axis must hold the {dim} parameters"
        )
    return values


def as_count(value: Any, argument: str, minimum: int = 1) -> int:
    """A whole number of at least `minimum`; 1e4 is one."""
    is_number = isinstance(value, int | float | np.integer | np.floating)
    if not is_number or isinstance(value, bool) or not value >= minimum or value % 1:
        raise InputError(f"{argument} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def as_seconds(value: Any, argument: str) -> float | None:
    """A positive length of time, or None for no limit."""
    if value is not None and not (isinstance(value, int | float) and 0 < value < np.inf):
        raise InputError(f"{argument} must be a positive number of seconds, not {value!r}")
    return value


def generator(seed: Seed, *labels: str | int) -> np.random.Generator:
    """The random stream of a seed. Other labels give an independent one; a generator is kept."""
    if isinstance(seed, np.random.Generator):
        return seed
    key = [zlib.crc32(label.encode()) if isinstance(label, str) else label for label in labels]
    return np.random.default_rng(np.random.SeedSequence(as_count(seed, "seed", 0), spawn_key=key))


def same_data(a: Floats | None, b: Floats | None) -> bool:
    """Whether two datasets are known, and equal up to rounding."""
    if a is None or b is None:
        return False
    return a.size == b.size and np.allclose(a.ravel(), b.ravel(), rtol=1e-9, atol=0, equal_nan=True)


def failed_rows(x: NDArray[Any]) -> NDArray[np.bool_]:
    """Which simulations failed: those that are NaN throughout."""
    return np.isnan(x).all(axis=tuple(range(1, x.ndim)))
