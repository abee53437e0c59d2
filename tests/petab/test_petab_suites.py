"""The PEtab test suite, and published problems against an independent solver."""

import numpy as np
import pandas as pd
import pytest
import yaml
from suite_folder import SUITES

from posterity.petab import load

pytestmark = pytest.mark.suite

CASES = sorted(SUITES.glob("petab-cases/v*/0*"))
PUBLISHED = sorted(path.parent.name for path in SUITES.glob("petab-benchmark/*/*.yaml"))


def table(path):
    return pd.read_csv(path, sep="\t")


def test_no_case_is_missing(suites):
    assert (len(CASES), len(PUBLISHED)) == (51, 24)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.parent.name}-{case.name}")
def test_case(case):
    solution = yaml.safe_load((case / f"_{case.name}_solution.yaml").read_text())
    problem = load(case / f"_{case.name}.yaml")
    theta = problem.nominal
    simulations = pd.concat(table(case / name) for name in solution["simulation_files"])
    assert problem.layout.observables == tuple(simulations.observableId)
    assert problem.layout.times == tuple(simulations.time)
    found = {
        "simulations": problem.predict(theta),
        "llh": problem.log_likelihood(theta),
        "chi2": np.sum(problem.residuals(theta) ** 2),
        "unnorm_log_posterior": problem.log_likelihood(theta) + problem.prior.log_prob(theta),
    }
    expected = {**solution, "simulations": simulations.simulation.to_numpy()}
    for name in found.keys() & expected.keys():
        assert found[name] == pytest.approx(expected[name], abs=solution[f"tol_{name}"]), name
    for name, value in solution.get("log_prior", {}).items():
        log_prior = problem.prior.marginals[name].log_prob(theta[problem.prior.names.index(name)])
        assert log_prior == pytest.approx(value, abs=solution["tol_log_prior"]), name


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_problem(name):
    folder = SUITES / "petab-benchmark" / name
    rows = table(folder / "expected_likelihoods.tsv")
    expected = rows.log_likelihood.to_numpy()

    problem = load(folder / f"{name}.yaml")
    theta = rows[list(problem.prior.names)].to_numpy()
    is_easy = name.startswith(("Boehm", "Perelson", "Bruno"))
    chosen = (rows.point != "prior").to_numpy() | is_easy
    found = problem.log_likelihood(theta[chosen], workers=1)
    np.testing.assert_allclose(found, expected[chosen], rtol=1e-4, atol=1e-3 if is_easy else 0.05)

    tight = load(folder / f"{name}.yaml", rtol=1e-10, atol=1e-14)
    np.testing.assert_allclose(
        tight.log_likelihood(theta, workers=1), expected, rtol=1e-4, atol=1e-3
    )
    if (folder / "expected_predictions.tsv").exists():
        predictions = table(folder / "expected_predictions.tsv").prediction.to_numpy()
        floor = 1e-9 * np.abs(predictions).max()
        np.testing.assert_allclose(tight.predict(tight.nominal), predictions, rtol=1e-4, atol=floor)
