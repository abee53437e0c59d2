"""The one training loop. It knows nothing of densities: any tree of weights, any loss."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array

from posterity.arrays import Seed, generator
from posterity.errors import InputError
from posterity.estimators.descent import RUN, Descent, Loss, Rows
from posterity.estimators.schedule import Assessment, Control, History, Training

Model = TypeVar("Model")

_TOLERANCE = 0.004
"""The least change in a loss that counts, as a share of its spread between rows."""
STREAM = 10**7
"""How many rows a stream counts as, where settings depend on the size of the data."""


def train(
    model: Model,
    loss: Loss,
    rows: Rows | Iterable[Rows],
    held_out: Rows,
    training: Training | None = None,
    *,
    seed: Seed = 0,
    penalty: Callable[[Any], Array] | None = None,
    deadline: float | None = None,
) -> tuple[Model, History]:
    """Minimise the weighted mean of `loss`, plus `penalty(model)`, until `held_out` stops gaining.

    Every float array in `model` that is not inside a `Fixed` is trained, and the running average
    of the weights that did best on `held_out` comes back. `rows` are gone through again and again;
    an iterable of them is a stream, of which each row is used once. `deadline` is a time by
    `time.monotonic`.

    Compiled code is reused while `loss` and `penalty` stay equal. So use functions defined once,
    frozen dataclasses, or Equinox modules, whose arrays may change freely; not new closures.
    """
    training, rng = training or Training(), generator(seed, "training")
    table = rows if isinstance(rows, dict) else None
    count = STREAM if table is None else _count(table)
    batch = training.batch_size or _batch_size(count, held_out)
    runs = _repeated(rows, batch, rng) if isinstance(rows, dict) else _streamed(rows, batch, rng)
    descent, judge = Descent(model, loss, penalty), _Judge(table, held_out, batch, rng)
    interval = RUN * math.ceil(max(len(judge.held_out.batches), min(count / batch, 200)) / RUN)
    control = Control(training, count, batch, interval, judge.assess(descent))
    stopped = ""
    while not stopped:
        batches, steps = next(runs, (None, 0))
        if batches is not None:
            steps = min(steps, control.limit - descent.step)
            descent.run(batches, steps, control.rate(descent.step), control.decay, _bits(rng))
        stopped = _outside_reason(batches is None, descent.step >= control.limit, deadline)
        if stopped or descent.step % interval == 0:
            control.observe(descent.step, judge.assess(descent))
            stopped = stopped or ("converged" if control.finished else "")
    if judge.best is None:
        raise InputError("the loss is not finite on the held-out pairs; check your own parts")
    return descent.model(judge.best), History(tuple(judge.steps), tuple(judge.losses), stopped)


def _outside_reason(exhausted: bool, at_limit: bool, deadline: float | None) -> str:
    if exhausted:
        return "end of data"
    if at_limit:
        return "max_steps"
    return "deadline" if deadline is not None and time.monotonic() >= deadline else ""


def _count(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def _batch_size(count: int, example: Rows) -> int:
    """Smaller where each case is a whole set or series, and larger where cases abound."""
    if any(values.ndim > 2 and values.shape[1] > 8 for values in example.values()):
        return 64
    return 256 if count < 60_000 else 512


def _bits(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**32, size=2, dtype=np.uint32)


def _taken(rows: Rows, index: np.ndarray) -> Rows:
    """The rows at `index` as the networks take them, with weights."""
    taken = {name: values[index] for name, values in rows.items()}
    taken.setdefault("weight", np.ones(index.shape))
    return {
        name: values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values
        for name, values in taken.items()
    }


def _repeated(rows: Rows, batch: int, rng: np.random.Generator) -> Iterator[tuple[Rows, int]]:
    count, size = _count(rows), RUN * batch
    order = np.empty(0, np.intp)
    while True:
        while len(order) < size:
            order = np.concatenate([order, rng.permutation(count)])
        yield _taken(rows, order[:size].reshape(RUN, batch)), RUN
        order = order[size:]


def _streamed(
    blocks: Iterable[Rows], batch: int, rng: np.random.Generator
) -> Iterator[tuple[Rows, int]]:
    size, waiting = RUN * batch, []
    for block in blocks:
        waiting.append(block)
        if sum(map(_count, waiting)) < size:
            continue
        rows = _joined(waiting)
        *full, left = np.split(rng.permutation(_count(rows)), range(size, _count(rows) + 1, size))
        waiting = [{name: values[left] for name, values in rows.items()}]
        for index in full:
            yield _taken(rows, index.reshape(RUN, batch)), RUN
    if left_over := sum(map(_count, waiting)):
        index = np.resize(rng.permutation(left_over), (RUN, batch))
        yield _taken(_joined(waiting), index), math.ceil(left_over / batch)


def _joined(blocks: list[Rows]) -> Rows:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


class _Panel:
    """Fixed rows with fixed noise, on which weights are scored."""

    def __init__(self, rows: Rows, batch: int, most: int, rng: np.random.Generator) -> None:
        chosen = rng.permutation(_count(rows))[:most]
        index = np.resize(chosen, (math.ceil(len(chosen) / batch), batch))
        self.batches = [(jax.device_put(_taken(rows, each)), _bits(rng)) for each in index]
        self._weights = _taken(rows, chosen)["weight"].astype(np.float64)

    def score(self, descent: Descent) -> tuple[float, float]:
        """The mean loss, and how widely it typically varies between rows."""
        results = [descent.evaluate(batch, bits) for batch, bits in self.batches]
        values = np.concatenate([values for values, _ in results])[: len(self._weights)]
        if not np.isfinite(values).all():
            return math.inf, 0.0
        loss = np.average(values, weights=self._weights) + np.asarray(results[0][1])
        return float(loss), float(np.ptp(np.quantile(values, [0.16, 0.84])) / 2)


class _Judge:
    """Scores the averaged weights, and keeps those that did best on the held-out rows."""

    def __init__(
        self, rows: Rows | None, held_out: Rows, batch: int, rng: np.random.Generator
    ) -> None:
        self.held_out = _Panel(held_out, batch, _count(held_out), rng)
        self._seen = None if rows is None else _Panel(rows, batch, 2 * batch, rng)
        self.best: list[np.ndarray] | None = None
        self.steps: list[int] = []
        self.losses: list[float] = []

    def assess(self, descent: Descent) -> Assessment:
        loss, spread = self.held_out.score(descent)
        if loss < min(self.losses, default=math.inf):
            self.best = [np.asarray(leaf) for leaf in descent.averages]
        self.steps.append(descent.step)
        self.losses.append(loss)
        seen = loss if self._seen is None else self._seen.score(descent)[0]
        return Assessment(loss, seen, _TOLERANCE * spread)
