"""The verdict on real fits."""

import pytest
from closed_forms import finding, gaussian_problem, statuses

import posterity as po


def test_npe_passes_and_can_be_corrected_but_fails_on_impossible_data():
    problem = gaussian_problem([1.0], likelihood=True)
    posterior = po.infer(problem, "npe", simulations=3000, workers=1)
    assert posterior.verdict.status == "passed"
    assert finding(posterior.verdict, "importance").values["efficiency"] > 0.9
    exact = po.checks.importance_correct(posterior, problem, workers=1)
    assert exact.log_evidence == pytest.approx(-1.5155, abs=0.02)

    far = po.check(posterior.distribution.conditional, gaussian_problem([50.0]), workers=1)
    assert statuses(far)["typicality"] == "failed"


@pytest.mark.suite
def test_npe_with_too_few_simulations_for_boehm_does_not_pass(suites):
    name = "Boehm_JProteomeRes2014"
    problem = po.load(suites / "petab-benchmark" / name / f"{name}.yaml")
    verdict = po.infer(problem, "npe", simulations=5000, workers=1).verdict
    assert statuses(verdict)["importance"] == "failed"
    # This one needs no likelihood.
    assert statuses(verdict)["predictive"] in ("doubtful", "failed")
