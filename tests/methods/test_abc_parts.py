"""Smoothing, regression and the summaries of replicates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known_problems import Triangle

import posterity as po
from posterity.methods.abc.density_estimation import modes, smooth
from posterity.methods.abc.findings import agreement_of_runs
from posterity.methods.abc.runs import independent
from posterity.methods.abc.simulator import replicate_summaries
from posterity.regression import fit_ridge
from posterity.samplers.particles import WeightedParticles

NORMALS = po.Prior({name: po.priors.Normal(0, 1) for name in "ab"})


def particles_at(u):
    return WeightedParticles.equal(independent(u))


def test_smoothing_keeps_the_weighted_mean_and_covariance():
    rng = np.random.default_rng(0)
    u = rng.standard_normal((300, 2))
    u[:, 1] = u[:, 0] ** 2 + 0.1 * u[:, 1]
    weights = rng.uniform(0.2, 1, 300)
    theta = smooth(particles_at(u).reweighted(np.log(weights)), NORMALS, rng).sample(200_000)
    np.testing.assert_allclose(theta.mean(axis=0), np.average(u, 0, weights), atol=0.01)
    np.testing.assert_allclose(np.cov(theta.T), np.cov(u.T, aweights=weights, bias=True), atol=0.04)
    assert len(np.unique(theta[:, 0])) == len(theta)
    assert np.median(np.abs(theta[:, 1] - theta[:, 0] ** 2)) < 0.12


def test_smoothed_draws_and_density_keep_to_a_triangle():
    prior, rng = po.Prior(Triangle(), names=["a", "b"]), np.random.default_rng(0)
    smoothed = smooth(particles_at(prior.to_real(prior.sample(2000))), prior, rng)
    assert np.isfinite(prior.log_prob(smoothed.sample(5000))).all()
    assert smoothed.log_prob([[1.9, -0.9]]) == -np.inf
    assert 4 * np.exp(smoothed.log_prob(prior.sample(50_000, 1))).mean() == pytest.approx(
        1, abs=0.02
    )


def test_modes_are_split_only_where_there_is_a_gap():
    u = np.random.default_rng(0).standard_normal((3000, 1))
    assert len(modes(u)) == 1
    u[:500] += 20
    assert sorted(map(len, modes(u))) == [500, 2500]


def test_runs_in_different_places_do_not_agree():
    u = np.random.default_rng(0).standard_normal((1000, 2))
    assert agreement_of_runs(particles_at(u), 1.0, NORMALS).status == "passed"
    assert agreement_of_runs(particles_at(u), 0.1, NORMALS).status == "doubtful"
    u[::2, 1] += 1
    assert agreement_of_runs(particles_at(u), 1.0, NORMALS).status == "failed"


def test_ridge_keeps_real_slopes_and_drops_idle_ones():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.standard_normal((400, 30)), np.full(400, 0.087)])
    ridge = fit_ridge(x, np.column_stack([3 + 2 * x[:, 0], rng.standard_normal(400)]))
    np.testing.assert_allclose(ridge.slopes[:, 0], 2 * np.eye(31)[0], atol=1e-6)
    assert np.abs(ridge.slopes[:, 1]).max() < 0.03
    assert ridge.errors[1] == pytest.approx(1, abs=0.2)


@given(st.integers(2, 12), st.integers(1, 4), st.integers(0, 1000))
def test_summaries_of_replicates_ignore_their_order_and_empty_rows(rows, columns, seed):
    rng = np.random.default_rng(seed)
    data = rng.standard_normal((3, rows, columns))
    padded = np.concatenate([data, np.full((3, 2, columns), np.nan)], axis=1)
    summaries = replicate_summaries(padded[:, rng.permutation(rows + 2)])
    np.testing.assert_allclose(summaries, replicate_summaries(data), atol=1e-9)
    np.testing.assert_allclose(summaries[:, columns : 2 * columns], data.std(axis=1))
