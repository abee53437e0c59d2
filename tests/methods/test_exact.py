import numpy as np
import pandas as pd
import pytest
from petab_files import DEMO, write_problem
from scipy import stats

import posterity as po
from posterity.samplers.posterior import sample_posterior

LOG_EVIDENCES = {"Boehm": -169.82, "Perelson": -236.34, "Bruno": -19.29}


def test_a_uniform_prior_on_a_log_scale_keeps_its_jacobian(tmp_path):
    path = write_problem(
        tmp_path,
        parameters="""parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate|\
objectivePriorType|objectivePriorParameters
                      k|log10|1|100|2|1|uniform|1;100""",
        observables="observableId|observableFormula|noiseFormula\ny|x|1e6",
    )
    posterior = po.infer(po.load(path))
    assert posterior.method == "exact"
    assert np.median(posterior.sample(10_000)) == pytest.approx(50.5, abs=2)


def test_decay_matches_quadrature(tmp_path):
    posterior = po.infer(po.load(write_problem(tmp_path)), "exact")
    z = np.linspace(-2, 2, 20_001)
    joint = stats.norm.pdf([0.6, 0.4], np.exp(-np.outer(10**z, [1, 2])), 0.1).prod(axis=1) / 4
    assert posterior.verdict.status == "passed"
    assert posterior.log_evidence == pytest.approx(np.log(np.trapezoid(joint, z)), abs=0.02)
    draws = np.log10(posterior.sample(4000)[:, 0])
    cdf = np.cumsum(joint) / joint.sum()
    assert stats.kstest(draws, lambda v: np.interp(v, z, cdf)).pvalue > 1e-3
    k = np.geomspace(0.01, 100, 4000)
    assert np.trapezoid(np.exp(posterior.log_prob(k[:, None])), k) == pytest.approx(1, abs=0.02)


def test_loose_tolerances_are_tightened():
    tight, loose = (po.infer(po.load(DEMO, **t)) for t in ({}, {"rtol": 0.2, "atol": 0.2}))
    assert loose.run["counts"]["likelihoods"] > 1.5 * tight.run["counts"]["likelihoods"]
    assert loose.log_evidence == pytest.approx(tight.log_evidence, abs=0.05)


def test_it_needs_a_likelihood():
    problem = po.Problem(po.Prior({"a": po.priors.Normal(0, 1)}), lambda theta, rng: theta, [0.0])
    with pytest.raises(po.InputError, match="needs a likelihood"):
        po.infer(problem, "exact")


@pytest.mark.suite
@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize("name", LOG_EVIDENCES)
def test_published_problems_match_their_references(suites, name, seed):
    folder = next((suites / "petab-benchmark").glob(f"{name}*"))
    problem = po.load(folder / f"{folder.name}.yaml")
    posterior = po.infer(problem, seed=seed)
    prior, theta = problem.prior, posterior.sample(4000, seed)
    table = pd.read_csv(folder / "reference_posterior.tsv", sep="\t")
    ours, reference = prior.to_scale(theta), prior.to_scale(table[list(prior.names)])
    ranges = [
        np.diff(np.quantile(each, [0.05, 0.95], axis=0), axis=0) for each in (ours, reference)
    ]

    assert posterior.verdict.status == "passed", posterior.verdict.reasons
    assert np.all(np.abs(ours.mean(axis=0) - reference.mean(axis=0)) < 0.1 * reference.std(axis=0))
    assert stats.ks_2samp(ours, reference).statistic.max() < 0.05
    np.testing.assert_allclose(*ranges, rtol=0.1)
    assert posterior.log_evidence == pytest.approx(LOG_EVIDENCES[name], abs=0.1)
    if name == "Perelson":
        assert np.mean(theta[:, prior.names.index("delta")] < 0.1) == pytest.approx(0.125, abs=0.02)


@pytest.mark.suite
@pytest.mark.parametrize("name", ["Bertozzi", "Blasi"])
def test_chains_from_the_peaks_match_tempering_from_the_prior(suites, name):
    folder = next((suites / "petab-benchmark").glob(f"{name}*"))
    problem = po.load(folder / f"{folder.name}.yaml")
    chained = po.infer(problem)
    tempered = sample_posterior(problem.prior, problem.log_likelihood, rng=np.random.default_rng(0))
    assert chained.verdict.status == "passed", chained.verdict.reasons
    assert chained.log_evidence == pytest.approx(tempered.log_evidence, abs=0.1)
    draws = chained.sample(8000), tempered.distribution.sample(8000)
    assert stats.ks_2samp(*draws).statistic.max() < 0.05


@pytest.mark.parametrize("limit", [60_000, 120_000])
def test_either_side_of_the_least_limit_for_chains_gives_the_same_answer(tmp_path, limit):
    problem = po.load(write_problem(tmp_path))
    posterior = po.infer(problem, simulations=limit)
    z = np.linspace(-2, 2, 2001)
    evidence = np.trapezoid(np.exp(problem.log_likelihood(10 ** z[:, None])), z) / 4
    assert posterior.verdict.status == "passed"
    assert posterior.run["counts"]["likelihoods"] <= limit
    assert posterior.log_evidence == pytest.approx(np.log(evidence), abs=0.05)
