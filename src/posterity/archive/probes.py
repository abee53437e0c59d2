"""What a user's code computed when a file was saved, to tell whether it still does.

A file holds no code, and a name says nothing of what a function does. Its text would not serve
either: a comment or another Python would change that, and an edited constant elsewhere would not.
"""

import dataclasses
import importlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from posterity.archive.names import PROBED
from posterity.archive.registry import stored_name
from posterity.arrays import Floats
from posterity.errors import InputError

Function = Callable[[Floats], Any]
_ROUNDING = 1e-12
_MOST_EXAMPLES, _MOST_VALUES = 32, 2**16


@dataclasses.dataclass(frozen=True)
class Probe:
    """A function that rests on the user's code, with a batch of inputs that are usual for it."""

    function: Function
    inputs: Floats
    tolerance: float = 1e-4
    """Relative. It allows for single precision, on another machine."""
    names: Sequence[str] | None = None
    """Of the values of one answer."""

    def recorded(self) -> dict[str, Floats]:
        """The inputs that it answers for, and a row for each: NaN where the answer is random."""
        first, again = ([self._answer(one) for one in self.inputs] for _ in range(2))
        sizes = [len(each) for each in first if isinstance(each, np.ndarray)]
        kept = [
            index
            for index, pair in enumerate(zip(first, again, strict=True))
            if all(isinstance(each, np.ndarray) and len(each) == sizes[0] for each in pair)
        ]
        outputs = np.array([first[index] for index in kept], ndmin=2)
        repeated = np.array([again[index] for index in kept], ndmin=2)
        outputs[:, self._differing(outputs, repeated).any(axis=0)] = np.nan
        return {"inputs": self.inputs[kept], "outputs": outputs[: len(kept)]}

    def change(self, inputs: Floats, outputs: Floats) -> str | None:
        """How its answers differ from the recorded ones, if they do."""
        answers = [self._answer(one) for one in inputs]
        for answer in answers:
            if isinstance(answer, Exception):
                return f"now fails ({answer})"
            if len(answer) != outputs.shape[1]:
                return f"now has {len(answer):,} values where it had {outputs.shape[1]:,}"
        now = np.reshape(np.array(answers), outputs.shape)
        for row, column in np.argwhere(self._differing(outputs, now))[:1]:
            name = self.names[column] if self.names else f"value {column + 1}"
            which = f", as {name}," if outputs.shape[1] > 1 else ""
            return (
                f"now gives {now[row, column]:.6g}{which} where it gave {outputs[row, column]:.6g}"
            )
        return None

    def _answer(self, one: Floats) -> Floats | Exception:
        # The user's code may raise anything, which must not keep the file from being saved.
        try:
            with warnings.catch_warnings(action="ignore"):
                return np.array(self.function(one[None].copy()), np.float64).ravel()
        except Exception as error:
            return error

    @np.errstate(invalid="ignore")
    def _differing(self, then: Floats, now: Floats) -> np.ndarray:
        if then.size == 0:
            return np.zeros(then.shape, bool)
        sizes = np.where(np.isfinite(then), np.abs(then), 0)
        slack = self.tolerance * (sizes + np.median(sizes, axis=0))
        slack += _ROUNDING * sizes.max(axis=1, keepdims=True)
        return ~(np.isnan(then) | (then == now) | (np.abs(then - now) <= slack))


def example_count(size: int) -> int:
    """How many datasets of so many values a file keeps, to probe with."""
    return min(max(_MOST_VALUES // size, 2), _MOST_EXAMPLES)


def probes_of(record: Any) -> dict[str, Probe]:
    """Each has a name, which is part of the format, and which a message can show."""
    for cls in type(record).__mro__:
        if (home := PROBED.get(stored_name(cls) or "")) is not None:
            module, function = home
            return getattr(importlib.import_module(f"posterity.{module}"), function)(record)
    return {}


def refuse_changes(record: Any, recorded: dict[str, Any], labels: list[str]) -> None:
    """`labels` name the user's parts within the record."""
    probes = probes_of(record)
    for name, answers in recorded.items():
        if change := probes[name].change(**answers):
            raise InputError(
                f"your {' or '.join(dict.fromkeys(labels))} has changed since this file was saved: "
                f"the {name} {change}. Restore it, or train again"
            )
