"""Discrete, simplex and ordered parameters in the methods and the checks, against closed forms."""

import itertools
import runpy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import posterity as po
from posterity.checks.importance import importance_finding
from posterity.checks.masses import mass_calibration
from posterity.methods.switching import SwitchingLikelihood
from posterity.mixture import StudentMixture
from posterity.priors import Categorical, Dirichlet, Integer, Normal, Ordered, Uniform
from posterity.priors.discretised import Discretised

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "discrete_tasks.py"))
TASKS, change_points, errors = (BENCHMARK[name] for name in ("TASKS", "change_points", "errors"))


def errors_of(posterior, task, index=0):
    return errors(posterior.sample(4000), task.draws(index, 40_000), task.prior.discrete)


@pytest.mark.parametrize("name", ["two change points", "shares"])
def test_exact_gives_the_reference(name):
    posterior = po.infer(TASKS[name].problem(likelihood=True), workers=1)
    shift, least, most, mass = errors_of(posterior, TASKS[name])
    assert posterior.verdict.status == "passed"
    assert shift < 0.1
    assert 0.9 < least <= most < 1.1
    assert mass < 0.03


def test_a_small_discrete_space_is_enumerated():
    prior = po.Prior({"n": stats.poisson(10), "side": Categorical([0.5, 0.5])})

    def log_likelihood(theta):
        return stats.binom.logpmf(4, theta[:, 0], 0.5) + np.log([0.1, 0.3])[theta[:, 1].astype(int)]

    problem = po.Problem(prior, None, [4.0], log_likelihood=log_likelihood, batched=True)
    posterior = po.infer(problem, workers=1)
    assert posterior.log_evidence == pytest.approx(stats.poisson(5).logpmf(4) + np.log(0.2))
    assert np.exp(posterior.log_prob([7, 1])) == pytest.approx(0.75 * stats.poisson(5).pmf(3))
    assert posterior.probabilities("side").tolist() == pytest.approx([0.25, 0.75], abs=0.01)
    assert posterior.summary().loc["n", "median"] == 9
    assert any("side = 1 (7" in note for note in posterior.verdict.notes)
    assert not any("modes" in note or "bound" in note for note in posterior.verdict.notes)
    with pytest.raises(po.UnsupportedError, match="cannot move n, side"):
        po.fit(problem)


def test_abc_gives_unordered_categories_their_masses():
    masses, centres = np.array([0.2, 0.5, 0.3]), np.array([0.0, 4.0, -1.0])
    prior = po.Prior({"k": Categorical(masses), "a": Normal(0, 1)})

    def simulator(theta, rng):
        return rng.normal(centres[theta[:, :1].astype(int)] + theta[:, 1:])

    problem = po.Problem(prior, simulator, [0.5], batched=True)
    posterior = po.infer(problem, "abc-rejection", simulations=200_000, workers=1)
    expected = special.softmax(np.log(masses) + stats.norm.logpdf(0.5, centres, 2**0.5))
    assert posterior.probabilities("k").tolist() == pytest.approx(expected, abs=0.03)
    density = expected[2] * stats.norm.pdf(0.75, 0.75, 0.5**0.5)
    assert np.exp(posterior.log_prob([2, 0.75])) == pytest.approx(density, rel=0.15)


def test_abc_does_not_vouch_for_an_integers_masses_from_its_mean():
    def simulator(theta, rng):
        return rng.normal(np.arange(12) < theta, 0.7)

    observed = simulator(np.array([[5]]), np.random.default_rng(0))[0]
    problem = po.Problem(po.Prior({"k": Integer(1, 11)}), simulator, observed, batched=True)
    verdict = po.infer(problem, "abc-rejection", simulations=10_000, workers=1).verdict
    assert any("mean of k, not each value's mass" in reason for reason in verdict.reasons)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_bsl_keeps_the_width_that_a_rare_model_adds(seed):
    task = TASKS["model choice"]
    posterior = po.infer(task.problem(seed), "bsl", simulations=800_000, seed=seed, workers=1)
    _, least, most, _ = errors_of(posterior, task, seed)
    assert 0.85 < least <= most < 1.35


def test_a_discretised_mixture_draws_by_its_own_masses():
    prior = po.Prior({"t": Ordered(Integer(0, 2), 2), "k": Categorical([0.1, 0.6, 0.3])})
    rng = np.random.default_rng(0)
    factors = np.tril(rng.normal(0, 0.6, (2, 3, 3)), -1) + 0.7 * np.eye(3)
    law = Discretised(prior, StudentMixture(np.array([0.3, 0.7]), rng.normal(size=(2, 3)), factors))
    theta = np.array([each for each in itertools.product(range(3), repeat=3) if each[0] <= each[1]])
    masses = np.exp(law.log_ratio(theta.astype(float)) + prior.log_prob(theta))
    shares = (law.sample(40_000, rng)[:, None] == theta).all(axis=2).mean(axis=0)
    assert masses.sum() == pytest.approx(1)
    assert shares == pytest.approx(masses, abs=0.008)


def switching(prior, simulator, n=4000):
    rng = np.random.default_rng(0)
    theta = prior.sample(n, rng)
    return SwitchingLikelihood.fit(prior, theta, simulator(theta, rng), rng)


SPREADS = {"a": Uniform(0.5, 1), "b": Uniform(2, 3)}


def spreads(theta):
    return np.where(np.arange(6) < np.floor(theta[:, :1]), theta[:, 1:2], theta[:, 2:])


@pytest.mark.parametrize("time", [Integer(1, 5), Uniform(1, 6)], ids=str)
def test_a_change_of_spread_is_learned_with_or_without_rounding(time):
    prior = po.Prior({"t": time, **SPREADS})
    model = switching(prior, lambda theta, rng: rng.normal(1, spreads(theta)))
    x = np.array([0.6, 1.5, 2.6, -1, 4, 0.2])
    theta = np.column_stack([np.arange(1, 6) + 0.02 * (not time.is_discrete), [[0.8, 2.5]] * 5])
    exact = special.softmax(stats.norm.logpdf(x, 1, spreads(theta)).sum(axis=1))
    assert special.softmax(model.log_likelihood(theta, x)) == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize(
    "noise",
    [
        lambda mean: stats.nbinom(4, 4 / (4 + 3 * mean)),
        lambda mean: stats.binom(8, mean / 4),
        lambda mean: stats.bernoulli(special.expit(mean - 1.5)),
        lambda mean: stats.expon(scale=mean),
        lambda mean: stats.lognorm(0.7, scale=mean),
    ],
    ids=["negative binomial", "binomial", "binary", "exponential", "log-normal"],
)
def test_a_change_of_mean_is_learned_under_each_noise(noise):
    prior = po.Prior({"t": Integer(1, 5), **SPREADS})
    model = switching(prior, lambda theta, rng: noise(spreads(theta)).rvs(random_state=rng), 8000)
    theta = np.column_stack([np.arange(1, 6), [[0.8, 2.5]] * 5])
    law = noise(spreads(theta))
    x = law.ppf([0.3, 0.8, 0.5, 0.1, 0.9, 0.6])[2]
    exact = special.softmax(getattr(law, "logpdf" if x[0] % 1 else "logpmf")(x).sum(axis=1))
    assert special.softmax(model.log_likelihood(theta, x)) == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize(
    "simulator",
    [
        lambda theta, rng: rng.poisson(3 * spreads(theta)) * (rng.random((len(theta), 6)) > 0.1),
        lambda theta, rng: rng.normal(spreads(theta) + 0.3 * rng.standard_normal((len(theta), 1))),
        lambda theta, rng: spreads(theta) + rng.standard_t(6, (len(theta), 6)),
        lambda theta, rng: rng.normal(np.sin(5 * spreads(theta)), 0.3),
    ],
    ids=["extra zeros", "shared noise", "heavy tails", "curved"],
)
def test_a_simulator_that_the_regression_does_not_describe_is_left_to_the_networks(simulator):
    assert switching(po.Prior({"t": Integer(1, 5), **SPREADS}), simulator) is None


def test_a_smooth_simulator_gets_no_steps():
    assert (
        switching(po.Prior(SPREADS), lambda theta, rng: rng.normal(np.tanh(3 * theta - 2))) is None
    )


@dataclass
class NoisyChannel:
    """Says that the symbol sent is the one received with this probability."""

    sure: float

    def sample(self, x, n, seed):
        is_kept = seed.random((len(x), n, 1)) < self.sure
        return np.where(is_kept, x[:, None], (x[:, None] + seed.integers(1, 3, is_kept.shape)) % 3)


@pytest.mark.parametrize(("stated", "is_found"), [(0.98, False), (0.86, True)])
def test_blurred_masses_are_found(stated, is_found):
    prior, rng = po.Prior({"k": Integer(0, 2)}), np.random.default_rng(0)
    x = prior.sample(1000, rng)
    theta = NoisyChannel(0.98).sample(x, 1, rng)[:, 0]
    assert bool(mass_calibration(NoisyChannel(stated), theta, x, prior, rng)) == is_found
    draws = NoisyChannel(stated).sample(np.ones((1, 1)), 4000, rng)[0]
    log_weights = np.log(np.where(draws[:, 0] == 1, 0.98 / stated, 0.02 / (1 - stated)))
    assert importance_finding(draws, log_weights, ["k"]).is_fault == is_found


@pytest.mark.slow
def test_a_network_gives_a_normalised_mass_function():
    entries = {"t": Ordered(Integer(0, 3), 2), "w": Dirichlet([2, 2]), "n": Integer(1, 1000)}
    prior, rng = po.Prior(entries), np.random.default_rng(0)

    def mean(theta):
        return theta[:, [0, 1, 2, 4]] * [1.5, 1.5, 5, 0.01]

    theta, x = prior.sample(10_000, rng), np.array([1.2, 2.5, 3.0, 4.0])
    fitted = po.Estimator().fit(theta, rng.normal(mean(theta)), prior)
    draws, every = fitted.sample(x, 8000), prior.sample(400_000, rng)
    log_likelihoods = stats.norm.logpdf(x, mean(every)).sum(axis=1)
    reference = rng.choice(every, 40_000, p=special.softmax(log_likelihoods))
    shift, least, most, mass = errors(draws, reference, prior.discrete)
    assert shift < 0.2
    assert 0.9 < least <= most < 1.15
    assert mass < 0.06
    assert np.isfinite(prior.log_prob(draws)).all()
    ratios = np.exp(fitted.log_ratio(every[:40_000], x))
    assert ratios.mean() == pytest.approx(1, abs=0.06)
    assert fitted.log_prob([2, 1, 0.5, 0.5, 400], x) == -np.inf


@pytest.mark.slow
def test_the_default_method_finds_the_masses_of_a_change_point():
    task = change_points(1, (5, 3, 7), length=10)
    posterior = po.infer(task.problem(), simulations=6000, workers=1)
    assert posterior.verdict.status == "passed"
    assert errors_of(posterior, task)[3] < 0.03
