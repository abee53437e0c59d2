"""The note on outliers, and the checks of censored values."""

import numpy as np
import pytest
from closed_forms import finding, judged, statuses

import posterity as po
from posterity.checks.features import as_rows
from posterity.checks.misspecification import Typicality
from posterity.checks.outliers import find_outliers
from posterity.checks.predictive import predictive_findings
from posterity.results import Finding, Pool

AGREED = (Finding("agreement", "passed", "Runs agree."),)
PRIOR = po.Prior({"a": po.priors.Normal(0, 0.001)})
LEVELS = np.linspace(5, 20, 40)
PLANTED = {4: 5.0, 17: -5.0, 33: 5.0}


def scores(size):
    z = np.random.default_rng(0).standard_normal(size)
    z[list(PLANTED)] = list(PLANTED.values())
    return z


def exact_verdict(problem):
    return judged(problem, distribution=Pool(PRIOR.sample(1000)), findings=AGREED, exact=True)


@pytest.mark.parametrize(
    "noisy", [lambda z: LEVELS + z, lambda z: LEVELS * np.exp(0.25 * z)], ids=["added", "relative"]
)
def test_outliers_are_named_and_the_data_are_not_called_consistent(noisy):
    def simulate(theta, rng):
        return noisy(theta + rng.standard_normal((len(theta), 40)))

    names = [f"well {index}" for index in range(40)]
    problem = po.Problem(PRIOR, simulate, noisy(scores(40)), batched=True, data_names=names)
    verdict = exact_verdict(problem)
    note = finding(verdict, "outliers")
    assert set(note.values["names"]) == {"well 4", "well 17", "well 33"}
    assert (note.message.count("above"), note.message.count("below")) == (2, 1)
    assert verdict.status == "passed"
    assert "see the notes" in verdict.headline
    assert "consistent" not in str(verdict)


def test_outliers_among_replicates_are_named_by_row():
    def simulate(theta, rng):
        return rng.normal(theta)

    problem = po.Problem(PRIOR, simulate, scores(80), batched=True, replicates=True)
    names = finding(exact_verdict(problem), "outliers").values["names"]
    assert set(names) == {f"value 1 of row {index + 1}" for index in PLANTED}


def test_heavy_tails_elsewhere_do_not_hide_an_outlier():
    rng = np.random.default_rng(0)
    x = np.hstack([rng.standard_normal((400, 40)), rng.standard_cauchy((400, 5))])
    found = find_outliers(x, np.append(scores(40), np.full(5, 30.0))[None], [""] * 45)
    assert {each.column for each in found} == set(PLANTED)


@pytest.mark.parametrize("rows", [1, 30])
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.standard_normal((n, 8)),
        lambda rng, n: rng.standard_t(3, (n, 8)),
        lambda rng, n: rng.exponential(size=(n, 8)),
        lambda rng, n: rng.poisson(np.geomspace(0.002, 50, 8), (n, 8)) * 1.0,
    ],
    ids=["normal", "heavy", "skewed", "counts"],
)
def test_one_clean_dataset_in_a_hundred_gets_a_note(draw, rows):
    """At a rate of 1%, more than 7 in 200 has a chance of 0.001."""
    rng = np.random.default_rng(0)
    alarms = (find_outliers(draw(rng, 400), draw(rng, rows), [""] * 8) for _ in range(200))
    assert sum(map(bool, alarms)) <= 7


def censored_problem(means, observed, ends, reported):
    def simulate(theta, rng):
        x = means + 0.1 * rng.standard_normal((len(theta), len(means)))
        return np.where((ends[0] <= x) & (x <= ends[1]), reported, x)

    problem = po.Problem(PRIOR, simulate, observed, batched=True)
    problem.censoring = np.tile(ends, (len(means), 1))
    return problem


def findings_of(problem):
    x = problem.simulator(np.zeros((400, 1)), np.random.default_rng(0))
    return {each.check: each for each in predictive_findings(x, problem, exact=False)}


@pytest.mark.parametrize(
    ("mean", "observed", "ends", "reported"),
    [
        (10.25, 5.0, (0.0, 10.0), 5.0),
        (9.78, 10.02, (0.0, 10.0), 5.0),
        (0.15, 0.51, (-np.inf, 0.5), 0.5),
        (2.35, 1.99, (2.0, np.inf), 2.0),
        (-3.0, 0.5, (-np.inf, 0.5), 0.5),
    ],
)
def test_a_value_just_across_a_censoring_bound_raises_no_alarm(mean, observed, ends, reported):
    problem = censored_problem(np.array([mean]), [observed], ends, reported)
    assert {name: each.status for name, each in findings_of(problem).items()} == {
        "predictive": "passed"
    }


def test_a_censored_value_that_the_model_puts_far_outside_its_range_is_named():
    means = np.append(np.linspace(1.1, 3, 30), 0.2)
    observed = np.maximum(means, 0.5)
    observed[0] = 0.5
    found = findings_of(censored_problem(means, observed, (-np.inf, 0.5), 0.5))
    assert "value 1 (censored, below)" in found["outliers"].message
    assert found["outliers"].values["count"] == 1


def test_censored_data_of_the_model_itself_pass():
    means, rng = np.geomspace(3, 0.02, 20), np.random.default_rng(0)
    problem = censored_problem(means, means, (-np.inf, 0.5), 0.5)
    x = problem.simulator(np.zeros((3000, 1)), rng)
    typical = Typicality.of(as_rows(x[:1000])).findings(x[1000:])
    assert np.mean([each.is_fault for each in typical]) < 0.004
    observed = censored_problem(means, x[0], (-np.inf, 0.5), 0.5)
    assert statuses(exact_verdict(observed))["predictive"] == "passed"
