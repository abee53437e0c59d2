"""Each score has its closed-form value, and is least at the truth."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from estimator_cases import quick
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import posterity as po
from posterity.estimators import densities, scores

GAUSSIAN = densities.Gaussian()
NAMES = [name for name in scores.Score.names() if name != "velocity"]
ROOT_PI = np.sqrt(np.pi)
AT_THE_TRUTH = {
    "log": 1.4189,
    "quadratic": -0.2821,
    "power": -((2 * np.pi) ** -0.25) / np.sqrt(1.5),
    "spherical": -0.5311,
    "crps": 0.5642,
    "pinball": stats.norm.pdf(special.ndtri(np.arange(1, 16) / 16)).mean(),
    "interval": 4 / 0.2 * stats.norm.pdf(special.ndtri(0.1)),
    "energy": 1 / ROOT_PI,
    "kernel": -0.5 * np.mean([width / np.sqrt(width**2 + 2) for width in (0.1, 0.4, 1.6)]),
    "dawid-sebastiani": 1.0,
    "hyvarinen": -0.5,
    "logistic": 2 * np.log(2),
    "generalized-kl": 2.4189,
}
# Var |D|^½ for D ~ N(0, 2).
VARIOGRAM = 2 / ROOT_PI - (2**0.5 * special.gamma(0.75) / ROOT_PI) ** 2


@functools.cache
def expected_loss(name, dim):
    """The mean score of a normal with given means, log scales and coupling, if z ~ N(0, I)."""
    score, count = scores.Score.resolve(name), 2**14
    z = special.ndtri(stats.qmc.Sobol(dim, seed=0).random(count)).astype(np.float32)

    @jax.jit
    def loss(shape):
        weights = (
            jnp.append(0, shape[: 2 * dim])[None],
            jnp.tile(shape[-1], (1, 2)) if dim > 1 else None,
        )
        law = GAUSSIAN.law(GAUSSIAN.condition(weights, jnp.zeros(0), dim), dim)
        keys = jax.random.split(jax.random.key(0), count)
        return jax.vmap(lambda point, key: score.loss(law, point, key))(z, keys).mean()

    return lambda shape: float(loss(np.float32(shape)))


def test_there_are_fourteen():
    assert set(NAMES) == {*AT_THE_TRUTH, "variogram"}


@pytest.mark.parametrize("name", AT_THE_TRUTH)
def test_closed_form_value(name):
    assert expected_loss(name, 1)([0, 0]) == pytest.approx(AT_THE_TRUTH[name], abs=0.006)


def test_closed_form_value_of_the_variogram():
    assert expected_loss("variogram", 2)(np.zeros(5)) == pytest.approx(VARIOGRAM, abs=0.006)


@pytest.mark.parametrize("score", [scores.GeneralizedKL(), scores.Logistic(odds=1000.0)])
def test_twice_the_truth_costs_one_minus_ln_2(score):
    class Scaled:
        def __init__(self, factor):
            self.factor = factor

        def log_prob(self, z):
            return np.log(self.factor) + jax.scipy.stats.norm.logpdf(z).sum(axis=-1)

        def draws_for(self, count):
            return count

        def reference(self, key, count):
            return jax.random.normal(key, (count, 1)), Scaled(1).log_prob

    twice, once = (score.loss(Scaled(k), jnp.ones(1), jax.random.key(0)) for k in (2, 1))
    assert twice - once == pytest.approx(1 - np.log(2), abs=0.002)


def errors(least, most):
    return st.floats(least, most) | st.floats(-most, -least)


@pytest.mark.parametrize("name", AT_THE_TRUTH)
@given(
    shape=st.tuples(errors(0.15, 1), st.floats(-0.5, 0.3))
    | st.tuples(st.floats(-1, 1), errors(0.15, 0.3))
)
def test_the_truth_minimises_it(name, shape):
    assert expected_loss(name, 1)(shape) > expected_loss(name, 1)([0, 0])


@given(shift=st.floats(-2, 2), log_scale=errors(0.2, 1))
def test_the_variogram_sees_spread_but_not_a_common_shift(shift, log_scale):
    loss = expected_loss("variogram", 2)
    assert loss([shift, shift, 0, 0, 0]) == pytest.approx(loss(np.zeros(5)), abs=1e-4)
    assert loss([0, 0, log_scale, log_scale, 0]) > loss(np.zeros(5))


def test_which_are_strictly_proper():
    loose = {name for name in NAMES if not scores.Score.resolve(name).strictly_proper}
    assert loose == {"pinball", "interval", "variogram", "dawid-sebastiani"}
    assert (scores.Variogram() + "energy").strictly_proper
    assert not (scores.Variogram() + scores.Pinball()).strictly_proper


def test_weights_must_be_positive():
    with pytest.raises(po.InputError, match="positive"):
        po.Estimator(score={"log": 1, "energy": -1})


@functools.cache
def forecast():
    """The exact forecast for y ~ N(10⁹ + 30x, 20²), and pairs to score it on."""
    x = np.random.default_rng(0).standard_normal(20_000)
    y = 1e9 + 30 * x + 20 * np.random.default_rng(1).standard_normal(20_000)
    return quick().prepare(y, x).fitted, y[:4000], x[:4000]


IN_OWN_UNITS = {
    "log": 1.4189 + np.log(20),
    "dawid-sebastiani": 1 + 2 * np.log(20),
    "generalized-kl": 2.4189 + np.log(20),
    "logistic": AT_THE_TRUTH["logistic"],
    "kernel": -0.5 * np.mean([width / np.sqrt(width**2 + 800) for width in (0.1, 0.4, 1.6)]),
} | {
    name: AT_THE_TRUTH[name] * 20.0**power
    for power, names in {
        1: ("crps", "pinball", "interval", "energy"),
        -1: ("quadratic",),
        -0.5: ("power", "spherical"),
        -2: ("hyvarinen",),
    }.items()
    for name in names
}


@pytest.mark.parametrize("name", IN_OWN_UNITS)
def test_held_out_scores_are_in_the_users_units(name):
    fitted, y, x = forecast()
    values = fitted.scores(y, x, name)
    error = values.std() / np.sqrt(len(values))
    assert values.mean() == pytest.approx(IN_OWN_UNITS[name], abs=3 * error, rel=0.01)


def test_a_sum_scores_as_its_terms_do():
    fitted, y, x = forecast()
    expected = 2 * fitted.score(y, x) + 0.5 * fitted.score(y, x, "crps")
    assert fitted.score(y, x, {"log": 2, "crps": 0.5}) == pytest.approx(expected)
