"""Each kernel leaves its target invariant, and gets there from a wrong start."""

from collections import deque
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from posterity import Prior, priors
from posterity.differences import Derivatives
from posterity.mixture import StudentMixture
from posterity.samplers.annealing import Annealing
from posterity.samplers.block_gibbs import BlockJumps
from posterity.samplers.hmc import Hamiltonian
from posterity.samplers.mcmc import mcmc
from posterity.samplers.metric import Metric
from posterity.samplers.multiple_try import multiple_try
from posterity.samplers.particles import Tempered
from posterity.samplers.pcn import CrankNicolson, Independence
from posterity.samplers.proposals import Proposal
from posterity.samplers.target import Differentiator, Target
from posterity.samplers.transport_map import TransportMap, box_map
from posterity.samplers.warp import Warp
from posterity.samplers.weights import bridged_evidence

PRIOR = Prior({"a": priors.LogUniform(1, np.e), "b": priors.Normal(0, 2)})
POOR_FIT = StudentMixture(np.ones(1), np.full((1, 2), 0.3), np.eye(2)[None], 5)
OTHER_FIT = StudentMixture(np.ones(1), np.array([[1.0, 0.5]]), np.eye(2)[None] / 2, 5)


def log_likelihood(theta):
    """ln a piles up at its upper bound, and b follows it."""
    z = np.log(theta[:, 0])
    return 3 * z - 0.5 * np.square((theta[:, 1] - z) / 0.2) + theta[:, 1] ** 2 / 8


def gradient(factor):
    """With a factor other than one, both it and its log likelihood are wrong."""

    def derivatives(theta):
        pull = (theta[:, 1] - np.log(theta[:, 0])) / 0.2**2
        found = np.column_stack([(3 + pull) / theta[:, 0], theta[:, 1] / 4 - pull])
        return Derivatives(factor * log_likelihood(theta), factor * found)

    return Differentiator(derivatives, 2)


def metric(particles, density):
    """In a box that is warped at random."""
    dim, rng = particles.u.shape[1], np.random.default_rng(1)
    warp = Warp(np.tile(np.linspace(-1.5, 1.5, 4), (dim, 1)), rng.normal(0, 0.5, (dim, 4)))
    box = replace(box_map(density.target.prior), warp=warp)
    return Metric.fit(particles.u, box, density.target, 100)


def hamiltonian(particles, density):
    return Hamiltonian(Metric.fit(particles.u, box_map(density.target.prior), density.target, 100))


def block_jumps(particles, density):
    """Fitted to a bent ridge that is not the target's."""
    kernel, (a, b) = BlockJumps(box_map(PRIOR)), particles.u.T
    bent = np.column_stack([a, np.tanh(a) / 3 + b / 4])
    kernel.refit([bent, bent[:500]], np.full(2, 0.5), np.random.default_rng(1))
    return kernel


@pytest.mark.parametrize(
    ("make", "own_gradient", "sweeps"),
    [
        (lambda *_: CrankNicolson(Proposal(TransportMap.identity(2), POOR_FIT)), None, 150),
        (lambda *_: Independence(POOR_FIT), None, 150),
        (hamiltonian, None, 12),
        (hamiltonian, gradient(1), 12),
        (hamiltonian, gradient(0.8), 30),
        (block_jumps, None, 150),
    ],
    ids=[
        *("pCN", "independence", "HMC by differences", "HMC", "HMC with a wrong gradient"),
        "block jumps",
    ],
)
def test_chains_from_the_prior_reach_the_target(make, own_gradient, sweeps):
    rng, density = np.random.default_rng(0), Tempered(Target(PRIOR, log_likelihood))
    density.target.own_gradient = own_gradient
    particles = density.at(rng.standard_normal((2000, 2)))
    deque(mcmc(particles, density, [make(particles, density)], sweeps, rng), 0)
    assert_are_draws_of_the_target(particles)


def draws_of_the_target(density, rng):
    z = np.log1p(rng.random(2000) * np.expm1(3)) / 3
    return density.at(PRIOR.to_real(np.column_stack([np.exp(z), rng.normal(z, 0.2)])))


def test_trajectories_in_a_warped_box_keep_the_target():
    rng, density = np.random.default_rng(0), Tempered(Target(PRIOR, log_likelihood))
    start = (particles := draws_of_the_target(density, rng))[:]
    deque(mcmc(particles, density, [Hamiltonian(metric(particles, density))], 8, rng), 0)
    assert np.mean(particles.log_target != start.log_target) > 0.9
    assert_are_draws_of_the_target(particles)


def assert_jumps_are_right(jump, particles):
    start = particles[:]
    forward, backward = np.hstack([jump() for _ in range(6)])
    assert np.mean(particles.log_target != start.log_target) > 0.7
    assert_are_draws_of_the_target(particles)
    found = bridged_evidence(backward, forward)
    assert found == pytest.approx(np.log(np.expm1(3) / 3 * 0.2 / 2), abs=0.04)


@pytest.mark.parametrize("factor", [1, 0.6], ids=["true density", "wrong density"])
def test_annealed_jumps_keep_the_target_and_give_its_evidence(factor):
    rng, target = np.random.default_rng(0), Target(PRIOR, log_likelihood)
    target.own_gradient, density = gradient(factor), Tempered(target)
    particles = draws_of_the_target(density, rng)
    kernel = Annealing.of([POOR_FIT, OTHER_FIT], metric(particles, density))
    assert_jumps_are_right(lambda: kernel(particles, density, rng), particles)


@pytest.mark.parametrize("tries", [6, 50])
def test_multiple_tries_keep_the_target_and_give_its_evidence(tries):
    rng, density = np.random.default_rng(0), Tempered(Target(PRIOR, log_likelihood))
    particles = draws_of_the_target(density, rng)
    proposals = [Proposal(box_map(PRIOR), each) for each in (POOR_FIT, OTHER_FIT)]
    assert_jumps_are_right(
        lambda: multiple_try(particles, density, proposals, tries, rng)[0], particles
    )
    assert density.target.spent < 2000 * (1 + 6 * tries * 0.9), "draws beyond the walls are free"


def assert_are_draws_of_the_target(particles):
    a, b = PRIOR.from_real(particles.u).T
    assert stats.kstest(np.log(a), lambda z: np.expm1(3 * z) / np.expm1(3)).pvalue > 1e-3
    assert stats.kstest(b - np.log(a), stats.norm(0, 0.2).cdf).pvalue > 1e-3


def test_the_chain_rule_agrees_with_differences_and_both_are_counted():
    box = box_map(PRIOR)
    w = box.forward(np.random.default_rng(0).standard_normal((10, 2)))
    plain = Target(PRIOR, log_likelihood)
    own = Target(PRIOR, log_likelihood, own_gradient=gradient(1))
    for found, expected in zip(own.with_gradient(w, box), plain.with_gradient(w, box), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)
    assert (plain.spent, own.spent) == (30, 20)


def test_steps_that_are_far_too_long_diverge_and_move_nothing():
    rng, prior = np.random.default_rng(0), Prior({"a": priors.Normal(0, 1)})
    density = Tempered(Target(prior, lambda theta: -(theta[:, 0] ** 4)))
    particles = density.at(start := rng.uniform(1, 2, (50, 1)))
    kernel, start = hamiltonian(particles, density), start.copy()
    kernel.step = 30_000.0
    kernel(particles, density, rng)
    assert kernel.divergences == kernel.trajectories == 50
    np.testing.assert_array_equal(particles.u, start)
