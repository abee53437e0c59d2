"""The user's summary, applied to the observation and to datasets from files."""

from collections.abc import Callable
from typing import Any

import numpy as np

from posterity.arrays import Floats, as_data
from posterity.errors import InputError
from posterity.labels import Axes, axes_of


def summarise(
    summary: Callable[[Floats], Any] | None, batched: bool, data: Floats, axes: Axes = ()
) -> Floats:
    """The summaries of a batch of datasets, in the order of `axes`."""
    return data if summary is None else _as_rows(_summaries(summary, batched, data), data, axes)


def summarise_observation(
    summary: Callable[[Floats], Any] | None, batched: bool, rows: Floats, axes: Axes
) -> tuple[Floats, Axes]:
    """The summaries of the observed rows, and their labels: `axes`, or else the summary's own."""
    if summary is not None:
        found = _summaries(summary, batched, rows)
        axes = axes or axes_of(found, "the summary")[1:]
        rows = _as_rows(found, rows, axes)
    if rows.size == 0 or np.isnan(rows).all() or np.isinf(rows).any():
        raise InputError(
            "the summary of the observed data is empty, infinite or NaN throughout; "
            "if values are missing, the summary has to allow for NaN"
        )
    return rows, axes


def _summaries(summary: Callable[[Floats], Any], batched: bool, data: Floats) -> Any:
    try:
        return summary(data.copy()) if batched else [summary(row) for row in data.copy()]
    except Exception as error:
        raise InputError(f"the summary raised {type(error).__name__}: {error}") from error


def _as_rows(summaries: Any, data: Floats, axes: Axes) -> Floats:
    x = as_data(summaries, "the summary", axes)
    if x.shape[:1] != data.shape[:1]:
        raise InputError(
            f"with batched=True the summary must return a row for each dataset, but for shape "
            f"{data.shape} it returned {x.shape}"
        )
    return x[:, None] if x.ndim == 1 else x
