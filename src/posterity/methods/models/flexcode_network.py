"""FlexCode's default regressor: one network for all the coefficients of a series."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import train
from posterity.estimators.compiled import Packed, compiled, over_grid
from posterity.estimators.layers import Weights, affine, deep, matrix, perceptron
from posterity.estimators.training import Rows
from posterity.methods.models.flexcode_series import UnitSeries

_WIDTH, _DEPTH = 64, 4


@storable("method.flexcode.network")
@dataclass(frozen=True, eq=False)
class NetworkRegression:
    """Least squares of the basis functions on the features."""

    weights: Weights

    @classmethod
    def fit(
        cls,
        series: UnitSeries,
        rows: Rows,
        held_out: Rows,
        rng: np.random.Generator,
        deadline: float | None,
    ) -> "NetworkRegression":
        """Both kinds of rows hold "features", and points of the series' domain as "unit"."""
        outputs = series.targets(rows["unit"][:1]).shape[1]
        hidden = perceptron(rng, rows["features"].shape[1], _WIDTH, _DEPTH)
        start = hidden, matrix(rng, _WIDTH, outputs, gain=0)
        return cls(train(start, _Quadratic(series), rows, held_out, seed=rng, deadline=deadline)[0])

    def predict(self, features: Floats) -> Floats:
        """One row of coefficients for each row of features."""
        nothing = np.empty((len(features), 1, 0), np.float32)
        ask = partial(_predicted, self._packed)
        return over_grid(ask, features.astype(np.float32), nothing, 512)[:, 0]

    @cached_property
    def _packed(self) -> Packed:
        return Packed.of(self.weights)


def _coefficients(weights: Weights, features: Array) -> Array:
    return affine(weights[1], deep(weights[0], features))


@compiled
def _predicted(packed: Packed, features: Array, _: Array) -> Array:
    return _coefficients(packed.unpack(), features)[:, None]


@dataclass(frozen=True)
class _Quadratic:
    series: UnitSeries

    def __call__(self, weights: Weights, batch: Rows, key: Array) -> Array:
        found = _coefficients(weights, batch["features"])
        return (found * (found - 2 * self.series.targets(batch["unit"]))).sum(axis=1)
