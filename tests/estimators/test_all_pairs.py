"""Each density and each score fits a correlated normal, and a pair that cannot is refused.

The benchmark fits all the pairs.
"""

import itertools
import runpy
from pathlib import Path

import pytest

import posterity as po
from posterity.estimators.densities import Density
from posterity.estimators.scores import Score

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "density_score_pairs.py"))

GENERAL = set(Score.names()) - {"velocity"}
ALLOWED = {
    **dict.fromkeys(("gaussian", "mixture", "autoregressive", "transport"), GENERAL),
    **dict.fromkeys(("spline", "riemann", "quantile"), GENERAL - {"hyvarinen"}),
    "series": {"quadratic"},
    "ratio": {"logistic", "generalized-kl", "hyvarinen"},
    "generator": {"energy", "kernel", "variogram"},
    "flow-matching": {"velocity"},
}
QUICK = [
    ("quantile", "pinball"),
    ("series", "quadratic"),
    ("ratio", "logistic"),
    ("generator", "energy"),
    ("flow-matching", "velocity"),
]
SLOW = [
    ("spline", "log"),
    ("riemann", "power"),
    ("mixture", "spherical"),
    ("autoregressive", "crps"),
    ("transport", "hyvarinen"),
    ("gaussian", "interval"),
    ("gaussian", "dawid-sebastiani"),
    ("gaussian", "variogram"),
    ("generator", "kernel"),
    ("ratio", "generalized-kl"),
]
PAIRS = list(itertools.product(Density.names(), Score.names()))


def fit(density, score):
    return BENCHMARK["fit"](BENCHMARK["estimator"](density, score))


def assert_tolerable(errors):
    assert all(error <= 1 for error in errors.values()), errors


@pytest.mark.parametrize(
    ("density", "score"), [*QUICK, *(pytest.param(*pair, marks=pytest.mark.slow) for pair in SLOW)]
)
def test_a_pair_recovers_what_its_score_identifies(density, score):
    assert_tolerable(BENCHMARK["errors"](fit(density, score), score))


def test_those_pairs_have_every_density_and_every_score():
    densities, scores = map(set, zip(*QUICK, *SLOW, strict=True))
    assert (densities, scores) == (set(Density.names()), set(Score.names()))


@pytest.mark.parametrize(("density", "score"), [(d, s) for d, s in PAIRS if s not in ALLOWED[d]])
def test_another_pair_is_refused_with_the_scores_that_fit(density, score):
    with pytest.raises(po.InputError, match=f"{score} score needs") as refusal:
        po.Estimator(density, score=score)
    assert set(str(refusal.value).split("fit it are ")[1].split(", ")) == ALLOWED[density]


@pytest.mark.slow
def test_a_sum_identifies_more_than_its_terms():
    assert_tolerable(BENCHMARK["moment_errors"](fit("generator", {"variogram": 1, "energy": 1})))


def test_a_sum_needs_what_each_term_needs():
    with pytest.raises(po.InputError, match="smooth"):
        po.Estimator("spline", score={"log": 1, "hyvarinen": 0.1})
