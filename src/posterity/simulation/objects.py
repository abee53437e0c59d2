"""Datasets that are no arrays, such as spike trains or trees, and that a summary turns into one.

The summary then joins the simulator, and everything else sees only its values.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats, as_data
from posterity.errors import InputError
from posterity.labels import labelled
from posterity.packing import packing_axes

_MOST_ITEMS, _DEEPEST = 1000, 8
"""Of an observation that is saved, to probe its summary with."""


@storable("object-summary")
@dataclass(frozen=True, eq=False)
class ObjectSummary:
    """Stands for the user's summary. Arrays have been through it, and stay as they are."""

    function: Callable[[Any], Any]
    batched: bool
    example: Any = None
    """One dataset, if it is made of plain values that a file can hold."""

    def __call__(self, summaries: Floats) -> Floats:
        return summaries

    def of(self, dataset: Any) -> Any:
        """The summary of one dataset, with any labels that it has."""
        try:
            if not self.batched:
                return self.function(dataset)
            found = self._of_batch(dataset)
        except Exception as error:
            raise InputError(f"the summary raised {type(error).__name__}: {error}") from error
        if (table := labelled(found, "the summary")) is not None and len(table.axes) > 1:
            return table._replace(values=table.values[0], axes=table.axes[1:])
        if (rows := as_data(found, "the summary")).shape[:1] != (1,):
            raise InputError("with batched=True the summary must return a row for each dataset")
        return rows[0]

    def of_data(self, data: Any, replicates: bool) -> Any:
        return [self.of(each) for each in data] if replicates else self.of(data)

    def of_example(self, _: Floats) -> Floats:
        """For a `Probe`, whose own inputs can only be arrays."""
        return as_data(self.of(copy.deepcopy(self.example)), "the summary")

    def _of_batch(self, dataset: Any) -> Any:
        """A batched simulator gives a list of datasets, or a dict with a row for each."""
        try:
            return self.function([dataset])
        except (TypeError, AttributeError):
            if not isinstance(dataset, Mapping):
                raise
        return self.function({key: np.asarray(each)[None] for key, each in dataset.items()})


@dataclass(frozen=True)
class Summarised:
    """The simulator, followed by the summary."""

    simulator: Callable[..., Any]
    summary: Callable[[Any], Any]

    def __call__(self, theta: Floats, rng: np.random.Generator, *covariates: Floats) -> Any:
        dataset = self.simulator(theta, rng, *covariates)
        return None if dataset is None else self.summary(dataset)


def object_summary(
    summary: Callable[[Any], Any] | None, observed: Any, batched: bool, replicates: bool
) -> ObjectSummary | None:
    """None if there is no summary, or if it takes `observed` as an array."""
    if summary is None or observed is None or isinstance(summary, ObjectSummary):
        return None
    if _takes_array(summary, observed, batched, replicates):
        return None
    example = next(iter(observed), None) if replicates else observed
    return ObjectSummary(summary, batched, example if _is_plain(example) else None)


def _takes_array(summary: Callable[..., Any], observed: Any, batched: bool, rows: bool) -> bool:
    try:
        if packing_axes(observed, "observed", rows):
            return False
        values = np.array(as_data(observed, "observed"), ndmin=1)
    except (InputError, ValueError):
        return False
    if values.size == 0:
        return False
    if isinstance(observed, np.ndarray) and observed.dtype.names is None:
        return True
    values = values[:, None] if rows and values.ndim == 1 else values if rows else values[None]
    try:
        summary(values[:1] if batched else values[0])
    except (TypeError, LookupError, AttributeError):  # As when it asks for a key or a column.
        return False
    except Exception:  # It is reported when the observation is summarised.
        return True
    return True


def _is_plain(value: Any, depth: int = _DEEPEST) -> bool:
    if type(value) is np.ndarray:
        return value.dtype.kind in "biuf"
    if type(value) not in (dict, list, tuple):
        return type(value) in (bool, int, float, str) or isinstance(value, np.integer | np.floating)
    items = [*value, *value.values()] if isinstance(value, dict) else value
    return depth > 0 and len(items) <= _MOST_ITEMS and all(_is_plain(v, depth - 1) for v in items)
