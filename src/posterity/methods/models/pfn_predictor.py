"""A prior-data fitted network for regression: training it, and its predictions."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import special

from posterity import archive
from posterity.arrays import Floats, Seed, as_count, as_floats, generator
from posterity.errors import InputError
from posterity.estimators import History, Training, train
from posterity.estimators.compiled import Packed, compiled, over_grid, padded
from posterity.estimators.densities.riemann import Bins, equal_mass_borders
from posterity.estimators.scaling import Scaling
from posterity.estimators.training import Rows
from posterity.methods.models.pfn_network import GROUPS, InContext, query_loss
from posterity.methods.models.pfn_tasks import Tasks

_BATCH = 16
_HELD_OUT = 512
_BLOCK = 640
_SCALING_TASKS = 4000
_QUERIES = 64
_MOST_CONTEXT = 2000


def train_predictor(
    tasks: Tasks,
    *,
    context: int = 50,
    datasets: int = 40_000,
    bins: int = 1000,
    width: int = 48,
    depth: int = 3,
    heads: int = 4,
    seed: Seed = 0,
    max_time: float | None = None,
) -> "Predictor":
    """Train a transformer to give the posterior predictive under a prior over regression tasks.

    Each dataset is fresh, and is split at a random size into a context and queries.

    Args:
        tasks: `tasks(points, rng)` draws one dataset: inputs shaped (points, features), and
            outputs shaped (points,).
        context: The most points that a context may hold. The cost grows with its square.
        datasets: How many datasets to train on.
        bins: The Riemann distribution's bins, a multiple of 20. Each holds an equal share of the
            prior's outputs, and no prediction is sharper than a bin.
        width: Of each token.
        depth: The number of attention blocks.
        heads: Of each block; they must divide `width`.
        seed: The same seed gives the same network.
        max_time: Seconds after which training stops early.
    """
    context, datasets = as_count(context, "context"), as_count(datasets, "datasets", _BATCH)
    bins, width = as_count(bins, "bins", GROUPS), as_count(width, "width")
    depth, heads = as_count(depth, "depth"), as_count(heads, "heads")
    if bins % GROUPS or width % heads:
        raise InputError(f"bins must be a multiple of {GROUPS}, and heads must divide width")
    if context > _MOST_CONTEXT:
        raise InputError(f"context must be at most {_MOST_CONTEXT:,}, not {context:,}")
    if max_time is not None and not (isinstance(max_time, int | float) and max_time > 0):
        raise InputError(f"max_time must be a positive number of seconds, not {max_time!r}")
    deadline = None if max_time is None else time.monotonic() + max_time
    rng, points = generator(seed, "predictor"), context + max(4, context // 4)
    sample = _drawn(tasks, min(_SCALING_TASKS, datasets), points, rng)
    units = _Units.fit(sample.reshape(-1, sample.shape[2]))

    def fresh(count: int) -> Rows:
        drawn = _drawn(tasks, count, points, rng, sample.shape[2])
        split = rng.integers(context + 1, size=count, dtype=np.int32)
        return {
            "points": units.tokens(drawn),
            "targets": units.targets(drawn[..., -1]),
            "split": split,
        }

    layout = units.bins(sample[..., -1].ravel(), bins)
    network = InContext.build(rng, sample.shape[2] - 1, layout, width, depth, heads)
    training = Training(batch_size=_BATCH, max_steps=datasets // _BATCH, patience=np.inf)
    stream = (fresh(_BLOCK) for _ in itertools.count())
    network, history = train(
        network, query_loss, stream, fresh(_HELD_OUT), training, seed=rng, deadline=deadline
    )
    return Predictor(network, units, context, history)


def _drawn(
    tasks: Tasks, count: int, points: int, rng: np.random.Generator, columns: int | None = None
) -> Floats:
    """Datasets shaped (count, points, features + 1), each in random order."""
    if not callable(tasks):
        raise InputError(f"tasks must be a function of (points, rng), not {tasks!r}")
    tables = []
    for _ in range(count):
        drawn = tasks(points, rng)
        if not (isinstance(drawn, tuple | list) and len(drawn) == 2):
            raise InputError("tasks must return two arrays: the inputs and the outputs")
        table = _table(*drawn, "tasks")
        columns = columns or table.shape[1]
        if table.shape != (points, columns):
            raise InputError(
                f"tasks gave {len(table)} points of {table.shape[1] - 1} features, and must give "
                f"{points} of {columns - 1}"
            )
        if not np.isfinite(table).all():
            raise InputError("tasks gave a value that is not finite")
        tables.append(table[rng.permutation(points)])
    return np.array(tables)


def _table(inputs: ArrayLike, outputs: ArrayLike, source: str) -> Floats:
    inputs, outputs = as_floats(inputs, "inputs"), as_floats(outputs, "outputs")
    if inputs.ndim not in (1, 2) or outputs.shape not in ((len(inputs),), (len(inputs), 1)):
        raise InputError(
            f"{source}: inputs of shape {inputs.shape} and outputs of shape {outputs.shape} are "
            "not (points, features) and (points,)"
        )
    return np.column_stack([inputs, outputs])


@archive.storable("method.pfn.units")
@dataclass(frozen=True, eq=False)
class _Units:
    """Tokens are scaled robustly. The target is only standardised, so that bins stay flat."""

    scaling: Scaling
    centre: float
    spread: float

    @classmethod
    def fit(cls, points: Floats) -> "_Units":
        low, centre, high = np.quantile(points[:, -1], [0.16, 0.5, 0.84])
        if not (spread := (high - low) / 2 or points[:, -1].std()):
            raise InputError("tasks always gives the same output, so it has no density")
        return cls(Scaling.fit(points), float(centre), float(spread))

    def tokens(self, points: Floats) -> np.ndarray:
        return np.clip(self.scaling.forward(points), -12, 12).astype(np.float32)

    def targets(self, outputs: Floats) -> np.ndarray:
        return np.clip((outputs - self.centre) / self.spread, -1e9, 1e9).astype(np.float32)

    def bins(self, outputs: Floats, count: int) -> tuple[np.ndarray, ...]:
        borders = equal_mass_borders(self.targets(outputs), count)
        edges = self.scaling.forward((self.centre + self.spread * borders)[:, None])[:, -1]
        middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        return borders, middles.astype(np.float32), widths.astype(np.float32)


@archive.storable("method.pfn.predictor")
@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """What `train_predictor` returns. It is right only for data that its prior could have drawn."""

    network: InContext
    units: _Units
    context: int
    """The most points that a context may hold."""
    history: History

    def __repr__(self) -> str:
        return f"<Predictor from up to {self.context} points of {self.features} features>"

    @property
    def features(self) -> int:
        """The number of inputs at each point."""
        return len(self.units.scaling.centre) - 1

    def predict(self, inputs: ArrayLike, outputs: ArrayLike, at: ArrayLike) -> "Prediction":
        """The posterior predictive at each row of `at`, given the context `inputs` and `outputs`.

        A point of the context with a NaN is left out. The context may be empty.
        """
        known = _table(self._rows(inputs, "inputs"), outputs, "the context")
        known, at = known[~np.isnan(known).any(axis=1)], self._rows(at, "at")
        if not (np.isfinite(known).all() and np.isfinite(at).all() and len(at)):
            raise InputError("at must hold finite points, and the context no infinite value")
        if len(known) > self.context:
            raise InputError(
                f"the context has {len(known):,} points, but training covered {self.context:,}; "
                "train with a larger context"
            )
        shown = np.zeros((self.context, self.features + 1), np.float32)
        shown[: len(known)] = self.units.tokens(known)
        asked = self.units.tokens(np.column_stack([at, np.zeros(len(at))]))
        is_known = np.arange(self.context + _QUERIES) < len(known)
        blocks = [
            _log_masses(self._packed, np.vstack([shown, padded(block, _QUERIES)]), is_known)
            for block in np.split(asked, range(_QUERIES, len(at), _QUERIES))
        ]
        borders = np.asarray(self.network.borders)
        return Prediction(np.concatenate(blocks)[: len(at)], borders, self.units)

    def save(self, path: str | Path) -> None:
        """Write a file for `posterity.load_estimator`."""
        archive.save(path, "estimator", self)

    @cached_property
    def _packed(self) -> Packed:
        return Packed.of(self.network)

    def _rows(self, values: ArrayLike, argument: str) -> Floats:
        rows = as_floats(values, argument)
        if rows.ndim < 2 and (self.features == 1 or rows.size in (0, self.features)):
            rows = rows.reshape(-1, self.features)
        if rows.shape[1:] != (self.features,):
            raise InputError(f"{argument} has shape {rows.shape}, not (points, {self.features})")
        return rows


@compiled
def _log_masses(packed: Packed, points: Array, known: Array) -> Array:
    return packed.unpack().log_masses(points, known)[-_QUERIES:]


def _question(answer: Callable[[Bins, Array], Any]) -> Callable[..., Array]:
    def batched(borders: Array, log_masses: Array, values: Array) -> Array:
        def one(own: Array, values: Array) -> Array:
            return jax.vmap(partial(answer, Bins(own, borders)))(values)

        return jax.vmap(one)(log_masses, values)

    return compiled(batched)


_log_prob, _to_normal = _question(Bins.log_prob), _question(Bins.to_normal)
_from_normal = _question(Bins.from_normal)
_moments = _question(lambda bins, _: jax.numpy.stack(bins.moments()))


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """A Riemann distribution for each query: a histogram with half-normal tails.

    Values broadcast against the queries, which are in the last axis.
    """

    log_masses: np.ndarray
    borders: np.ndarray
    units: _Units

    def __repr__(self) -> str:
        return f"<Prediction at {len(self.log_masses)} points>"

    @property
    def mean(self) -> Floats:
        """For each query."""
        return self.units.centre + self.units.spread * self._moments[0]

    @property
    def sd(self) -> Floats:
        """The standard deviation for each query."""
        return self.units.spread * np.sqrt(self._moments[1])

    def log_prob(self, outputs: ArrayLike) -> Floats:
        """The log density, in the outputs' own units."""
        return self._ask(_log_prob, self._targets(outputs)) - np.log(self.units.spread)

    def cdf(self, outputs: ArrayLike) -> Floats:
        """The probability of a value no greater."""
        return special.ndtr(self._ask(_to_normal, self._targets(outputs)))

    def quantile(self, levels: ArrayLike) -> Floats:
        """The inverse of `cdf`."""
        levels = as_floats(levels, "levels")
        if not np.all((levels > 0) & (levels < 1)):
            raise InputError("levels must lie strictly between 0 and 1")
        return self._at_scores(special.ndtri(levels))

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        """(n, queries) draws. Each query's are independent of the others'."""
        shape = as_count(n, "n"), len(self.log_masses)
        return self._at_scores(generator(seed, "prediction").standard_normal(shape))

    @cached_property
    def _moments(self) -> Floats:
        nothing = np.zeros((len(self.log_masses), 1), np.float32)
        return over_grid(partial(_moments, self.borders), self.log_masses, nothing, 64)[:, 0].T

    def _targets(self, outputs: ArrayLike) -> np.ndarray:
        return self.units.targets(as_floats(outputs, "outputs"))

    def _at_scores(self, scores: Floats) -> Floats:
        return self.units.centre + self.units.spread * self._ask(_from_normal, scores)

    def _ask(self, question: Callable[..., Array], values: np.ndarray) -> Floats:
        count = len(self.log_masses)
        if count > 1 and values.shape[-1:] not in ((), (1,), (count,)):
            raise InputError(f"the values have shape {values.shape}, for {count} queries")
        values = values * np.ones(count, np.float32)
        grid = values.reshape(-1, count).T.astype(np.float32)
        found = over_grid(partial(question, self.borders), self.log_masses, grid, 64)
        return np.where(np.isnan(values), np.nan, found.T.reshape(values.shape))
