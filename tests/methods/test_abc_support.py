"""ABC's regressions where the observation is unlike the particles: left out, or doubted."""

import numpy as np
import pytest
from fitting import fit

import posterity as po
from posterity.estimators.structures import catalogue
from posterity.estimators.structures.heavy_tails import HeavyTailedSeriesBank
from posterity.methods.abc.accepted import Accepted
from posterity.methods.abc.findings import tolerance_finding
from posterity.methods.abc.rival_covariates import RivalCovariates
from posterity.methods.abc.runs import independent
from posterity.methods.abc.support import supported
from posterity.samplers.particles import WeightedParticles

NORMAL = po.Prior({"t": po.priors.Normal(0, 1)})
COUNT = 4000


def accepted_at(u, summaries):
    return Accepted.of(WeightedParticles.equal(independent(u[:, None])), summaries[:, None])


def hidden_sign(distractors):
    """The posterior is N(0.2, 0.05²) for a, and N(±0.5, 0.05²) for b, whatever the distractors."""

    def simulator(theta, rng):
        signal = np.column_stack([theta[:, 0], np.abs(theta[:, 1]), np.zeros((len(theta), 20))])
        return signal + rng.normal(0, 0.05, signal.shape)

    prior = po.Prior({name: po.priors.Uniform(-1, 1) for name in "ab"})
    return po.Problem(prior, simulator, [0.2, 0.5, *distractors], batched=True)


def shifts(fitted):
    return (np.abs(fitted.distribution.sample(20_000)).mean(axis=0) - [0.2, 0.5]) / 0.05


def test_rivals_to_which_exact_zeros_are_outliers_do_not_move_the_modes(monkeypatch):
    monkeypatch.setattr(
        catalogue, "for_heavy_tails", lambda bank, x: HeavyTailedSeriesBank(bank.shape, bank)
    )
    fitted = fit(hidden_sign(np.zeros(20)), "abc-smc", 30_000)
    np.testing.assert_allclose(shifts(fitted), 0, atol=0.25)


@pytest.mark.parametrize("seed", range(3))
def test_summaries_that_extrapolate_to_an_odd_pattern_are_doubted(seed):
    fitted = fit(hidden_sign(np.resize([0.08, -0.08], 20)), "abc-smc", 30_000, seed)
    (finding,) = (each for each in fitted.findings if each.check == "summaries")
    assert finding.status == "doubtful"
    assert "extrapolate" in finding.message


def test_outlying_estimates_that_cancel_are_no_covariate():
    """Each estimate is t with noise. That of the observation is 10 and −8 sds, and their mean 1."""
    rng = np.random.default_rng(0)
    t, summaries, first, second = rng.standard_normal((4, COUNT))
    x, observed = np.column_stack([t + first, t + second]), np.array([[10.0, -8.0]])

    def rival(x):
        return [x[:, :1], x[:, 1:]], []

    accepted = accepted_at(t, summaries)
    assert RivalCovariates.of((rival,), accepted, t[:, None], x, observed).columns.shape[1] == 0
    assert RivalCovariates.of((rival,), accepted, t[:, None], x, 0 * observed).columns.shape[1] == 1


def test_a_covariate_moves_only_the_mode_whose_particles_surround_the_observation():
    rng = np.random.default_rng(0)
    summaries, seen, unseen = rng.standard_normal((3, COUNT))
    is_upper = np.arange(COUNT) % 3 == 0
    u = np.where(is_upper, 2, -2) + 0.08 * seen + 0.06 * unseen
    covariate = seen - np.where(is_upper, 8, 0.5)
    moved, rows = accepted_at(u, summaries).with_covariates(covariate[:, None]).adjusted(NORMAL)
    upper, lower = moved.u[is_upper[rows], 0], moved.u[~is_upper[rows], 0]
    assert (lower.mean(), lower.std()) == pytest.approx((-2 + 0.5 * 0.08, 0.06), abs=0.005)
    assert (upper.mean(), upper.std()) == pytest.approx((2, 0.1), abs=0.01)


def test_support_is_judged_given_the_other_covariates():
    known, first, noise, other = np.random.default_rng(0).standard_normal((4, COUNT))
    columns = {
        "ordinary": (first, True),
        "nearly a summary, but off": (known + 0.01 * (other - 6), False),
        "nearly the first, but off": (first + 0.01 * (noise - 6), False),
        "a function of those": (2 * first - known, True),
        "constant": (0 * first, True),
        "never the observed value": (0 * first + 1, False),
        "a count that is often the observed zero": (1.0 * (other > 1), True),
    }
    values, expected = zip(*columns.values(), strict=True)
    found = supported(np.column_stack(values), known[:, None], np.ones(COUNT))
    assert dict(zip(columns, found, strict=True)) == dict(zip(columns, expected, strict=True))


@pytest.mark.parametrize(("offset", "status"), [(0, "passed"), (6, "doubtful")])
def test_an_observation_beside_a_thin_cloud_of_summaries_is_doubted(offset, status):
    """Each summary alone lies on both sides of it."""
    u, first, noise = np.random.default_rng(0).standard_normal((3, 50_000))
    summaries = np.column_stack([first, first + 0.01 * (noise + offset)])
    sample = WeightedParticles.equal(independent(u[:, None]))
    assert tolerance_finding(sample, summaries, -(u**2) / 2, len(u), ["t"]).status == status
