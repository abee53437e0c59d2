"""Training pairs: checked, cleared of failures, and split the same way whenever they are met."""

from collections.abc import Mapping as Dictionary
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, as_floats, failed_rows
from posterity.errors import InputError
from posterity.estimators.inputs import as_pairs
from posterity.estimators.mappings import Mapping
from posterity.priors import Prior

LEAST_PAIRS = 10
"""With fewer, a tenth of them is not one pair to hold out."""
_MOST_HELD_OUT = 10_000
"""More would slow each assessment, and hardly sharpen it."""
_MASKED_COPIES = 3
"""They leave a quarter of the training pairs complete."""


@final
@dataclass(frozen=True, eq=False)
class TrainingPairs:
    """The pairs that count, before any scaling."""

    theta: Floats
    x: Floats
    shape: tuple[int, ...]
    """Of one dataset, as the user gave it."""
    extra: dict[str, np.ndarray]
    held: np.ndarray

    @classmethod
    def checked(
        cls,
        theta: ArrayLike,
        x: Any,
        mapping: Mapping,
        prior: Prior | None,
        weights: ArrayLike | None = None,
        extra: Dictionary[str, ArrayLike] | None = None,
    ) -> "TrainingPairs":
        theta, x = as_pairs(theta, x, mapping, None if prior is None else prior.names)
        _check_support(theta, prior)
        columns = {name: np.asarray(values) for name, values in (extra or {}).items()}
        if taken := {"theta", "x", "weight"} & set(columns):
            raise InputError(f"extra cannot have an entry named {min(taken)!r}")
        if weights is not None:
            columns["weight"] = weights = as_floats(weights, "weights")
            if weights.ndim != 1 or not np.all(np.isfinite(weights) & (weights >= 0)):
                raise InputError("weights must be one finite number of zero or more for each pair")
        for name, values in columns.items():
            if values.shape[:1] != (len(theta),):
                raise InputError(f"{name} has shape {values.shape}, for {len(theta)} pairs")
        kept = ~failed_rows(x) & (columns.get("weight", 1) > 0)
        return cls(theta, x, x.shape[1:], columns, np.zeros(len(x), bool)).take(kept)

    def __len__(self) -> int:
        return len(self.theta)

    def take(self, chosen: np.ndarray) -> "TrainingPairs":
        if chosen.dtype == bool and chosen.all():
            return self
        extra = {name: values[chosen] for name, values in self.extra.items()}
        return TrainingPairs(
            self.theta[chosen], self.x[chosen], self.shape, extra, self.held[chosen]
        )

    def arranged(self, mapping: Mapping) -> "TrainingPairs":
        x = mapping.arrange(self.x)
        return replace(self, x=x).take(~failed_rows(x))

    def split(self, share: float, salt: int) -> "TrainingPairs":
        """Hold some out, by each pair's own values, so that they stay so when rounds are pooled."""
        # A multiplicative hash, with the constants of SplitMix64.
        mixed = np.full(len(self), salt, np.uint64)
        largest = np.fmax.reduce(self.x.reshape(len(self), -1), axis=1)
        for column in (*self.theta.T, largest):
            mixed = (mixed ^ np.ascontiguousarray(column).view(np.uint64)) * np.uint64(
                0x9E3779B97F4A7C15
            )
            mixed ^= mixed >> np.uint64(29)
        level = (mixed * np.uint64(0xBF58476D1CE4E5B9)) / 2.0**64
        if not (self.theta % 1).any():
            # Whole numbers repeat, and all the pairs that share a hash must not be held together.
            order = np.argsort(mixed, kind="stable")
            repeats = np.arange(len(self)) - np.searchsorted(mixed[order], mixed[order])
            level[order] = (level[order] + repeats * (5**0.5 - 1) / 2) % 1
        held = level < min(share, _MOST_HELD_OUT / len(self))
        held[level.argmin()], held[level.argmax()] = True, False
        return replace(self, held=held)

    def with_masked_copies(self, rng: np.random.Generator) -> "TrainingPairs":
        """The pairs, and copies of them with values masked at random, mostly at low rates."""
        pairs = self.take(np.tile(np.arange(len(self)), 1 + _MASKED_COPIES))
        copies = pairs.x[len(self) :]
        copies[random_masks(copies.shape, rng)] = np.nan
        return pairs.take(~failed_rows(pairs.x))


def random_masks(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Which values of a batch of datasets to hide. Each dataset has its own rate, mostly low."""
    rates = rng.random((shape[0], *[1] * (len(shape) - 1))) ** 2
    return rng.random(shape, dtype=np.float32) < rates


def _check_support(theta: Floats, prior: Prior | None) -> None:
    if not (finite := np.isfinite(theta).all(axis=1)).all():
        raise InputError(f"row {finite.argmin()} of theta is not finite")
    if prior is not None and not (inside := prior.log_prob(theta) > -np.inf).all():
        raise InputError(f"row {inside.argmin()} of theta lies outside the prior's support")
