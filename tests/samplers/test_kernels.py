"""Each kernel leaves its target invariant, and gets there from a wrong start."""

from collections import deque

import numpy as np
import pytest
from scipy import stats

from posterity import Prior, priors
from posterity.differences import Derivatives
from posterity.samplers.hmc import Hamiltonian
from posterity.samplers.mcmc import mcmc
from posterity.samplers.mixture import StudentMixture
from posterity.samplers.particles import Tempered
from posterity.samplers.pcn import CrankNicolson, Independence
from posterity.samplers.proposals import Proposal
from posterity.samplers.target import Differentiator, Target
from posterity.samplers.transport_map import TransportMap, box_map

PRIOR = Prior({"a": priors.LogUniform(1, np.e), "b": priors.Normal(0, 2)})
POOR_FIT = StudentMixture(np.ones(1), np.full((1, 2), 0.3), np.eye(2)[None], 5)


def log_likelihood(theta):
    """ln a piles up at its upper bound, and b follows it."""
    z = np.log(theta[:, 0])
    return 3 * z - 0.5 * np.square((theta[:, 1] - z) / 0.2) + theta[:, 1] ** 2 / 8


def gradient(factor):
    def derivatives(theta):
        pull = (theta[:, 1] - np.log(theta[:, 0])) / 0.2**2
        found = np.column_stack([(3 + pull) / theta[:, 0], theta[:, 1] / 4 - pull])
        return Derivatives(log_likelihood(theta), factor * found)

    return Differentiator(derivatives, 2)


def hamiltonian(particles, density):
    kernel = Hamiltonian.at(particles.u, box_map(PRIOR), density)
    kernel.fit_metric(particles.u)
    return kernel


@pytest.mark.parametrize(
    ("make", "own_gradient", "sweeps"),
    [
        (lambda *_: CrankNicolson(Proposal(TransportMap.identity(2), POOR_FIT)), None, 150),
        (lambda *_: Independence(POOR_FIT), None, 150),
        (hamiltonian, None, 12),
        (hamiltonian, gradient(1), 12),
        (hamiltonian, gradient(0.8), 30),
    ],
    ids=["pCN", "independence", "HMC by differences", "HMC", "HMC with a wrong gradient"],
)
def test_chains_from_the_prior_reach_the_target(make, own_gradient, sweeps):
    rng, density = np.random.default_rng(0), Tempered(Target(PRIOR, log_likelihood))
    density.target.own_gradient = own_gradient
    particles = density.at(rng.standard_normal((2000, 2)))
    deque(mcmc(particles, density, [make(particles, density)], sweeps, rng), 0)
    a, b = PRIOR.from_real(particles.u).T
    assert stats.kstest(np.log(a), lambda z: np.expm1(3 * z) / np.expm1(3)).pvalue > 1e-3
    assert stats.kstest(b - np.log(a), stats.norm(0, 0.2).cdf).pvalue > 1e-3


def test_the_chain_rule_agrees_with_differences_and_both_are_counted():
    box = box_map(PRIOR)
    w = box.forward(np.random.default_rng(0).standard_normal((10, 2)))
    plain = Target(PRIOR, log_likelihood)
    own = Target(PRIOR, log_likelihood, own_gradient=gradient(1))
    np.testing.assert_allclose(own.gradient(w, box), plain.gradient(w, box), atol=1e-3)
    assert (plain.spent, own.spent) == (30, 20)


def test_steps_that_are_far_too_long_diverge_and_move_nothing():
    rng, prior = np.random.default_rng(0), Prior({"a": priors.Normal(0, 1)})
    density = Tempered(Target(prior, lambda theta: -(theta[:, 0] ** 4)))
    particles = density.at(start := rng.uniform(1, 2, (50, 1)))
    kernel, start = Hamiltonian.at(start, box_map(prior), density), start.copy()
    kernel.step = 300.0
    kernel(particles, density, rng)
    assert kernel.divergences == kernel.trajectories == 50
    np.testing.assert_array_equal(particles.u, start)
