import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.image import imread
from petab_files import DEMO, write_problem

import posterity as po
from posterity.cli import main

SCRIPT = """
import numpy as np
import posterity as po

prior = po.Prior({"=a/[red]b": po.priors.Normal(0, 1)})
likelihood = lambda theta: -0.5 * (theta[:, 0] - 1) ** 2 - 0.5 * np.log(2 * np.pi)
problem = po.Problem(
    prior, lambda theta, rng: rng.normal(theta), [1.0], batched=True, log_likelihood=likelihood
)
misshapen = po.Problem(prior, lambda theta, rng: np.zeros(3), [1.0, 2.0])


def broken():
    return 1 / 0
"""
PARAMETERS = "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate"


@pytest.fixture
def infer(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(SCRIPT)

    def run(problem, *arguments):
        status = main(["infer", str(problem), "--out", "out", *arguments])
        return status, *capsys.readouterr()

    return run


def test_the_files_agree_with_each_other_and_the_closed_form(infer, tmp_path):
    status, printed, _ = infer("model.py:problem", "--workers", "1", "--seed", "3")
    out = tmp_path / "out"
    draws, summary = (pd.read_csv(out / name, sep="\t") for name in ("draws.tsv", "summary.tsv"))
    record = json.loads((out / "run.json").read_text())

    assert status == 0
    assert "=a/[red]b" in printed
    assert "Verdict: passed" in printed
    assert list(draws) == ["'=a/[red]b"]
    assert draws.iloc[:, 0].nunique() == 4000
    assert summary["mean"][0] == pytest.approx(draws.iloc[:, 0].mean())
    assert summary["mean"][0] == pytest.approx(0.5, abs=0.045)
    with xr.open_datatree(out / "posterior.nc") as tree:
        (stored,) = tree["posterior"].data_vars.values()
        assert stored.shape == (4, 1000)
        np.testing.assert_allclose(np.sort(stored.values, None), np.sort(draws.iloc[:, 0]))
    assert (record["format"], record["method"], record["seed"]) == (1, "exact", 3)
    assert record["verdict"]["status"] == "passed"
    assert record["log_evidence"] == pytest.approx(-1.5155, abs=0.01)
    assert "--method auto --seed 3 --out out" in (out / "report.html").read_text()

    loaded = po.load_posterior(out, problem=po.load("model.py"))
    np.testing.assert_allclose(loaded.sample(4000, seed=3), draws)
    assert (loaded.verdict.status, loaded.predictive(1).shape) == ("passed", (1, 1))
    assert main(["check", "out", "model.py", "--workers", "1"]) == 0


def test_a_files_only_problem_needs_no_name(tmp_path):
    (tmp_path / "flu.py").write_text(SCRIPT.replace("problem =", "flu ="))
    with pytest.raises(po.InputError, match=r"try .*flu\.py:flu or .*flu\.py:misshapen"):
        po.load(tmp_path / "flu.py")
    (tmp_path / "flu.py").write_text(SCRIPT.replace("problem =", "flu =") + "del misshapen")
    assert po.load(tmp_path / "flu.py").has_likelihood


def test_a_run_that_does_not_pass_is_written_and_exits_with_3(infer, tmp_path):
    status, printed, _ = infer(DEMO, "--simulations", "600", "--json")
    assert status == 3
    assert json.loads(printed)["verdict"]["status"] != "passed"
    assert len(pd.read_csv(tmp_path / "out" / "draws.tsv", sep="\t")) == 4000


@pytest.mark.parametrize(
    ("problem", "arguments", "words"),
    [
        ("gone.yaml", [], "gone.yaml"),
        ("gone.py:problem", [], "gone.py: no such file"),
        ("model.py:absent", [], "try model.py:problem"),
        ("model.py:likelihood", [], "try model.py:problem"),
        ("cases.csv", [], "a problem is a PEtab YAML file, or file.py:name"),
        ("model.py:broken", [], "model.py, line 14: ZeroDivisionError"),
        ("model.py:misshapen", ["--workers", "1"], "(3,)"),
        ("model.py:problem", ["--method", "snpee"], "did you mean 'snpe'"),
        ("model.py:problem", ["--simulations", "0"], "simulations must be"),
        ("model.py:problem", ["--rtol", "1e-3"], "rtol: for PEtab problems only"),
        ({"parameters": f"{PARAMETERS}\nk|log10|100|0.01|0.5|1"}, [], "parameters.tsv"),
        (
            {
                "parameters": f"{PARAMETERS}|objectivePriorType|objectivePriorParameters\n"
                "k|lin|0|1|0.5|1|gauss|0;1"
            },
            [],
            "'gauss'",
        ),
        ({"observables": "observableId|observableFormula|noiseFormula\ny|xx|1"}, [], "xx"),
    ],
)
def test_bad_input_gives_one_line_and_status_2(infer, tmp_path, problem, arguments, words):
    if isinstance(problem, dict):
        problem = write_problem(tmp_path / "petab", **problem)
    status, _, complaint = infer(problem, *arguments)
    assert status == 2
    assert words in complaint
    assert len(complaint.splitlines()) == 1


def test_a_misspelt_option_exits_with_2(infer):
    assert infer("model.py:problem", "--simulatons", "5")[0] == 2


@pytest.mark.slow
def test_the_demo_finds_one_posterior_twice(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == 0
    assert "synthetic" in capsys.readouterr().out
    folder = tmp_path / "posterity-demo"
    learned, exact = (
        np.log(pd.read_csv(folder / method / "draws.tsv", sep="\t")) for method in ("snpe", "exact")
    )
    assert np.all(np.abs(learned.mean() - exact.mean()) < 0.25 * exact.std())
    np.testing.assert_allclose(learned.std(), exact.std(), rtol=0.15)
    assert imread(folder / "comparison.png").std() > 0
    assert main(["demo"]) == 2
