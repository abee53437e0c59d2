"""Trajectories on a surrogate: right whatever it has learned, and sparing of true gradients."""

from dataclasses import replace

import numpy as np
import pytest
from known_densities import (
    SD,
    as_likelihood,
    bent,
    log_normal,
    normal_prior,
    run,
    skewed,
)
from scipy import stats

from posterity import Verdict
from posterity.estimators.surrogate_training import train_surrogate
from posterity.mixture import StudentMixture
from posterity.samplers import checkpoint
from posterity.samplers.adaptive_hmc import LongChains
from posterity.samplers.block_gibbs import BlockJumps
from posterity.samplers.hmc import Hamiltonian
from posterity.samplers.metric import Metric
from posterity.samplers.particles import Tempered
from posterity.samplers.proposals import Proposal
from posterity.samplers.surrogate import NeuralSurrogate, SurrogateTraining, untrained
from posterity.samplers.surrogate_hmc import SurrogateHamiltonian
from posterity.samplers.target import Target
from posterity.samplers.transport_map import box_map

COSTLY = SurrogateTraining(train_surrogate, 1000.0)


def target_of(density, dim, training=COSTLY):
    log_likelihood, gradient = as_likelihood(density)
    return Target(normal_prior(dim), log_likelihood, 10**7, None, gradient, training=training)


def arbitrary(dim, rng, **options):
    weights = [each + rng.normal(0, 0.03, each.shape) for each in untrained(dim, rng)]
    return NeuralSurrogate(
        weights, weights, np.zeros(dim), np.full(dim, 1 / SD), 0, 0.01, **options
    )


def test_the_gradient_is_that_of_the_value():
    rng = np.random.default_rng(0)
    surrogate, x, step = arbitrary(5, rng), rng.normal(0, 0.3, (20, 5)), 1e-3 * np.eye(5)
    slopes = [surrogate.with_gradient(x + h)[0] - surrogate.with_gradient(x - h)[0] for h in step]
    np.testing.assert_allclose(surrogate.with_gradient(x)[1], np.array(slopes).T / 2e-3, atol=2e-3)


@pytest.mark.parametrize("doubted", [0, 0.3])
def test_a_wrong_surrogate_biases_nothing(doubted):
    rng, target = np.random.default_rng(0), target_of(skewed, 2)
    particles = Tempered(target).at(rng.normal(0, 1 / SD, (3000, 2)))
    surrogate = replace(arbitrary(2, rng), earlier=untrained(2, rng))
    if doubted:
        most = np.quantile(surrogate.doubt(particles.u), 1 - doubted)
        surrogate = replace(surrogate, most_doubt=most)
    kernel = Hamiltonian(Metric(box_map(target.prior), np.eye(2) / SD, np.ones(2)))
    with target.guided_by(surrogate):
        for _ in range(60):
            kernel(particles, Tempered(target), rng)
    assert stats.kstest(SD * particles.u, stats.loggamma(2).cdf).pvalue.min() > 0.001


def test_a_mode_in_which_the_true_gradient_takes_over_keeps_its_weight():
    """Chains there cost more, which must not earn them more jumps."""

    def density(t):
        off = t - 2 * np.sign(t)
        return log_normal(off[:, 0], 0.1) + np.log(np.where(t[:, 0] > 0, 0.02, 0.98)), -off / 0.1**2

    class DoubtsTheLightMode(NeuralSurrogate):
        def with_gradient(self, x):
            value, gradient = density(SD * x)
            return value + np.log(SD), SD * gradient, x[:, 0] > 0

    rng, target = np.random.default_rng(0), target_of(density, 1)
    target.own_gradient, box = replace(target.own_gradient, cost=20), box_map(target.prior)
    particles = Tempered(target).at(rng.normal(-2, 0.1, (48, 1)) / SD)
    metric = Metric(box, np.eye(1) * 0.1 / SD, np.ones(1))
    learned = SurrogateHamiltonian.of(metric, 48, target)
    learned.learner.surrogate = DoubtsTheLightMode(**vars(arbitrary(1, rng)))
    learned.is_useful = True
    chains = LongChains(particles, Hamiltonian(metric), BlockJumps(box), particles.u, learned)
    wide = StudentMixture(np.ones(1), np.zeros((1, 1)), np.ones((1, 1, 1)), 12)
    chains.global_jumps.proposals = [Proposal(box, wide)] * 2
    for _ in range(1500):
        learned.hmc.step = 0.4
        chains.sweep(target, rng)
    assert np.mean(chains.trace[..., 0] > 0) == pytest.approx(0.02, rel=0.25)


def test_chains_pass_a_wall_that_the_surrogate_does_not_doubt():
    class Walled(NeuralSurrogate):
        """A standard normal that falls steeply beyond 1."""

        def with_gradient(self, x):
            t, beyond = SD * x, np.maximum(SD * x - 1, 0)
            value = log_normal(t, 1) + np.log(SD) - 20 * beyond**2
            return value[:, 0], SD * (-t - 40 * beyond), np.zeros(len(x), bool)

    rng, target = np.random.default_rng(0), target_of(lambda t: (log_normal(t, 1)[:, 0], -t), 1)
    particles = Tempered(target).at(-np.abs(rng.standard_normal((2000, 1))) / SD)
    metric = Metric(box_map(target.prior), np.eye(1) / SD, np.ones(1))
    learned, true = SurrogateHamiltonian.of(metric, 64, target), Hamiltonian(metric)
    learned.learner.surrogate = Walled(**vars(arbitrary(1, rng)))
    for _ in range(400):
        learned(particles, true, Tempered(target), rng)
    assert stats.kstest(SD * particles.u[:, 0], stats.norm.cdf).pvalue > 0.001
    assert np.mean(SD * particles.u > 1.7) == pytest.approx(stats.norm.sf(1.7), rel=0.3)
    assert learned.is_learning


def test_a_useless_surrogate_is_set_aside_and_learns_from_the_chains_draws():
    shown = []
    training = SurrogateTraining(lambda w, rows, *_: shown.append(rows["value"]) or (w, w), 1000)
    rng, target = np.random.default_rng(0), target_of(skewed, 5, training)
    u = stats.loggamma(2).rvs((4000, 5), random_state=rng) / SD
    particles, metric = (
        Tempered(target).at(u[:64].copy()),
        Metric.fit(u, box_map(target.prior), target, 100),
    )
    learned = SurrogateHamiltonian.of(metric, 64, target)
    learned.learner.surrogate = replace(arbitrary(5, rng), centre=np.full(5, -2.0))
    for _ in range(5):
        learned(particles, Hamiltonian(metric), Tempered(target), rng)
    assert learned.is_learning
    learned.learner.credited = target.spent
    learned.refit(u, particles, target, rng)
    assert not (learned.is_useful or learned.is_learning or shown)
    target.spend(20_000)
    learned.refit(u, particles, target, rng)
    assert learned.is_useful
    assert np.mean(np.abs(shown[0]) < 6) > 0.5


def test_a_very_costly_model_goes_on_learning():
    trained = []
    training = SurrogateTraining(lambda w, rows, *_: trained.append(len(rows["z"])) or (w, w), 1e6)
    rng, target = np.random.default_rng(0), target_of(skewed, 20, training)
    u = stats.loggamma(2).rvs((2000, 20), random_state=rng) / SD
    learned = SurrogateHamiltonian.of(Metric(box_map(target.prior), np.eye(20), u[0]), 48, target)
    for _ in range(3):
        target.spend(20_000)
        learned.refit(u, Tempered(target).at(u[:48]), target, rng)
    assert trained == [160, 320, 480]


def test_only_a_costly_likelihood_gets_one():
    metric = Metric(box_map(normal_prior(2)), np.eye(2), np.ones(2))
    cheap = SurrogateTraining(train_surrogate, 10.0)
    kernels = [
        SurrogateHamiltonian.of(metric, 64, target_of(skewed, 2, each))
        for each in (None, cheap, COSTLY)
    ]
    assert [each is not None for each in kernels] == [False, False, True]


def test_trajectories_follow_a_ridge_beyond_what_the_surrogate_was_shown():
    def wavy(t):
        a, off = t[:, 0], t[:, 1] - np.sin(2 * t[:, 0])
        gradient = np.column_stack([2 * np.cos(2 * a) * off / 0.1**2 - a, -off / 0.1**2])
        return log_normal(a, 1) + log_normal(off, 0.1), gradient

    rng, target = np.random.default_rng(0), target_of(wavy, 2)
    a, off = rng.normal(0, [[1], [0.1]], (2, 4000))
    u = np.column_stack([a, np.sin(2 * a) + off]) / SD
    metric, seen = Metric.fit(u, box_map(target.prior), target, 500), u[np.abs(a) < 0.4]
    learned, target.spent = SurrogateHamiltonian.of(metric, 64, target), 10_000
    learned.refit(seen, Tempered(target).at(seen[:64]), target, rng)

    def share_far_out(surrogate):
        particles, kernel = Tempered(target).at(seen[:1000].copy()), Hamiltonian(metric)
        with target.guided_by(surrogate):
            for _ in range(40):
                kernel(particles, Tempered(target), rng)
        return np.mean(SD * np.abs(particles.u[:, 0]) > 1.5)

    assert share_far_out(learned.learner.surrogate) == pytest.approx(
        2 * stats.norm.sf(1.5), abs=0.03
    )
    assert share_far_out(replace(learned.learner.surrogate, most_doubt=np.inf)) < 0.05


@pytest.mark.slow
def test_a_costly_bent_ridge_is_right_with_few_true_trajectories(monkeypatch):
    kinds = []

    def trajectories(kernel, particles, density, *rest, own=Hamiltonian.__call__):
        kinds.extend([density.target.surrogate is not None] * len(particles))
        own(kernel, particles, density, *rest)

    monkeypatch.setattr(Hamiltonian, "__call__", trajectories)
    fit = run(bent, 45, training=COSTLY)
    theta = fit.distribution.theta
    assert Verdict(fit.findings).status == "passed"
    assert fit.log_evidence == pytest.approx(0, abs=3 * fit.log_evidence_error)
    assert stats.kstest(theta[:, 0], stats.norm.cdf).statistic < 0.06
    assert stats.kstest(theta[:, 2:], stats.loggamma(2).cdf).statistic.max() < 0.06
    assert np.mean(kinds) > 0.9
    more = fit.distribution.sample(len(theta) + 300)
    assert len(np.unique(more, axis=0)) == len(theta) + 300


@pytest.mark.slow
def test_interrupted_learning_goes_on_to_the_same_draws(tmp_path, monkeypatch):
    expected, calls = run(bent, 42, 90_000, training=COSTLY), []

    def advance(chains, *arguments, own=LongChains.advance):
        calls.append(chains.surrogate is not None)
        monkeypatch.setattr(checkpoint.Checkpoint, "is_due", chains.sweeps == 10)
        if len(calls) == 15:
            raise KeyboardInterrupt
        own(chains, *arguments)

    monkeypatch.setattr(LongChains, "advance", advance)
    with pytest.raises(KeyboardInterrupt):
        run(bent, 42, 90_000, training=COSTLY, checkpoint=tmp_path / "state")
    found = run(bent, 42, 90_000, training=COSTLY, checkpoint=tmp_path / "state")
    assert calls[15]
    assert len(calls) == expected.details["sweeps"] + 5
    np.testing.assert_array_equal(found.distribution.theta, expected.distribution.theta)
