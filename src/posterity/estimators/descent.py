"""The compiled part of training: runs of gradient steps on any tree of weights."""

from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators import optimiser
from posterity.estimators.compiled import Packed, compiled
from posterity.estimators.layers import is_fixed
from posterity.estimators.optimiser import Slot

Rows: TypeAlias = dict[str, Any]
"""Arrays with one row for each case. The entry "weight", if present, weights the cases."""
Loss: TypeAlias = Callable[[Any, Rows, Array], Array]
"""`loss(model, batch, key)` gives one value for each row of the batch."""

RUN = 20
"""Steps in one call of the compiled loop."""
_WARM_UP = 40


class Descent:
    """A model on its way down a loss, with the running average of its weights."""

    def __init__(self, model: Any, loss: Loss, penalty: Callable[[Any], Array] | None) -> None:
        trained, rest = eqx.partition(model, eqx.is_inexact_array, is_leaf=is_fixed)
        leaves, structure = jax.tree.flatten(trained)
        task = _Task(structure, rest, loss, penalty)
        self.step, self.model = 0, task.model
        self._task, self._typical_norm = Packed.of(task), np.float32(0)
        self._slots = [optimiser.slot(np.asarray(leaf, np.float32)) for leaf in leaves]

    @property
    def averages(self) -> list[Array]:
        return [state.average for state in self._slots]

    def run(self, batches: Rows, steps: int, rate: float, decay: float, bits: np.ndarray) -> None:
        """A step on each of the first `steps` of `RUN` stacked batches."""
        settings = np.array([self.step, steps, rate, decay], np.float32)
        state = self._slots, self._typical_norm
        self._slots, self._typical_norm = _run(self._task, *state, batches, settings, bits)
        self.step += steps
        if self.step <= 5 * RUN or self.step % (3 * RUN) == 0:
            self._slots = [optimiser.renewed(slot) for slot in self._slots]

    def evaluate(self, batch: Rows, bits: np.ndarray) -> tuple[Array, Array]:
        """The loss of each row, and the penalty, at the averaged weights."""
        return _evaluate(self._task, self.averages, batch, bits)


class _Task(eqx.Module):
    """All that the compiled functions need besides the trained weights."""

    structure: Any = eqx.field(static=True)
    rest: Any
    loss: Loss
    penalty: Callable[[Any], Array] | None

    def model(self, leaves: list[Any]) -> Any:
        return eqx.combine(self.structure.unflatten(leaves), self.rest, is_leaf=is_fixed)

    def evaluate(self, leaves: list[Array], batch: Rows, key: Array) -> tuple[Array, Array]:
        model = self.model(leaves)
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
