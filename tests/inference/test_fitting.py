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
    assert 138.2 < po.fit(po.load(path), seed=seed).objective[0] <= 138.23
