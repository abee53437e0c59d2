"""The commands priors, simulate and fit."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from petab_files import sbml, write_problem

import posterity as po
from posterity.cli import main
from posterity.inference import simulate

PARAMETERS = "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate"
PRIORS = f"{PARAMETERS}|objectivePriorType|objectivePriorParameters"
OBSERVABLES = "observableId|observableFormula|noiseFormula"
SCRIPT = """
import posterity as po
from scipy import stats

def simulator(theta, rng):
    return theta + 0.01 * rng.normal(size=2)

own = po.Prior({"a": po.priors.Cauchy(0, 1), "$b[": stats.gamma(2)})
problem = po.Problem(own, simulator, [0.0, 1.0])
joint = po.Problem(po.Prior(stats.multivariate_normal([0, 5]), names=["a", "b"]), simulator, [0, 1])
"""


@pytest.fixture
def run(tmp_path, capsys):
    def run(command, problem, *arguments):
        status = main([command, str(problem), "--out", str(tmp_path / "out"), *map(str, arguments)])
        printed = capsys.readouterr()
        if "--json" in arguments and status == 0:
            return json.loads(printed.out)
        return status, printed.out + printed.err

    return run


@pytest.fixture
def script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    return tmp_path / "script.py"


def written(tmp_path, name):
    return pd.read_csv(tmp_path / "out" / name, sep="\t")


def pictures(tmp_path):
    paths = sorted((tmp_path / "out").glob("*.png"))
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in paths)
    return [path.name for path in paths]


def test_priors_of_a_petab_problem(run, tmp_path):
    table = f"{PRIORS}\nk|log10|1e-5|1e5|1|1\ns|log10|1|100|1|1|uniform|1;100"
    path = write_problem(tmp_path, parameters=table, observables=f"{OBSERVABLES}\ny|x|s")
    k, s = run("priors", path, "--json")["priors"]
    assert (k["median"], s["median"]) == pytest.approx((1, 50.5))
    assert (k["prior"], s["prior"]) == ("LogUniform(1e-05, 100000)*", "Uniform(1, 100)")
    assert s["initialization"] == "LogUniform(1, 100)"
    assert pictures(tmp_path) == ["priors-1.png"]


def test_equal_priors_are_drawn_once_and_many_on_one_scale():
    from posterity.report.prior_plots import plot_priors

    def labels(count, distinct):
        marginals = {f"k{i}": po.priors.LogUniform(1, 10 + i % distinct) for i in range(count)}
        return [
            axes.get_xlabel() for page in plot_priors(po.Prior(marginals)) for axes in page.axes
        ]

    assert labels(3, 2) == ["k0\nand 1 more", "log₁₀ k0\nand 1 more", "k1", "log₁₀ k1"]
    assert labels(25, 25) == [f"log₁₀ k{i}" for i in range(25)]


def test_priors_of_python_problems(run, script):
    status, text = run("priors", f"{script}:problem")
    assert (status, "Cauchy(0, 1)" in text, "$b[" in text) == (0, True, True)
    a, b = run("priors", f"{script}:joint", "--json")["priors"]
    assert (a["lower"], b["median"]) == (None, pytest.approx(5, abs=0.02))


def test_prior_plots_draw_densities_that_match_their_draws():
    from posterity.report.prior_plots import plot_priors

    (figure,) = plot_priors(po.Prior({"k": po.priors.LogNormal(0, 0.5, bounds=(0.5, 3))}))
    for axes in figure.axes:
        heights, edges, _ = axes.patches[0].get_data()
        density = np.interp((edges[1:] + edges[:-1]) / 2, *axes.lines[-1].get_data())
        assert heights == pytest.approx(density, abs=0.15 * density.max())
        assert [line.get_label() for line in axes.lines] == ["bound", "bound", "density"]


def test_simulate_writes_petab_tables_and_counts_failures(run, tmp_path):
    observables = f"{OBSERVABLES}\ny|x + 0.001 * sqrt(1 - k)|0.01"
    record = run("simulate", write_problem(tmp_path, observables=observables), "--json")
    expected = np.exp([-0.5, -1]) + 0.001 * 0.5**0.5
    simulations = written(tmp_path, "simulations.tsv")
    assert list(simulations) == ["observableId", "simulationConditionId", "time", "simulation"]
    assert simulations.simulation.tolist() == pytest.approx(expected, rel=1e-5)
    noise = written(tmp_path, "synthetic_measurements.tsv").measurement - simulations.simulation
    assert 0 < noise.abs().min() <= noise.abs().max() < 0.05
    assert record["chi2"] == pytest.approx(np.sum((expected - [0.6, 0.4]) ** 2) / 1e-4, rel=1e-3)
    assert record["failed_share"] == pytest.approx(0.5, abs=0.06)
    assert list(record["failures"]) == ["an observable or its noise was not finite"]
    assert pictures(tmp_path) == ["prior_predictive.png", "simulation.png"]


def test_fit_writes_a_table_that_simulate_and_load_take(run, tmp_path):
    measurements = "observableId|simulationConditionId|time|measurement\ny|c|2|0.25"
    path = write_problem(tmp_path, measurements=measurements)
    record = run("fit", path, "--starts", 8, "--json")
    assert record["parameters"] == pytest.approx({"k": np.log(2)}, rel=1e-3)
    assert len(written(tmp_path, "searches.tsv")) == 8
    assert pictures(tmp_path) == ["fit.png", "waterfall.png"]
    fitted = tmp_path / "out" / "fitted_parameters.tsv"
    simulated = run("simulate", path, "--parameters", fitted, "--draws", 0, "--json")
    assert simulated["log_likelihood"] == pytest.approx(-record["neg_log_likelihood"])
    fitted.replace(tmp_path / "parameters.tsv")
    assert po.load(path).nominal.tolist() == [record["parameters"]["k"]]


def test_simulate_says_why_the_likelihood_is_nil(run, tmp_path):
    observables = f"{OBSERVABLES}|observableTransformation\ny|x - 0.5|0.1|log"
    status, text = run("simulate", write_problem(tmp_path, observables=observables), "--draws", 0)
    assert (status, "logarithmic noise was not positive" in text) == (0, True)
    assert not (tmp_path / "out" / "synthetic_measurements.tsv").exists()


def test_results_are_replaced_only_when_asked(run, tmp_path):
    path = write_problem(tmp_path)
    assert run("simulate", path, "--draws", 0, "--set", "k=1")[0] == 0
    status, text = run("simulate", path, "--draws", 0, "--set", "k=2")
    assert (status, "--overwrite" in text) == (2, True)
    assert written(tmp_path, "simulations.tsv").simulation[0] == pytest.approx(np.exp(-1), 1e-5)
    assert run("simulate", path, "--draws", 0, "--set", "k=2", "--overwrite")[0] == 0
    assert written(tmp_path, "simulations.tsv").simulation[0] == pytest.approx(np.exp(-2), 1e-5)


def test_stochastic_tables_show_one_trajectory(run, tmp_path):
    model = sbml({"x": 1000}, {"k": 1}, [("x", None, "k * x")])
    path = write_problem(tmp_path, model=model)
    record = run("simulate", path, "--dynamics", "stochastic", "--draws", 20, "--json")
    counts = written(tmp_path, "simulations.tsv").simulation
    assert (
        counts.tolist()
        == written(tmp_path, "synthetic_measurements.tsv").measurement.round().tolist()
    )
    assert record["log_likelihood"] is None


def test_simulate_a_python_problem(run, script, tmp_path):
    status, _ = run(
        "simulate", script, "--set", "a=3", "--set", "$b[=4", "--draws", 20, "--workers", 1
    )
    assert status == 0
    assert written(tmp_path, "synthetic_measurements.tsv").iloc[0].tolist() == pytest.approx(
        [3, 4], abs=0.05
    )


@pytest.mark.parametrize(
    ("arguments", "tables", "message"),
    [
        (["priors"], {"parameters": f"{PRIORS}\nk|lin|0|1|1|1|beta|1;2"}, "unknown prior type"),
        (["priors"], {"parameters": f"{PARAMETERS}\nk|lin|2|1|1|1"}, "not below its upper bound"),
        (["fit"], {"observables": f"{OBSERVABLES}\ny|x * z|1"}, "the symbol 'z'"),
        (["fit", "--starts", 0], {}, "starts must be"),
        (["simulate", "--set", "kk=1"], {}, "'kk' is not an estimated parameter"),
        (["simulate", "--set", "k=1,5"], {}, "not a finite number"),
        (["simulate", "--parameters", "absent.tsv"], {}, "absent.tsv: no such file"),
        (["simulate", "--set", "k=-1e9"], {}, "the simulation at the given values failed"),
    ],
)
def test_bad_input_gives_one_line_and_status_2(run, tmp_path, arguments, tables, message):
    status, text = run(arguments[0], write_problem(tmp_path, **tables), *arguments[1:])
    assert (status, text.count("\n")) == (2, 1)
    assert message in text


@pytest.mark.parametrize("command", ["priors", "simulate", "fit"])
def test_a_missing_file(run, tmp_path, command):
    path = tmp_path / "absent.yaml"
    assert run(command, path) == (2, f"posterity: {path}: no such file\n")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("row", ["k|lin|0|9|2|0", "k|lin|-inf|inf|2|1"])
def test_a_problem_without_a_prior_is_simulated_at_its_values(run, tmp_path, row):
    path = write_problem(tmp_path, parameters=f"{PARAMETERS}\n{row}")
    record = run("simulate", path, "--json")
    assert "parameters.tsv" in record["no_prior"]
    found = written(tmp_path, "simulations.tsv").simulation.to_numpy()
    assert found == pytest.approx(np.exp([-2, -4]), rel=1e-4)
    assert pictures(tmp_path) == ["simulation.png"]
    for command in ("fit", "infer", "priors"):
        status, printed = run(command, path)
        assert (status, record["no_prior"] in printed) == (2, True)


def test_a_table_of_values_without_rows_is_refused(run, tmp_path):
    (tmp_path / "values.tsv").write_text("parameterId\tnominalValue\n")
    _, printed = run("simulate", write_problem(tmp_path), "--parameters", tmp_path / "values.tsv")
    assert "values.tsv: there is no parameter in the table" in printed


def test_written_tables_hold_no_formulas_and_mean_the_same(run, tmp_path):
    header = "observableId|simulationConditionId|time|measurement|observableParameters"
    path = write_problem(
        tmp_path,
        parameters=f"""{PRIORS}|parameterName|=1+1
            k|log10|0.01|100|1|1|parameterScaleNormal|-1;2|=2+2|@A1
            s|lin|-inf|+A1|-3|0|=B2||a\x1b[2Jb|-1+2""",
        observables=f"{OBSERVABLES}\ny|observableParameter1_y * x|0.1",
        measurements=f'{header}|replicateId\ny|c|1|2|-s|+a\ny|c|2|-0.1|-1e0|"b\x07"',
    )
    problem = po.load(path)
    run("fit", path, "--starts", 2)
    run("simulate", path, "--draws", 0)
    cells = {
        cell
        for file in (tmp_path / "out").glob("[fs][iy]*.tsv")
        for cell in file.read_text().replace("\n", "\t").split("\t")
    }
    assert {"'=1+1", "'=2+2", "'@A1", "'+A1", "'=B2", "'-1+2", "'+a", " -s"} <= cells
    assert {r"a\x1b[2Jb", r"b\x07", "-1;2", "-inf", "-1e0"} <= cells

    synthetic = (tmp_path / "out" / "synthetic_measurements.tsv").replace(
        tmp_path / "measurements.tsv"
    )
    (tmp_path / "out" / "fitted_parameters.tsv").replace(tmp_path / "parameters.tsv")
    again = po.load(path)
    assert again.fingerprint() == problem.fingerprint()
    assert problem.read_observations(synthetic)["measurements"] == pytest.approx(again.observed)


def test_bands_of_simulations_that_wait_on_disk(monkeypatch):
    def simulator(theta, _):
        return np.where(theta > 0.9, np.nan, theta * np.arange(1, 501))

    problem = po.Problem(
        po.Prior({"a": po.priors.Uniform(0, 1)}), simulator, np.ones(500), batched=True
    )
    whole = simulate.prior_predictive(problem, 2_000, 0, 1)
    monkeypatch.setattr(simulate, "_VALUES_AT_ONCE", 30_000)
    tracemalloc.start()
    tiled = simulate.prior_predictive(problem, 2_000, 0, 1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2_000 * 500 * 8  # One copy of the simulations.
    np.testing.assert_array_equal(tiled.bands, whole.bands)
    assert tiled.bands[2] == pytest.approx(0.45 * np.arange(1, 501), rel=0.1)
    assert tiled.failed_share == whole.failed_share == pytest.approx(0.1, abs=0.03)
