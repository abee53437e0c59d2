import math

import numpy as np
import pytest
from kinetic_models import event, formulas, network, time_course
from scipy import stats

from posterity.errors import InputError, UnsupportedError
from posterity.kinetics.design import Design, Experiment, Output, Period, Reading
from posterity.kinetics.solver import Solver
from posterity.kinetics.status import Status

N = 10_000
DEATH = ("0.5 * x * cell", {"x": -1})


def counts(model, times, n=N, **options):
    solver = time_course(model, ["x * cell"], times, dynamics="stochastic", **options)
    values, status = solver.run(np.zeros((n, 0)), seeds=np.arange(n))
    assert not status.any()
    return np.rint(values[..., 0]).astype(int)


def assert_follows(sample, distribution):
    low, high = distribution.ppf([0.005, 0.995]).astype(int)
    observed = np.bincount(sample.clip(low, high) - low)
    shares = np.diff([0, *distribution.cdf(np.arange(low, high)), 1])
    assert stats.chisquare(observed, shares * len(sample)).pvalue > 1e-4


def test_death_is_binomial_in_the_rounded_amount():
    sample = counts(network({"x": 10.1}, [DEATH], size=3), [0, 1])
    assert set(sample[:, 0]) == {30}
    assert_follows(sample[:, 1], stats.binom(30, math.exp(-0.5)))


def test_a_species_that_would_round_away_is_refused():
    with pytest.raises(InputError, match=r"'x', 0\.1, rounds to no molecules"):
        counts(network({"x": 0.1, "y": 10}, [("x * y", {"x": -1, "y": -1})]), [1])


def test_so_is_a_later_dose_that_would():
    periods = [Period(0.0), Period(1.0, {"x": 1e-6})]
    with pytest.raises(InputError, match="rounds to no molecules"):
        time_course(network({"x": 0}, [DEATH]), ["x"], [2], (), periods, "stochastic")


def test_immigration_in_a_window_is_poisson():
    model = network({"x": 0}, [("piecewise(8, time > 1 && time < 2, 0)", {"x": 1}), DEATH])
    sample = counts(model, [1, 3])
    assert not sample[:, 0].any()
    assert_follows(sample[:, 1], stats.poisson(16 * (math.exp(-0.5) - math.exp(-1))))


def test_a_later_period_goes_on_from_the_counts():
    model = network({"x": 0}, [("k", {"x": 1})], {"k": 2})
    sample = counts(model, [1, 2], periods=[Period(0.0), Period(1.0, {"k": 5})])
    assert_follows(sample[:, 1] - sample[:, 0], stats.poisson(5))
    assert abs(np.corrcoef(sample[:, 0], sample[:, 1] - sample[:, 0])[0, 1]) < 4 / math.sqrt(N)


def test_an_event_on_counts_fires_at_the_jump():
    model = network({"x": 0}, [("20", {"x": 1})], events=[event("x >= 4", x=0)])
    assert_follows(counts(model, [3])[:, 0], stats.randint(0, 4))


def test_no_reaction_takes_a_count_below_zero():
    assert set(counts(network({"x": 5}, [("x^2", {"x": -2})]), [100], n=100).ravel()) == {1}


def test_a_run_depends_on_its_seed_alone_and_equal_experiments_are_independent():
    readings = [Reading(0, 1.0, 0), Reading(1, 1.0, 0)]
    design = Design([], [Experiment([Period(0.0)])] * 2, [Output(["x"])], readings)
    solver = Solver.build(network({"x": 100}, [DEATH]), design, "stochastic")
    values = solver.run(np.zeros((N, 0)), seeds=np.arange(N))[0][..., 0]
    again = solver.run(np.zeros((99, 0)), threads=2, seeds=np.arange(99)[::-1])[0][..., 0]
    np.testing.assert_array_equal(again, values[98::-1])
    for first, second in ((values[:, 0], values[:, 1]), (values[1:, 0], values[:-1, 1])):
        assert abs(np.corrcoef(first, second)[0, 1]) < 4 / math.sqrt(N)
    with pytest.raises(InputError, match="seeds"):
        solver.run(np.zeros((1, 0)))


@pytest.mark.parametrize(
    ("law", "status"),
    [
        ("2.5 - x", Status.BAD_PROPENSITY),
        ("1 / x", Status.NOT_FINITE),
        ("1e9", Status.TOO_MANY_STEPS),
    ],
)
def test_failures_are_named(law, status):
    solver = time_course(network({"x": 0}, [(law, {"x": 1})]), ["x"], [99], dynamics="stochastic")
    assert solver.run(np.zeros((1, 0)), seeds=[0])[1].tolist() == [status]


@pytest.mark.parametrize(
    ("reaction", "more", "message"),
    [
        (("x - 2 * y", {"x": -1, "y": 1}), {}, "reversible reaction 'r0'"),
        (("-2 * y + x", {"x": -1, "y": 1}), {}, "reversible reaction 'r0'"),
        (("1 - y", {"y": 1}), {"reversible": True}, "reversible reaction 'r0'"),
        (("x * exp(-time)", {"x": -1}), {}, "'r0', which varies continuously"),
        (("x", {"x": -0.5}), {}, "'r0', which changes 'x' by no fixed whole number"),
        (DEATH, {"rates": formulas({"y": 1})}, "rate rule for 'y'"),
        (DEATH, {"events": [event("time > x", y=1)]}, "not linear in time"),
    ],
)
def test_what_is_no_propensity_is_refused(reaction, more, message):
    with pytest.raises(UnsupportedError, match=message):
        counts(network({"x": 5, "y": 0}, [reaction], **more), [1])


def test_a_steady_state_is_refused():
    with pytest.raises(UnsupportedError, match="steady state"):
        counts(network({"x": 5}, [DEATH]), [math.inf])


def test_a_model_in_moles_is_refused():
    with pytest.raises(InputError, match=r"'x', 1e-09, rounds to no molecules"):
        counts(network({"x": 1e-9}, [DEATH]), [1])
