import numpy as np
import pytest
from scipy import stats

from posterity.samplers.mixture import StudentMixture
from posterity.samplers.pseudo_marginal import Chains, Particles


def log_prior(u):
    return stats.norm.logpdf(u).sum(axis=1)


def run_chains(dim, estimate, steps, jumps, ceiling=np.inf):
    """Chains guided by a poor fit: off centre, and too narrow."""
    rng = np.random.default_rng(0)
    nothing = np.empty((200, 0))
    start = Particles.independent(rng.standard_normal((200, dim)), nothing)
    guides = [StudentMixture(np.ones(1), np.full((1, dim), 0.2), 0.8 * np.eye(dim)[None], 6)] * 2

    def with_data(u):
        return estimate(u, rng), nothing[: len(u)]

    values = estimate(start.u, rng)
    chains = Chains(start, values, guides, log_prior, with_data, jumps=jumps, ceiling=ceiling)
    for _ in range(steps):
        chains.step(rng, 200)
    return chains


def moments(chains):
    visits = chains.visits()
    mean = np.average(visits.u, axis=0, weights=visits.weight)
    return mean, np.sqrt(np.average((visits.u - mean) ** 2, axis=0, weights=visits.weight))


@pytest.mark.parametrize("jumps", [0.0, 0.5])
def test_a_normal_in_13_dimensions_keeps_its_width(jumps):
    mean, sd = moments(run_chains(13, lambda u, rng: np.zeros(len(u)), 300, jumps))
    assert np.abs(mean).max() < 0.1
    assert sd.mean() == pytest.approx(1, abs=0.02)


def test_a_noisy_unbiased_likelihood_gives_the_exact_posterior():
    def estimate(u, rng):
        noise = np.abs(u[:, 0]).clip(0, 1.2)
        return stats.norm.logpdf(1, u[:, 0]) + noise * rng.standard_normal(len(u)) - noise**2 / 2

    mean, sd = moments(run_chains(1, estimate, 300, 0.5))
    assert (mean[0], sd[0]) == pytest.approx((0.5, np.sqrt(0.5)), abs=0.03)


def test_a_ceiling_saves_estimates_and_changes_no_draw():
    calls = []

    def estimate(u, rng):
        calls.append(len(u))
        return -np.abs(u[:, 0])

    without = run_chains(2, estimate, 20, 0.5).states.u
    all_calls = sum(calls)
    np.testing.assert_array_equal(run_chains(2, estimate, 20, 0.5, 0.0).states.u, without)
    assert sum(calls) - all_calls < all_calls


def test_slow_chains_count_for_fewer_draws():
    def flat(u, rng):
        return np.zeros(len(u))

    assert (
        run_chains(13, flat, 100, 0.0).efficiency()
        < 0.5 * run_chains(1, flat, 100, 1.0).efficiency()
    )
