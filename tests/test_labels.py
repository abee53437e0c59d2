"""Whatever comes in with names is matched by them, or refused."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from toy_problems import PRIOR, toy

import posterity as po
from posterity.arrays import as_parameters
from posterity.simulation import Runner

THETA = PRIOR.sample(5)
A, B = THETA.T
TIMES = pd.Index([0.1, 0.2, 0.3], name="time")
ANIMALS = pd.DataFrame({"hare": [1.0, 2, 3], "lynx": [4.0, 5, 6]}, TIMES)


def as_record(**values):
    return np.rec.fromarrays(list(values.values()), names=list(values))


def as_dataset(**values):
    return xr.Dataset(
        {name: ("row", each) if np.ndim(each) else each for name, each in values.items()}
    )


ONE = {
    "series": lambda **values: pd.Series(values),
    "dict": dict,
    "named tuple": lambda **values: namedtuple("Values", values)(**values),
    "record": as_record,
    "dataset": as_dataset,
    "data array": lambda **values: as_dataset(**values).to_dataarray(),
}
MANY = {
    "frame": lambda **values: pd.DataFrame(values),
    "frame on its side": lambda **values: pd.DataFrame(values).T,
    "list of dicts": lambda **values: pd.DataFrame(values).to_dict("records"),
    "arrow": lambda **values: pa.table(values),
    **{name: ONE[name] for name in ("dict", "record", "dataset", "data array")},
}


@pytest.mark.parametrize("observed", ONE)
@pytest.mark.parametrize("returned", ONE)
def test_a_simulation_is_put_in_the_order_of_the_observation(returned, observed):
    problem = toy(lambda t, rng: ONE[returned](u=t[0], v=t[1]), ONE[observed](v=2.0, u=1.0))
    assert (problem.data_names, problem.observed.tolist()) == (("v", "u"), [2, 1])
    assert np.array_equal(problem.simulate(THETA, workers=1), THETA[:, ::-1])


@pytest.mark.parametrize("form", MANY)
def test_batches_and_theta_are_matched_too(form):
    def simulator(theta, rng):
        return MANY[form](u=theta[:, 0], v=theta[:, 1])

    problem = toy(simulator, [2, 1], data_names=["v", "u"], batched=True)
    assert np.array_equal(problem.simulate(MANY[form](b=B, a=A), workers=1), THETA[:, ::-1])


def test_the_posterior_is_that_of_the_named_data():
    def simulator(theta, rng):
        return pd.DataFrame(theta + 0.05 * rng.standard_normal(theta.shape), columns=["u", "v"])

    problem = toy(simulator, pd.Series({"v": 0.2, "u": 0.8}), batched=True)
    posterior = po.infer(problem, "abc-rejection", simulations=20_000, check_simulations=0)
    assert np.allclose(posterior.sample(500).mean(axis=0), [0.8, 0.2], atol=0.03)


@pytest.mark.parametrize(
    "value",
    [
        ANIMALS[["lynx", "hare"]],
        ANIMALS[::-1],
        ANIMALS.T,
        ANIMALS.set_axis(0.1 * np.arange(1, 4)),
        ANIMALS.reset_index(drop=True),
        {"lynx": ANIMALS.lynx[::-1], "hare": ANIMALS.hare},
        {"lynx": [4, 5, 6], "hare": [1, 2, 3]},
        ANIMALS[::-1].to_xarray(),
        ANIMALS[["lynx", "hare"]].to_xarray().to_dataarray(),
    ],
)
def test_a_table_is_matched_along_both_axes(value):
    problem = toy(lambda theta, rng: value, ANIMALS)
    assert np.array_equal(problem.simulate(THETA[0]), ANIMALS)
    assert np.array_equal(problem.observing(value).observed, ANIMALS)


def test_the_dimensions_of_a_square_field_are_known_by_name():
    field = xr.DataArray([[1.0, 2], [3, 4]], dims=("x", "y"))
    assert np.array_equal(toy(lambda t, rng: field.T, field).simulate(THETA[0]), field)


def test_replicates_are_matched_by_their_columns_alone():
    trials = pd.DataFrame({"choice": [0, 1, 1], "rt": [0.4, 0.6, 0.5]}, ["p", "q", "r"])
    problem = toy(lambda t, rng: {"rt": t[0], "choice": t[1]}, trials, replicates=True)
    assert np.array_equal(problem.simulate(THETA, workers=1), THETA[:, ::-1])
    other = problem.observing(pd.DataFrame({"rt": [0.9], "choice": [0]}, ["z"]))
    assert other.observed.tolist() == [[0, 0.9]]


def test_data_names_reorder_the_same_labels_and_rename_others():
    observed = pd.Series({"v": 2.0, "u": 1.0})
    assert toy(observed=observed, data_names=["u", "v"]).observed.tolist() == [1, 2]
    renamed = toy(observed=observed, data_names=["second", "first"])
    for value in ({"u": 5, "v": 6}, {"first": 5, "second": 6}):
        assert renamed.observing(value).observed.tolist() == [6, 5]


def test_a_summary_that_orders_its_labels_by_the_data_is_matched():
    def summary(x):
        return pd.Series(x, ["y", "z"]).sort_values()

    problem = toy(lambda theta, rng: theta, [0.0, 1.0], summary=summary)
    assert (A > B).any() and np.array_equal(Runner(problem, workers=1).simulate(THETA), THETA)
    assert problem.observing([3, 2]).x_observed.tolist() == [3, 2]


@pytest.mark.parametrize(
    ("observed", "value", "message"),
    [
        ({"u": 1, "v": 2}, {"u": 1, "w": 2}, "lacks 'v' and has the unknown 'w'"),
        ({"u": 1, "v": 2}, {"p": 1, "q": 2}, "its labels must be 'u', 'v'"),
        ({"u": 1, "v": 2}, {"u": 1}, "lacks 'v'"),
        ({"u": 1}, {"v": 1}, "lacks 'u'"),
        (ANIMALS, ANIMALS.reset_index(), "has the unknown 'time'"),
        (ANIMALS, ANIMALS.set_axis([0.1, 0.2, 0.4]), "lacks 0.3 and has the unknown 0.4"),
        (pd.Series([5, 7, 6]), pd.Series([5, 7, 6]).sort_values(), "may be mere row numbers"),
        (pd.Series([1, 2, 3], list("uuv")), pd.Series([1, 2, 3], list("uvu")), "they repeat"),
    ],
)
def test_labels_that_disagree_are_refused(observed, value, message):
    problem = toy(lambda theta, rng: value, observed)
    with pytest.raises(po.InputError, match=f"simulator returns .*{message}"):
        problem.simulate(THETA[0])
    with pytest.raises(po.InputError, match=f"observed .*{message}"):
        problem.observing(value)


def test_row_numbers_and_labels_on_one_side_go_by_position():
    left_by_a_filter = pd.Series([1.0, 2.0], [7, 3])
    for observed, value in [
        (left_by_a_filter, pd.Series([5, 6])),
        ([1, 2], pd.Series({"v": 5, "u": 6})),
        ({"v": 1, "u": 2}, [5, 6]),
    ]:
        assert toy(lambda t, rng, x=value: x, observed).simulate(THETA[0]).tolist() == [5, 6]


def test_labels_in_changing_order_need_an_observation_to_match():
    problem = toy(lambda theta, rng: pd.Series(theta, ["u", "v"]).sort_values())
    with pytest.raises(po.InputError, match="labels in changing order"):
        problem.simulate([[0.1, 0.2], [0.2, 0.1]], workers=1)


def test_missing_values_of_pandas_are_nan():
    observed = pd.DataFrame({"n": pd.array([1, None], "Int64"), "y": [0.5, 0.6]})
    assert np.array_equal(toy(observed=observed).observed, [[1, 0.5], [np.nan, 0.6]], True)


def test_theta_is_matched_by_name_or_refused():
    problem = toy(log_likelihood=lambda theta: theta[0])
    assert problem.log_likelihood({"b": -1.0, "a": 0.25}) == 0.25
    assert problem.log_likelihood({"b": 0.0, "a": A}, workers=1).tolist() == A.tolist()
    with pytest.raises(po.InputError, match="theta lacks 'b' and has the unknown 'c'"):
        problem.simulate(pd.Series({"a": 0.5, "c": 0.0}))
    with pytest.raises(po.InputError, match="cannot be matched here"):
        as_parameters(pd.Series({"a": 0.5, "b": 0.0}), 2)


def test_a_versioned_store_knows_the_order_of_the_labels():
    first, second = (toy(observed=dict.fromkeys(names, 1), version="1") for names in ("uv", "vu"))
    assert first.fingerprint() != second.fingerprint()


@pytest.mark.parametrize("names", [["1_11", "11_1", "2_1"], ["1.1", "1.10", "1.2"]])
def test_names_that_read_as_the_same_number_stay_apart(names):
    prior = po.Prior({"a": po.priors.Normal(0, 1)})
    reversed_values = pd.Series([3.0, 2.0, 1.0], names[::-1])
    problem = po.Problem(prior, lambda theta, rng: reversed_values, pd.Series(0.0, names))
    assert problem.simulate([[0.0]], workers=1).tolist() == [[1, 2, 3]]
