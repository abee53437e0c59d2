"""Array types, and the checks on arguments that every layer shares."""

import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from posterity.errors import InputError
from posterity.labels import Axes, axes_of, labelled, matched, row_order, shares_labels
from posterity.packing import packed, parts_of

Floats: TypeAlias = NDArray[np.float64]
Seed: TypeAlias = int | np.random.Generator


def as_floats(values: ArrayLike, argument: str) -> Floats:
    """`values` as float64, or an error that names the argument."""
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{argument} must be an array of numbers: {error}") from error


def as_data(value: Any, what: str, axes: Axes = (), names: Sequence[str] | None = None) -> Floats:
    """`value` as floats, with NaN where it is masked. Labels are `matched` to `axes` or `names`."""
    if axes and (parts := parts_of(axes)):
        return packed(value, parts, what, as_data)
    try:
        array = np.asanyarray(matched(value, axes, what, names))
        if array.dtype.kind == "c":
            raise TypeError("give the real and imaginary parts as separate values")
        if isinstance(array, np.ma.MaskedArray):
            return np.ma.filled(array.astype(np.float64), np.nan)
        return np.asarray(array, dtype=np.float64)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        kind = type(value).__name__
        raise InputError(
            f"{what} must be an array of real numbers, not this {kind}: {error}"
        ) from None


def as_unlabelled(value: Any, what: str) -> Floats:
    """`value` as floats, where there are no names to match its own against."""
    found = None if type(value) is np.ndarray else labelled(value, what)
    if found is not None and found.axes and found.axes[-1].kind is str:
        raise InputError(f"{what} has names, which cannot be matched here; give a plain array")
    return as_floats(value, what)


def as_parameters(theta: Any, names: Sequence[str] | int, argument: str = "theta") -> Floats:
    """`theta` as float64 with the parameters in its last axis, matched by name if it has names.

    Given only the number of parameters, it refuses names.
    """
    if isinstance(names, int):
        values, dim = as_unlabelled(theta, argument), names
    else:
        values, dim = as_data(theta, argument, names=names), len(names)
    if values.shape[-1:] != (dim,):
        raise InputError(
            f"{argument} has shape {values.shape}, but its last axis must hold the {dim} parameters"
        )
    return values


def with_last_axis(theta: Any, names: Sequence[str], argument: str = "theta") -> Floats:
    """`as_parameters`, but for one parameter plain values do as well."""
    values = as_data(theta, argument, names=names)
    is_bare = len(names) == 1 and values.shape[-1:] != (1,)
    return as_parameters(values[..., None] if is_bare else values, names, argument)


def paired_parameters(
    theta: Any, x: Any, names: Sequence[str] | None, argument: str = "theta"
) -> Floats:
    """θ with its columns in the order of `names`, and its rows in the order of those of x."""
    values = as_data(theta, argument, names=names)
    if names and shares_labels(axes_of(theta, argument)[:1], names):
        return values
    order = row_order(x, theta, argument)
    return values if order is None else values[order]


def some_parameters(theta: Any, names: Sequence[str], argument: str) -> Floats:
    """One θ. If it has names it may leave parameters out, and they are NaN."""
    axes = axes_of(theta, argument)
    if len(axes) == 1 and (axes[0].kind is str or not axes[0].size):
        given = dict(zip(axes[0].labels or (), as_data(theta, argument), strict=True))
        if unknown := given.keys() - set(names):
            raise InputError(f"{argument}: no parameter is named {min(unknown)!r}")
        return np.array([given.get(name, np.nan) for name in names])
    values = with_last_axis(theta, names, argument)
    if values.size != len(names):
        raise InputError(f"{argument} must be one θ, not an array of shape {values.shape}")
    return values.ravel()


def parameter_values(names: Sequence[str], theta: Floats) -> str:
    """One θ for a message."""
    return ", ".join(map("{}={:.6g}".format, names, theta))


def is_number(value: Any) -> bool:
    """Whether it is one of Python's or NumPy's real numbers, and no truth value."""
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def as_count(value: Any, argument: str, minimum: int = 1) -> int:
    """A whole number of at least `minimum`; 1e4 is one."""
    if not is_number(value) or not value >= minimum or value % 1:
        raise InputError(f"{argument} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def as_seconds(value: Any, argument: str) -> float | None:
    """A positive length of time, or None for no limit."""
    if value is not None and not (is_number(value) and 0 < value < np.inf):
        raise InputError(f"{argument} must be a positive number of seconds, not {value!r}")
    return value.item() if isinstance(value, np.generic) else value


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
    last: Any = (slice(None), *[-1] * (x.ndim - 1))
    if x.ndim > 1 and x.size and not np.isnan(x[last]).any():
        return np.zeros(len(x), bool)  # Without reading all of a large set.
    return np.isnan(x).all(axis=tuple(range(1, x.ndim)))


def taken(x: NDArray[Any], rows: NDArray[Any]) -> NDArray[Any]:
    """x[rows], for indices or a mask. Consecutive rows are a view, since datasets may be large."""
    rows = np.arange(len(x))[rows]
    return x[rows[0] : rows[-1] + 1] if len(rows) and (np.diff(rows) == 1).all() else x[rows]


@contextmanager
def quiet_nan() -> Iterator[None]:
    """Within this block, a statistic of no values is NaN without a warning."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        yield
