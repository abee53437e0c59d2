"""A problem's functions with some of their parameters held at given values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.arrays import Floats, as_floats, with_last_axis
from posterity.errors import InputError
from posterity.text import quoted, suggestion


def checked_values(
    values: Mapping[str, Any] | None, names: Sequence[str], argument: str, also: Iterable[str] = ()
) -> dict[str, float]:
    """One finite number for each of some of the `names`, or of those that may `also` be given."""
    if not isinstance(values, Mapping | None):
        kind = type(values).__name__
        raise InputError(f"{argument} must be a dict of names and values, not {kind}")
    known, checked = {*names, *also}, {}
    for name, given in (values or {}).items():
        if name not in known:
            hint = suggestion(str(name), known)
            raise InputError(f"{argument}: {quoted(str(name))} is not an estimated parameter{hint}")
        value = as_floats(given, f"{argument}[{name!r}]")
        if value.ndim or not np.isfinite(value):
            raise InputError(f"{argument}[{name!r}] must be one finite number")
        checked[name] = float(value)
    if checked and checked.keys() >= set(names):
        raise InputError(f"{argument} leaves no parameter to fit")
    return checked


def by_column(
    values: Mapping[str, Any], names: Sequence[str], blocks: Mapping[str, slice]
) -> dict[str, Any]:
    """With a block's value, one number or one for each column, shared out among its columns."""
    shared: dict[str, Any] = {}
    for key, value in values.items():
        if key in names or key not in blocks:
            shared[key] = value
            continue
        own, numbers = names[blocks[key]], as_floats(value, f"fix[{key!r}]")
        if numbers.size not in (1, len(own)):
            raise InputError(f"fix[{key!r}] must be one number or {len(own)}")
        shared.update(zip(own, np.broadcast_to(numbers.ravel(), len(own)), strict=True))
    return shared


@dataclass(frozen=True, eq=False)
class WithFixed:
    """A function of θ and further arguments, as a function of the free parameters.

    `template` has the fixed values, and NaN in the place of each free parameter.
    """

    function: Callable[..., Any]
    template: Floats

    def __call__(self, free: Floats, *arguments: Any) -> Any:
        theta = np.tile(self.template, (*np.shape(free)[:-1], 1))
        theta[..., np.isnan(self.template)] = free
        return self.function(theta, *arguments)


@dataclass(frozen=True, eq=False)
class FreeGradient:
    """The derivatives by the free parameters, out of those by all the `names`."""

    whole: WithFixed
    names: tuple[str, ...]

    def __call__(self, free: Floats) -> Floats | None:
        if (gradient := self.whole(free)) is None:
            return None
        return with_last_axis(gradient, self.names, "gradient")[..., np.isnan(self.whole.template)]
