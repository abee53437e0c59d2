import numpy as np
import pytest
from petab_files import sbml, write_problem
from scipy import stats

import posterity as po

PARAMETERS = "parameterId|parameterScale|lowerBound|upperBound|estimate"
ONE_DATUM = "observableId|simulationConditionId|time|measurement\ny|c|0|{}"


def observing(folder, formula, sd, datum, parameters):
    observables = f"observableId|observableFormula|noiseFormula\ny|{formula}|{sd}"
    tables = {"observables": observables, "measurements": ONE_DATUM.format(datum)}
    return po.load(write_problem(folder, parameters=parameters, **tables))


@pytest.mark.parametrize("scale", ["lin", "log10"])
def test_a_stated_prior_enters_as_the_density_of_the_unscaled_parameter(tmp_path, scale):
    table = (
        f"{PARAMETERS}|objectivePriorType|objectivePriorParameters\nk|{scale}|1|20|1|normal|10;2"
    )
    optima = po.fit(observing(tmp_path, "k", 2, 6, table), starts=3)
    assert optima.best == pytest.approx({"k": 8}, abs=1e-3)
    assert optima.neg_log_likelihood == pytest.approx(-stats.norm(8, 2).logpdf(6), abs=1e-3)
    prior = stats.truncnorm(-4.5, 5, 10, 2)
    assert optima.neg_log_prior == pytest.approx(-prior.logpdf(8), abs=1e-3)


def test_a_blank_prior_adds_nothing(tmp_path):
    optima = po.fit(observing(tmp_path, "k", 2, 6, f"{PARAMETERS}\nk|log10|1e-5|1e5|1"), starts=5)
    assert optima.best == pytest.approx({"k": 6}, abs=1e-3)
    assert not optima.neg_log_prior.any()


@pytest.mark.parametrize(
    ("low", "high", "best"),
    [(0, 1e-8, 3e-9), (0, 1e5, 2e-3), (-1e6, 1e6, -4e5), (1000, 1000.01, 1000.004), (-9, -1, -2)],
)
def test_linear_parameters_of_any_size(tmp_path, low, high, best):
    sd = min(abs(best), high - low) / 100
    problem = observing(tmp_path, "k", sd, best, f"{PARAMETERS}\nk|lin|{low}|{high}|1")
    assert po.fit(problem, starts=3).best["k"] == pytest.approx(best, abs=sd / 20)


@pytest.mark.parametrize(("start", "end"), [("-3;-1", -2), ("1;3", 2)])
def test_searches_start_from_the_initialization_prior(tmp_path, start, end):
    columns = "initializationPriorType|initializationPriorParameters"
    table = f"{PARAMETERS}|{columns}\nk|lin|-9|9|1|uniform|{start}"
    optima = po.fit(observing(tmp_path, "k^2", 0.5, 4, table), starts=20)
    # A long step may carry a search over to the other optimum, but most stay on their side.
    assert np.isclose(optima.theta, end, atol=1e-3).mean() > 0.7
    assert not optima.neg_log_prior.any()


def test_starts_that_fail_are_replaced_and_hopeless_ones_explained(tmp_path):
    table = f"{PARAMETERS}\nk|lin|0|10|1"
    optima = po.fit(observing(tmp_path, "sqrt(k - 8)", 0.1, 1, table), starts=10)
    assert (len(optima.theta), optima.best) == (10, pytest.approx({"k": 9}, abs=1e-3))
    with pytest.raises(po.InputError, match=r"failed at all .* not finite"):
        po.fit(observing(tmp_path, "sqrt(k - 11)", 0.1, 1, table), starts=2)


def test_a_problem_without_a_likelihood_is_refused(tmp_path):
    path = write_problem(tmp_path, model=sbml({"x": 5}, {"k": 1}, [("x", None, "k * x")]))
    with pytest.raises(po.InputError, match="deterministic"):
        po.fit(po.load(path, dynamics="stochastic"))


@pytest.mark.suite
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_boehm_reaches_the_best_known_optimum(suites, seed):
    (path,) = suites.glob("petab-benchmark/Boehm*/*.yaml")
    optima = po.fit(po.load(path), seed=seed)
    assert 138.2 < optima.objective[0] <= 138.23
    assert (optima.stopped, optima.warnings) == ("repeated", ())


@pytest.mark.suite
@pytest.mark.slow
@pytest.mark.parametrize(("name", "best"), [("Crauste", 190.457), ("Fujita", -66.581)])
def test_rugged_problems_reach_the_best_known_optimum(suites, name, best):
    (path,) = suites.glob(f"petab-benchmark/{name}*/{name}*.yaml")
    assert po.fit(po.load(path)).objective[0] < best + 1.92


def test_a_fixed_parameter_has_no_prior_term_and_may_leave_its_bounds(tmp_path):
    columns = f"{PARAMETERS}|objectivePriorType|objectivePriorParameters"
    table = f"{columns}\nk|log10|0.1|20|1||\nb|log10|1|20|1|normal|10;2"
    optima = po.fit(observing(tmp_path, "k + b", 2, 6, table), fixed={"b": 0.0}, starts=3)
    assert optima.best == pytest.approx({"k": 6, "b": 0}, abs=1e-3)
    assert optima.objective[0] == pytest.approx(-stats.norm(0, 2).logpdf(0), abs=1e-6)


def oscillator(folder, w, sd, times, **options):
    model = sbml({}, {"u": 1, "v": 0, "w": 1}, rates={"u": "w * v", "v": "-w * u"})
    rows = "".join(f"\ny|c|{t}|{float(np.cos(w * t))!r}" for t in times)
    tables = {
        "parameters": f"{PARAMETERS}\nw|lin|0.99|1.01|1"
        if w < 2
        else f"{PARAMETERS}\nw|lin|1|30|1",
        "observables": f"observableId|observableFormula|noiseFormula\ny|u|{sd}",
        "measurements": f"observableId|simulationConditionId|time|measurement{rows}",
    }
    return po.load(write_problem(folder, model=model, **tables), **options)


def test_the_best_value_is_not_the_solvers_error(tmp_path):
    times, sd = [10, 20, 30, 40], 1e-4
    problem = oscillator(tmp_path, 1.0, sd, times, rtol=1e-3)
    exact = -len(times) * stats.norm(0, sd).logpdf(0)
    assert -problem.log_likelihood([1.0]) > exact + 10
    optima = po.fit(problem, starts=4)
    assert optima.objective[0] == pytest.approx(exact, abs=0.01)
    assert optima.best["w"] == pytest.approx(1, abs=1e-6)
    assert "rtol" in optima.warnings[0]


def test_a_step_limit_beside_the_optimum_is_named(tmp_path):
    times = [0.02, 0.05, 0.1]
    assert po.fit(oscillator(tmp_path, 25, 0.01, times), starts=4).warnings == ()
    optima = po.fit(oscillator(tmp_path, 25, 0.01, times, max_steps=6), starts=4)
    assert optima.best["w"] < 24
    assert any("with w above" in each and "max_steps" in each for each in optima.warnings)
