import itertools

import numpy as np
import pytest
from scipy import stats

from posterity.mixture import StudentMixture
from posterity.samplers.particles import Particles
from posterity.samplers.pseudo_marginal import IndependenceOrWalk, PseudoMarginal
from posterity.samplers.trace import traced


def log_prior(u):
    return stats.norm.logpdf(u).sum(axis=1)


def run_chains(dim, estimate, steps, jumps, ceiling=np.inf):
    """The visits and efficiency of chains whose proposal is off centre, and too narrow."""
    rng, counter = np.random.default_rng(0), itertools.count()
    u, unset = rng.standard_normal((200, dim)), np.zeros(200)
    density = PseudoMarginal(log_prior, lambda u: (estimate(u, rng), 2 * u), lambda: 200, ceiling)
    states = density.holding(Particles(u, unset, unset, 2 * u, np.arange(200)), estimate(u, rng))
    proposal = StudentMixture(np.ones(1), np.full((1, dim), 0.2), 0.8 * np.eye(dim)[None], 6)
    kernel = IndependenceOrWalk([proposal] * 2, jumps)
    return traced(states, density, kernel, lambda _: next(counter) == steps, rng).visits()


def moments(chains):
    visits, _ = chains
    mean = visits.weights @ visits.u
    return mean, np.sqrt(visits.weights @ (visits.u - mean) ** 2)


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

    without = run_chains(2, estimate, 20, 0.5)[0].u
    all_calls = sum(calls)
    np.testing.assert_array_equal(run_chains(2, estimate, 20, 0.5, 0.0)[0].u, without)
    assert sum(calls) - all_calls < all_calls


def test_slow_chains_count_for_fewer_draws():
    def flat(u, rng):
        return np.zeros(len(u))

    assert run_chains(13, flat, 100, 0.0)[1] < 0.5 * run_chains(1, flat, 100, 1.0)[1]


def test_the_trace_holds_every_step_with_its_data_chain_after_chain():
    visits, _ = run_chains(2, lambda u, rng: -np.abs(u[:, 0]), 20, 0.5)
    particles = visits.particles
    np.testing.assert_array_equal(particles.x, 2 * particles.u)
    np.testing.assert_allclose(np.bincount(particles.chain, np.exp(visits.log_weights)), 21)
    assert (np.diff(particles.chain) >= 0).all()
