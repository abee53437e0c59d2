"""Regressors of a series' coefficients: a network, or scikit-learn's, saved without pickle.

A file holds a scikit-learn regressor's class name, its settings, its seed and its training arrays.
After loading, it is fitted again on first use.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, final

import numpy as np
from jax import Array
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import LassoLarsIC, RidgeCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import SplineTransformer
from sklearn.utils import get_tags

from posterity.archive import storable
from posterity.archive.probes import Probe
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.estimators import train
from posterity.estimators.batches import Rows
from posterity.estimators.layers import Weights
from posterity.estimators.perceptron import Perceptron, outputs, untrained
from posterity.methods.flexcode.recipes import Recipe, built, described
from posterity.methods.flexcode.series import FLEXCODE, UnitSeries

_PROBED_ROWS = 2000
"""A probe fits the regressor again, so it takes few."""
NAMED: dict[str, Callable[[int], BaseEstimator]] = {
    "forest": lambda n: ExtraTreesRegressor(50, min_samples_leaf=max(5, n // 1000)),
    "neighbours": lambda n: KNeighborsRegressor(int(np.sqrt(n)) + 1),
    "boosting": lambda n: HistGradientBoostingRegressor(early_stopping=True, max_iter=50),
    "lasso": lambda n: LassoLarsIC("aic", noise_variance=1.0),
    "additive": lambda n: make_pipeline(
        SplineTransformer(n_knots=12), RidgeCV(np.logspace(-3, 4, 8), alpha_per_target=True)
    ),
}
"""Ready-made regressors, given the number of training pairs."""


def network(
    series: UnitSeries, rows: Rows, held_out: Rows, rng: np.random.Generator, deadline: float | None
) -> Perceptron:
    """Least squares of the basis functions at the rows' "unit" on their "features"."""
    bias = np.zeros(series.targets(rows["unit"][:1]).shape[1])
    start = untrained(rng, rows["features"].shape[1], FLEXCODE.width, FLEXCODE.depth, bias)
    return Perceptron(
        train(start, _Squares(series), rows, held_out, seed=rng, deadline=deadline)[0]
    )


@final
@dataclass(frozen=True)
class _Squares:
    series: UnitSeries

    def __call__(self, weights: Weights, batch: Rows, key: Array) -> Array:
        found = outputs(weights, batch["features"])
        return (found * (found - 2 * self.series.targets(batch["unit"]))).sum(axis=1)


def checked(regressor: Any, also: str) -> Any:
    """A regressor as a user gave it, in the form that is stored. `also` is one more valid name."""
    is_named = isinstance(regressor, str) and regressor in (also, *NAMED)
    is_estimator = isinstance(regressor, BaseEstimator) and is_regressor(regressor)
    if not (is_named or is_estimator or isinstance(regressor, Recipe)):
        raise InputError(
            f"regressor is {regressor!r}; give a scikit-learn regressor, or one of "
            f"{', '.join([also, *NAMED])}"
        )
    return described(regressor)


@final
@storable("method.regressor")
@dataclass(frozen=True, eq=False)
class Regression:
    """A regressor of a series' basis functions, with the data that it learns from."""

    regressor: Any
    """A name in `NAMED`, a `Recipe`, or the user's own estimator."""
    features: Floats
    unit: Floats
    series: UnitSeries
    seed: int

    def predict(self, features: Floats) -> Floats:
        """One row of coefficients for each row of features."""
        return np.reshape(self._fitted.predict(features), (len(features), -1))

    @cached_property
    def _fitted(self) -> BaseEstimator:
        if isinstance(self.regressor, str):
            model = NAMED[self.regressor](len(self.features))
        else:
            model = clone(built(self.regressor))
        for key, value in model.get_params().items():
            if key.rpartition("__")[2] == "random_state" and value is None:
                model.set_params(**{key: self.seed})
        last = model[-1] if isinstance(model, Pipeline) else model
        if not get_tags(last).target_tags.multi_output:
            model = MultiOutputRegressor(model)
        return model.fit(self.features, self.series.targets(self.unit))


def probes(regression: Regression) -> dict[str, Probe]:
    """Each answer comes from a new fit, so that a regressor that is random is seen to be."""
    rows = {name: getattr(regression, name)[:_PROBED_ROWS] for name in ("features", "unit")}

    def refitted(features: Floats) -> Floats:
        return replace(regression, **rows).predict(features[0])

    return {"regressor": Probe(refitted, regression.features[None, -4:], 1e-3)}
