"""`mode`, `given` and `with_prior`, against closed forms."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats

import posterity as po
from posterity.arrays import generator
from posterity.priors import Categorical, Dirichlet, Gamma, Integer, LogNormal, Normal, Uniform
from posterity.results import Finding, Pool, Posterior, Verdict

PASSED = Verdict((Finding("calibration", "passed", "Fine."),))
MASSES, CENTRES = np.array([0.15, 0.6, 0.25]), np.array([-1.0, 0.5, 2.0])
PRIOR = po.Prior({"k": Integer(0, 2), "a": Normal(0, 3), "b": Normal(0, 3)})


@dataclass
class Curved:
    """k has `MASSES`, a ~ N(its centre, 0.5²), and b ~ N(a², 0.2²)."""

    def sample(self, n, seed=0):
        rng = generator(seed)
        k = rng.choice(3, n, p=MASSES)
        a = rng.normal(CENTRES[k], 0.5)
        return np.column_stack([k, a, rng.normal(a**2, 0.2)])

    def log_prob(self, theta):
        k, a, b = np.transpose(theta)
        own = stats.norm.logpdf(a, CENTRES[k.astype(int)], 0.5) + stats.norm.logpdf(b, a**2, 0.2)
        return np.log(MASSES)[k.astype(int)] + own


def posterior_of(distribution, prior=PRIOR, has_density=True, **fields):
    distribution = distribution if has_density else Pool(distribution.sample(10_000))
    return Posterior(distribution, prior.names, prior, verdict=PASSED, **fields)


both_kinds = pytest.mark.parametrize("has_density", [True, False])


def masses_of(k):
    return np.bincount(k.astype(int), minlength=3) / len(k)


def test_the_mode_of_a_density():
    assert posterior_of(Curved()).mode() == pytest.approx([1, 0.5, 0.25], abs=2e-3)


@both_kinds
def test_the_mode_on_either_scale_and_on_a_simplex(has_density):
    prior = po.Prior({"r": LogNormal(0, 2), "w": Dirichlet([1, 1, 1]), "n": stats.poisson(20)})
    truth = po.Prior({"r": LogNormal(1, 0.5), "w": Dirichlet([9, 5, 9]), "n": stats.poisson(2.5)})
    posterior, close = posterior_of(truth, prior, has_density), 1e-3 if has_density else 0.1
    rest = [0.4, 0.2, 0.4, 2]
    assert posterior.mode() == pytest.approx([np.exp(0.75), *rest], rel=close)
    assert posterior.mode(scale="parameter") == pytest.approx([np.e, *rest], rel=close)


def test_a_mode_at_a_bound_and_one_among_many_integers():
    prior = po.Prior({"a": Uniform(0, 5), "n": Integer(0, 100_000)})
    truth = po.Prior({"a": Normal(-1, 1, bounds=(0, 5)), "n": stats.poisson(5000.5)})
    assert posterior_of(truth, prior).mode() == pytest.approx([0, 5000], abs=1e-3)


@both_kinds
def test_given_a_continuous_value(has_density):
    given = posterior_of(Curved(), has_density=has_density).given(a=1.2)
    k, b = given.sample(4000).T
    expected = special.softmax(np.log(MASSES) + stats.norm.logpdf(1.2, CENTRES, 0.5))
    assert (given.names, given.verdict.status) == (("k", "b"), "passed")
    assert masses_of(k) == pytest.approx(expected, abs=0.04)
    assert (b.mean(), b.std()) == pytest.approx((1.44, 0.2), abs=0.025)
    if has_density:
        exact = np.log(expected[1]) + stats.norm.logpdf(0, 0, 0.2)
        assert given.log_prob([1, 1.44]) == pytest.approx(exact, abs=0.05)


def test_given_keeps_two_modes_in_proportion():
    a = posterior_of(Curved()).given(b=1.0).sample(4000)[:, 1]
    grid = np.linspace(-3, 3, 601)
    weights = MASSES @ stats.norm.pdf(grid, CENTRES[:, None], 0.5) * stats.norm.pdf(1, grid**2, 0.2)
    assert np.mean(a < 0) == pytest.approx(weights[grid < 0].sum() / weights.sum(), abs=0.03)


@both_kinds
def test_given_a_discrete_value_saves_and_simulates(has_density, tmp_path):
    whole = posterior_of(Curved(), has_density=has_density, simulate=lambda theta, seed: theta)
    given = whole.given({"k": 2})
    assert set(given.predictive(20)[:, 0]) == {2}
    given.save(tmp_path / "given")
    table = po.load_posterior(tmp_path / "given").summary()
    assert table.loc["a", ["mean", "sd"]].tolist() == pytest.approx([2, 0.5], abs=0.04)


def test_given_a_value_in_the_far_tail_is_doubtful():
    assert posterior_of(Curved()).given(a=4.2).verdict.status == "doubtful"


@both_kinds
def test_with_prior_gives_the_conjugate_answer_and_evidence(has_density):
    """Of a Poisson count of 6, and of evidence of 3 to 1 for the second kind."""
    prior = po.Prior({"rate": Gamma(2, 2), "kind": Categorical([0.5, 0.5])})
    truth = po.Prior({"rate": Gamma(8, 2 / 3), "kind": Categorical([0.25, 0.75])})
    evidence = stats.nbinom(2, 1 / 3).logpmf(6)
    posterior = posterior_of(truth, prior, has_density, log_evidence=evidence)
    new = posterior.with_prior({"kind": Categorical([0.9, 0.1]), "rate": Gamma(9, 0.5)})
    rate, kind = new.sample(4000).T
    assert new.verdict.status == "passed"
    assert (rate.mean(), rate.std()) == pytest.approx((5, 15**0.5 / 3), rel=0.04)
    assert kind.mean() == pytest.approx(0.25, abs=0.025)
    expected = stats.nbinom(9, 2 / 3).logpmf(6) + np.log(0.3 / 0.5)
    assert new.log_evidence == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize(
    ("other", "reason"), [(Uniform(-5, 5), "ruled out"), (Normal(1.99, 0.002), "far tail")]
)
def test_with_prior_doubts_what_the_posterior_cannot_tell(other, reason):
    prior, truth = (
        po.Prior({"a": each}) for each in (Uniform(0, 2), Normal(1, 0.3, bounds=(0, 2)))
    )
    verdict = posterior_of(truth, prior).with_prior({"a": other}).verdict
    assert verdict.status == "doubtful"
    assert reason in verdict.reasons[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.given(c=1), "no parameter is named 'c'"),
        (lambda p: p.given(k=0.5), "rules out k=0.5"),
        (lambda p: p.given(a=[1, 2]), "a must be one finite number"),
        (lambda p: p.given(k=1, a=0, b=0), "not to all"),
        (lambda p: p.given([1, 2]), "by name"),
        (lambda p: p.with_prior({"c": Normal(0, 1)}), "no parameter is named 'c'"),
        (lambda p: p.with_prior({"k": Normal(0, 1)}), "k must stay"),
        (lambda p: p.with_prior({"a": Uniform(50, 60)}), "rules out all"),
        (lambda p: p.mode(scale="log"), "scale must be"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(po.InputError, match=message):
        call(posterior_of(Curved(), has_density=False))
