import numpy as np
import pytest
from closed_forms import GaussianPosterior, finding, gaussian_problem
from scipy import stats

import posterity as po
from posterity.results import Conditioned


def corrected(problem, evaluations=10**6, **error):
    rough = Conditioned(GaussianPosterior(**error), problem.x_observed)
    posterior = po.Posterior(rough, problem.prior.names)
    return po.checks.importance_correct(posterior, problem, evaluations=evaluations, workers=1)


@pytest.mark.parametrize("error", [{"shift": 0.7, "width": 1.3}, {"shift": -1.0, "width": 0.4}])
def test_correction_gives_the_closed_form(error):
    posterior = corrected(gaussian_problem([1.0], likelihood=True), **error)
    draws = posterior.sample(8000)[:, 0]
    assert posterior.verdict.status == "passed"
    assert len(np.unique(draws)) == 8000
    assert stats.kstest(draws, stats.norm(0.5, 0.5**0.5).cdf).statistic < 0.025
    assert posterior.log_evidence == pytest.approx(-1.5155, abs=0.04)
    assert posterior.log_prob([0.5]) == pytest.approx(-0.5 * np.log(np.pi), abs=0.04)


def test_the_efficiency_is_that_of_the_uncorrected_posterior():
    posterior = corrected(gaussian_problem([1.0], likelihood=True), shift=0.5)
    values = finding(posterior.verdict, "weights").values
    assert values["efficiency"] == pytest.approx(np.exp(-0.25), abs=0.03)
    assert values["pareto_k"] < 0.5


def test_a_correction_out_of_reach_fails_and_changes_nothing():
    problem = gaussian_problem(np.zeros(10), noise=0.01, likelihood=True)
    posterior = corrected(problem, evaluations=20_000)
    assert posterior.verdict.status == "failed"
    assert isinstance(posterior.distribution, Conditioned)


def test_correction_needs_a_likelihood():
    with pytest.raises(po.InputError, match="likelihood"):
        corrected(gaussian_problem())
