"""Hierarchies against quadrature, closed forms, and the same posterior by another way."""

import numpy as np
import pytest
from normal_hierarchy import SPREAD, Normals, assert_matches
from scipy import special, stats

import posterity as po
from posterity import priors
from posterity.samplers.hierarchical import posterior as sampler

WEAK, STRONG = (2, 1.0), (6, 0.05)


def sampled(entries, groups, log_likelihood, **options):
    """`log_likelihood` takes each of a group's values, shaped (n, groups, 1)."""
    prior = po.Prior(entries).for_groups(list(map(str, range(groups))))

    @np.errstate(all="ignore")
    def by_group(theta):
        return log_likelihood(*np.moveaxis(theta[:, prior.hierarchy.group_columns, None], 2, 0))

    options = {"rng": np.random.default_rng(0), "evaluations": 1_000_000} | options
    return sampler.sample_hierarchy(prior, by_group, **options).fit


def normal(y, mean, sd):
    return (-np.square((y - mean) / sd) / 2 - np.log(sd * np.sqrt(2 * np.pi))).sum(axis=-1)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("route", "groups", "data"),
    [
        ("in_python", 1, WEAK),
        ("in_python", 5, STRONG),
        ("compiled", 30, WEAK),
        slow("in_python", 300, WEAK),
        slow("compiled", 300, STRONG),
    ],
)
def test_a_normal_hierarchy_matches_quadrature(route, groups, data):
    case = Normals.drawn(groups, *data)
    posterior, (truth, evidence) = po.infer(getattr(case, route)(), workers=1), case.truth(30_000)
    assert_matches(posterior, truth)
    assert abs(posterior.log_evidence - evidence) < 4 * posterior.log_evidence_error < 1
    assert len(np.unique(posterior.sample(4000), axis=0)) == 4000


@pytest.mark.parametrize("route", ["in_python", "compiled"])
def test_a_group_without_data_is_a_new_one(route):
    case = Normals.drawn(5, *STRONG)
    case.y[2] = np.nan
    posterior = po.infer(getattr(case, route)(), workers=1)
    assert_matches(posterior, case.truth()[0])
    shrinkage = posterior.group_summary()["shrinkage"]
    assert shrinkage["2", "m"] > 0.9
    assert shrinkage.drop("2").max() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "data"), [(5, STRONG), (30, WEAK)])
def test_the_simulator_alone_is_enough(groups, data):
    case = Normals.drawn(groups, *data)
    posterior = po.infer(case.in_python(log_density=None), workers=1)
    assert_matches(posterior, case.truth()[0], shift=0.3, width=0.1)
    assert "summed-error" in {finding.check for finding in posterior.verdict.findings}


def test_correlated_parameters_match_their_closed_form_marginal():
    rng, t = np.random.default_rng(1), np.linspace(-1, 2, 4)
    y = rng.normal(rng.normal(0, 0.5, (6, 1)) * (1 + t), 0.3)
    varying = priors.Varying(priors.Normal(0, 1), SPREAD, correlated=True)
    entries = {"a": varying, "b": varying, "noise": priors.LogNormal(-1, 1)}
    fit = sampled(entries, 6, lambda a, b, noise: normal(y, a + b * t, noise))
    assert po.Verdict(fit.findings).status == "passed"

    prior, ours = po.Prior(entries).population, fit.distribution.theta[:, :6]
    u = prior.to_real(ours)
    source = stats.multivariate_t(u.mean(axis=0), 1.5 * np.cov(u.T), df=5)
    theta = prior.from_real(u := source.rvs(40_000, random_state=rng))
    a, a_sd, b, b_sd, noise, r = theta.T[..., None, None]
    covariance = a_sd**2 + r * a_sd * b_sd * (t + t[:, None]) + b_sd**2 * np.outer(t, t)
    covariance, error = covariance + (noise**2 + 1e-9) * np.eye(4), y - a - b * t
    log_weights = -np.sum(error @ np.linalg.pinv(covariance) * error, axis=(1, 2)) / 2
    log_weights -= 3 * np.linalg.slogdet(2 * np.pi * covariance)[1]
    log_weights += prior.log_prob_real(u) - source.logpdf(u)
    weights = special.softmax(log_weights)
    mean = weights @ theta
    sd = np.sqrt(weights @ np.square(theta - mean))
    np.testing.assert_allclose(ours.mean(axis=0) / sd, mean / sd, atol=0.08)
    np.testing.assert_allclose(ours.std(axis=0), sd, rtol=0.06)
    assert fit.log_evidence == pytest.approx(special.logsumexp(log_weights, b=1 / len(u)), abs=0.12)


def test_both_signs_of_a_square_have_their_weight():
    """Each group has two narrow modes, and so has the population."""
    rng = np.random.default_rng(1)
    y = rng.normal(rng.normal(0.5, 0.6, (10, 1)) ** 2, 0.03, (10, 3))
    entries = {"m": priors.Varying(priors.Normal(0.3, 1), SPREAD)}
    fit = sampled(entries, 10, lambda m: normal(y, m * m, 0.03))
    x, typical = np.linspace(-3, 3, 2001), np.linspace(-2, 2, 81)
    own = np.exp(normal(y[:, None], x[:, None] ** 2, 0.03)).T * (x[1] - x[0])
    log_mass = [
        np.log(stats.norm.pdf(x, typical[:, None], sd) @ own + 1e-300).sum(axis=1)
        + stats.norm.logpdf(typical, 0.3)
        + SPREAD.log_prob(sd)
        for sd in np.arange(0.02, 2, 0.04)
    ]
    assert po.Verdict(fit.findings).status == "passed"
    negative = special.softmax(log_mass)[:, typical < 0].sum()
    assert np.mean(fit.distribution.theta[:, 0] < 0) == pytest.approx(negative, abs=0.1)
    assert fit.log_evidence == pytest.approx(special.logsumexp(log_mass, b=0.05 * 0.04), abs=0.3)


@pytest.mark.slow
def test_a_covariate_effect_is_free_to_trade_against_precise_groups():
    """Given the groups' own values, its sd would be 300 times smaller."""
    rng, t = np.random.default_rng(2), np.linspace(0.1, 5, 30)
    size = rng.normal(0, 0.3, (40, 1))
    rates = rng.normal(0.75 * size - 1, 0.2)
    y = rng.normal(10 * np.exp(-np.exp(rates) * t), 0.01)
    wide = priors.Varying(priors.LogNormal(0, 2), SPREAD, "log")
    entries = {"k": wide, "A": wide, "beta": priors.Normal(0, 2), "noise": priors.LogNormal(0, 2)}
    fit = sampled(
        entries, 40, lambda k, a, b, s: normal(y, a * np.exp(-k * np.exp(b * size) * t), s)
    )
    line, beta = stats.linregress(size[:, 0], rates[:, 0]), fit.distribution.theta[:, 4]
    assert po.Verdict(fit.findings).status == "passed"
    assert beta.mean() == pytest.approx(line.slope, abs=0.15 * line.stderr)
    assert beta.std() == pytest.approx(line.stderr, rel=0.1)


def test_a_run_that_is_cut_short_does_not_pass_and_is_carried_on(tmp_path):
    case, calls = Normals.drawn(8, *WEAK), []

    def log_likelihood(m):
        calls.append(len(m))
        return normal(case.y, m, case.noise)

    entries, path = {"m": priors.Varying(priors.Normal(0, 1), SPREAD)}, tmp_path / "state"
    for limit in (600, 3500):
        short = sampled(entries, 8, log_likelihood, evaluations=limit, checkpoint=path)
        assert po.Verdict(short.findings).status != "passed"
        assert sum(calls) <= limit
        calls.clear()
    fit = sampled(entries, 8, log_likelihood, evaluations=100_000, checkpoint=path)
    assert po.Verdict(fit.findings).status == "passed"
    assert sum(calls) < fit.details["likelihood_evaluations"] - 1500


@pytest.mark.suite
def test_phenobarbital_agrees_with_nonmem(suites):
    wide = priors.Normal(0, 1, bounds=(0, np.inf))
    problem = po.from_model(
        "A -> ; CL / V * A; CL := cl * WGT; V := v * WGT * (1 + piecewise(a, APGR < 5, 0))",
        suites / "population" / "phenobarbital.csv",
        {
            "cl": priors.Varying(priors.LogNormal(-4, 2), wide, "log"),
            "v": priors.Varying(priors.LogNormal(0, 2), wide, "log"),
            "a": priors.Uniform(-0.9, 2),
            "s": wide,
        },
        {"DV": po.noise.Normal("A / V", sd="s * A / V")},
        time="TIME",
        group="ID",
        inputs={"WGT": "WGT", "APGR": "APGR"},
        doses={"A": "AMT"},
    )
    posterior = po.infer(problem)
    medians = posterior.population.summary()["median"] ** [1, 2, 1, 2, 1, 2]
    estimates = np.array([0.004696, 0.0294, 0.984, 0.0279, 0.159, 0.0132])
    assert posterior.verdict.status == "passed"
    assert np.all(np.abs(medians - estimates) < [0.00021, 0.0134, 0.027, 0.0075, 0.084, 0.0023])
