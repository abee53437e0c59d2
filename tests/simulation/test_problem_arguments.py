import numpy as np
import pytest
from toy_problems import PRIOR, noisy, toy

import posterity as po
from posterity.arrays import as_seconds
from posterity.simulation import Runner

THETA = PRIOR.sample(6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prior": {"a": po.priors.Normal(0, 1)}}, "prior must be a posterity.Prior"),
        ({"simulator": 3}, r"simulator must be a function of \(theta, rng\)"),
        ({"simulator": lambda theta: theta}, r"but it takes \(theta\)"),
        ({"log_likelihood": lambda theta, x: 0}, r"log_likelihood must be a function of \(theta\)"),
        ({"observed": []}, "observed holds no values"),
        ({"observed": None}, "observed holds no values"),
        ({"observed": [np.nan, np.nan]}, "observed holds no values"),
        ({"observed": [0, np.inf]}, r"observed\[1\] is infinite"),
        ({"observed": [[1, 2], [3]]}, "observed must be an array of real numbers"),
        ({"observed": [1j, 2]}, "real and imaginary parts"),
        ({"observed": {"y": "high"}}, "not this dict"),
        ({"batched": "yes"}, "batched must be True or False"),
        ({"batch_size": 10}, "batch_size is for a simulator with batched=True"),
        ({"batched": True, "batch_size": 0}, "batch_size must be a whole number"),
        ({"data_names": ["y"]}, "a list of 2 names"),
        ({"data_names": "yz"}, "a list of 2 names"),
        ({"data_names": ["y", "y"]}, "holds 'y' 2 times"),
        ({"summary": lambda x: x[5]}, "the summary raised IndexError"),
        ({"summary": np.mean, "batched": True}, "a row for each dataset"),
        ({"summary": np.mean, "observed": [1, np.nan]}, "has to allow for NaN"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(po.InputError, match=message):
        po.Problem(**{"prior": PRIOR, "simulator": noisy, "observed": [0, 0]} | arguments)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("simulator", "batched", "message"),
    [
        (lambda theta, rng: np.zeros(3), False, r"shape \(3,\) for one θ, but must return \(2,\)"),
        (lambda theta, rng: 1.0, False, r"shape \(\) for one θ"),
        (lambda theta, rng: theta.T, True, r"shape \(2, 6\) for a batch of 6"),
        (lambda theta, rng: theta[0], True, r"shape \(2,\) for a batch of 6"),
        (lambda theta, rng: {"y": "high"}, False, "must be an array of real numbers"),
        (lambda theta, rng: theta * 1j, False, "real and imaginary"),
    ],
)
def test_a_wrong_shape_is_an_error_and_not_a_failure(simulator, batched, message, workers):
    with pytest.raises(po.InputError, match=message):
        toy(simulator, batched=batched).simulate(THETA, workers=workers)


@pytest.mark.parametrize(
    "simulator", [lambda t, rng: t[0], lambda t, rng: [t[0]], lambda t, rng: t[:1, None]]
)
def test_one_value_may_come_in_any_wrapping(simulator):
    assert np.array_equal(toy(simulator, 0.5).simulate(THETA, workers=1), THETA[:, :1])


def test_leading_axes_of_theta_are_kept():
    problem = toy(lambda theta, rng: theta, log_likelihood=lambda theta: theta[0])
    grid = THETA.reshape(2, 3, 2)
    assert np.array_equal(problem.simulate(grid, workers=1), grid)
    assert np.array_equal(problem.log_likelihood(grid), grid[..., 0])
    assert problem.simulate(THETA[0]).shape == (2,)
    assert problem.simulate(THETA[:0]).shape == (0, 2)


def test_masked_and_missing_values_become_nan():
    problem = toy(lambda t, rng: np.ma.array(t, mask=[0, 1]), np.ma.array([1, 2], mask=[0, 1]))
    runner = Runner(problem, workers=1)
    x = runner.simulate(THETA)
    assert np.array_equal(problem.observed, [1, np.nan], equal_nan=True)
    assert np.array_equal(x[:, 0], THETA[:, 0]) and np.isnan(x[:, 1]).all()
    assert runner.failed == 0


def test_the_users_arrays_are_safe_from_the_simulator_and_it_from_them():
    def simulator(theta, rng):
        theta *= 2
        return theta

    observed, theta = np.zeros(2), THETA.copy()
    problem = toy(simulator, observed)
    observed += 1
    assert np.array_equal(problem.simulate(theta, workers=1), 2 * THETA)
    assert np.array_equal(theta, THETA) and not problem.observed.any()


@pytest.mark.parametrize(
    ("simulator", "batched"),
    [
        (lambda theta, rng: theta, False),
        (lambda theta, rng: np.tile(theta, (5, 1)), False),
        (lambda theta, rng: np.tile(theta[:, None], (1, 5, 1)), True),
    ],
)
def test_replicates_take_one_row_or_a_whole_set(simulator, batched):
    problem = toy(simulator, np.zeros((5, 2)), replicates=True, batched=batched)
    assert np.array_equal(problem.simulate(THETA, workers=1), THETA)


@pytest.mark.parametrize("batched", [False, True])
def test_the_summary_never_sees_a_failed_simulation(batched):
    def summary(x):
        return np.nan_to_num(x).sum(axis=-1)

    def simulator(theta, rng):
        return np.where(theta[..., :1] > 0.5, np.nan, theta)

    runner = Runner(toy(simulator, summary=summary, batched=batched), workers=1)
    theta, x = runner.from_prior(50)
    expected = np.where(theta[:, 0] > 0.5, np.nan, theta.sum(axis=1))
    assert np.array_equal(x[:, 0], expected, equal_nan=True)
    assert runner.simulate_raw(theta).shape == (50, 2)


def test_other_data_keep_the_design_and_drop_the_likelihood():
    problem = toy(log_likelihood=lambda theta: 0.0, data_names=["y", "z"])
    other = problem.observing([3, 4])
    assert other.data_names == ("y", "z") and not other.has_likelihood
    assert other.fingerprint() == problem.fingerprint()
    with pytest.raises(po.InputError, match=r"shape \(3,\), not \(2,\)"):
        problem.observing([1, 2, 3])


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("simulator", "batched"),
    [
        (lambda theta, rng: np.emath.sqrt([0.99 - theta[0], 1]), False),
        (lambda theta, rng: np.zeros(2 - (theta[0] > 0.99)), False),
        (lambda theta, rng: np.emath.sqrt(0.99 - theta[:, [0, 0]]), True),
        (lambda theta, rng: theta[theta[:, 0] < 0.99], True),
    ],
)
def test_a_rare_bad_return_names_its_theta(simulator, batched, workers):
    theta = np.column_stack([np.linspace(0, 0.9, 200), np.zeros(200)])
    theta[137] = 0.9975, -1.25
    with pytest.raises(po.InputError, match=r"This was at a=0\.9975, b=-1\.25"):
        toy(simulator, batched=batched).simulate(theta, workers=workers)


def test_a_bad_likelihood_or_summary_names_its_theta():
    with pytest.raises(po.InputError, match=r"log_likelihood returns .* at a=0\.5, b=-1;"):
        toy(log_likelihood=lambda theta: np.emath.log(theta[1])).log_likelihood([0.5, -1])
    problem = toy(lambda theta, rng: theta, [1, 1], summary=lambda x: x[x > 0].repeat(2))
    with pytest.raises(po.InputError, match=r"summary returned shape \(2,\).* at a=0\.5, b=-1;"):
        Runner(problem, workers=1).simulate(np.array([[0.5, 1], [0.5, -1]]))


def test_a_time_limit_may_be_a_numpy_number_but_no_truth_value():
    assert type(as_seconds(np.int64(60), "timeout")) is int
    with pytest.raises(po.InputError, match="timeout must be a positive number"):
        as_seconds(True, "timeout")
