"""The monotone maps that straighten ridges for HMC."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from posterity import Prior, priors
from posterity.samplers.metric import Metric
from posterity.samplers.target import Target
from posterity.samplers.transport_map import box_map
from posterity.samplers.warp import Warp, warp_loss


def random_warp(rng):
    return Warp(np.sort(rng.normal(0, 1, (3, 5))), rng.normal(0, 1, (3, 5)).round(1))


@given(st.integers(0, 10_000))
def test_the_inverse_gives_the_point_and_the_slope(seed):
    warp, x = random_warp(rng := np.random.default_rng(seed)), rng.normal(0, 2, (20, 3))
    found, log_slopes, _ = warp.inverse(warp.forward(x))
    np.testing.assert_allclose(found, x, atol=1e-9)
    slopes = (warp.forward(x + 1e-8) - warp.forward(x - 1e-8)) / 2e-8
    np.testing.assert_allclose(np.exp(log_slopes), slopes, rtol=1e-3)


def test_the_gradient_of_the_loss_agrees_with_differences():
    warp, x = random_warp(rng := np.random.default_rng(0)), rng.normal(0, 1, (200, 3))
    rest = warp.knots, x, rng.normal(0, 5, x.shape), rng.random((200, 1))
    at = warp.log_slopes.ravel()
    expected = optimize.approx_fprime(at, lambda a: warp_loss(a, *rest)[0], 1e-7)
    np.testing.assert_allclose(warp_loss(at, *rest)[1], expected, atol=1e-5)


def test_a_fixed_sum_of_two_rates_is_straightened():
    prior, rng = Prior(dict.fromkeys("ab", priors.LogUniform(0.01, 10))), np.random.default_rng(0)
    target = Target(prior, lambda theta: -0.5 * np.square((theta.sum(axis=1) - 1) / 0.003))
    a = 1 / (1 + np.exp(rng.uniform(-3, 3, 2000)))
    u = prior.to_real(np.column_stack([a, 1 - a + rng.normal(0, 0.003, 2000)]))
    plain, warped = (Metric.fit(u, box_map(prior), target, 2000, each) for each in (False, True))
    assert warped.stiffness.max() < plain.stiffness.max() / 20
