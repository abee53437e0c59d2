"""Datasets that are dicts of unlike arrays, ragged, or any object with a summary."""

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity.packing import unpacked
from posterity.simulation import Runner

PRIOR = po.Prior({"rate": po.priors.Uniform(1, 9)})
THETA = np.linspace(1, 9, 40)[:, None]
OBSERVED = {"trace": np.arange(10.0), "map": np.ones((6, 6)), "count": 3}


def parts(theta, rng):
    return {"count": theta[0], "map": np.full((6, 6), -theta[0]), "trace": theta[0] + np.arange(10)}


def batch_of_parts(theta, rng):
    each = [parts(one, rng) for one in theta]
    return {key: np.array([one[key] for one in each]) for key in OBSERVED}


def list_of_parts(theta, rng):
    return [parts(one, rng) for one in theta]


def summaries(problem, theta=THETA):
    return Runner(problem, workers=1, isolate=False).simulate(theta)


@pytest.mark.parametrize("simulator", [parts, batch_of_parts, list_of_parts])
def test_a_dict_of_unlike_arrays_is_matched_by_its_keys(simulator):
    problem = po.Problem(PRIOR, simulator, OBSERVED, batched=simulator is not parts)
    found = unpacked(summaries(problem), problem.parts)
    for key, expected in batch_of_parts(THETA, None).items():
        np.testing.assert_array_equal(found[key], expected)
    assert set(problem.value_names) == set(OBSERVED)
    other = problem.observing(parts([2.0], None))
    assert unpacked(other.observed, other.parts)["count"] == 2


def test_the_columns_of_a_part_are_matched_and_log_density_gets_the_dict():
    observed = {"table": pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4]}), "count": 5}
    problem = po.Problem(
        PRIOR,
        lambda theta, rng: {"count": 0, "table": pd.DataFrame({"b": [7, 7], "a": [6, 6]})},
        observed,
        log_density=lambda theta, x: x["count"] * theta[0] + x["table"][1, 1],
    )
    assert problem.simulate([1.0]).tolist() == [6, 7, 6, 7, 0]
    assert problem.log_likelihood([2.0]) == 14


@pytest.mark.parametrize(
    ("change", "message"),
    [({"more": 1}, "has the keys"), ({"trace": np.ones(9)}, r"\['trace'\] has shape \(9,\)")],
)
def test_a_wrong_part_is_named(change, message):
    problem = po.Problem(PRIOR, lambda theta, rng: parts(theta, rng) | change, OBSERVED)
    with pytest.raises(po.InputError, match=message):
        problem.simulate([1.0])


@pytest.mark.parametrize(
    ("observed", "structure", "message"),
    [
        (np.ones(100), "movie", "choose one of flat, set, series, image"),
        (np.ones(100), "image", r"needs two or three axes.*\(100,\)"),
        (np.ones(100), {"trace": "series"}, "must be a dict"),
        (OBSERVED, {"traces": "series"}, "has the key 'traces'"),
        (OBSERVED, {"count": "series"}, r"structure\['count'\] 'series' needs"),
    ],
)
def test_a_structure_that_cannot_be_is_refused(observed, structure, message):
    with pytest.raises(po.InputError, match=message):
        po.Problem(PRIOR, parts, observed, structure=structure)


def events(theta, rng):
    return np.arange(int(theta[0]) - 1.0)


class Tree:
    def __init__(self, size):
        self.size = size


FORMS = {
    "array": (events, len),
    "empty at first": (lambda theta, rng: list(events(10 - theta, rng)), lambda x: 8 - len(x)),
    "ragged lists": (lambda theta, rng: [events(theta, rng), np.ones(11)], lambda x: len(x[0])),
    "lists that happen to match": (
        lambda theta, rng: [events(theta, rng), np.ones(8)],
        lambda x: len(x[0]),
    ),
    "dict": (lambda theta, rng: {"t": events(theta, rng)}, lambda x: len(x["t"])),
    "table": (
        lambda theta, rng: pd.DataFrame({"t": events(theta, rng), "kind": "a"}),
        lambda x: (x["kind"] == "a").sum(),
    ),
    "object": (lambda theta, rng: Tree(int(theta[0]) - 1), lambda x: x.size),
}


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_summary_takes_any_object(form, batched):
    simulate, summary = FORMS[form]
    observed = simulate(np.array([9.0]), None)
    if batched:
        functions = (lambda t, rng: [simulate(one, rng) for one in t], lambda x: [*map(summary, x)])
    simulator, reduce = functions if batched else (simulate, summary)
    problem = po.Problem(PRIOR, simulator, observed, summary=reduce, batched=batched)
    assert problem.x_observed.tolist() == [8]
    expected = [summary(simulate(one, None)) for one in THETA]
    assert summaries(problem).ravel().tolist() == expected


def test_a_simulator_of_the_wrong_fixed_length_is_still_refused():
    problem = po.Problem(PRIOR, lambda theta, rng: np.ones(7), np.ones(8), summary=np.mean)
    with pytest.raises(po.InputError, match=r"shape \(7,\)"):
        summaries(problem)


def test_other_data_go_through_the_summary_of_an_object():
    def summary(trains):
        return [len(trains["fast"]), max(trains["slow"])]

    prior = po.Prior({"a": po.priors.Normal(0, 1)})
    problem = po.Problem(prior, None, {"fast": [1, 2, 3], "slow": [4]}, summary=summary)
    assert problem.observing({"fast": [1], "slow": [2, 7]}).x_observed.tolist() == [1, 7]
    assert problem.observing(problem.observed).x_observed.tolist() == [3, 4]
