"""The verdict on real fits."""

import numpy as np
import pytest
from closed_forms import finding, gaussian_pairs, gaussian_problem, statuses

import posterity as po
from posterity.cli import main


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


def test_a_saved_estimator_is_checked_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "models.py").write_text(
        "from closed_forms import gaussian_problem\n"
        "same, noisier = gaussian_problem([1.0]), gaussian_problem([1.0], noise=2)\n"
    )
    po.train(gaussian_problem([1.0]), "npe", simulations=3000, workers=1).save("estimator")
    theta, x = gaussian_pairs(300, dim=1)
    np.savetxt("pairs.csv", np.hstack([x, theta]), delimiter=",", header="x,a", comments="")
    assert main(["check", "estimator", "--pairs", "pairs.csv"]) == 0
    assert main(["check", "estimator", "models.py:same", "--workers", "1"]) == 0
    assert main(["check", "estimator", "models.py:noisier", "--workers", "1"]) == 3
