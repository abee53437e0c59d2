"""Most tests here use a least-squares method, whose answers are known and cost nothing."""

import json
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from known_problems import gaussian
from petab_files import DEMO
from scipy import stats

import posterity as po
from posterity.archive import storable
from posterity.cli import main
from posterity.estimators import Training
from posterity.methods import Amortised
from posterity.results import Conditioned, Fit


@storable("test.line")
@dataclass(frozen=True)
class Line:
    slope: float
    sd: float

    def sample(self, x, n, seed=0):
        mean = self.slope * np.reshape(x, (-1, 1, 1))
        return np.random.default_rng(seed).normal(mean, self.sd, (len(mean), n, 1))

    def log_prob(self, theta, x):
        return stats.norm.logpdf(np.ravel(theta), self.slope * np.ravel(x), self.sd)


@storable("test.least-squares")
@dataclass(frozen=True)
class LeastSquares(Amortised):
    narrowing: float = 1.0
    name = "least-squares"

    def fit(self, pairs, context):
        theta, x = pairs.theta.ravel(), pairs.x.ravel()
        slope = x @ theta / (x @ x)
        return Line(float(slope), self.narrowing * float(np.std(theta - slope * x)))


def first_value(data):
    return data[:, :1]


def table(path):
    return pd.read_csv(path, sep="\t", dtype={"dataset": str})


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    path = tmp_path_factory.mktemp("line") / "line.posterity"
    trained = po.train(gaussian(data_names=["y"]), LeastSquares(), workers=1, out=path)
    return trained, path


def test_one_training_serves_any_dataset(line):
    trained, _ = line
    assert trained.verdict.status == "passed"
    assert trained.sample([[2.0], [-1.0]], 20_000).mean(axis=1)[:, 0] == pytest.approx(
        [1, -0.5], abs=0.04
    )
    assert trained.sample(2.0, 7).shape == trained.sample([2.0], 7).shape == (7, 1)
    assert trained.log_prob([[1.0]], [2.0]) == pytest.approx(-np.log(np.pi) / 2, abs=0.03)
    assert trained.posterior([1.0]).verdict.status == "passed"
    assert trained.posterior([50.0]).verdict.status == "failed"


def test_a_wrong_estimator_fails_and_so_do_its_posteriors():
    trained = po.train(gaussian(), LeastSquares(narrowing=0.3), workers=1)
    assert trained.verdict.status == trained.posterior([1.0]).verdict.status == "failed"


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([[1, 2]], "one dataset has"),
        ([np.inf], "infinite"),
        ([np.nan], "missing"),
        ([1, 2], "2 data"),
    ],
)
def test_a_bad_dataset_is_refused(line, x, message):
    with pytest.raises(po.InputError, match=message):
        line[0].posterior(x)


def test_options_that_cannot_take_effect_are_refused(line, tmp_path):
    with pytest.raises(po.InputError, match=r"'exact' serves one dataset only; train takes .*npe"):
        po.train(gaussian(), "exact")
    with pytest.raises(po.InputError, match="needs a likelihood for these data"):
        line[0].posterior([1.0], correct=True)
    with pytest.raises(po.InputError, match="is a folder"):
        po.train(gaussian(), LeastSquares(), out=tmp_path)


def test_a_saved_estimator_is_replaced_only_when_asked_and_reuses_its_simulations(tmp_path):
    options = {"method": LeastSquares(), "workers": 1, "out": tmp_path / "file"}
    po.train(gaussian(), simulations=2000, **options)
    with pytest.raises(po.InputError, match="file exists"):
        po.train(gaussian(), simulations=3000, **options)
    trained = po.train(gaussian(), simulations=3000, overwrite=True, **options)
    assert trained.run["counts"]["reused_simulations"] == 2000
    assert po.load_estimator(tmp_path / "file").model == trained.model


def test_the_summary_is_applied_to_new_data_and_passed_again_to_load(tmp_path):
    problem = po.Problem(
        gaussian().prior,
        lambda theta, rng: rng.normal(np.hstack([theta, 0 * theta])),
        [0, 0],
        batched=True,
        summary=first_value,
    )
    trained = po.train(problem, LeastSquares(), workers=1, out=tmp_path / "file")
    assert trained.posterior([2, 99]).sample(20_000).mean() == pytest.approx(1, abs=0.04)
    assert po.check(trained, problem, workers=1).status == "passed"
    with pytest.raises(po.InputError, match="your own first_value"):
        po.load_estimator(tmp_path / "file")
    loaded = po.load_estimator(tmp_path / "file", parts=[first_value])
    assert np.array_equal(loaded.sample([2, 99], 5), trained.sample([2, 99], 5))


def test_simulations_from_a_file_need_no_simulator(tmp_path):
    theta = np.sort(gaussian().prior.sample(5000, seed=3), axis=0)
    np.savez(tmp_path / "s.npz", theta=theta, x=gaussian().simulate(theta, workers=1))
    problem = po.Problem(gaussian().prior, None, [2.0])
    options = {"method": LeastSquares(), "simulations_from": tmp_path / "s.npz"}
    trained, posterior = po.train(problem, **options), po.infer(problem, **options)
    assert trained.verdict.status == posterior.verdict.status == "passed"
    assert posterior.run["counts"]["simulations"] == 4000
    assert posterior.sample(20_000).mean() == pytest.approx(1, abs=0.06)
    narrow = options | {"method": LeastSquares(narrowing=0.3)}
    assert po.infer(problem, **narrow).verdict.status == "failed"
    with pytest.raises(po.InputError, match="no simulator"):
        po.infer(problem, simulations=6000, **options)
    with pytest.raises(po.InputError, match="'exact' has no use for them"):
        po.infer(problem, **options | {"method": "exact"})


@pytest.mark.parametrize("observed", [0.5, 4.0, 7.0])
def test_a_dataset_gets_the_findings_that_infer_would_give_it(line, observed):
    """At 1.0 the likelihood is on the threshold of a note, which the draws would then decide."""
    inferred = po.infer(gaussian(observed), LeastSquares(), workers=1)
    first, second = (
        {(each.check, each.status) for each in posterior.verdict.findings}
        for posterior in (inferred, po.load_estimator(line[1]).posterior([observed]))
    )
    assert {each for each in first if "predictive" not in each[0]} == second
    assert (("conflict", "doubtful") in second) == (observed == 7)


def test_a_file_of_single_replicates_is_no_test_of_a_set(tmp_path):
    @dataclass(frozen=True)
    class FirstRow(LeastSquares):
        single = True

        def condition(self, model, x, seed, deadline=None):
            return Fit(Conditioned(model, x[0]))

    theta = gaussian().prior.sample(1000)
    np.savez(tmp_path / "s.npz", theta=theta, x=gaussian().simulate(theta, workers=1))
    problem = po.Problem(gaussian().prior, None, [2.0, 1.0, 0.0], replicates=True)
    posterior = po.infer(problem, FirstRow(), simulations_from=tmp_path / "s.npz")
    assert posterior.verdict.status == "doubtful"


def test_check_takes_an_estimators_summary_from_the_problem(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "model.py").write_text(
        "from known_problems import gaussian\n"
        "def same(data): return data\n"
        "problem = gaussian(summary=same)"
    )
    po.train(po.load("model.py"), LeastSquares(), workers=1, out="file")
    assert main(["check", "file", "model.py", "--workers=1"]) == 0


def test_apply_judges_each_row_and_one_bad_row_holds_up_no_other(line, tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("id,y\n007,2\nfar,50\nempty,\n=1+1,2\n")
    arguments = ["apply", str(line[1]), str(tmp_path / "rows.csv"), f"--out={tmp_path}/out"]
    assert main([*arguments, "--json"]) == 3
    record = json.loads(capsys.readouterr().out)
    statuses = [each["verdict"]["status"] for each in record["datasets"]]
    assert statuses == ["passed", "failed", "failed", "passed"]
    assert table(tmp_path / "out/verdicts.tsv").status.tolist() == statuses
    draws = dict(list(table(tmp_path / "out/draws.tsv").groupby("dataset").mu))
    assert set(draws) == {"007", "far", "'=1+1"}
    assert abs(np.corrcoef(draws["007"], draws["'=1+1"])[0, 1]) < 0.06
    summary = table(tmp_path / "out/summary.tsv").set_index("dataset")
    assert (
        summary["mean"]["007"] == pytest.approx(draws["007"].mean()) == pytest.approx(1, abs=0.06)
    )

    assert main(arguments) == 2
    assert "holds finished results" in capsys.readouterr().err
    assert main([*arguments, "--overwrite", "--draws=10"]) == 3
    assert len(table(tmp_path / "out/draws.tsv")) == 30


def test_files_of_one_name_are_told_apart(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "data.csv").write_text("y\n1\n")
    assert main(["apply", str(line[1]), "a/data.csv", "b/data.csv", "--out=out"]) == 0
    assert table("out/verdicts.tsv").dataset.tolist() == ["a/data.csv", "b/data.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["damaged", "data.csv"], "damaged, or not a saved estimator"),
        (["good"], "at least one file of data"),
        (["good", "absent.csv"], "absent.csv: no such file"),
        (["good", "data.csv", "data.csv"], "given twice"),
        (["good", "data.csv", "--draws=0"], "draws must be a whole number"),
    ],
)
def test_apply_names_bad_input(line, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "good").write_bytes(line[1].read_bytes())
    (tmp_path / "damaged").write_bytes(line[1].read_bytes()[:-200])
    (tmp_path / "data.csv").write_text("y\n1\n")
    assert main(["apply", *arguments, "--out=out"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_petab_estimator_matches_rows_masks_gaps_and_corrects_in_a_fresh_process(tmp_path):
    problem = po.load(DEMO)
    estimator = po.Estimator("mixture", training=Training(max_steps=600))
    options = {"simulations": 5000, "check_simulations": 300, "out": tmp_path / "file"}
    trained = po.train(problem, estimator=estimator, **options)
    problem.write_measurements(tmp_path / "all.tsv", problem.observed)
    header, *rows = (tmp_path / "all.tsv").read_text().splitlines()
    (tmp_path / "part.tsv").write_text("\n".join([header, *rows[:4:-1]]))
    part = np.where(np.arange(len(rows)) < 5, np.nan, problem.observed)
    assert np.array_equal(trained.read(tmp_path / "part.tsv")["part"], part, equal_nan=True)

    command = [sys.executable, "-m", "posterity", "apply", "file", "part.tsv", "--out=out"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=600)
    exact = po.infer(problem.observing(part))
    found, expected = table(tmp_path / "out/summary.tsv"), exact.summary()
    assert np.all(np.abs(found["median"].values - expected["median"]) < 0.15 * expected["sd"])
    (verdict,) = table(tmp_path / "out/verdicts.tsv").itertuples()
    assert verdict.log_evidence == pytest.approx(exact.log_evidence, abs=0.15)
