"""The solver's tolerances and limits, as `infer`, `fit` and `predict` meet them."""

import numpy as np
import pytest
from petab_files import sbml, write_problem

import posterity as po
from posterity.inference import tolerances
from posterity.inference.tolerances import tolerance_finding
from posterity.results import Finding, Fit

PARAMETERS = "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate\n"
TIMES = np.array([3.0, 9.0, 18.0, 27.0])


def measurements(times, values):
    rows = "".join(f"\ny|c|{t}|{float(v)!r}" for t, v in zip(times, values, strict=True))
    return "observableId|simulationConditionId|time|measurement" + rows


@pytest.mark.parametrize(
    "observable",
    [
        "observableId|observableFormula|noiseFormula|observableTransformation\ny|x|0.05|log",
        "observableId|observableFormula|noiseFormula\ny|x|0.05 * x",
    ],
    ids=["logarithmic", "relative"],
)
def test_data_far_below_the_absolute_tolerance(tmp_path, observable):
    tables = {"observables": observable, "measurements": measurements(TIMES, np.exp(-2 * TIMES))}
    problem = po.load(
        write_problem(tmp_path, parameters=PARAMETERS + "k|log10|0.5|8|1|1", **tables)
    )
    k = np.array([[0.7], [2.0], [7.0]])
    np.testing.assert_allclose(problem.predict(k), np.exp(-k * TIMES), rtol=3e-3)
    assert po.fit(problem, starts=8).best["k"] == pytest.approx(2, abs=5e-4)
    posterior = po.infer(problem, simulations=40_000)
    draws = posterior.sample(1000)
    assert posterior.verdict.status == "passed"
    assert draws.mean() == pytest.approx(2, abs=3e-4)
    assert draws.std() == pytest.approx(0.05 / np.linalg.norm(TIMES), rel=0.1)


def oscillator(folder, observed, parameters, **options):
    """x decays, beside an oscillation whose every turn costs steps."""
    rates = {"x": f"-k * x + {observed} * u", "u": "w * v", "v": "-w * u"}
    model = sbml({}, {"x": 1, "u": 1, "v": 0, "k": 1, "w": 1}, rates=rates)
    path = write_problem(folder, model=model, parameters=PARAMETERS + parameters)
    return po.load(path, **options)


@pytest.mark.parametrize("method", ["exact", "abc-rejection"])
def test_a_posterior_that_the_step_limit_cuts_off_does_not_pass(tmp_path, method):
    parameters = "k|log10|0.1|2|1|1\nw|log10|1|1000|1|1"
    problem = oscillator(tmp_path, 1e-8, parameters, max_steps=300)
    verdict = po.infer(problem, method, simulations=12_000).verdict
    assert verdict.status != "passed"
    assert any("with w above about" in line and "max_steps" in line for line in verdict.reasons)


def test_failures_far_from_the_posterior_are_harmless(tmp_path):
    model = sbml({}, {"u": 1, "v": 0, "w": 1}, rates={"u": "w * v", "v": "-w * u"})
    times = np.array([0.1, 0.37, 0.83, 1.41, 2.0])
    path = write_problem(
        tmp_path,
        model=model,
        parameters=PARAMETERS + "w|log10|0.1|300|1|1",
        observables="observableId|observableFormula|noiseFormula\ny|u|0.05",
        measurements=measurements(times, np.cos(times)),
    )
    problem = po.load(path, max_steps=300)
    assert problem.failures([200.0])
    assert po.infer(problem, simulations=30_000).verdict.status == "passed"


def test_a_tighter_solve_that_fails_is_evidence_against_the_run(tmp_path):
    problem = oscillator(tmp_path, 1e-8, "k|log10|0.1|2|1|1\nw|lin|10|11|1|1", max_steps=150)
    assert not problem.failures(problem.prior.sample(20))
    finding = tolerance_finding(problem, problem.tightened(), problem.prior, 0)
    assert finding.status == "doubtful" and "limit on steps" in finding.message


def test_a_refit_keeps_the_deadline_and_says_that_it_was_cut_short(tmp_path, monkeypatch):
    shifted = Finding("tolerances", "doubtful", "Moved.", values={"shift": 1.0})
    found = iter([shifted, Finding("tolerances", "note", "Unmoved.")])
    monkeypatch.setattr(tolerances, "tolerance_finding", lambda *_: next(found))
    deadlines = []

    class Late(po.methods.Method):
        name = "late"

        def run(self, context):
            deadlines.append((context.deadline, context.runner.deadline))
            context.runner.cut_short = len(deadlines) > 1
            return Fit(context.problem.prior)

    problem = po.load(write_problem(tmp_path))
    posterior = po.infer(problem, Late(), simulations=100, check_simulations=0, max_time=600)
    assert deadlines[1] == deadlines[0]
    assert posterior.run["cut_short"] and posterior.verdict.cause == "time"


def test_an_estimator_that_the_step_limit_has_shaped_does_not_pass(tmp_path):
    problem = oscillator(tmp_path, 1e-8, "k|log10|0.1|2|1|1\nw|log10|1|1000|1|1", max_steps=300)
    verdict = po.train(problem, simulations=600, check_simulations=0, missing=False).verdict
    assert any("gives up on" in line and "max_steps" in line for line in verdict.reasons)


def test_an_estimated_amount_in_moles_is_not_rounded_away(tmp_path):
    model = sbml({"x": 0}, {"k": 1, "x0": 1}, [("x", None, "k * x")], initial={"x": "2 * x0"})
    path = write_problem(tmp_path, model=model, parameters=PARAMETERS + "x0|log10|1e-9|1e-6|1e-7|1")
    with pytest.raises(po.InputError, match="2e-06, rounds to no molecules"):
        po.load(path, dynamics="stochastic")
