"""The softly truncated prior, against closed forms and with no network."""

import numpy as np
import pytest
from known_problems import Triangle, gaussian
from scipy import stats

import posterity as po
from posterity.methods import Context
from posterity.methods.learning.surrogates import learned_from, surrogate_fit
from posterity.methods.sequential.untapered import Untapered
from posterity.methods.tempered_proposal import TemperedProposal, truncation_finding
from posterity.results import Fit
from posterity.samplers.mixture import StudentMixture
from posterity.simulation import Runner


def normal_prior(dim, mean=0.0, sd=1.0):
    return po.Prior({f"p{index}": po.priors.Normal(mean, sd) for index in range(dim)})


def normal_region(dim, sd, mean=0.0):
    mixture = StudentMixture(np.ones(1), np.full((1, dim), mean), sd * np.eye(dim)[None])
    return TemperedProposal(normal_prior(dim), mixture, 0.0)


def integral(distribution, bounds, points=300):
    (a, b), (c, d) = bounds
    steps = (np.arange(points) + 0.5) / points
    grid = np.stack(np.meshgrid(a + (b - a) * steps, c + (d - c) * steps), axis=-1).reshape(-1, 2)
    mass = np.exp(distribution.log_prob(grid)) * (b - a) * (d - c) / points**2
    return mass.sum(), mass @ grid


def test_a_region_widens_only_what_the_data_inform():
    theta = np.random.default_rng(0).normal([0.5, 0], [1e-4, 1], (4000, 2))
    draws = TemperedProposal.around(normal_prior(2), theta, 0.25, seed=0).sample(20_000)
    spread = stats.iqr(draws, axis=0, scale="normal")
    assert 1.5e-4 < spread[0] < 2.5e-4
    assert spread[1] == pytest.approx(1, abs=0.15)


def test_a_region_of_a_vanishing_share_of_the_prior_is_drawn_from_directly():
    theta = np.random.default_rng(0).normal(0.3, 1e-3, (4000, 9))
    region = TemperedProposal.around(normal_prior(9), theta, 0.25, seed=0)
    assert region.log_volume(0) < np.log(1e-20)
    assert len(np.unique(region.sample(5000)[:, 0])) == 5000


def test_halving_gives_the_posterior_of_draws_that_count_the_likelihood_twice():
    # On θ ~ N(0, 1), x ~ N(θ, 1) with x = 6, twice is N(4, 1/3) and once is N(3, 1/2).
    twice = np.random.default_rng(0).normal(4, 3**-0.5, (4000, 1))
    draws = TemperedProposal.around(normal_prior(1), twice, 1, seed=0, halved=True).sample(20_000)
    assert draws.mean() == pytest.approx(3, abs=0.2)
    assert draws.std() == pytest.approx(0.5**0.5, abs=0.1)


@pytest.mark.parametrize(
    ("mean", "sd", "moves"), [(4.5, 0.45, True), (4.5, 0.1, False), (2, 1, False)]
)
def test_a_region_leans_towards_a_prior_that_falls_steeply_across_it(mean, sd, moves):
    theta = np.random.default_rng(0).normal(mean, sd, (4000, 1))
    draws = TemperedProposal.around(normal_prior(1), theta, 0.3, seed=0).sample(20_000)
    tempered = mean * 0.3 / (0.3 + 0.7 * sd**2)
    if moves:
        assert tempered < draws.mean() < (tempered + mean) / 2
    else:
        assert draws.mean() == pytest.approx(mean, abs=0.1 * sd)


def test_a_pool_of_regions_in_a_joint_prior_has_the_density_of_its_draws():
    prior, rng = po.Prior(Triangle(), names=["a", "b"]), np.random.default_rng(0)
    theta = prior.sample(40_000, rng)
    corner = TemperedProposal.around(prior, theta[theta[:, 1] < -0.5], 0.3, rng)
    edge = TemperedProposal.around(prior, theta[theta[:, 0] > 1], 0.3, rng)
    assert corner.inside < 0.9
    pooled = TemperedProposal.join([TemperedProposal(prior), corner, edge], [100, 500, 400])
    draws, (mass, mean) = pooled.sample(20_000, rng), integral(pooled, Triangle.bounds)
    assert np.isfinite(prior.log_prob(draws)).all()
    assert mass == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(draws.mean(axis=0), mean, atol=0.03)


def test_untapering_restores_the_posterior_in_ten_dimensions():
    # A likelihood of sd 0.1 around zero, under the prior N(0, 1) and under a region of sd 0.2.
    tapered = normal_prior(10, sd=(100 + 25) ** -0.5)
    posterior, exact = (
        Untapered.of(tapered, normal_region(10, 0.2), 0),
        normal_prior(10, sd=101**-0.5),
    )
    draws = posterior.sample(10_000)
    assert draws.std() == pytest.approx(101**-0.5, rel=0.01)
    assert np.median(posterior.log_prob(draws) - exact.log_prob(draws)) == pytest.approx(
        0, abs=0.05
    )
    assert truncation_finding(posterior.at_edge).status == "passed"


@pytest.mark.parametrize(("sd", "mean"), [(0.03, 0.0), (0.1, 0.5)])
def test_a_region_that_cuts_the_posterior_off_is_doubted(sd, mean):
    precision = 100 + sd**-2
    tapered, region = (
        normal_prior(3, mean / sd**2 / precision, precision**-0.5),
        normal_region(3, sd, mean),
    )
    assert truncation_finding(Untapered.of(tapered, region, 0).at_edge).status == "doubtful"


def test_a_surrogate_is_not_believed_outside_its_region():
    def log_likelihood(theta):
        return np.where(np.abs(theta[:, 0]) < 1.2, -50 * theta[:, 0] ** 2, 100.0)

    fit = surrogate_fit(normal_region(1, 0.2), log_likelihood, seed=0)
    assert fit.distribution.sample(4000).std() == pytest.approx(101**-0.5, rel=0.05)
    assert po.Verdict(fit.findings).status == "passed"
    pressing = surrogate_fit(normal_region(1, 0.2), lambda theta: 20 * theta[:, 0], seed=0)
    assert {f.check: f.status for f in pressing.findings}["truncation"] == "doubtful"


@pytest.mark.parametrize(("rows", "doubts"), [(1, []), (10, []), (50, ["replicates"])])
def test_a_surrogate_is_doubted_when_replicates_outrun_its_simulations(rows, doubts):
    context = Context(Runner(gaussian(np.zeros(rows), replicates=True), workers=1))
    fit = learned_from(Fit(context.problem.prior), context.runner.from_prior(5000)[1], context)
    assert [finding.check for finding in fit.findings] == doubts


@pytest.mark.parametrize(
    ("mean", "sd", "rows", "simulations", "doubted"),
    [
        (3.0, 0.7, 1, 10_000, True),
        (-3.0, 0.7, 1, 10_000, True),
        (3.0, 0.7, 1, 200_000, False),
        (3.0, 0.7, 9, 10_000, False),
        (5.0, 0.1, 1, 1000, False),
        (1.8, 0.7, 1, 1000, False),
    ],
)
def test_a_conflict_with_the_prior_is_doubted_if_too_few_simulations_reach_the_data(
    mean, sd, rows, simulations, doubted
):
    context = Context(Runner(gaussian(np.zeros(rows), replicates=True), workers=1))
    x = context.runner.from_prior(simulations)[1]
    fit = learned_from(Fit(normal_prior(1, mean, sd)), x, context)
    assert [finding.check for finding in fit.findings] == ["conflict"] * doubted


@pytest.mark.parametrize(
    ("observed", "doubted"),
    [([4.5, 0.087], True), ([-4.5, 0.087], True), ([2.5, 0.088], False), ([np.nan, 0.087], False)],
)
def test_a_value_that_hardly_a_simulation_reaches_is_doubted_whatever_the_posterior(
    observed, doubted
):
    def simulator(theta, rng):
        return np.hstack([theta, np.full_like(theta, 0.087)])

    context = Context(
        Runner(po.Problem(normal_prior(1), simulator, observed, batched=True), workers=1)
    )
    fit = learned_from(Fit(normal_prior(1)), context.runner.from_prior(10_000)[1], context)
    assert [finding.check for finding in fit.findings] == ["conflict"] * doubted
