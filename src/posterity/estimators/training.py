"""The one training loop. It knows nothing of densities: any tree of weights, any loss."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.arrays import Seed, generator
from posterity.errors import InputError
from posterity.estimators import optimiser
from posterity.estimators.compiled import Packed, compiled
from posterity.estimators.layers import is_fixed
from posterity.estimators.optimiser import Slot
from posterity.estimators.schedule import History, Assessment, Control, Training

Rows: TypeAlias = dict[str, Any]
"""Arrays with one row for each case. The entry "weight", if present, weights the cases."""
Loss: TypeAlias = Callable[[Any, Rows, Array], Array]
"""`loss(model, batch, key)` gives one value for each row of the batch."""
Model = TypeVar("Model")

_RUN = 20
"""Steps in one call of the compiled loop."""
_WARM_UP = 40
_DECAY = 35
_TOLERANCE = 0.004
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
    count = _count(rows) if isinstance(rows, dict) else STREAM
    batch = training.batch_size or _batch_size(count, held_out)
    epoch = count / batch
    limit = training.max_steps or int(np.clip(100 * epoch, 4_000, 40_000))
    runs = (_repeated if isinstance(rows, dict) else _streamed)(rows, batch, rng)  # type: ignore[operator]
    judge = _Judge(rows if isinstance(rows, dict) else None, held_out, batch, rng)
    interval = _RUN * math.ceil(max(len(judge.held_out.batches), min(epoch, 200)) / _RUN)

    trained, rest = eqx.partition(model, eqx.is_inexact_array, is_leaf=is_fixed)
    leaves, structure = jax.tree.flatten(trained)
    task = Packed.of(_Task(structure, rest, loss, penalty))
    slots = [optimiser.slot(np.asarray(leaf, np.float32)) for leaf in leaves]
    typical_norm, step, stopped = np.float32(0), 0, ""
    decay = min(1.0, _DECAY * batch**0.5 / count)
    control = Control(training, decay, interval, judge.assess(task, slots, step))
    while not stopped:
        batches, steps = next(runs, (None, 0))
        if batches is not None:
            steps = min(steps, limit - step)
            rate = min(control.rate, training.learning_rate * (limit - step) / (0.3 * limit))
            settings = np.float32([step, steps, rate, control.decay])
            slots, typical_norm = _run(task, slots, typical_norm, batches, settings, _bits(rng))
            step += steps
            if step <= 5 * _RUN or step % (3 * _RUN) == 0:
                slots = [optimiser.renewed(state) for state in slots]
        stopped = _outside_reason(batches is None, step >= limit, deadline)
        if stopped or step % interval == 0:
            control.observe(step, judge.assess(task, slots, step))
            stopped = stopped or ("converged" if control.finished else "")
    if judge.best is None:
        raise InputError("the loss is not finite on the held-out pairs; check your own parts")
    history = History(tuple(judge.steps), tuple(judge.losses), stopped)
    return eqx.combine(structure.unflatten(judge.best), rest, is_leaf=is_fixed), history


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
    count, size = _count(rows), _RUN * batch
    order = np.empty(0, np.intp)
    while True:
        while len(order) < size:
            order = np.concatenate([order, rng.permutation(count)])
        yield _taken(rows, order[:size].reshape(_RUN, batch)), _RUN
        order = order[size:]


def _streamed(
    blocks: Iterable[Rows], batch: int, rng: np.random.Generator
) -> Iterator[tuple[Rows, int]]:
    size, waiting = _RUN * batch, []
    for block in blocks:
        waiting.append(block)
        if sum(map(_count, waiting)) < size:
            continue
        rows = _joined(waiting)
        *full, left = np.split(rng.permutation(_count(rows)), range(size, _count(rows) + 1, size))
        waiting = [{name: values[left] for name, values in rows.items()}]
        for index in full:
            yield _taken(rows, index.reshape(_RUN, batch)), _RUN
    if left_over := sum(map(_count, waiting)):
        index = np.resize(rng.permutation(left_over), (_RUN, batch))
        yield _taken(_joined(waiting), index), math.ceil(left_over / batch)


def _joined(blocks: list[Rows]) -> Rows:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


class _Task(eqx.Module):
    """All that the compiled functions need besides the trained weights."""

    structure: Any = eqx.field(static=True)
    rest: Any
    loss: Loss
    penalty: Callable[[Any], Array] | None

    def evaluate(self, leaves: list[Array], batch: Rows, key: Array) -> tuple[Array, Array]:
        model = eqx.combine(self.structure.unflatten(leaves), self.rest, is_leaf=is_fixed)
        values = self.loss(model, batch, key)
        return values, jnp.zeros(()) if self.penalty is None else self.penalty(model)


@compiled
def _run(
    packed: Packed, slots: list[Slot], norm: Array, batches: Rows, settings: Array, bits: Array
) -> tuple[list[Slot], Array]:
    task, (done, steps, rate, decay) = packed.unpack(), settings

    def objective(leaves: list[Array], index: Array) -> Array:
        batch = {name: values[index] for name, values in batches.items()}
        key = jax.random.wrap_key_data(bits + index.astype(bits.dtype), impl="threefry2x32")
        values, penalty = task.evaluate(leaves, batch, key)
        return jnp.mean(batch["weight"] * values) + penalty

    def one_step(index: Array, state: tuple[list[Slot], Array]) -> tuple[list[Slot], Array]:
        slots, typical = state
        count = done + index + 1
        gradients, typical = _clipped(
            jax.grad(objective)([s.weights for s in slots], index), typical
        )
        warm, share = rate * jnp.minimum(1, count / _WARM_UP), 10 / (count + 9)
        pairs = zip(slots, gradients, strict=True)
        return [optimiser.step(s, g, count, warm, decay, share) for s, g in pairs], typical

    return jax.lax.fori_loop(0, steps.astype(jnp.int32), one_step, (slots, norm))


def _clipped(gradients: list[Array], typical: Array) -> tuple[list[Array], Array]:
    """Gradients cut to a few times their typical norm, or to zero if they are not finite."""
    norm = jnp.sqrt(sum(jnp.sum(gradient**2) for gradient in gradients))
    usable = jnp.isfinite(norm) & (norm > 0)
    typical = jnp.where(usable & (typical == 0), norm, typical)
    kept = jnp.where(usable, jnp.minimum(norm, 3 * typical), typical)
    clipped = [jnp.where(usable, gradient * (kept / norm), 0) for gradient in gradients]
    return clipped, 0.95 * typical + 0.05 * kept


@compiled
def _evaluate(packed: Packed, leaves: list[Array], batch: Rows, bits: Array) -> tuple[Array, Array]:
    key = jax.random.wrap_key_data(bits, impl="threefry2x32")
    return packed.unpack().evaluate(leaves, batch, key)


class _Panel:
    """Fixed rows with fixed noise, on which weights are scored."""

    def __init__(self, rows: Rows, batch: int, most: int, rng: np.random.Generator) -> None:
        chosen = rng.permutation(_count(rows))[:most]
        index = np.resize(chosen, (math.ceil(len(chosen) / batch), batch))
        self.batches = [(jax.device_put(_taken(rows, each)), _bits(rng)) for each in index]
        self._weights = _taken(rows, chosen)["weight"].astype(np.float64)

    def score(self, task: Packed, leaves: list[Array]) -> tuple[float, float]:
        """The mean loss, and how widely it typically varies between rows."""
        results = [_evaluate(task, leaves, batch, bits) for batch, bits in self.batches]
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

    def assess(self, task: Packed, slots: list[Slot], step: int) -> Assessment:
        leaves = [state.average for state in slots]
        loss, spread = self.held_out.score(task, leaves)
        if loss < min(self.losses, default=math.inf):
            self.best = [np.asarray(leaf) for leaf in leaves]
        self.steps.append(step)
        self.losses.append(loss)
        seen = loss if self._seen is None else self._seen.score(task, leaves)[0]
        return Assessment(loss, seen, _TOLERANCE * spread)
