"""The checks on the arguments of `Problem`. Each gives the value to keep, or an `InputError`."""

import inspect
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity.arrays import Floats, as_count, as_data
from posterity.errors import InputError
from posterity.labels import Axes

if TYPE_CHECKING:
    from posterity.priors import Prior

_BATCH_SIZE, _COMPILED_BATCH_SIZE = 1000, 500
"""The defaults. Each batch has one random stream, so stored simulations depend on them."""
_MOST_BATCH_VALUES = 2**23
"""64 MiB of data for one call."""


def prior(value: Any) -> "Prior":
    from posterity.priors import Prior  # Workers import this file, and start faster without SciPy.
    from posterity.results import Posterior
    from posterity.results.next_prior import as_prior

    if isinstance(value, Posterior):
        return as_prior(value)
    if not isinstance(value, Prior):
        raise InputError(f"prior must be a posterity.Prior, not {type(value).__name__}")
    return value


def groups(labels: Any, prior: "Prior", replicates: bool, likelihood: Any) -> None:
    hierarchy = prior.hierarchy
    if labels is None and hierarchy is not None and not hierarchy.labels:
        name = next(iter(hierarchy.varying))
        raise InputError(f"the prior of {name} is Varying, so groups must label each row's group")
    if labels is not None and not replicates:
        raise InputError("groups label the rows of observed, which need replicates=True")
    if labels is not None and likelihood is not None:
        raise InputError("with groups, give the log_density of one row, and no log_likelihood")


def function(value: Any, name: str, *arguments: str) -> Any:
    if value is None:
        return None
    form = f"{name} must be a function of ({', '.join(arguments)})"
    if not callable(value):
        raise InputError(f"{form}, not {type(value).__name__}")
    try:
        signature = inspect.signature(value, follow_wrapped=False)
    except (TypeError, ValueError):  # Built-in functions may not state one.
        return value
    try:
        signature.bind(*arguments)
    except TypeError:
        raise InputError(f"{form}, but it takes {signature}") from None
    return value


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def observation(observed: Any, replicates: bool) -> Floats:
    values = np.array(as_data(observed, "observed"), ndmin=1)
    if values.size == 0 or np.isnan(values).all():
        raise InputError("observed holds no values")
    if np.isinf(values).any():
        place = np.argwhere(np.isinf(values))[0].tolist()
        raise InputError(f"observed{place} is infinite; use NaN for a missing value")
    return values[:, None] if replicates and values.ndim == 1 else values


def names_from_labels(observed: Any, axes: Axes, count: int) -> tuple[str, ...] | None:
    """The labels of `observed`, if they name each value. Times and dates are not names."""
    indexes = observed.axes if hasattr(observed, "iloc") else [each.labels or () for each in axes]
    for labels in list(reversed(indexes))[: len(axes)]:
        is_one_each = len(set(labels)) == len(labels) == count
        if is_one_each and all(isinstance(label, str) and label for label in labels):
            return tuple(labels)
    return None


def data_names(names: Sequence[str] | None, count: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str) or not hasattr(names, "__len__") or len(names) != count:
        raise InputError(f"data_names must be a list of {count} names, one for each value")
    if not all(isinstance(name, str) and name for name in names):
        raise InputError("data_names must be strings that are not empty")
    name, uses = Counter(names).most_common(1)[0]
    if uses > 1:
        raise InputError(f"data_names holds {name!r} {uses} times")
    return tuple(names)


def batch_size(size: int | None, batched: bool, compiled: bool, values: int) -> int:
    """For datasets of so many `values`."""
    if size is not None and not batched:
        raise InputError("batch_size is for a simulator with batched=True")
    if size is not None:
        return as_count(size, "batch_size")
    if not batched:
        return 1
    usual = _COMPILED_BATCH_SIZE if compiled else _BATCH_SIZE
    return max(1, min(usual, _MOST_BATCH_VALUES // values))
