"""From the user's datasets to what a mapping sees: scaled, finite float32, with masks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, as_unlabelled, failed_rows, paired_parameters
from posterity.errors import InputError
from posterity.estimators.mappings import Mapping
from posterity.estimators.scaling import Scaling
from posterity.labels import Axes, axes_of
from posterity.packing import packing_axes

_LINEAR_RANGE = 6.0
"""Scaled values beyond it grow as a logarithm, up to twice as far: no outlier swamps a layer."""
_CHUNK = 2**20
"""Values encoded at a time, which bounds the memory."""


def data_axes(x: Any, mapping: Mapping) -> Axes:
    """The labels of one of the datasets in x, but for those of the rows of a set or series."""
    is_list = isinstance(x, list | tuple) and len(x)
    if packing := packing_axes(x[0] if is_list else x, "x", leading=not is_list):
        return packing
    return (axes_of(x[0], "x") if is_list else axes_of(x, "x")[1:])[mapping.encoding.free_axes :]


def as_pairs(
    theta: Any, x: Any, mapping: Mapping, names: Sequence[str] | None, axes: Axes = ()
) -> tuple[Floats, Floats]:
    """θ as (n, d) and x as n datasets. Either may be a plain list of n numbers."""
    theta, x = paired_parameters(theta, x, names), mapping.encoding.stacked(x, axes)
    dim = len(names or ())
    theta, x = (values[:, None] if values.ndim == 1 else values for values in (theta, x))
    if theta.ndim != 2 or theta.size == 0 or theta.shape[1] != (dim or theta.shape[1]):
        raise InputError(
            f"theta has shape {theta.shape}, and must be (pairs, {dim or 'parameters'})"
        )
    if x.ndim == 0 or len(x) != len(theta) or x.size == 0:
        raise InputError(f"theta has {len(theta)} rows, but x has shape {x.shape}")
    return theta, x


def as_simulations(x: ArrayLike, shape: tuple[int, ...], argument: str) -> Floats:
    """One simulation of this shape, or several, as a batch."""
    x = as_unlabelled(x, argument)
    if shape not in (x.shape, x.shape[1:]) and not (shape == (1,) and x.ndim < 2):
        raise InputError(f"{argument} has shape {x.shape}, but one dataset has shape {shape}")
    return x.reshape(-1, *shape)


@final
@storable("estimator.inputs")
@dataclass(frozen=True, eq=False)
class Inputs:
    """What training showed of the data, and so which datasets the estimator can answer for."""

    mapping: Mapping
    shape: tuple[int, ...]
    """Of one dataset, as the user gives it."""
    scaling: Scaling
    varies: np.ndarray
    """Which columns were not constant."""
    missing: np.ndarray
    """Which columns had missing values."""
    lengths: tuple[int, int]
    """The fewest and the most rows in a set or series."""
    axes: Axes = ()
    """The labels of one dataset, if the training data had any."""
    examples: Floats | None = None
    """Some datasets as they were given, if the user's own code arranges them, to probe it with."""

    @classmethod
    def fit(
        cls,
        mapping: Mapping,
        shape: tuple[int, ...],
        x: Floats,
        like: "Inputs | None" = None,
        scaling: Scaling | None = None,
    ) -> "Inputs":
        """Learn from datasets that `mapping.arrange` has laid out, keeping the flags of `like`."""
        lengths = mapping.encoding.lengths(x)
        values = mapping.encoding.by_column(x, lengths)
        if not (present := mapping.encoding.is_present(values)).all():
            values = values[present]
        values = values.reshape(-1, values.shape[-1])
        varies = np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0)
        missing: Any = np.isnan(values).any(axis=0) if like is None else like.missing
        scaling = scaling or Scaling.fit(values, mapping.warps)
        return cls(mapping, shape, scaling, varies, missing, lengths)

    def batch(self, x: Any) -> tuple[Floats, bool]:
        """The datasets in x, arranged, and whether x was a single one without a leading axis."""
        x = self.mapping.encoding.stacked(x, self.axes)
        if self.shape == (1,) and x.shape != (1,) and x.ndim < 2:
            return self.mapping.arrange(x.reshape(-1, 1)), x.ndim == 0
        single = x.ndim == len(self.shape)
        x, free = x[None] if single else x, self.mapping.encoding.free_axes
        x = self.mapping.completed(x)
        if x.ndim != len(self.shape) + 1 or x.shape[1 + free :] != self.shape[free:]:
            raise InputError(
                f"x has shape {x.shape[single:]}, but one dataset has shape {self.shape}"
            )
        if len(x) == 0:
            raise InputError("x holds no datasets")
        return self.mapping.arrange(x), single

    def refusals(self, x: Floats) -> dict[str, np.ndarray]:
        """For each reason not to answer, the arranged datasets that it applies to."""
        encoding, (fewest, most) = self.mapping.encoding, self.lengths
        values = encoding.by_column(x, self.lengths)
        unseen = np.isnan(values) & self.varies & ~self.missing
        unseen = unseen.any(axis=-1) & encoding.is_present(values)
        return {
            "is NaN throughout, as a failed simulation is": failed_rows(x),
            f"has a number of rows that training, with {fewest} to {most}, did not cover": (
                ~encoding.covers(x, self.lengths)
            ),
            "lacks a value that was never missing in training; fit with Estimator(missing=True), "
            "or without that column": unseen.reshape(len(x), -1).any(axis=1),
        }

    def accepts(self, x: Floats) -> np.ndarray:
        """Which of the arranged datasets are not refused."""
        return ~np.any(list(self.refusals(x).values()), axis=0)

    def checked(self, x: Any) -> tuple[np.ndarray, bool]:
        """`batch`, then `encode`, refusing datasets of a kind that training never showed."""
        x, single = self.batch(x)
        for reason, applies in self.refusals(x).items():
            if applies.any():
                raise InputError(
                    f"{'x' if single else f'dataset {applies.argmax()} of x'} {reason}"
                )
        return self.encode(x), single

    def encode(self, x: Floats) -> np.ndarray:
        """Arranged datasets as the mapping takes them; see `Mapping`."""
        size = max(1, _CHUNK // x[0].size)
        return np.concatenate([self._encode(x[i : i + size]) for i in range(0, len(x), size)])

    def typical(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Encoded datasets of the largest size, with normal noise for their scaled values."""
        shape = self.mapping.encoding.shape(self.shape, len(self.varies), self.lengths)
        scaled = rng.standard_normal(
            (count, math.prod(shape) // len(self.varies), len(self.varies))
        )
        return self.encode(self.scaling.inverse(scaled).reshape(count, *shape))

    def _encode(self, x: Floats) -> np.ndarray:
        encoding = self.mapping.encoding
        values = encoding.by_column(x, self.lengths)
        is_missing = np.isnan(values)
        scaled = np.where(is_missing | ~self.varies, 0, self.scaling.forward(values))
        if (far := np.abs(scaled) > _LINEAR_RANGE).any():
            excess = np.minimum(np.log1p(np.abs(scaled[far]) - _LINEAR_RANGE), _LINEAR_RANGE)
            scaled[far] = np.sign(scaled[far]) * (_LINEAR_RANGE + excess)
        flags = is_missing[..., self.missing]
        return encoding.assembled(scaled, flags, encoding.is_present(values), x)
