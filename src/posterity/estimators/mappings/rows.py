"""Mappings for rows of one kind: replicates, and time series.

Both are deep sets (Zaheer et al. 2017): features = ρ(mean of φ(row), ln count). For a series, φ
sees a window of rows.
"""

from typing import Any, ClassVar, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.estimators.layers import Weights, affine, deep, matrix, perceptron
from posterity.estimators.mappings.base import Mapping

_FEATURES = 64
"""As many as the default `MLP` gives."""


class Pooled(Mapping):
    """Turns rows into states, and reads their mean, the rows' own mean and the number of rows.

    A dataset has shape (rows, columns), or (rows,) for one column. Rows of NaN are absent, so
    datasets may differ in length; a list of arrays of different lengths does as well.
    """

    flat: ClassVar[bool] = False
    rows: ClassVar[bool] = True

    def arrange(self, x: Floats) -> Floats:
        x = x.reshape(*x.shape[:2], -1)
        return _ordered(x, np.isnan(x).all(axis=2))

    def linear_features(self, x: Any) -> Any:
        return x[..., :-1].sum(axis=1, where=x[..., -1:] > 0) / x[..., -1:].sum(axis=1)

    def _head(self, rng: np.random.Generator, states: int, columns: int) -> Weights:
        return perceptron(rng, states + columns, _FEATURES, 2)

    def _pool(self, head: Weights, states: Array, x: Array, *more: Array) -> Array:
        count = x[:, -1].sum()
        means = (x[:, -1:] * jnp.concatenate([2 * states, x[:, :-1]], axis=1)).sum(axis=0) / count
        return deep(head, jnp.concatenate([means, *more, jnp.log(count)[None] - 2]))


def _ordered(x: Floats, rank: Any) -> Floats:
    """Rows by `rank`, which must put absent ones last, without those that every dataset lacks."""
    if (np.diff(rank.astype(float), axis=1) < 0).any():
        x = np.take_along_axis(x, np.argsort(rank, axis=1, kind="stable")[..., None], axis=1)
    return x[:, : max(1, (~np.isnan(x).all(axis=(0, 2))).sum())]


def with_times(x: Floats, time: int | None) -> Floats:
    """Rows in order of time, each followed by its time and the interval since the row before."""
    x = x.reshape(*x.shape[:2], -1)
    times = np.broadcast_to(np.arange(x.shape[1], dtype=float), x.shape[:2])
    if time is not None:
        if not (x.shape[2] > 1 and -x.shape[2] <= time < x.shape[2]):
            raise InputError(f"time is column {time}, but the rows of x have {x.shape[2]} columns")
        x, times = np.delete(x, time, axis=2), x[..., time]
    absent = np.isnan(x).all(axis=2) | np.isnan(times)
    x = np.where(absent[..., None], np.nan, np.dstack([x, times]))
    x = _ordered(x, np.where(absent, np.finfo(float).max / 2, times))
    intervals = np.diff(x[..., -1], axis=1, prepend=x[:, :1, -1])
    intervals[:, 0] = np.nan_to_num(intervals[:, min(1, x.shape[1] - 1)]) + 0 * intervals[:, 0]
    return np.dstack([x, intervals])


def windows(x: Array, size: int) -> Array:
    """Each row with the `size` − 1 rows before it, side by side. Zeros precede the first."""
    behind = jnp.pad(x, ((size - 1, 0), (0, 0)))
    return jnp.concatenate([behind[lag : lag + len(x)] for lag in range(size)], axis=1)


@final
class Set(Pooled, name="set"):
    """Exchangeable replicates: one network for each row, then their mean (Zaheer et al. 2017).

    It answers only for about as many rows as training showed it.
    """

    width: int = 32
    depth: int = 2

    def __post_init__(self) -> None:
        self._check_counts(width=1, depth=0)

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        each = perceptron(rng, shape[1] - 1, self.width, self.depth)
        return each, self._head(rng, self.width, shape[1])

    def apply(self, weights: Weights, x: Array) -> Array:
        return self._pool(weights[1], deep(weights[0], x[:, :-1]), x)


@final
class Sequence(Pooled, name="sequence"):
    """A time series: a network slides over `window` rows at a time, and its states are pooled.

    `recurrent` passes those states through a gated recurrent unit (Cho et al. 2014), for memory
    longer than the window. `time` is the index of a column of times, for irregular series;
    without it a row's time is its position.
    """

    time: int | None = None
    window: int = 4
    recurrent: bool = False
    width: int = 32
    depth: int = 2

    def __post_init__(self) -> None:
        self._check_counts(window=1, width=1, depth=0)

    def arrange(self, x: Floats) -> Floats:
        return with_times(x, self.time)

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        depth = min(self.depth, 1) if self.recurrent else self.depth
        weights = {
            "window": perceptron(rng, self.window * shape[1], self.width, depth),
            "head": self._head(rng, 2 * self.width, shape[1]),
        }
        if self.recurrent:
            weights["cell"] = [matrix(rng, self.width, 3 * self.width, gain) for gain in (1, 0.5)]
        return weights

    def apply(self, weights: Weights, x: Array) -> Array:
        states = deep(weights["window"], windows(x, self.window))
        if self.recurrent:
            states = _gru(weights["cell"], states)
        is_last = x[:, -1] - jnp.append(x[1:, -1], 0)
        return self._pool(weights["head"], states, x, 0.3 * is_last @ states)


def _gru(cell: Weights, inputs: Array) -> Array:
    def step(state: Array, given: Array) -> tuple[Array, Array]:
        (keep, reset, new), own = given.reshape(3, -1), affine(cell[1], state).reshape(3, -1)
        keep = jax.nn.sigmoid(keep + own[0] + 1)
        state = keep * state + (1 - keep) * jnp.tanh(new + jax.nn.sigmoid(reset + own[1]) * own[2])
        return state, state

    return jax.lax.scan(step, jnp.zeros_like(inputs[0]), affine(cell[0], inputs))[1]
