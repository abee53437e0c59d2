"""Sums of a trial's log density over groups of trials, for many θ at once.

Trials of one group that agree in their covariates and earlier columns share one pass through a
network. Their values are laid side by side in blocks, so that each costs only its mixture.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from jax import Array
from numpy.typing import NDArray
from scipy import sparse

from posterity.arrays import Floats
from posterity.estimators.compiled import compiled, padded
from posterity.estimators.trials import johnson

_LANES, _BLOCKS = 16, 1024
"""The values in a block where trials share their inputs, and the blocks in one compiled call."""
_AT_ONCE = 2**14
"""Blocks and passes for one piece of θ, which keeps its arrays in the processor's cache."""


@final
@dataclass(frozen=True, eq=False)
class LinkTerms:
    """One link's view of some trials."""

    outputs: Callable[[Floats], tuple[Floats, Floats]]
    context: Floats
    codes: NDArray[np.int32]
    scaled: Floats | None = None
    """The values that the mixture is for; NaN for the others."""
    step: float = 0.0
    log_jacobian: Floats | None = None


@final
class GroupSums:
    """Takes θ of shape (..., groups, d), and gives each group's log likelihood, (..., groups)."""

    def __init__(
        self,
        inputs: Callable[[Floats], Floats],
        factors: Sequence[LinkTerms],
        groups: NDArray[np.intp],
        count: int,
    ) -> None:
        self._inputs, self._count = inputs, count
        self._links = [_LinkSums(factor, groups, count) for factor in factors]

    @property
    def cost(self) -> int:
        """For one θ of each group, about in passes through a network."""
        return max(sum(link.cost for link in self._links), 1)

    def __call__(self, theta: Floats) -> Floats:
        rows = theta.reshape(-1, self._count, theta.shape[-1])
        total, size = np.zeros(rows.shape[:2]), max(_AT_ONCE // self.cost, 1)
        for start in range(0, len(rows), size):
            inputs = self._inputs(rows[start : start + size])
            for link in self._links:
                total[start : start + size] += link(inputs)
        return np.where(np.isnan(total), -np.inf, total).reshape(theta.shape[:-1])


@final
class _LinkSums:
    def __init__(self, factor: LinkTerms, groups: NDArray[np.intp], count: int) -> None:
        known = np.flatnonzero(factor.codes >= 0)
        first, which = _distinct(np.column_stack([groups[known], factor.context[known]]))
        self._outputs, self._step = factor.outputs, np.float32(factor.step)
        self._context, self._group = factor.context[known[first]], groups[known[first]]
        self._counts = np.zeros((factor.codes.max(initial=0) + 1, len(first)), np.float32)
        np.add.at(self._counts, (factor.codes[known], which), 1)
        self._to_groups = _indicator(self._group, count)
        self._owner = np.empty(0, np.intp)
        self._constant: NDArray[Any] = np.zeros(count)
        if factor.scaled is not None and (smooth := ~np.isnan(factor.scaled[known])).any():
            self._lay_out(which[smooth], factor.scaled[known][smooth])
            self._blocks_to_groups = _indicator(self._group[self._owner], count)
            self._constant = np.bincount(groups, factor.log_jacobian, count)
        self.cost = len(first) + len(self._owner)

    def _lay_out(self, contexts: NDArray[np.intp], values: Floats) -> None:
        """Blocks of values that share a context. Repeats have a weight, and padding has none."""
        first, which = _distinct(np.column_stack([contexts, values]))
        contexts, values, repeats = contexts[first], values[first], np.bincount(which)
        sizes = np.bincount(contexts)
        lanes = _LANES if len(values) >= 3 * np.count_nonzero(sizes) else 1
        blocks = -(-sizes // lanes)
        place = np.arange(len(values)) - (np.cumsum(sizes) - sizes)[contexts]
        at = place % lanes, (np.cumsum(blocks) - blocks)[contexts] + place // lanes
        self._owner = np.repeat(np.arange(len(sizes)), blocks)
        self._values, self._weights = np.zeros((2, lanes, len(self._owner)), np.float32)
        self._values[at], self._weights[at] = values, repeats

    def __call__(self, parameters: Floats) -> Floats:
        count, contexts = len(parameters), len(self._group)
        if not contexts:
            return np.zeros(parameters.shape[:2])
        context = np.broadcast_to(self._context, (count, *self._context.shape))
        inputs = np.concatenate([parameters[:, self._group], context], axis=-1)
        log_chances, shapes = self._outputs(inputs.reshape(count * contexts, -1))
        total = np.tile(self._constant, (count, 1))
        if len(log_chances) > 1:
            chances = log_chances[: len(self._counts)].reshape(-1, count, contexts)
            total += (self._to_groups @ np.einsum("otc,oc->ct", chances, self._counts)).T
        if len(self._owner):
            total += (self._blocks_to_groups @ self._mixtures(shapes, count).T).T
        return total

    def _mixtures(self, shapes: Floats, count: int) -> Floats:
        """The sum over each block, (count, blocks)."""
        size, contexts = count * len(self._owner), len(self._group)
        which, block = np.divmod(
            padded(np.arange(size), -(-size // _BLOCKS) * _BLOCKS), size // count
        )
        columns = which * contexts + self._owner[block]
        kernel = _masses if self._step else _densities
        parts = [
            kernel(
                shapes.take(some, -1),
                self._values.take(own, 1),
                self._weights.take(own, 1),
                self._step,
            )
            for some, own in zip(
                columns.reshape(-1, _BLOCKS), block.reshape(-1, _BLOCKS), strict=True
            )
        ]
        return np.concatenate(parts)[:size].reshape(count, -1)


@compiled
def _densities(shapes: Array, values: Array, weights: Array, _: Array) -> Array:
    return (weights * johnson.log_density(shapes, values)).sum(axis=0)


@compiled
def _masses(shapes: Array, values: Array, weights: Array, step: Array) -> Array:
    return (weights * johnson.log_mass(shapes, values, step)).sum(axis=0)


def _distinct(rows: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each distinct row first stands, in sorted order, and which of them each row is."""
    order = np.lexsort(rows.T[::-1])
    is_new = np.r_[True, (rows[order[1:]] != rows[order[:-1]]).any(axis=1)][: len(rows)]
    which = np.empty(len(rows), np.intp)
    which[order] = np.cumsum(is_new) - 1
    return order[is_new], which


def _indicator(groups: NDArray[np.intp], count: int) -> sparse.csr_array:
    """The matrix that sums the members of each group, in double precision."""
    members = np.arange(len(groups))
    return sparse.csr_array((np.ones(len(groups)), (groups, members)), (count, len(groups)))
