"""Stored simulations outlive an edit exactly when they do not depend on it."""

import os
import subprocess
import sys

import numpy as np
import pytest
from petab_files import DEMO, write_problem
from scipy import stats

from posterity.petab import load
from posterity.simulation import Runner, Store

TABLES = {
    "parameters": """parameterId|parameterName|parameterScale|lowerBound|upperBound|nominalValue|estimate
        k|rate|log10|0.01|100|0.5|1
        s|noise|lin|||0.125|0""",  # noqa: E501
    "conditions": "conditionId|conditionName|x\nc|control|1.5",
    "observables": "observableId|observableFormula|noiseFormula|noiseDistribution\ny|x|s|normal",
    "measurements": """observableId|simulationConditionId|time|measurement|measurementType|censoringBounds
        y|c|1|0.6
        y|c|2.5|0|left-censored|0.3""",  # noqa: E501
}


def edited(folder, name, old, new):
    path = write_problem(folder, **TABLES)
    content = (folder / name).read_bytes()
    assert old.encode() in content
    (folder / name).write_bytes(content.replace(old.encode(), new.encode()))
    return load(path)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return load(write_problem(tmp_path_factory.mktemp("original"), **TABLES))


@pytest.mark.parametrize(
    ("name", "old", "new", "matters"),
    [
        ("measurements.tsv", "0.6", "0.7", False),
        ("measurements.tsv", "\n", "\r\n", False),
        ("parameters.tsv", "0.5", "2", False),
        ("parameters.tsv", "rate", "decay rate", False),
        ("conditions.tsv", "control\t1.5", "untreated\t15e-1", False),
        ("model.xml", "<listOfSpecies>", "<!-- A remark. -->\n<listOfSpecies>", False),
        ("model.xml", 'id="k" value="1"', 'id="k" name="rate" value="4"', False),
        ("measurements.tsv", "2.5", "3", True),
        ("measurements.tsv", "0.3", "0.4", True),
        ("measurements.tsv", "left", "right", True),
        ("parameters.tsv", "0.125", "0.25", True),
        ("parameters.tsv", "100", "100.0001", True),
        ("conditions.tsv", "1.5", "2", True),
        ("observables.tsv", "normal", "laplace", True),
        ("observables.tsv", "\tx\t", "\t2 * x\t", True),
        ("model.xml", "<times/>", "<plus/>", True),
    ],
)
def test_an_edit(original, tmp_path, name, old, new, matters):
    assert (edited(tmp_path, name, old, new).fingerprint() != original.fingerprint()) == matters


def test_other_data_reuse_the_simulations_but_not_the_likelihoods(original, tmp_path):
    theta, runs = np.ones((3, 1)), []
    for problem in (original, edited(tmp_path, "measurements.tsv", "0.6", "0.7")):
        problem.work = 1e6  # So dear that likelihoods are stored.
        with Store(tmp_path / "run", problem) as store:
            runner = Runner(problem, store=store, workers=1)
            runner.from_prior(50)
            runs.append((runner.failures.reused, runner.log_likelihood(theta)[0]))
    assert [reused for reused, _ in runs] == [0, 50]
    change = np.diff(stats.norm(1.5 * np.exp(-1), 0.125).logpdf([0.6, 0.7]))
    assert [runs[1][1] - runs[0][1]] == pytest.approx(change, abs=1e-4)


def test_another_process_compiles_to_the_same_fingerprint(tmp_path):
    code = f"import posterity; print(posterity.load({str(DEMO)!r}).fingerprint())"
    environment = {**os.environ, "POSTERITY_CACHE": str(tmp_path), "PYTHONHASHSEED": "1"}
    found = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert found.strip() == load(DEMO).fingerprint() == load(DEMO).fingerprint()
