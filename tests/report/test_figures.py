"""Figures of compiled problems against closed forms, and those of Python problems from coords."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
from petab_files import sbml, write_problem
from scipy import stats
from suite_folder import SUITES

import posterity as po
from posterity import petab, report
from posterity.cli import main
from posterity.report.lettering import symbols, typeset
from posterity.report.predictive_plots import panels_of
from posterity.results import Pool

RATES = np.exp(stats.norm.ppf((np.arange(4000) + 0.5) / 4000, np.log(0.5), 0.1))
TABLES = {
    "model": sbml({"x": 1}, {"k": 1, "dose": 1}, [("x", None, "k * x")], initial={"x": "dose^2"}),
    "parameters": r"""
        parameterId|parameterName|parameterScale|lowerBound|upperBound|nominalValue|estimate
        k|k_{off}|log10|0.01|100|0.5|1""",
    "conditions": "conditionId|conditionName|dose\nlow|Low dose|1\nmid||2\nhigh||4",
    "observables": """observableId|observableFormula|noiseFormula
                      y|observableParameter1_y * x|0.1""",
    "measurements": """
        observableId|simulationConditionId|time|measurement|observableParameters|datasetId
        y|low|1|0.5|1|course
        y|low|1|0.7|1|course
        y|low|4|0.1|1|course
        y|low|1|1.9|3|gels
        y|low|4|0.4|3|gels
        y|low|1|3.1|5|gels
        y|low|4|0.7|5|gels
        y|low|2|0.4|1|doses
        y|mid|2|1.5|1|doses
        y|high|2|5.9|1|doses
        y|high|inf|0|1|rest""",
    "visualization": r"""
        plotId|plotName|datasetId|xValues|xOffset|xLabel|yOffset|yScale|plotTypeSimulation
        a|Decay of $\beta$|course|time|10|Time [h]|0|lin|LinePlot
        b||gels|time|0||0|log10|LinePlot
        c||doses|dose|0||100|lin|LinePlot
        d||doses|condition|0||0|lin|BarPlot
        e||doses|time|0||0|lin|ScatterPlot""",
}


def posterior_of(problem):
    known = problem.prior, problem.observed
    return po.Posterior(Pool(RATES[:, None]), ("k",), *known, problem=problem)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_problem(tmp_path_factory.mktemp("problem"), **TABLES)


@pytest.fixture(scope="module")
def panels(path):
    """Of a problem that has lost its files, as in a folder of results."""
    problem = petab.unbundle(po.load(path).bundle())
    return report.plot_predictive(posterior_of(problem), problem, simulations=4000).axes


def band(axes, index):
    x, y = axes.patches[index].get_xy().T
    half = len(x) // 2
    return x[:half], y[:half], y[half : 2 * half][::-1]


def test_the_model_and_the_noise_have_their_own_smooth_bands(panels):
    x, median = panels[0].lines[0].get_data()
    assert (x[0], x[-1]) == (10, 14) and np.diff(x).max() < 0.05
    np.testing.assert_allclose(median, np.exp(-0.5 * (x - 10)), rtol=1e-3)
    curves = np.exp(-np.outer(RATES, x - 10))
    np.testing.assert_allclose(band(panels[0], 1)[1:], np.quantile(curves, [0.025, 0.975], 0), 1e-3)
    for end, level in zip(band(panels[0], 0)[1:], (0.025, 0.975), strict=True):
        np.testing.assert_allclose(stats.norm.cdf(end, curves, 0.1).mean(0), level, atol=0.005)


def test_replicates_are_a_mean_and_its_sd(panels):
    np.testing.assert_allclose(panels[0].lines[1].get_xydata(), [[11, 0.6], [14, 0.1]])
    bar = panels[0].collections[0].get_segments()[0][:, 1]
    np.testing.assert_allclose(bar, 0.6 + np.std([0.5, 0.7], ddof=1) * np.array([-1, 1]))


def test_each_scale_factor_has_its_own_curve(panels):
    for line, scale in zip(panels[1].lines[::2], (3, 5), strict=True):
        np.testing.assert_allclose(line.get_ydata(), scale * np.exp(-0.5 * line.get_xdata()), 1e-3)
    assert panels[1].get_yscale() == "log" and len(panels[1].get_legend().texts) == 2


def test_a_response_is_solved_between_the_doses(panels):
    dose, median = panels[2].lines[0].get_data()
    assert len(dose) > 20
    np.testing.assert_allclose(median - 100, dose**2 * np.exp(-1), rtol=1e-3)


def test_the_tables_name_the_plots_conditions_and_parameters(panels, path):
    assert (panels[0].get_title(), panels[0].get_xlabel()) == (r"Decay of $\beta$", "Time [h]")
    assert [each.get_text() for each in panels[3].get_xticklabels()] == ["Low dose", "mid", "high"]
    np.testing.assert_allclose(panels[4].lines[0].get_ydata(), np.array([1, 4, 16]) / np.e, 1e-3)
    assert panels[5].get_title() == "y, high, steady state" and len(panels) == 6
    posterior = posterior_of(po.load(path))
    assert report.plot_marginals(posterior).axes[0].get_title() == r"log₁₀ $\mathrm{k_{off}}$"
    assert (
        report.plot_marginals(posterior, labels={"k": "rate"}).axes[0].get_title() == "log₁₀ rate"
    )


def test_residuals_are_in_units_of_the_noise(path):
    problem = po.load(path)
    posterior, expected = posterior_of(problem), problem.residuals([0.5])
    figure = report.plot_predictive(posterior, problem, plots=["a"], residuals=True)
    np.testing.assert_allclose(figure.axes[1].lines[0].get_ydata(), expected[:3], atol=0.03)
    overview = report.plot_residuals(posterior, problem, simulations=4000)
    np.testing.assert_allclose(overview.axes[1].lines[0].get_ydata(), expected, atol=0.01)
    with pytest.raises(po.InputError, match="no plot is named 'z'; the problem has a, b"):
        report.plot_predictive(posterior, problem, plots=["z"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("plotId|xValues\na|dosage", "line 2, column xValues: no condition sets 'dosage'"),
        ("plotId|yScale\na|cubic", "line 2, column yScale"),
        ("plotId|yOffset\na|inf", "line 2, column yOffset: the value is infinite"),
        ("plotId|datasetId\na|gels\nb|dose", "of the visualization table, line 3 ('dose')"),
        ("name\na", "line 1: the first line must be the header"),
        (None, "is empty, or its file could not be read"),
    ],
)
def test_a_faulty_table_is_named_and_stops_nothing(tmp_path, caplog, table, message):
    path = write_problem(tmp_path, **TABLES | {"visualization": table or "plotId"})
    if table is None:
        (tmp_path / "visualization.tsv").unlink()
    with caplog.at_level(logging.WARNING, "posterity"):
        found = panels_of(po.load(path))
    assert message in caplog.text and "the visualization table" in caplog.text
    assert sorted(np.concatenate([each.columns for each in found])) == list(range(11))


def test_a_table_that_is_a_workbook_is_not_passed_over_in_silence(tmp_path, caplog):
    path = write_problem(tmp_path, **TABLES)
    path.write_text(path.read_text().replace("visualization.tsv", "visualization.xlsx"))
    panels_of(po.load(path))
    assert "its file could not be read" in caplog.text


def test_a_label_that_is_no_formula_stays_text():
    for text in (r"$\frac{a$", "5$ each", r"$\nonsense$", "$" + "{" * 50 + "}" * 50 + "$"):
        assert typeset(text) == text.replace("$", r"\$")
    named = symbols({"a": "same", "b": "same", "c": r"\oops{", "d": ""})
    assert named == {name: name for name in "abcd"}


def test_the_commands_write_figures_and_summaries_from_a_folder(path, tmp_path, capsys):
    folder = tmp_path / "results"
    po.infer(po.load(path), out=folder, workers=1)
    for kind, start in (("pdf", b"%PDF"), ("svg", b"<?xml"), ("png", b"\x89PNG")):
        arguments = ["--out", str(tmp_path / kind), "--format", kind] + ["--plot", "a"] * (
            kind != "pdf"
        )
        assert main(["plot", str(folder), *arguments]) == 0
        assert (tmp_path / kind / f"fit.{kind}").read_bytes().startswith(start)
    assert {each.stem for each in (tmp_path / "pdf").glob("*.pdf")} == {
        "fit",
        "residuals",
        "marginals",
    }
    assert b"Type3" not in (tmp_path / "pdf" / "fit.pdf").read_bytes()
    capsys.readouterr()
    assert (
        main(["summary", str(folder), "--scale", "parameter", "--derived", "h=log(2)/k", "--json"])
        == 0
    )
    rows = json.loads(capsys.readouterr().out)["summary"]
    assert rows["h"]["median"] == pytest.approx(np.log(2) / 10 ** rows["k"]["median"])

    other = write_problem(
        tmp_path / "slow",
        **TABLES | {"parameters": TABLES["parameters"].replace("|100|0.5", "|0.45|0.4")},
    )
    assert main(["compare-models", str(folder), str(other), "--workers", "1", "--json"]) == 0
    models = json.loads(capsys.readouterr().out)["models"]
    assert models["results"]["probability"] > 0.9 and models["problem"]["loo_difference"] < -1


def subjects(coords):
    def simulator(theta, rng):
        return theta * TABLE["hours"].to_numpy() + TABLE["subject"].to_numpy()

    prior = po.Prior({"k": po.priors.Uniform(0, 1)})
    return po.Problem(prior, simulator, simulator(0.5, None), batched=True, coords=coords)


TABLE = pd.DataFrame(
    [(o, s, 10 * s, t) for o in ("drug", "metabolite") for t in (8, 1, 2.5) for s in (12, 3)],
    columns=["observable", "subject", "dose", "hours"],
).assign(row=range(12))


def test_coords_give_a_panel_for_each_subject_and_observable(tmp_path):
    TABLE.to_csv(tmp_path / "coords.csv", index=False)
    for coords in (TABLE, tmp_path / "coords.csv"):
        problem = subjects(coords)
        axes = report.plot_predictive(posterior_of(problem), problem).axes
        titles = ["subject 3, dose 30", "subject 12, dose 120"]
        assert [each.get_title() for each in axes] == titles * 2
        assert (axes[3].get_xlabel(), axes[3].get_ylabel()) == ("hours", "metabolite")
        np.testing.assert_allclose(
            axes[3].lines[0].get_xydata(), [[1, 12.5], [2.5, 13.25], [8, 16]], 0.02
        )


@pytest.mark.parametrize(
    ("coords", "message"),
    [
        (TABLE[:5], "coords has 5 rows, but needs one for each of the 12 values"),
        ({"a": range(12), "b": range(11)}, "'b' has 11"),
        (TABLE.assign(hours=[1] * 11 + [None]), "'hours' has no value in row 12"),
        (TABLE.assign(hours=[1] * 11 + ["n/a"]), "'hours', row 12: 'n/a' is not a number"),
        (np.arange(12), "a table or a dict of columns"),
    ],
)
def test_bad_coords_are_named(coords, message):
    with pytest.raises(po.InputError, match=message):
        subjects(coords)


def test_the_rows_of_coords_are_matched_to_labelled_data():
    observed = pd.Series([1.0, 2.0, 3.0], ["a", "b", "c"])
    coords = pd.DataFrame({"time": [30, 10, 20]}, ["c", "a", "b"])
    problem = po.Problem(po.Prior({"k": po.priors.Normal(0, 1)}), None, observed, coords=coords)
    assert problem.coords["time"].tolist() == [10, 20, 30]


def test_dates_written_as_text_are_an_axis():
    problem = subjects({"visit": [f"2024-02-{day:02}" for day in range(12, 0, -1)]})
    (panel,) = panels_of(problem)
    assert panel.x_scale == "date" and set(np.diff(panel.series[0].positions)) == {-1}


@pytest.mark.suite
def test_every_published_table_is_followed(caplog):
    if not (folders := sorted((SUITES / "petab-benchmark").glob("*/"))):
        pytest.skip(f"there is no petab-benchmark in {SUITES}")
    for folder in folders:
        problem = po.load(folder / f"{folder.name}.yaml")
        found = panels_of(problem)
        stated = [pd.read_csv(each, sep="\t")["plotId"] for each in folder.glob("visual*")]
        assert {each.plot for each in found} - {""} == {n.strip() for each in stated for n in each}
        assert len(set(np.concatenate([each.columns for each in found]))) == problem.observed.size
    assert "do not follow" not in caplog.text


def test_the_panels_of_one_observable_have_one_scale():
    rates, times = np.repeat([1, 6], 5), np.tile(np.linspace(0, 1, 5), 2)
    table = {"rate": rates, "time": times, "y": np.exp(rates * times)}
    observe, priors = {"y": po.noise.LogNormal("x", 0.1)}, {"k": po.priors.Uniform(0, 2)}
    design = {"group": "rate", "inputs": {"r": "rate"}}
    problem = po.from_model("x' = k * r * x; x = 1", table, priors, observe, **design)
    posterior = po.Posterior(Pool(RATES[:, None] + 0.5), ("k",))
    figure = report.plot_predictive(posterior, problem)
    assert [axes.get_yscale() for axes in figure.axes] == ["log", "log"]
