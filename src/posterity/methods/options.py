"""Checks on the options of a method, for its `__post_init__`."""

import math
from typing import Any

import numpy as np

from posterity.arrays import as_count, is_number
from posterity.errors import InputError


def check_choice(method: Any, option: str, *choices: Any) -> None:
    if (value := getattr(method, option)) not in choices:
        raise InputError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_number(method: Any, option: str, low: float, high: float = math.inf) -> None:
    value = _plain(method, option)
    if not (is_number(value) and math.isfinite(value) and low <= value <= high):
        span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{option} must be a number {span}, not {value!r}")


def check_count(method: Any, option: str, minimum: int) -> None:
    """The option is None, for a count that follows from the budget, or a whole number."""
    if (value := getattr(method, option)) is not None:
        object.__setattr__(method, option, as_count(value, option, minimum))


def check_positive(method: Any, option: str, below: float = math.inf) -> None:
    value = _plain(method, option)
    if not (is_number(value) and 0 < value < below):
        span = "" if below == math.inf else f" below {below:g}"
        raise InputError(f"{option} must be a positive number{span}, not {value!r}")


def check_estimator(method: Any, option: str = "estimator") -> None:
    if (value := getattr(method, option)) is not None:
        from posterity.estimators import Estimator  # ABC needs JAX only if it is given one.

        if not isinstance(value, Estimator):
            raise InputError(f"{option} must be a posterity.Estimator, not {value!r}")


def _plain(method: Any, option: str) -> Any:
    """The option's value, after a NumPy scalar has been replaced by Python's own number."""
    if isinstance(value := getattr(method, option), np.generic):
        object.__setattr__(method, option, value.item())
    return getattr(method, option)
