"""A saved regressor is rebuilt from a fixed list of classes, and reaches nothing outside."""

import dataclasses
import inspect

import numpy as np
import pytest
from sklearn.cluster import FeatureAgglomeration
from sklearn.ensemble import BaggingRegressor
from sklearn.linear_model import Ridge
from sklearn.manifold import TSNE
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import all_estimators

import posterity as po
from posterity import archive
from posterity.methods.flexcode import recipes
from posterity.methods.flexcode.recipes import Recipe, described

X = np.random.default_rng(0).standard_normal((40, 3))
Y = X @ [1, -2, 0.5]


def as_written(value):
    """A recipe with every setting in it, as 0.1.0 or a stranger would write it."""
    if hasattr(value, "get_params"):
        settings = as_written(value.get_params(deep=False))
        return Recipe(type(value).__module__, type(value).__name__, settings)
    if isinstance(value, dict):
        return {key: as_written(item) for key, item in value.items()}
    return type(value)(map(as_written, value)) if isinstance(value, list | tuple) else value


def reloaded(recipe, folder, parts=()):
    archive.save(folder / "recipe", "thing", recipe)
    return archive.load(folder / "recipe", "thing", parts)


def pipeline(first=None, memory=None):
    return Pipeline([("first", first or StandardScaler()), ("last", Ridge())], memory=memory)


CACHING = {
    "a setting": lambda cache: pipeline(memory=cache),
    "a step's setting": lambda cache: pipeline(FeatureAgglomeration(memory=cache)),
    "a list of grids": lambda cache: GridSearchCV(pipeline(), [{"memory": [cache]}]),
    "a nested name": lambda cache: RandomizedSearchCV(
        BaggingRegressor(pipeline(), 2, random_state=0), {"estimator__memory": [cache]}, n_iter=1
    ),
    "a step in a grid": lambda cache: GridSearchCV(
        pipeline(), {"first": [FeatureAgglomeration(memory=cache)]}
    ),
}


@pytest.mark.parametrize("form", CACHING)
def test_a_file_cannot_reach_a_cache(form, tmp_path):
    cache = tmp_path / "cache"
    regressor = CACHING[form](str(cache))
    found = reloaded(as_written(regressor), tmp_path, [np.mean]).build().fit(X, Y).predict(X)
    assert not cache.exists()
    assert found == pytest.approx(regressor.fit(X, Y).predict(X))
    assert cache.exists()


def test_processes_are_for_the_user_to_start_and_not_for_a_file(tmp_path):
    search = GridSearchCV(BaggingRegressor(n_jobs=2), {"n_jobs": [2], "max_samples": [9]}, n_jobs=2)
    assert described(search).build().n_jobs == 2
    again = reloaded(as_written(search), tmp_path).build()
    assert (again.n_jobs, again.estimator.n_jobs) == (None, None)
    assert again.param_grid == {"max_samples": [9]}


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("fractions", "Fraction"),
        ("sklearn.base", "clone"),
        ("sklearn.feature_extraction.text", "CountVectorizer"),
    ],
)
def test_a_file_can_name_only_the_listed_classes(module, name):
    with pytest.raises(po.InputError, match=f"{name} is not a scikit-learn estimator that a file"):
        Recipe(module, name, {}).build()


def test_a_file_does_not_choose_what_is_imported():
    recipe = dataclasses.replace(as_written(Ridge(2.0)), module="sklearn.no_such_module")
    assert recipe.build().alpha == 2


def test_another_of_scikit_learns_classes_is_passed_as_a_part(tmp_path):
    recipe = described(pipeline(TSNE()))
    with pytest.raises(po.InputError, match="your own TSNE"):
        reloaded(recipe, tmp_path)
    assert isinstance(reloaded(recipe, tmp_path, [TSNE()]).build()[0], TSNE)


def test_every_regressor_is_listed_and_no_listed_class_opens_files():
    assert {name for name, _ in all_estimators("regressor")} <= set(recipes.HOMES)
    for kind in filter(None, map(recipes._listed, recipes.HOMES)):
        assert "input" not in inspect.signature(kind).parameters
