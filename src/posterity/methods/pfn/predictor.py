"""A prior-data fitted network for regression (Müller et al. 2021).

It minimises −E ln q(y | x, D) over datasets D ∪ {(x, y)} from a prior over tasks. The minimum is
the posterior predictive p(y | x, D).
"""

import itertools
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from posterity import archive
from posterity.arrays import Floats, Seed, as_count, as_floats, as_seconds, generator
from posterity.errors import InputError
from posterity.estimators import History, Training, train
from posterity.estimators.batches import Rows
from posterity.estimators.compiled import Packed, compiled, padded
from posterity.labels import axes_of, matched
from posterity.methods.pfn.network import GROUPS, InContext, query_loss
from posterity.methods.pfn.prediction import Prediction, Units
from posterity.methods.pfn.tasks import Tasks, as_table, draw_tasks


@dataclass(frozen=True)
class PredictorSettings:
    """The sizes of training and of prediction, in datasets unless they say otherwise."""

    batch: int = 16
    """Each holds many queries, so a few make a batch."""
    held_out: int = 512
    block: int = 640
    """Drawn at a time, which bounds the memory."""
    for_scaling: int = 4000
    """Enough to place each of a thousand bins."""
    queries: int = 64
    """Points in one compiled call. They cannot see each other, so it changes no answer."""
    most_context: int = 2000
    """Points. The cost of attention grows with their square."""


SETTINGS = PredictorSettings()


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
    context, datasets = as_count(context, "context"), as_count(datasets, "datasets", SETTINGS.batch)
    bins, width = as_count(bins, "bins", GROUPS), as_count(width, "width")
    depth, heads = as_count(depth, "depth"), as_count(heads, "heads")
    if bins % GROUPS or width % heads:
        raise InputError(f"bins must be a multiple of {GROUPS}, and heads must divide width")
    if context > SETTINGS.most_context:
        raise InputError(f"context must be at most {SETTINGS.most_context:,}, not {context:,}")
    max_time = as_seconds(max_time, "max_time")
    deadline = None if max_time is None else time.monotonic() + max_time
    rng, points = generator(seed, "predictor"), context + max(4, context // 4)
    sample = draw_tasks(tasks, min(SETTINGS.for_scaling, datasets), points, rng)
    units = Units.fit(sample.reshape(-1, sample.shape[2]))

    def fresh(count: int) -> Rows:
        drawn = draw_tasks(tasks, count, points, rng, sample.shape[2])
        split = rng.integers(context + 1, size=count, dtype=np.int32)
        return {
            "points": units.tokens(drawn),
            "targets": units.targets(drawn[..., -1]),
            "split": split,
        }

    layout = units.bins(sample[..., -1].ravel(), bins)
    network = InContext.build(rng, sample.shape[2] - 1, layout, width, depth, heads)
    training = Training(
        batch_size=SETTINGS.batch, max_steps=datasets // SETTINGS.batch, patience=np.inf
    )
    stream = (fresh(SETTINGS.block) for _ in itertools.count())
    network, history = train(
        network, query_loss, stream, fresh(SETTINGS.held_out), training, seed=rng, deadline=deadline
    )
    return Predictor(network, units, context, history)


@archive.storable("method.pfn.predictor")
@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """What `train_predictor` returns. It is right only for data that its prior could have drawn."""

    network: InContext
    units: Units
    context: int
    """The most points that a context may hold."""
    history: History

    def __repr__(self) -> str:
        return f"<Predictor from up to {self.context} points of {self.features} features>"

    @property
    def features(self) -> int:
        """The number of inputs at each point."""
        return len(self.units.scaling.centre) - 1

    def predict(self, inputs: ArrayLike, outputs: ArrayLike, at: ArrayLike) -> Prediction:
        """The posterior predictive at each row of `at`, given the context `inputs` and `outputs`.

        A point of the context with a NaN is left out. The context may be empty.
        """
        at = matched(at, axes_of(inputs, "inputs")[1:], "at")
        known = as_table(self._rows(inputs, "inputs"), outputs, "the context")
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
        size = SETTINGS.queries
        is_known = np.arange(self.context + size) < len(known)
        blocks = [
            _log_masses(self._packed, np.vstack([shown, padded(block, size)]), is_known)
            for block in np.split(asked, range(size, len(at), size))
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
    return packed.unpack().log_masses(points, known)[-SETTINGS.queries :]
