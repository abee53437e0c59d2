"""SOAP (Vyas et al. 2024): AdamW in the eigenbases of a weight matrix's gradient covariances.

For a gradient G, let U and V be the eigenvectors of the running sums of GGᵀ and GᵀG. Then

    W ← (1 − ηλ) W − η U Adam(Uᵀ G V) Vᵀ.

The compiled step only rotates. The bases are renewed between runs of steps, with NumPy.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, final

import jax.numpy as jnp
import numpy as np

Array: TypeAlias = Any
"""JAX's inside the compiled step, and NumPy's outside it."""


@final
@dataclass(frozen=True)
class SoapSettings:
    momentum: float = 0.9
    """Adam's β₁."""
    memory: float = 0.99
    """Adam's β₂, and that of the covariances: short, since a whole fit takes thousands of steps."""
    largest_rotated: int = 300
    """A longer axis is left as it is, since its eigenvectors cost the cube of its length."""
    clip: float = 3.0
    """Gradients are cut to so many times their running mean norm, against outlying batches."""
    norm_memory: float = 0.95
    """Of that running mean: about one run of steps."""
    warm_up: int = 40
    """Steps over which the rate rises from zero, while the moments rest on few gradients."""
    averaging: int = 10
    """The average of the weights spans about the last 1/10 of the steps (Shamir and Zhang 2013)."""
    renew_every: int = 60
    """Steps between new bases. They turn slowly, and the eigenvectors cost several steps."""
    renew_always: int = 100
    """Until this step they turn quickly, and are renewed after every run."""


SOAP = SoapSettings()


class Slot(NamedTuple):
    """One weight array with its state. Leading axes share the bases of the last two."""

    weights: Array
    average: Array
    first: Array
    second: Array
    covariances: dict[int, Array]
    bases: dict[int, Array]


class SoapState(NamedTuple):
    slots: list[Slot]
    typical_norm: Array


def init(weights: list[np.ndarray]) -> SoapState:
    def one(array: np.ndarray) -> Slot:
        sizes = {axis: array.shape[axis] for axis in (-2, -1) if array.ndim >= 2}
        eyes = {
            axis: np.eye(size, dtype=np.float32)
            for axis, size in sizes.items()
            if 1 < size <= SOAP.largest_rotated
        }
        zeros = np.zeros_like(array)
        return Slot(array, array, zeros, zeros, {a: 0 * eye for a, eye in eyes.items()}, eyes)

    return SoapState([one(array) for array in weights], np.zeros((), np.float32))


def step(
    state: SoapState, gradients: list[Array], count: Array, rate: Array, decay: Array
) -> SoapState:
    """Step number `count`, from 1."""
    gradients, typical_norm = _clipped(gradients, state.typical_norm)
    rate = rate * jnp.minimum(1, count / SOAP.warm_up)
    share = SOAP.averaging / (count + (SOAP.averaging - 1))

    def one(old: Slot, gradient: Array) -> Slot:
        turned = _rotated(gradient, old.bases)
        first = SOAP.momentum * old.first + (1 - SOAP.momentum) * turned
        second = SOAP.memory * old.second + (1 - SOAP.memory) * turned**2
        direction = first / (jnp.sqrt(second / (1 - SOAP.memory**count)) + 1e-10)
        update = _rotated(direction, {axis: basis.T for axis, basis in old.bases.items()})
        weights = (1 - rate * decay) * old.weights - rate * update
        covariances = {
            axis: SOAP.memory * covariance + _covariance(gradient, axis)
            for axis, covariance in old.covariances.items()
        }
        average = old.average + share * (weights - old.average)
        return Slot(weights, average, first, second, covariances, old.bases)

    return SoapState(
        [one(*pair) for pair in zip(state.slots, gradients, strict=True)], typical_norm
    )


def renewed(state: SoapState, count: int) -> SoapState:
    """The state in the eigenbases of its covariances, if that is due after `count` steps."""

    def one(old: Slot) -> Slot:
        bases = {
            axis: np.linalg.eigh(np.asarray(covariance))[1]
            for axis, covariance in old.covariances.items()
        }
        turns = {axis: np.asarray(old.bases[axis]).T @ basis for axis, basis in bases.items()}
        first = _rotated(np.asarray(old.first), turns)
        second = _rotated(np.asarray(old.second), {axis: turn**2 for axis, turn in turns.items()})
        return old._replace(first=first, second=second, bases=bases)

    if count > SOAP.renew_always and count % SOAP.renew_every:
        return state
    return SoapState([one(each) for each in state.slots], state.typical_norm)


def _rotated(values: Array, bases: dict[int, Array]) -> Array:
    if -2 in bases:
        values = bases[-2].T @ values
    return values @ bases[-1] if -1 in bases else values


def _covariance(gradient: Array, axis: int) -> Array:
    rows = jnp.moveaxis(gradient, axis, -1).reshape(-1, gradient.shape[axis])
    return rows.T @ rows


def _clipped(gradients: list[Array], typical: Array) -> tuple[list[Array], Array]:
    """The gradients, zero if they are not finite, and the new running mean of their norm."""
    norm = jnp.sqrt(sum(jnp.sum(gradient**2) for gradient in gradients))
    usable = jnp.isfinite(norm) & (norm > 0)
    typical = jnp.where(usable & (typical == 0), norm, typical)
    kept = jnp.where(usable, jnp.minimum(norm, SOAP.clip * typical), typical)
    clipped = [jnp.where(usable, gradient * (kept / norm), 0) for gradient in gradients]
    return clipped, SOAP.norm_memory * typical + (1 - SOAP.norm_memory) * kept
