"""Stochastic gradient descent on any tree of weights, in compiled runs of steps."""

from collections.abc import Callable
from typing import Any, TypeAlias, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.estimators import soap
from posterity.estimators.batches import Rows
from posterity.estimators.compiled import Packed, compiled
from posterity.estimators.layers import is_fixed
from posterity.estimators.soap import SoapState

Loss: TypeAlias = Callable[[Any, Rows, Array], Array]
"""`loss(model, batch, key)` gives one value for each row of the batch."""


@final
class Descent:
    """A model, its loss and its optimiser's state."""

    def __init__(self, model: Any, loss: Loss, penalty: Callable[[Any], Array] | None) -> None:
        trained, rest = eqx.partition(model, eqx.is_inexact_array, is_leaf=is_fixed)
        leaves, structure = jax.tree.flatten(trained)
        task = _Task(structure, rest, loss, penalty)
        self.step, self.model, self._task = 0, task.model, Packed.of(task)
        self._state = soap.init([np.asarray(leaf, np.float32) for leaf in leaves])

    @property
    def averages(self) -> list[Array]:
        """The running average of each weight array."""
        return [slot.average for slot in self._state.slots]

    def run(self, batches: Rows, steps: int, rate: float, decay: float, bits: np.ndarray) -> None:
        """A step on each of the first `steps` of `RUN` stacked batches."""
        settings = np.array([self.step, steps, rate, decay], np.float32)
        self.step += steps
        self._state = soap.renewed(
            _run(self._task, self._state, batches, settings, bits), self.step
        )

    def evaluate(self, batch: Rows, bits: np.ndarray) -> tuple[Array, Array]:
        """The loss of each row, and the penalty, at the averaged weights."""
        return _evaluate(self._task, self.averages, batch, bits)

    def identity(self, batch: Rows, bits: np.ndarray) -> list[Any]:
        """The text and the arrays that decide what `evaluate` gives."""
        arguments = self._task, self.averages, batch, bits
        return [_evaluate.program(*arguments), *jax.tree.leaves(arguments)]

    def snapshot(self) -> tuple[int, list[np.ndarray]]:
        return self.step, [np.asarray(leaf) for leaf in jax.tree.leaves(self._state)]

    def restore(self, step: int, leaves: list[np.ndarray]) -> None:
        self.step, self._state = step, jax.tree.unflatten(jax.tree.structure(self._state), leaves)


@final
class _Task(eqx.Module):
    """All that the compiled functions need besides the trained weights."""

    structure: Any = eqx.field(static=True)
    rest: Any
    loss: Loss
    penalty: Callable[[Any], Array] | None

    def model(self, leaves: list[Any]) -> Any:
        return eqx.combine(self.structure.unflatten(leaves), self.rest, is_leaf=is_fixed)

    def evaluate(self, leaves: list[Array], batch: Rows, bits: Array) -> tuple[Array, Array]:
        model = self.model(leaves)
        values = self.loss(model, batch, jax.random.wrap_key_data(bits, impl="threefry2x32"))
        return values, jnp.zeros(()) if self.penalty is None else self.penalty(model)


@compiled
def _run(
    packed: Packed, state: SoapState, batches: Rows, settings: Array, bits: Array
) -> SoapState:
    task, (done, steps, rate, decay) = packed.unpack(), settings

    def objective(leaves: list[Array], index: Array) -> Array:
        batch = {name: values[index] for name, values in batches.items()}
        values, penalty = task.evaluate(leaves, batch, bits + index.astype(bits.dtype))
        return jnp.mean(batch["weight"] * values) + penalty

    def one_step(index: Array, state: SoapState) -> SoapState:
        gradients = jax.grad(objective)([slot.weights for slot in state.slots], index)
        return soap.step(state, gradients, done + index + 1, rate, decay)

    return jax.lax.fori_loop(0, steps.astype(jnp.int32), one_step, state)


@compiled
def _evaluate(packed: Packed, leaves: list[Array], batch: Rows, bits: Array) -> tuple[Array, Array]:
    return packed.unpack().evaluate(leaves, batch, bits)
