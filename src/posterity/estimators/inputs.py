"""From the user's datasets to what a mapping sees: scaled, finite float32, with masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, as_data, as_unlabelled, paired_parameters
from posterity.errors import InputError
from posterity.estimators.mappings import Mapping
from posterity.estimators.scaling import Scaling
from posterity.labels import Axes, axes_of

_LINEAR_RANGE = 6.0
_CHUNK = 2**20


def data_axes(x: Any, mapping: Mapping) -> Axes:
    """The labels of one of the datasets in x, but for those of the rows of a set or series."""
    is_list = isinstance(x, list | tuple) and len(x)
    return (axes_of(x[0], "x") if is_list else axes_of(x, "x")[1:])[mapping.rows :]


def as_datasets(x: Any, mapping: Mapping, axes: Axes = ()) -> Floats:
    """x as an array, matched to `axes`. Unequal sets and series are padded with rows of NaN."""
    if mapping.rows and isinstance(x, list | tuple) and len(x) and np.ndim(x[0]):
        each = [as_data(dataset, "x", axes) for dataset in x]
        if len({dataset.shape[1:] for dataset in each if dataset.ndim}) > 1:
            raise InputError("the datasets in x have rows of different widths")
        longest = max(map(len, each))
        return np.stack([_lengthened(dataset[None], longest)[0] for dataset in each])
    return as_data(x, "x", axes)


def as_pairs(
    theta: Any, x: Any, mapping: Mapping, names: Sequence[str] | None, axes: Axes = ()
) -> tuple[Floats, Floats]:
    """θ as (n, d) and x as n datasets. Either may be a plain list of n numbers."""
    theta, x = paired_parameters(theta, x, names), as_datasets(x, mapping, axes)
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


def _lengthened(x: Floats, length: int) -> Floats:
    if x.shape[1] >= length:
        return x
    return np.concatenate([x, np.full((len(x), length - x.shape[1], *x.shape[2:]), np.nan)], axis=1)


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
    gaps: np.ndarray
    """Which columns had missing values."""
    lengths: tuple[int, int]
    """The fewest and the most rows in a set or series."""
    axes: Axes = ()
    """The labels of one dataset, if the training data had any."""
    examples: Floats | None = None
    """Some datasets as they were given, if the user's own code arranges them, to probe it with."""

    @classmethod
    def fit(
        cls, mapping: Mapping, shape: tuple[int, ...], x: Floats, like: "Inputs | None" = None
    ) -> "Inputs":
        """Learn from datasets that `mapping.arrange` has laid out, keeping the flags of `like`."""
        values, lengths = x.reshape(len(x), -1), (1, 1)
        if mapping.rows:
            present = ~np.isnan(x).all(axis=2)
            values, lengths = x[present], (int(present.sum(axis=1).min()), x.shape[1])
        varies = np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0)
        scaling = Scaling.fit(values, warp=mapping.warps)
        gaps: Any = np.isnan(values).any(axis=0) if like is None else like.gaps
        return cls(mapping, shape, scaling, varies, gaps, lengths)

    def batch(self, x: Any) -> tuple[Floats, bool]:
        """The datasets in x, arranged, and whether x was a single one without a leading axis."""
        x = as_datasets(x, self.mapping, self.axes)
        if self.shape == (1,) and x.shape != (1,) and x.ndim < 2:
            return self.mapping.arrange(x.reshape(-1, 1)), x.ndim == 0
        single = x.ndim == len(self.shape)
        x, free = x[None] if single else x, int(self.mapping.rows)
        if x.ndim != len(self.shape) + 1 or x.shape[1 + free :] != self.shape[free:]:
            raise InputError(
                f"x has shape {x.shape[single:]}, but one dataset has shape {self.shape}"
            )
        if len(x) == 0:
            raise InputError("x holds no datasets")
        return self.mapping.arrange(x), single

    def objections(self, x: Floats) -> dict[str, np.ndarray]:
        """For each reason not to answer, the arranged datasets that it applies to."""
        missing: Any = np.isnan(x)
        found = {"is NaN throughout, as a failed simulation is": missing.reshape(len(x), -1).all(1)}
        if self.mapping.rows:
            present, (fewest, most) = ~missing.all(axis=2), self.lengths
            count, slack = present.sum(axis=1), 1.25 if fewest < most else 1
            found[f"has a number of rows that training, with {fewest} to {most}, did not cover"] = (
                count < fewest / slack**3
            ) | (count > most * slack)
            missing = (missing & present[..., None]).any(axis=1)
        reason = (
            "lacks a value that was never missing in training; fit with Estimator(missing=True), "
            "or without that column"
        )
        found[reason] = (missing.reshape(len(x), -1) & self.varies & ~self.gaps).any(axis=1)
        return found

    def accepts(self, x: Floats) -> np.ndarray:
        """Which of the arranged datasets meet no objection."""
        return ~np.any(list(self.objections(x).values()), axis=0)

    def checked(self, x: Any) -> tuple[np.ndarray, bool]:
        """`batch`, then `encode`, refusing datasets of a kind that training never showed."""
        x, single = self.batch(x)
        for reason, applies in self.objections(x).items():
            if applies.any():
                raise InputError(
                    f"{'x' if single else f'dataset {applies.argmax()} of x'} {reason}"
                )
        return self.encode(x), single

    def encode(self, x: Floats) -> np.ndarray:
        """Arranged datasets as the mapping takes them; see `Mapping`."""
        size = max(1, _CHUNK // x[0].size)
        return np.concatenate([self._encode(x[i : i + size]) for i in range(0, len(x), size)])

    def _encode(self, x: Floats) -> np.ndarray:
        rows = self.mapping.rows
        values = _lengthened(x, self.lengths[1]) if rows else x.reshape(len(x), -1)
        missing = np.isnan(values)
        scaled = np.where(missing | ~self.varies, 0, self.scaling.forward(values))
        if (far := np.abs(scaled) > _LINEAR_RANGE).any():
            excess = np.minimum(np.log1p(np.abs(scaled[far]) - _LINEAR_RANGE), _LINEAR_RANGE)
            scaled[far] = np.sign(scaled[far]) * (_LINEAR_RANGE + excess)
        if not (rows or self.mapping.flat):
            return scaled.reshape(x.shape).astype(np.float32)
        channels: list[Any] = [scaled, missing[..., self.gaps]]
        if rows:
            channels.append(~missing.all(axis=2, keepdims=True))
        return np.concatenate(channels, axis=-1, dtype=np.float32)
