"""The tempered proposal and its correction, against closed forms and with no network."""

import numpy as np
import pytest
from known_problems import Triangle, gaussian
from scipy import stats

import posterity as po
from posterity.methods import Context
from posterity.methods.sequential.correction import ProposalCorrected
from posterity.methods.sequential.likelihood_learner import sample_within
from posterity.methods.tempered_proposal import TemperedProposal, truncation_finding
from posterity.mixture import StudentMixture
from posterity.simulation import Runner


def normal_prior(dim, mean=0.0, sd=1.0):
    return po.Prior({f"p{index}": po.priors.Normal(mean, sd) for index in range(dim)})


def normal_proposal(dim, sd, mean=0.0):
    mixture = StudentMixture(np.ones(1), np.full((1, dim), mean), sd * np.eye(dim)[None])
    return TemperedProposal(normal_prior(dim), mixture, 0.0)


def integral(distribution, bounds, points=300):
    (a, b), (c, d) = bounds
    steps = (np.arange(points) + 0.5) / points
    grid = np.stack(np.meshgrid(a + (b - a) * steps, c + (d - c) * steps), axis=-1).reshape(-1, 2)
    mass = np.exp(distribution.log_prob(grid)) * (b - a) * (d - c) / points**2
    return mass.sum(), mass @ grid


def test_a_proposal_widens_only_what_the_data_inform():
    theta = np.random.default_rng(0).normal([0.5, 0], [1e-4, 1], (4000, 2))
    draws = TemperedProposal.around(normal_prior(2), theta, 0.25, seed=0).sample(20_000)
    spread = stats.iqr(draws, axis=0, scale="normal")
    assert 1.5e-4 < spread[0] < 2.5e-4
    assert spread[1] == pytest.approx(1, abs=0.15)


def test_a_proposal_of_a_vanishing_share_of_the_prior_is_drawn_from_directly():
    theta = np.random.default_rng(0).normal(0.3, 1e-3, (4000, 9))
    proposal = TemperedProposal.around(normal_prior(9), theta, 0.25, seed=0)
    assert proposal.log_volume(0) < np.log(1e-20)
    assert len(np.unique(proposal.sample(5000)[:, 0])) == 5000


def test_halving_gives_the_posterior_of_draws_that_count_the_likelihood_twice():
    # On θ ~ N(0, 1), x ~ N(θ, 1) with x = 6, twice is N(4, 1/3) and once is N(3, 1/2).
    twice = np.random.default_rng(0).normal(4, 3**-0.5, (4000, 1))
    draws = TemperedProposal.around(normal_prior(1), twice, 1, seed=0, halved=True).sample(20_000)
    assert draws.mean() == pytest.approx(3, abs=0.2)
    assert draws.std() == pytest.approx(0.5**0.5, abs=0.1)


@pytest.mark.parametrize(
    ("mean", "sd", "moves"), [(4.5, 0.45, True), (4.5, 0.1, False), (2, 1, True), (1, 1, False)]
)
def test_a_proposal_leans_towards_a_prior_that_falls_steeply_across_it(mean, sd, moves):
    theta = np.random.default_rng(0).normal(mean, sd, (4000, 1))
    draws = TemperedProposal.around(normal_prior(1), theta, 0.3, seed=0).sample(20_000)
    tempered = mean * 0.3 / (0.3 + 0.7 * sd**2)
    if moves:
        assert tempered < draws.mean() < (tempered + mean) / 2
    else:
        assert draws.mean() == pytest.approx(mean, abs=0.1 * sd)


def test_a_pool_of_proposals_in_a_joint_prior_has_the_density_of_its_draws():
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


def test_a_proposal_is_equally_dense_at_each_of_many_equal_modes():
    rng, corners = np.random.default_rng(0), np.indices((2,) * 4).reshape(4, -1).T - 0.5
    theta = rng.choice(corners, 3000) + 0.03 * rng.standard_normal((3000, 4))
    theta[:60] = rng.uniform(-0.5, 0.5, (60, 4))  # As a network scatters some between the modes.
    proposal = TemperedProposal.around(normal_prior(4), theta, 0.3, rng)
    assert np.std(proposal.log_ratio(corners)) < 0.2


def test_the_correction_restores_the_posterior_in_ten_dimensions():
    # A likelihood of sd 0.1 around zero, under the prior N(0, 1) and under a proposal of sd 0.2.
    uncorrected = normal_prior(10, sd=(100 + 25) ** -0.5)
    posterior, exact = (
        ProposalCorrected.of(uncorrected, normal_proposal(10, 0.2), 0),
        normal_prior(10, sd=101**-0.5),
    )
    draws = posterior.sample(10_000)
    assert draws.std() == pytest.approx(101**-0.5, rel=0.01)
    assert np.median(posterior.log_prob(draws) - exact.log_prob(draws)) == pytest.approx(
        0, abs=0.05
    )
    assert truncation_finding(posterior.at_edge).status == "passed"


@pytest.mark.parametrize(("sd", "mean"), [(0.03, 0.0), (0.1, 0.5)])
def test_a_proposal_that_cuts_the_posterior_off_is_doubted(sd, mean):
    precision = 100 + sd**-2
    uncorrected, proposal = (
        normal_prior(3, mean / sd**2 / precision, precision**-0.5),
        normal_proposal(3, sd, mean),
    )
    assert (
        truncation_finding(ProposalCorrected.of(uncorrected, proposal, 0).at_edge).status
        == "doubtful"
    )


@pytest.mark.parametrize(
    ("scale", "status"), [(0.3, "passed"), (0.4, "doubtful"), (0.5, "doubtful")]
)
def test_a_long_tail_that_the_cap_cuts_short_is_kept_or_doubted(scale, status):
    proposal, exact = normal_proposal(1, 0.2), stats.skewnorm(8, -0.15, scale)
    grid = np.linspace(-1, 2, 30_001)[:, None]
    weights = exact.pdf(grid[:, 0]) * np.exp(proposal.log_ratio(grid))
    draws = np.random.default_rng(0).choice(grid, 400_000, p=weights / weights.sum())
    capped = ProposalCorrected.of(po.results.Pool(draws), proposal, 0)
    kept, truncation = capped.tested(0)
    before, after = (each.sample(20_000).std() / exact.std() for each in (capped, kept))
    assert truncation.status == status
    assert before < 0.9 and (after > 0.92 or status == "doubtful")


def test_a_surrogate_is_not_believed_outside_its_proposal():
    def log_likelihood(theta):
        return np.where(np.abs(theta[:, 0]) < 1.2, -50 * theta[:, 0] ** 2, 100.0)

    context = Context(Runner(gaussian(), workers=1))
    fit = sample_within(normal_proposal(1, 0.2), log_likelihood, context)
    assert fit.distribution.sample(4000).std() == pytest.approx(101**-0.5, rel=0.05)
    assert po.Verdict(fit.findings).status == "passed"
    pressing = sample_within(normal_proposal(1, 0.2), lambda theta: 20 * theta[:, 0], context)
    assert {f.check: f.status for f in pressing.findings}["truncation"] == "doubtful"
