"""A fitted estimator: shapes, supports, files, and parts of the user's own."""

import functools
import pickle
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from estimator_cases import SMALL, model_g, normal_prior, quick, shaken
from scipy import stats

import posterity as po
from posterity.estimators import densities, law, layers, mappings, scores
from posterity.results import Conditional


@functools.cache
def plain():
    rng = np.random.default_rng(0)
    theta = rng.standard_normal((20_000, 2))
    return quick().prepare(theta, theta + rng.standard_normal(theta.shape), normal_prior(2)).fitted


@pytest.mark.parametrize(("m", "n"), [(1, 1), (700, 1), (20, 40), (3, 600)])
def test_any_shape_of_question_gets_the_closed_form(m, n):
    x = np.random.default_rng(1).standard_normal((m, 2))
    theta = plain().sample(x, n)
    assert theta.shape == (m, n, 2)
    expected = stats.norm.logpdf(theta, x[:, None] / 2, np.sqrt(0.5)).sum(axis=2)
    found = plain().log_prob(theta, x)
    np.testing.assert_allclose(found, expected, atol=0.03, rtol=0.04)
    np.testing.assert_allclose(plain().log_prob(theta[:, 0], x), found[:, 0], rtol=1e-5)
    np.testing.assert_allclose(plain().log_prob(theta[-1], x[-1]), found[-1], rtol=1e-5)


def test_it_is_a_conditional_with_posteriors():
    assert isinstance(plain(), Conditional)
    posterior = plain().posterior([1.0, -1.0])
    assert posterior.summary()["mean"].to_dict() == pytest.approx({"a": 0.5, "b": -0.5}, abs=0.04)
    assert posterior.log_prob([0.5, -0.5]) == pytest.approx(-np.log(np.pi), abs=0.03)
    assert np.array_equal(pickle.loads(pickle.dumps(posterior)).sample(5), posterior.sample(5))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fitted: fitted.sample([1.0, 2.0, 3.0], 5), r"one dataset has shape \(2,\)"),
        (lambda fitted: fitted.sample([np.nan, np.nan], 5), "NaN throughout"),
        (lambda fitted: fitted.sample([1.0, 2.0], 0), "n must be"),
        (lambda fitted: fitted.log_prob(np.zeros((3, 2)), np.zeros((4, 2))), "4 datasets"),
        (lambda fitted: fitted.posterior(np.zeros((4, 2))), "is for one"),
        (lambda fitted: fitted.quantile([0.5, 1], [0.0, 0.0]), "between 0 and 1"),
        (
            lambda fitted: fitted.score(np.zeros((3, 2)), np.zeros((3, 2)), "velocity"),
            "cannot score",
        ),
    ],
)
def test_bad_questions_are_named(ask, message):
    with pytest.raises(po.InputError, match=message):
        ask(plain())


def test_an_observation_far_from_every_simulation_gives_finite_draws():
    assert np.isfinite(plain().sample([[1e300, -np.inf], [50, 50]], 10)).all()


class Triangle:
    """Uniform where 0 < b < a < 1, with neither bounds nor a map."""

    def sample(self, n, seed):
        return -np.sort(-seed.random((n, 2)))

    def log_prob(self, theta):
        inside = (theta[:, 1] > 0) & (theta[:, 1] < theta[:, 0]) & (theta[:, 0] < 1)
        return np.where(inside, np.log(2), -np.inf)


def test_a_joint_prior_gets_bounded_rejection_and_renormalising():
    prior, rng = po.Prior(Triangle(), names=["a", "b"]), np.random.default_rng(0)
    theta = prior.sample(2000, rng)
    fitted = quick().prepare(theta, theta + 0.3 * rng.standard_normal(theta.shape), prior).fitted
    assert np.isfinite(prior.log_prob(fitted.sample([[0.0, 0.0], [0.9, 0.2]], 500))).all()
    points = rng.random((40_000, 2))
    assert np.exp(fitted.log_prob(points, [0.0, 0.0])).mean() == pytest.approx(1, abs=0.06)
    with pytest.raises(po.InputError, match="outside the prior's support"):
        fitted.sample([50.0, -50.0], 10)


RELOAD = """
import sys, numpy, posterity
for path in sys.argv[1:]:
    numpy.save(path, posterity.load_estimator(path).sample(numpy.arange(4.0), 3, seed=7))
"""


FOR_FOUR_VALUES = [name for name in mappings.Mapping.names() if name not in ("series", "image")]


@pytest.mark.parametrize(
    "parts",
    [
        [("autoregressive", "mlp"), ("series", "sequence")],
        pytest.param(
            [(density, SMALL) for density in densities.Density.names()]
            + [("gaussian", mapping) for mapping in FOR_FOUR_VALUES],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_fresh_process_draws_the_same(parts, tmp_path):
    rng = np.random.default_rng(0)
    theta, x = rng.standard_normal((300, 2)), rng.lognormal(0, 2, (300, 4))
    paths, expected = [str(tmp_path / str(index)) for index in range(len(parts))], []
    for path, (density, mapping) in zip(paths, parts, strict=True):
        fitted = shaken(quick(density, mapping).prepare(theta, x, normal_prior(2)).fitted, 0.03)
        fitted.save(path)
        expected.append(fitted.sample(np.arange(4.0), 3, seed=7))
    subprocess.run([sys.executable, "-c", RELOAD, *paths], check=True, timeout=600)
    assert np.array_equal([np.load(f"{path}.npy") for path in paths], expected)


class Logistic(densities.Density):
    def size(self, dim):
        return 2 * dim

    def log_prob(self, p, z):
        location, log_scale = p.reshape(2, -1)
        y = (z - location) * jnp.exp(-log_scale)
        return (-2 * jnp.logaddexp(y / 2, -y / 2) - log_scale).sum()

    def draw(self, p, noise):
        location, log_scale = p.reshape(2, -1)
        level = densities.factors.normal_cdf(noise)
        return location + jnp.exp(log_scale) * jnp.log(level / (1 - level))


class Waves(mappings.Mapping):
    count: int = 8

    def init(self, rng, shape, pairs):
        return layers.matrix(rng, shape[0], self.count)

    def apply(self, weights, x):
        return jnp.sin(layers.affine(weights, x))


class TwiceLog(scores.Score):
    needs = frozenset({law.LOG_DENSITY})
    strictly_proper = True

    def loss(self, q, z, key):
        return -2 * q.log_prob(z)


def test_parts_of_ones_own(tmp_path):
    theta, x = model_g(4000)
    fitted = quick(Logistic(), Waves(count=6), TwiceLog()).fit(theta, x)
    draws = fitted.sample([1.0], 4000)
    assert (draws.mean(), draws.var()) == pytest.approx((0.5, 0.54), abs=0.07)
    assert fitted.score(theta, x, TwiceLog()) == pytest.approx(2 * fitted.score(theta, x), rel=1e-4)
    fitted.save(tmp_path / "own")
    loaded = po.load_estimator(tmp_path / "own", parts=[Logistic, Waves])
    assert np.array_equal(loaded.sample([1.0], 4000), draws)
