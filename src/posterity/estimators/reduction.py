"""How an estimator with a `Reducing` mapping is fitted: a flat one learns from the summaries."""

import dataclasses
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from posterity.arrays import Floats, failed_rows
from posterity.errors import InputError
from posterity.estimators.fitted import Fitted
from posterity.estimators.inputs import as_pairs
from posterity.estimators.mappings import MLP
from posterity.estimators.mappings.structured import Reduced, Reducing
from posterity.estimators.pairs import LEAST_PAIRS
from posterity.estimators.structures import Bank
from posterity.estimators.structures.projection import Projection
from posterity.estimators.structures.selection import Choice
from posterity.labels import Axes
from posterity.packing import parts_of

_REGRESSED = 2**24
"""The features that the regression holds in memory: 128 MiB. Later pairs keep only summaries."""
_MOST_PAIRS = 2_000_000
"""It ends an endless stream. A network on a few summaries gains nothing from more."""
_PIECE = 2**22
"""The values that are read at a time."""
_WITH_GAPS = 1 / 3
"""With `missing`, the share of the datasets that lose some of their values."""


class Reduction:
    """Turns blocks of raw pairs into one table of summaries, and its fit into one on data."""

    def __init__(
        self,
        mapping: Reducing,
        axes: Axes,
        missing: bool,
        start: Fitted | None,
        rescale: bool,
        rng: np.random.Generator,
    ) -> None:
        self.network = MLP(mapping.width, mapping.depth)
        self._mapping, self._axes, self._missing, self._rng = mapping, axes, missing, rng
        self._choice: Choice | None = None
        self._projection: Projection | None = None
        self.start = start
        """The earlier fit, as one on the summaries."""
        if start is not None:
            if not isinstance(earlier := start.inputs.mapping, Reduced):
                raise InputError(f"start has another density or mapping: {start!r}")
            self._choice = Choice(earlier.structure, earlier.bank, earlier.gains)
            self._projection = None if rescale else earlier.projection
            flat = {"mapping": self.network, "shape": start.inputs.varies.shape, "axes": ()}
            self.start = _with_inputs(start, **flat)

    def table(
        self, blocks: Iterator[tuple[Any, Any]], deadline: float | None = None
    ) -> tuple[Floats, Floats]:
        """θ and the summaries of every pair, which are NaN for a failure."""
        pieces, thetas, held, summaries = self._features(blocks), [], [], []
        for theta, features in pieces:
            thetas.append(theta)
            held.append(features)
            is_late = deadline is not None and time.monotonic() > deadline
            is_last = is_late or sum(map(len, thetas)) >= _MOST_PAIRS
            if self._projection is not None or sum(each.size for each in held) >= _REGRESSED:
                summaries.append(self._summaries(thetas, held))
            if is_last:
                break
        if held:
            summaries.append(self._summaries(thetas, held))
        return np.concatenate(thetas), np.concatenate(summaries)

    def on_data(self, fitted: Fitted) -> Fitted:
        assert self._choice is not None and self._projection is not None
        return reading(fitted, self._choice, self._projection, self._axes)

    def _features(self, blocks: Iterator[tuple[Any, Any]]) -> Iterator[tuple[Floats, Floats]]:
        for block in blocks:
            theta, x = as_pairs(*block, self._mapping, None, self._axes)
            if self._choice is None:
                self._choice = self._mapping.choice(theta, x, parts_of(self._axes))
            bank, size = self._choice.bank, max(1, _PIECE // x[0].size)
            for first in range(0, len(x), size):
                piece = x[first : first + size]
                piece = with_gaps(piece, bank, self._rng) if self._missing else piece
                yield theta[first : first + size], bank(piece)

    def _summaries(self, thetas: list[Floats], held: list[Floats]) -> Floats:
        """Of the features that are held, which it lets go. The first call fits the regression."""
        features = np.concatenate(held)
        held.clear()
        if self._projection is not None:
            return self._projection(features)
        assert self._choice is not None
        theta, kept = np.concatenate(thetas), ~failed_rows(features)
        if kept.sum() < LEAST_PAIRS:
            raise InputError(f"only {kept.sum()} pairs have not failed; a fit needs {LEAST_PAIRS}")
        if not (finite := np.isfinite(theta).all(axis=1)).all():
            raise InputError(f"row {finite.argmin()} of theta is not finite")
        features = features if kept.all() else features[kept]
        self._projection, rows = Projection.fit(theta[kept], features, self._choice.bank.widths)
        summaries = np.full((len(theta), rows.shape[1]), np.nan)
        summaries[kept] = rows
        return summaries


def reading(fitted: Fitted, choice: Choice, projection: Projection, axes: Axes = ()) -> Fitted:
    """A fit to the summaries of `projection`, as one that takes the datasets of this choice."""
    mapping = Reduced(choice.structure, choice.gains, choice.bank, projection)
    return _with_inputs(fitted, mapping=mapping, shape=choice.bank.shape, axes=axes)


def with_gaps(x: Any, bank: Bank, rng: np.random.Generator) -> Floats:
    """Some of the datasets lose scattered values, a block of them, or their end."""
    x = np.array(bank.lengthened(np.asarray(x, np.float64)))
    for dataset in itertools.compress(x, rng.random(len(x)) < _WITH_GAPS):
        rate, kind, lost = 0.9 * rng.random() ** 2, rng.integers(4), np.zeros(dataset.shape, bool)
        if kind < 2:
            lost = rng.random(dataset.shape) < rate
        else:
            axis = rng.integers(dataset.ndim) if bank.free_axis is None else bank.free_axis
            length = dataset.shape[axis]
            size = math.ceil(rate * length)
            first = length - size if kind == 2 else rng.integers(length - size + 1)
            np.moveaxis(lost, axis, 0)[first : first + size] = True
        if not (lost | np.isnan(dataset)).all():
            dataset[lost] = np.nan
    return x


def _with_inputs(fitted: Fitted, **changes: Any) -> Fitted:
    return dataclasses.replace(fitted, inputs=dataclasses.replace(fitted.inputs, **changes))
