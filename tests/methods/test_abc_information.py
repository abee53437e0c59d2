"""ABC and `bsl` where their summaries are far from sufficient: right, or not passed."""

import subprocess
import sys

import numpy as np
import pytest
from fitting import assert_moments, fit, statuses
from known_problems import weighted_moments
from scipy import special, stats

import posterity as po
from posterity.checks.normal_scores import ScoredSet
from posterity.methods.abc.originals import Originals
from posterity.methods.abc.proposal_table import ProposalTable
from posterity.mixture import StudentMixture

ABC = ["abc-rejection", "abc-mcmc", "abc-pmc", "abc-smc"]
GRID = np.linspace(0, 1, 2001)[1:-1]
RIGHT = {"shift": 0.5, "width": 0.3}
"""About what the benchmark of the verdict calls a right posterior."""
UNIT = po.Prior({"t": po.priors.Uniform(0, 1)})


def information(fitted):
    return next(each for each in fitted.findings if each.check == "information")


def correlated_pairs():
    """No statistic of the flattened table sees the products within its rows."""

    def pairs(theta, rng):
        first, second = rng.standard_normal((2, len(theta), 80))
        rho = 0.9 * theta
        return np.stack([first, rho * first + np.sqrt(1 - rho**2) * second], axis=2)

    x, rho = pairs(np.array([[0.8]]), np.random.default_rng(0))[0], 0.9 * GRID
    terms = stats.norm.logpdf(x[:, 1:], rho * x[:, :1], np.sqrt(1 - rho**2))
    return po.Problem(UNIT, pairs, x, batched=True), weighted_moments(GRID, terms.sum(axis=0))


def delayed_replicates():
    """Exponential times after a delay. Their least is sufficient, and is none of the summaries."""

    def times(theta, rng):
        return theta + rng.standard_exponential(theta.shape)

    x = times(np.full((40, 1), 0.5), np.random.default_rng(0))
    exact = weighted_moments(GRID, np.where(x.min() > GRID, len(x) * GRID, -np.inf))
    return po.Problem(UNIT, times, x, batched=True, replicates=True), exact


LOSSY = [correlated_pairs, delayed_replicates]


@pytest.mark.parametrize("name", ABC)
@pytest.mark.parametrize("make", LOSSY)
def test_the_adjustment_restores_what_the_summaries_lose(make, name):
    problem, (mean, sd) = make()
    simulations = 400_000 if problem.replicates else 30_000
    assert_moments(fit(problem, name, simulations), mean, sd, **RIGHT)


@pytest.mark.parametrize(("name", "options"), [("bsl", {}), ("abc-smc", {"adjustment": "none"})])
@pytest.mark.parametrize("make", LOSSY)
def test_an_answer_that_keeps_the_loss_is_told_its_error(make, name, options):
    problem, (mean, sd) = make()
    fitted = fit(problem, name, 1_200_000 if problem.replicates else 60_000, **options)
    theta, found = fitted.distribution.sample(20_000), information(fitted)
    assert theta.std() > 1.4 * sd
    assert found.is_fault
    assert "summaries lose information" in found.message
    assert found.values["widths"] == pytest.approx([theta.std() / sd], rel=0.3)
    assert found.values["shifts"] == pytest.approx([(mean - theta.mean()) / sd], abs=0.6)


@pytest.mark.parametrize("name", ["abc-smc", "bsl"])
def test_a_sharp_change_point_that_the_summaries_blur_does_not_pass(name):
    """The rates are conjugate, and the time is uniform within each step."""

    def counts(theta, rng):
        is_before = np.arange(30) < np.floor(theta[:, :1])
        return rng.poisson(np.where(is_before, theta[:, 1:2], theta[:, 2:])).astype(float)

    x = np.r_[np.resize([4, 1, 3, 2], 12), np.resize([11, 7, 9, 6], 18)]
    times, sums = np.arange(1, 30), x.cumsum()[:-1]
    shapes, rates = 3 + np.array([sums, x.sum() - sums]), 0.5 + np.array([times, 30 - times])
    sd = weighted_moments(times, (special.gammaln(shapes) - shapes * np.log(rates)).sum(axis=0))[1]
    prior = po.Prior({"tau": po.priors.Uniform(1, 30), "rate": po.priors.Gamma(3, 2, shape=2)})
    fitted = fit(po.Problem(prior, counts, x, batched=True), name, 100_000)
    assert fitted.distribution.sample(20_000)[:, 0].std() > 1.35 * np.hypot(sd, 12**-0.5)
    assert information(fitted).is_fault


def test_replicates_over_many_decades_are_read_by_their_logarithms():
    """For Beta(a, 1) and an exponential prior, the posterior is Gamma(n + 1, 1 − Σ ln x)."""
    x = np.random.default_rng(0).beta(0.15, 1, (50, 1))
    prior = po.Prior({"a": po.priors.Gamma(1, 1)})
    problem = po.Problem(prior, lambda a, rng: rng.beta(a, 1), x, batched=True, replicates=True)
    exact = stats.gamma(51, scale=1 / (1 - np.log(x).sum()))
    assert_moments(fit(problem, "abc-smc", 700_000), exact.mean(), exact.std(), 0.3, 0.15)


@pytest.mark.parametrize("name", [*ABC, "bsl"])
def test_summaries_that_suffice_pass(name):
    x = np.random.default_rng(0).normal(1, 1, 12)
    prior = po.Prior({"mu": po.priors.Normal(0, 1)})
    problem = po.Problem(prior, lambda t, rng: rng.normal(t, 1, (len(t), 12)), x, batched=True)
    fitted = fit(problem, name, 60_000)
    assert_moments(fitted, x.sum() / 13, 13**-0.5, **RIGHT)
    assert statuses(fitted)["information"] == "passed"


def test_too_few_simulations_to_search_are_doubtful():
    found = information(fit(correlated_pairs()[0], "abc-rejection", 250))
    assert found.status == "doubtful"
    assert "too few simulations" in found.message


def test_a_few_values_need_no_search_and_no_jax():
    script = """
import sys, posterity as po
prior = po.Prior({"mu": po.priors.Normal(0, 1)})
for size in (2, 7):
    draw = lambda theta, rng: rng.normal(theta, 1, (len(theta), size))
    problem = po.Problem(prior, draw, [0.3, -1, 1, 0, 2, 0.5, -0.4][:size], batched=True)
    findings = po.infer(problem, "abc-smc", simulations=20_000, workers=1).verdict.findings
    assert any(each.check == "information" for each in findings) == (size == 7)
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_table_of_proposals_weights_them_to_the_posterior():
    rng, table = np.random.default_rng(0), ProposalTable(3000, spared=1)
    proposal = StudentMixture(np.ones(1), np.full((1, 1), 1.0), np.full((1, 1, 1), 1.2))
    for _ in range(10):
        u = proposal.sample(1000, rng)
        x = rng.normal(u[:, None], 1, (1000, 6, 1)) - 1
        x[:, -1] = np.nan
        table.add(u, x, x)
    sample = table.accepted(po.Prior({"mu": po.priors.Normal(0, 1)}), proposal).sample
    assert (len(sample), len(table.training[0])) == (3000, 10_000)
    assert weighted_moments(sample.u[:, 0], sample.log_weights) == pytest.approx(
        (0.5, 0.5**0.5), abs=0.05
    )
    assert not np.isin(sample.particles.x, table.training[1]).any()


def test_only_the_latest_datasets_are_held_and_equal_summaries_are_told_apart():
    originals, u, data = Originals(3, (2,)), np.arange(5.0)[:, None], np.arange(10.0).reshape(5, 2)
    originals.add(u, np.zeros((5, 1)), data)
    rows, found = originals.of(u[::-1], np.zeros((5, 1)))
    assert rows.tolist() == [0, 1, 2]
    np.testing.assert_array_equal(found, data[:1:-1])


def test_means_of_normal_scores_ignore_scales_order_and_gaps():
    z = np.random.default_rng(0).standard_normal((2000, 30, 1))
    skewed = np.concatenate([np.exp(5 * z[:, ::-1]), np.full((2000, 2, 1), np.nan)], axis=1)
    plain, other = (ScoredSet.of(None, x).means(x) for x in (z, skewed))
    np.testing.assert_allclose(other, plain, atol=0.02)
    # The hinge at zero.
    assert plain[:, 8].mean() == pytest.approx(1 / np.sqrt(2 * np.pi), abs=0.005)
