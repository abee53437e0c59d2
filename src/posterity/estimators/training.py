"""The one training loop: minibatch descent with weight averaging and early stopping.

It takes any tree of weights and any loss. `soap.py` is its optimiser, and `schedule.py` sets the
rate and says when to stop.
"""

import math
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, final

import jax
import numpy as np
from jax import Array

from posterity.arrays import Seed, generator
from posterity.errors import InputError
from posterity.estimators.batches import RUN, Rows, epochs, key_bits, one_pass, row_count, taken
from posterity.estimators.descent import Descent, Loss
from posterity.estimators.resuming import ResumableRuns
from posterity.estimators.schedule import (
    SCHEDULE,
    Assessment,
    Control,
    History,
    Training,
    batch_size,
)
from posterity.progress import report, timed

Model = TypeVar("Model")

STREAM = 10**7
"""How many rows a stream counts as, where settings depend on the size of the data."""


@timed()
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
    `time.monotonic`. Within `checkpointing`, it resumes where the same call was interrupted.

    Compiled code is reused while `loss` and `penalty` stay equal. So use functions defined once,
    frozen dataclasses, or Equinox modules, whose arrays may change freely; not new closures.
    """
    training, rng = training or Training(), generator(seed, "training")
    table = rows if isinstance(rows, dict) else None
    count = STREAM if table is None else row_count(table)
    batch = training.batch_size or batch_size(count, held_out)
    descent = Descent(model, loss, penalty)
    unseen = _FixedBatches(held_out, batch, row_count(held_out), rng)
    seen = None if table is None else _FixedBatches(table, batch, 2 * batch, rng)
    epoch = min(count / batch, SCHEDULE.longest_interval)
    interval = RUN * math.ceil(max(len(unseen.batches), epoch) / RUN)
    runs = ResumableRuns(
        epochs(rows, batch, rng) if isinstance(rows, dict) else one_pass(rows, batch, rng),
        rng,
        descent,
        lambda: [training, table, held_out, *descent.identity(*unseen.batches[0])],
        is_stream=table is None,
    )
    progress = runs.progress

    def assess() -> Assessment:
        loss, spread = unseen.score(descent)
        if loss < min((each.held_out for each in progress.assessments), default=math.inf):
            progress.best = [np.asarray(leaf) for leaf in descent.averages]
        on_seen = loss if seen is None else seen.score(descent)[0]
        found = Assessment(descent.step, loss, on_seen, SCHEDULE.tolerance * spread)
        progress.assessments.append(found)
        report(f"Training: after {descent.step:,} steps, the held-out loss is {loss:.3f}.")
        return found

    first, *later = progress.assessments or [assess()]
    control = Control(training, count, batch, interval, first)
    for assessment in later:
        control.observe(assessment)
    while not progress.stopped:
        if (run := runs.next()) is None:
            progress.stopped = "end of data"
        else:
            steps = min(run[1], control.limit - descent.step)
            descent.run(run[0], steps, control.rate(descent.step), control.decay, run[2])
            progress.stopped = "max_steps" if descent.step >= control.limit else ""
        if progress.stopped or descent.step % interval == 0:
            control.observe(assess())
            progress.stopped = progress.stopped or ("converged" if control.finished else "")
        is_late = deadline is not None and time.monotonic() >= deadline
        runs.save(now=is_late or bool(progress.stopped))
        # This comes after saving, so that a run with more time goes on from here.
        if is_late and not progress.stopped:
            progress.stopped = "deadline"
            if descent.step % interval:
                assess()
    if progress.best is None:
        raise InputError("the loss is not finite on the held-out pairs; check your own parts")
    curve = [(each.step, each.held_out) for each in progress.assessments]
    history = History(tuple(s for s, _ in curve), tuple(v for _, v in curve), progress.stopped)
    return descent.model(progress.best), history


@final
class _FixedBatches:
    """Up to `most` rows with fixed noise, so that only the weights change their loss."""

    def __init__(self, rows: Rows, batch: int, most: int, rng: np.random.Generator) -> None:
        chosen = rng.permutation(row_count(rows))[:most]
        index = np.resize(chosen, (math.ceil(len(chosen) / batch), batch))
        self.batches = [(jax.device_put(taken(rows, each)), key_bits(rng)) for each in index]
        self._weights = taken(rows, chosen)["weight"].astype(np.float64)

    def score(self, descent: Descent) -> tuple[float, float]:
        """The mean loss, and half the width of its central 68% over the rows."""
        results = [descent.evaluate(batch, bits) for batch, bits in self.batches]
        values = np.concatenate([values for values, _ in results])[: len(self._weights)]
        if not np.isfinite(values).all():
            return math.inf, 0.0
        loss = np.average(values, weights=self._weights) + np.asarray(results[0][1])
        return float(loss), float(np.ptp(np.quantile(values, [0.16, 0.84])) / 2)
