"""`predict`, against closed forms, SciPy, and the values of the likelihood's own solver."""

import gc
import logging
import weakref

import numpy as np
import pandas as pd
import pytest
from petab_files import sbml, write_problem
from scipy import stats
from scipy.integrate import solve_ivp
from suite_folder import SUITES
from toy_problems import toy

import posterity as po
from posterity.results import Pool

TIMES = np.linspace(0, 6, 13)
THETA = np.array([[2.0, 0.5], [1.0, 1.5], [3.0, 0.2]])
S, K = THETA.T[:, :, None]
TURNOVER = sbml(
    {"x": 0, "y": 0},
    {"s": 1, "k": 1, "u": 1, "q": 0.3, "total": 0},
    [(None, "x", "s * u"), ("x", "y", "k * x"), ("y", None, "q * y")],
    rules={"total": "x + y"},
)
PARAMETERS = """parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate
                s|log10|0.01|100|2|1
                k|log10|0.01|100|0.5|1
                q|lin|0|1|0.3|0"""
PARAMETERS_2 = """parameterId|lowerBound|upperBound|nominalValue|estimate
                  s|0|10|2|true
                  k|0|10|0.5|true"""
OBSERVABLES = "observableId|observableFormula|noiseFormula\nseen|2 * x|0.1"


def relaxing(start, supply, rate, time=TIMES):
    """x' = supply − rate · x."""
    return supply / rate + (start - supply / rate) * np.exp(-rate * time)


def agree(found, expected):
    np.testing.assert_allclose(found, np.broadcast_to(expected, found.shape), 1e-6, 1e-10)


def x_under(problem, changes, base=None, times=TIMES, theta=THETA):
    return po.predict(problem, theta, times, "x", {"new": changes}, base).values[:, 0, 0]


def version_1(folder, measured, conditions="conditionId|u\nlow|1\nhigh|4\nunused|9", **more):
    header = "observableId|preequilibrationConditionId|simulationConditionId|time|measurement"
    rows = "".join(f"\nseen|{pair}|{time}|1" for pair in measured for time in (1, 4))
    tables = {"model": TURNOVER, "parameters": PARAMETERS, "observables": OBSERVABLES} | more
    return po.load(
        write_problem(folder, conditions=conditions, measurements=header + rows, **tables)
    )


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return version_1(tmp_path_factory.mktemp("plain"), ["|low", "|high"])


@pytest.fixture(scope="module")
def rested(tmp_path_factory):
    return version_1(tmp_path_factory.mktemp("rested"), ["low|high"])


def test_by_default_it_gives_observables_and_species_under_the_measured_conditions(plain):
    found = po.predict(plain, THETA)
    assert found.dims == ("draw", "condition", "output", "time")
    assert (list(found.condition), list(found.output)) == (["low", "high"], ["seen", "x", "y"])
    assert (found.time[0], found.time[-1]) == (0, 4)
    agree(found.sel(condition="high", output="seen"), 2 * relaxing(0, 4 * S, K, found.time.values))


def test_a_hidden_species_and_formulas_agree_with_scipy_at_times_in_any_order(plain):
    times = [5.0, 0.25, 2.0, 2.0]
    outputs = {"hidden": "y", "share": "x / total", "mixed": "seen - q * time"}
    found = po.predict(plain, THETA, times, outputs, {"slow": {"k": "0.1 * k", "q": 0.7}}, "high")
    for (s, k), own in zip(THETA, found.sel(condition="slow").values, strict=True):

        def rates(_, z, s=s, k=0.1 * k):
            return 4 * s - k * z[0], k * z[0] - 0.7 * z[1]

        x, y = solve_ivp(rates, (0, 5), [0, 0], rtol=1e-11, atol=1e-13, dense_output=True).sol(
            times
        )
        agree(own, [y, x / (x + y), 2 * x - 0.7 * np.array(times)])


def test_a_condition_sets_species_from_the_values_that_they_would_have_had(plain):
    found = x_under(plain, {"x": "s / k + 1", "k": "2 * k", "u": "u / 2"}, "high")
    agree(found, relaxing(S / K + 1, 2 * S, 2 * K))


def test_changes_at_later_times_and_the_steady_state(plain):
    times = np.append(TIMES, np.inf)
    found = x_under(plain, {2: {"k": "3 * k", "x": "x + 5"}}, "low", times)
    later = relaxing(relaxing(0, S, K, 2) + 5, S, 3 * K, times - 2)
    agree(found, np.where(times < 2, relaxing(0, S, K, times), later))


def test_a_base_is_needed_only_where_it_matters(plain):
    agree(x_under(plain, {"u": 7}), relaxing(0, 7 * S, K))
    with pytest.raises(po.InputError, match=r"conditions\['new'\]: .* base: low, high"):
        x_under(plain, {"k": 1})
    found = po.predict(plain, THETA, TIMES, "x", {"fast": {"k": 2}}, ["unused", "low"])
    assert list(found.condition) == ["unused, fast", "low, fast"]
    agree(found.values[:, :, 0], np.stack([relaxing(0, 9 * S, 2), relaxing(0, S, 2)], axis=1))


def test_a_change_comes_after_the_pre_equilibration_unless_it_is_made_at_minus_infinity(rested):
    agree(x_under(rested, {"k": "0.1 * k"}), relaxing(S / K, 4 * S, 0.1 * K))
    agree(x_under(rested, {-np.inf: {"k": "0.1 * k"}}), relaxing(10 * S / K, 4 * S, 0.1 * K))
    agree(x_under(rested, {}, "unused"), relaxing(S / K, 9 * S, K))
    agree(x_under(rested, {}, "high:low"), relaxing(4 * S / K, S, K))


def test_what_the_model_and_the_tables_derive_from_a_parameter_follows_it(tmp_path):
    model = sbml(
        {"x": 0},
        {"u": 1, "rate": 1, "k": 1, "start": 3},
        [(None, "x", "u"), ("x", None, "rate * x")],
        initial={"rate": "2 * k", "x": "start"},
    )
    tables = {"model": model, "parameters": PARAMETERS.rpartition("\n")[0]}
    conditions = "conditionId|u\nlow|1\nhigh|s"
    changes = {"k": "k / 4", "s": "3 * s", "start": 5}
    direct = version_1(tmp_path / "a", ["|high"], conditions, **tables)
    agree(x_under(direct, changes), relaxing(5, 3 * S, K / 2))
    late = x_under(direct, {2: {"k": "k / 4", "s": "3 * s"}}, times=TIMES + 2)
    agree(late, relaxing(relaxing(3, S, 2 * K, 2), 3 * S, K / 2))

    rested = version_1(tmp_path / "b", ["low|high"], conditions, **tables)
    with pytest.raises(po.InputError, match="nothing depends on 'start'"):
        x_under(rested, changes)
    del changes["start"]
    agree(x_under(rested, changes), relaxing(1 / (2 * K), 3 * S, K / 2))


def test_an_experiments_own_later_changes_still_take_place(tmp_path):
    path = write_problem(
        tmp_path,
        2,
        TURNOVER,
        parameters=PARAMETERS_2,
        observables=OBSERVABLES,
        conditions="conditionId|targetId|targetValue\non|u|2\nmore|u|6\nmore|x|x + 1",
        experiments="experimentId|time|conditionId\nstep|1|on\nstep|3|more\nearly|0|on",
        measurements="observableId|experimentId|time|measurement\nseen|step|4|1\nseen|early|1|1",
    )
    problem, after = po.load(path), TIMES + 3
    halved = relaxing(relaxing(0, S, K, 2) + 1, 3 * S, K)
    agree(x_under(problem, {"u": "u / 2"}, "step", after), halved)
    replaced = relaxing(relaxing(0, 5 * S, K, 2) + 1, 6 * S, K)
    agree(x_under(problem, {"u": 5}, "step", after), replaced)
    both = po.predict(problem, THETA, [0.5, 2], "x").values[:, :, 0]
    agree(both[:, 0], np.hstack([S * np.nan, relaxing(0, 2 * S, K, 1)]))


@pytest.fixture(scope="module")
def gels(tmp_path_factory):
    observables = """observableId|observableFormula|noiseFormula|observableTransformation
                     seen|observableParameter1_seen * x|noiseParameter1_seen|log"""
    measurements = """observableId|simulationConditionId|time|measurement|observableParameters|noiseParameters
                      seen|low|1|1|s|0.1
                      seen|low|5|1|s|0.4
                      seen|high|1|1|2|0.1
                      seen|high|1|1|3|0.2"""  # noqa: E501
    tables = {"observables": observables, "measurements": measurements, "parameters": PARAMETERS}
    conditions = "conditionId|u\nlow|1\nhigh|4"
    folder = tmp_path_factory.mktemp("gels")
    return po.load(write_problem(folder, 1, TURNOVER, conditions=conditions, **tables))


def test_placeholders_are_filled_as_the_base_was_measured(gels):
    found = po.predict(gels, THETA, TIMES, ["seen", "seen / 2"], {"new": {"s": "2 * s"}}, "low")
    agree(found.values[:, 0, 0], 2 * S * relaxing(0, 2 * S, K))
    agree(found.values[:, 0, 1], S * relaxing(0, 2 * S, K))
    with pytest.raises(po.InputError, match=r"choose seen\[2\], seen\[3\]"):
        po.predict(gels, THETA, TIMES, "seen", "high")
    found = po.predict(gels, THETA, TIMES, conditions="high")
    assert list(found.output) == ["seen[2]", "seen[3]", "x", "y"]
    agree(found.values[:, 0, 1], 3 * relaxing(0, 4 * S, K))


def test_noise_is_that_of_the_nearest_measurement_and_leaves_species_alone(gels):
    theta, times = np.tile(THETA[0], (4000, 1)), np.array([0, 2, 4])
    found = po.predict(gels, theta, times, ["seen", "x"], "low", noise=True).values[:, 0]
    agree(found[:, 1], x := relaxing(0, 2, 0.5, times))
    assert not found[:, 0, 0].any()
    scores = np.log(found[:, 0, 1:] / (2 * x[1:])) / [0.1, 0.4]
    assert min(stats.kstest(column, "norm").pvalue for column in scores.T) > 0.001
    assert abs(np.corrcoef(scores.T)[0, 1]) < 0.06


def test_a_failure_under_one_condition_spoils_no_other(tmp_path, caplog):
    model = sbml({"x": 1}, {"k": 1, "g": 0}, [("x", None, "k * x"), (None, "x", "g * x * x")])
    problem, k = po.load(write_problem(tmp_path, model=model)), np.array([[0.5], [4.0]])
    with caplog.at_level(logging.WARNING, "posterity"):
        found = po.predict(problem, k, TIMES, "x", {"c": {}, "runaway": {"g": 2}})
    agree(found.values[:, 0, 0], np.exp(-k * TIMES))
    agree(found.values[:, 1, 0], [TIMES * np.nan, 2 / (1 + np.exp(4 * TIMES))])
    assert found.attrs["failed"] == 1
    assert "'runaway', 1 of 2 draws" in caplog.text


def test_stochastic_dynamics_give_the_binomial_law_and_follow_the_seed(tmp_path):
    model = sbml({"x": 1}, {"k": 1}, [("x", None, "k * x")])
    problem = po.load(write_problem(tmp_path, model=model), dynamics="stochastic")
    changes, theta = {"many": {"x": 50, "k": "2 * k"}}, np.full((4000, 1), 0.25)
    found, again = (po.predict(problem, theta, 1, "x", changes, workers=n) for n in (1, 2))
    assert found.equals(again)
    law = stats.binom(50, np.exp(-0.5))
    assert float(found.mean()) == pytest.approx(law.mean(), abs=4 * law.std() / np.sqrt(4000))
    assert float(found.std()) == pytest.approx(law.std(), rel=0.05)


def test_draws_are_matched_by_name_and_a_fixed_parameter_replaces_its_draws(plain):
    expected = po.predict(plain, THETA, TIMES, "x", "low")
    table = pd.DataFrame(THETA, columns=["s", "k"])[["k", "s"]]
    assert po.predict(plain, table, TIMES, "x", "low").equals(expected)
    posterior = po.Posterior(Pool(table.values), ("k", "s"))
    found = po.predict(plain.fix(k=2), posterior, 6, "x", "low")
    agree(np.sort(found.values.ravel()), np.sort(relaxing(0, S, 2, 6).ravel()))
    with pytest.raises(po.InputError, match="another problem: it lacks s"):
        po.predict(plain, po.Posterior(Pool(K), ("k",)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"outputs": "totl"}, r"'totl' is neither .* \(did you mean 'total'\?\)"),
        ({"outputs": "x +"}, "the output 'x \\+'.*ends where a value should follow"),
        ({"outputs": "__import__('os')"}, "no function '__import__'"),
        ({"outputs": []}, "outputs must be names"),
        ({"outputs": "x", "noise": True}, "none of the outputs is one"),
        ({"conditions": "hihg"}, "no condition or experiment 'hihg'.*'high'"),
        ({"conditions": {"a": {}}, "base": "none"}, "base: .*'none'; it has low, high"),
        ({"conditions": {"a": {"total": 1}}}, r"\['a'\]: the model computes 'total'"),
        ({"conditions": {"a": {"r0": 1}}}, "the model computes 'r0'"),
        ({"conditions": {"a": {"seen": 1}}}, "the model computes 'seen'"),
        ({"conditions": {"a": {"kk": 1}}}, "'kk' is neither in the model"),
        ({"conditions": {"a": {"k": "2 * z"}}}, "the value of 'k': 'z' is neither"),
        ({"conditions": {"a": {"k": np.nan}}}, "the value of 'k': .* not a finite number"),
        ({"conditions": {"a": {"k": [1, 2]}}}, "a number or a formula"),
        ({"conditions": {"a": {"k": 1, 0: {"k": 2}}}}, "'k' is set twice"),
        ({"conditions": {"a": {-1: {"k": 2}}}}, "no change can be made at -1"),
        ({"conditions": {"k": "0.1 * k"}}, "a condition is a dict"),
        ({"conditions": {"low": {}}, "base": "high"}, "another condition of this name"),
        ({"times": [-1, 0]}, "times: -1 is before the experiment starts"),
        ({"times": [0, np.nan]}, "times must be"),
        ({"times": np.arange(1e6)}, "past the limit"),
        ({"times": np.arange(1e4), "posterior": np.ones((10**4, 2))}, "past the limit"),
        ({"posterior": np.ones((3, 5))}, "must hold the 2 parameters"),
        ({"posterior": [[1, np.nan]]}, "rows of finite parameters"),
    ],
)
def test_bad_input_gets_one_line_that_names_it(plain, arguments, message):
    with pytest.raises(po.InputError, match=message) as caught:
        po.predict(plain, **{"posterior": THETA} | arguments)
    assert "\n" not in str(caught.value)


def test_a_python_problem_is_pointed_to_its_predictive_datasets():
    with pytest.raises(po.UnsupportedError, match=r"posterior\.predictive"):
        po.predict(toy(), [[0.0]])


PROBLEMS = [
    *sorted(SUITES.glob("petab-cases/v*/0*/_0???.yaml")),
    *sorted(SUITES.glob("petab-benchmark/[BFPWZ]*/*.yaml")),
]


@pytest.mark.suite
@pytest.mark.parametrize("path", PROBLEMS, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_each_measurement_of_a_public_problem_is_predicted(path):
    problem = po.load(path, rtol=1e-9, atol=1e-13)
    settings = [item.setting for item in problem.source.measurements]
    found = po.predict(problem, problem.nominal, sorted({each.time for each in settings}))

    def value(setting):
        overrides = ";".join(str(each).removesuffix(".0") for each in setting.value_overrides)
        name = setting.observable
        name = name if name in found.indexes["output"] else f"{name}[{overrides}]"
        labels = setting.series or "default", name, setting.time
        return found.values[0, *map(pd.Index.get_loc, list(found.indexes.values())[1:], labels)]

    expected = problem.predict(problem.nominal)
    floor = 1e-9 * np.abs(expected).max()
    np.testing.assert_allclose(list(map(value, settings)), expected, rtol=1e-5, atol=floor)


def test_a_prediction_is_freed_without_waiting_for_the_collector():
    noise, priors = po.noise.Normal("x", 1), {"k": po.priors.Uniform(0, 2)}
    problem = po.from_model("x -> ; k * x; x = 1", {"time": [1], "y": [0.5]}, priors, {"y": noise})
    po.predict(problem, [[1.0]])  # A first call imports, which can keep its frames alive.
    gc.disable()
    try:
        values = weakref.ref(po.predict(problem, [[1.0]]).data)
        assert values() is None
    finally:
        gc.enable()
