"""Posteriors of many parameters that no mixture fits, each with a known answer."""

import numpy as np
import pytest
from known_densities import (
    SD,
    as_likelihood,
    bent,
    funnel,
    log_normal,
    normal_prior,
    run,
    skewed,
    two_modes,
)
from scipy import stats

from posterity import Verdict
from posterity.differences import Derivatives
from posterity.samplers import checkpoint, hmc_draws
from posterity.samplers.adaptive_hmc import LongChains
from posterity.samplers.block_gibbs import BlockJumps
from posterity.samplers.hmc import Hamiltonian
from posterity.samplers.metric import Metric
from posterity.samplers.particles import Tempered
from posterity.samplers.target import Differentiator, Target
from posterity.samplers.transport_map import box_map


@pytest.mark.slow
def test_a_bent_ridge_among_skewed_parameters_is_right_and_passes():
    fit = run(bent, 45)
    theta = fit.distribution.theta
    assert Verdict(fit.findings).status == "passed"
    assert fit.details["draws_from"] == "Hamiltonian Monte Carlo"
    assert fit.log_evidence == pytest.approx(0, abs=3 * fit.log_evidence_error)
    assert fit.log_evidence_error < 0.15
    assert stats.kstest(theta[:, 0], stats.norm.cdf).statistic < 0.06
    assert stats.kstest(theta[:, 2:], stats.loggamma(2).cdf).statistic.max() < 0.06
    more = fit.distribution.sample(len(theta) + 300)
    assert len(np.unique(more, axis=0)) == len(theta) + 300


@pytest.mark.parametrize("share", [0.8, 1e-6])
def test_chains_that_start_in_the_wrong_numbers_give_each_mode_its_weight(share):
    rng, dim, (log_likelihood, gradient) = (
        np.random.default_rng(0),
        12,
        as_likelihood(two_modes(share)),
    )
    target = Target(normal_prior(dim), log_likelihood, 4_000_000, own_gradient=gradient)
    theta = stats.loggamma(2).rvs((256, dim), random_state=rng)
    is_narrow = rng.random((256, 1)) < 0.15
    theta[:, :3] = rng.normal(np.where(is_narrow, 2, -2), np.where(is_narrow, 0.1, 0.5), (256, 3))
    particles = Tempered(target).at(theta / SD)
    chains = LongChains.of([particles[:128], particles[128:]], particles.u, target, rng)
    assert 0.05 < np.mean(chains.particles.u[:, 0] > 0) < 0.45
    for _ in range(70):
        chains.advance(target, rng)
    assert np.mean(chains.trace[..., 0] > 0) == pytest.approx(share, abs=0.06)
    level, error = chains.global_jumps.evidence()
    assert level == pytest.approx(0, abs=3 * error)


@pytest.mark.slow
def test_a_funnel_of_many_parameters_is_right_or_does_not_pass():
    fit = run(funnel, 45, 800_000)
    is_right = stats.kstest(fit.distribution.theta[:, 0], stats.norm.cdf).statistic < 0.06
    assert is_right or Verdict(fit.findings).status != "passed"


def test_block_jumps_cross_between_modes_beside_many_thin_ridges():
    def density(t):
        """The first three have two modes. Of the rest, each odd one hugs the even one's square."""
        a, off = t[:, 3::2], t[:, 4::2] - t[:, 3::2] ** 2
        ridges = (log_normal(a, 1) + log_normal(off, 0.01)).sum(axis=1)
        return two_modes(0.5)(t[:, :3])[0] + ridges, 0 * t

    def exact(n):
        is_narrow, theta = rng.random((n, 1)) < 0.5, rng.standard_normal((n, 43))
        theta[:, :3] = np.where(is_narrow, 2 + 0.1 * theta[:, :3], -2 + 0.5 * theta[:, :3])
        theta[:, 4::2] = theta[:, 3::2] ** 2 + 0.01 * theta[:, 4::2]
        return theta / SD

    rng, prior = np.random.default_rng(0), normal_prior(43)
    tempered, kernel = (
        Tempered(Target(prior, as_likelihood(density)[0])),
        BlockJumps(box_map(prior)),
    )
    particles = tempered.at(exact(400))
    start = particles.u[:, 0] > 0
    for _ in range(3):
        kernel.refit([exact(1000), exact(1000)], (np.arange(43) < 3) / 3, rng)
        for _ in range(30):
            kernel(particles, tempered, rng)
    assert np.mean(start != (particles.u[:, 0] > 0)) == pytest.approx(0.5, abs=0.1)
    assert np.mean(particles.u[:, 0] > 0) == pytest.approx(0.5, abs=0.1)


def test_a_slow_spreading_is_seen_and_a_steady_trace_passes():
    trace = np.random.default_rng(0).standard_normal((32, 100, 3))
    labels = ("a", "b", "the log density")
    assert hmc_draws.drift(trace, labels).status == "passed"
    trace[..., 1] *= np.linspace(0.7, 1, 100)
    assert "drifting: b has changed" in hmc_draws.drift(trace, labels).message


@pytest.mark.parametrize(("factor", "roughness"), [(1.001, 1), (1.5, 0)])
def test_a_rough_gradient_is_used_only_while_its_density_is_close(factor, roughness):
    rng, (log_likelihood, fine) = np.random.default_rng(0), as_likelihood(skewed)
    rough = Differentiator(lambda t: Derivatives(*(factor * x for x in fine.function(t)[:2])), 1)
    gradient = Differentiator(fine.function, 2, (rough,))
    target = Target(normal_prior(5), log_likelihood, 100_000, own_gradient=gradient)
    particles = Tempered(target).at(stats.loggamma(2).rvs((64, 5), random_state=rng) / SD)
    assert LongChains.of([particles, particles], particles.u, target, rng).roughness == roughness


@pytest.mark.slow
def test_interrupted_chains_go_on_to_the_same_draws(tmp_path, monkeypatch):
    expected, calls = run(bent, 42, 150_000), []

    def advance(chains, *arguments, own=LongChains.advance):
        calls.append(chains.sweeps)
        monkeypatch.setattr(checkpoint.Checkpoint, "is_due", chains.sweeps == last - 4)
        if len(calls) == last:
            raise KeyboardInterrupt
        own(chains, *arguments)

    last = expected.details["sweeps"] - 10
    monkeypatch.setattr(LongChains, "advance", advance)
    with pytest.raises(KeyboardInterrupt):
        run(bent, 42, 150_000, checkpoint=tmp_path / "state")
    found = run(bent, 42, 150_000, checkpoint=tmp_path / "state")
    assert expected.details["draws_from"] == "Hamiltonian Monte Carlo"
    assert calls[last] == last - 3
    np.testing.assert_array_equal(found.distribution.theta, expected.distribution.theta)


def test_trajectories_shorten_only_if_their_second_half_adds_little():
    def length(scales):
        """For two normals with these sds, under a metric whose steps suit an sd of 0.1."""
        log_likelihood, gradient = as_likelihood(
            lambda t: (log_normal(t, scales).sum(1), -t / scales**2)
        )
        target, rng = (
            Target(normal_prior(2), log_likelihood, own_gradient=gradient),
            np.random.default_rng(0),
        )
        particles = Tempered(target).at(rng.normal(0, scales / SD, (64, 2)))
        kernel = Hamiltonian(Metric(box_map(target.prior), np.eye(2) / SD, np.full(2, 100.0)))
        for _ in range(8):
            for _ in range(6):
                kernel.step = 0.4
                kernel(particles, Tempered(target), rng)
            kernel.adapt_length(np.array([0, 1]))
        return kernel.length

    assert length(np.array([0.1, 0.1])) < 0.25
    assert length(np.array([0.1, 3])) == 1
