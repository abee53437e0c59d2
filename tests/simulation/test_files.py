import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from toy_problems import toy

import posterity as po
from posterity.simulation import Runner
from posterity.simulation.data_files import read_simulations
from posterity.tables import numeric

NAMED = toy(data_names=["y", "z"])
THETA, X = Runner(toy(), workers=1).from_prior(400)
FRAME = pd.DataFrame({"z": X[:, 1], "b": THETA[:, 1], "a": THETA[:, 0], "y": X[:, 0]})


def observations(tmp_path, text, problem=NAMED, name="data.csv"):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return {key: x.tolist() for key, x in problem.read_observations(tmp_path / name).items()}


@pytest.mark.parametrize(
    "text",
    [
        "y,z\n1.5,-2\n",
        "z,y\n-2,1.5",
        "1.5,-2\n",
        "Y\tZ\n1.5\t-2\n",
        "\ufeffy,z\r\n1.5,-2\r\n\r\n,\r\n",
        '"y", "z" \n 1.5 , −2\n',
        "# y,z\n1.5e0,-2.0\n",
        "y,z,\n1.5,-2,\n",
        "dataset,y,z\ndata,1.5,-2\n",
        "y;z\n1,5;-2\n",
        "y;z\n1.5;-2\n",
        ",y,z\n,1.5,-2\n",
        "count\n1.5\n-2\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    assert observations(tmp_path, text) == {"data": [1.5, -2]}


def test_rows_are_named_and_gaps_are_missing(tmp_path):
    found = observations(tmp_path, "id\tz\n007\t1\n8\tNA\n", name="data.tsv")
    assert list(found) == ["007", "8"]
    assert np.array_equal(list(found.values()), [[np.nan, 1], [np.nan] * 2], equal_nan=True)
    assert list(observations(tmp_path, 'id,y,z\n"day 1,\nwet",1,2\n')) == ["day 1,\nwet"]
    assert list(observations(tmp_path, "1,2\n3,4\n")) == ["data-1", "data-2"]


def test_replicates_are_grouped_by_their_label(tmp_path):
    problem = toy(observed=np.zeros((3, 2)), replicates=True)
    assert observations(tmp_path, "1,2\n3,4\n", problem) == {"data": [[1, 2], [3, 4]]}
    assert observations(tmp_path, ",y,z\n0,1,2\n1,3,4\n", problem) == {"data": [[1, 2], [3, 4]]}
    found = observations(tmp_path, "dataset,y,z\np,1,2\nq,3,4\np,5,6\n", problem)
    assert found == {"p": [[1, 2], [5, 6]], "q": [[3, 4]]}


def test_the_labels_of_a_pandas_observation_match_the_columns_of_files(tmp_path):
    trials = pd.DataFrame({"y": [1.0, 2.0], "z": [0.0, 1.0]}, index=["p", "q"])
    problem = toy(observed=trials, replicates=True)
    assert observations(tmp_path, "z,y\n1,5\n", problem) == {"data": [[5, 1]]}
    assert observations(tmp_path, "z,y\n1,5\n", toy(observed=trials.loc["p"])) == {"data": [5, 1]}
    assert toy(observed=trials).data_names is toy(observed=pd.Series([1, 2])).data_names is None


def test_the_replicates_of_several_subjects_are_not_pooled_unasked(tmp_path):
    problem = toy(observed=np.zeros((3, 2)), replicates=True)
    with pytest.raises(po.InputError, match="the column 'id' groups the rows"):
        observations(tmp_path, "id,y,z\np,1,2\nq,3,4\np,5,6\n", problem)


def test_a_table_in_the_shape_of_the_data_is_one_dataset(tmp_path):
    found = observations(tmp_path, "hare,lynx\n1,2\n3,4\n5,6\n", toy(observed=np.zeros((3, 2))))
    assert found == {"data": [[1, 2], [3, 4], [5, 6]]}
    assert list(observations(tmp_path, "z\n1\n2\n")) == ["data-1", "data-2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows of numbers"),
        ("y,z\n", "no rows of numbers"),
        ("y,z\n1\n", "line 2: 1 cells"),
        ("y,z\n1,2,3\n", "line 2: 3 cells"),
        ('y,z\n1,"2,5"\n', "line 2, column z: '2,5' is not a number; use a decimal point"),
        ('id,y,z\n"p,1,2\nq",3,4\n', "line 2: a quotation mark is not closed"),
        ("y|z\n1|2\n", "bars where commas or tabs must be"),
        ("y;z\n1.234;2\n", "line 2: among semicolons, the point in 1.234 may mark thousands"),
        ("school,y,z\nSt Anne,1,2\n", "call the column 'dataset'"),
        ("1,oops\n3,4\n", "line 1, column 2: 'oops' is not a number"),
        ("y,w\n1,2\n", "'w' is not among the data"),
        ("y,y\n1,2\n", "2 columns are named 'y'"),
        ("0,1\n5,6\n", "may be a header or data"),
        ("1,2,3\n", r"1 rows of 3 numbers, but a dataset has shape \(2,\)"),
        ("y,z\n1,inf\n", "row 1 has an infinite value"),
        ("id,y,z\np,1,2\np,3,4\n", "rows 1 and 2 are both 'p'"),
        ("y,z\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(tmp_path, text, message):
    with pytest.raises(po.InputError, match=f"data.csv.*{message}"):
        observations(tmp_path, text)


@pytest.mark.parametrize("name", ["data.npy", "data.npz", "data.parquet"])
def test_a_damaged_binary_file_is_refused(tmp_path, name):
    with pytest.raises(po.InputError, match=name):
        observations(tmp_path, b"PK\x03\x04 not really", name=name)


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(numeric, "MAX_VALUES", 100)
    FRAME.to_csv(tmp_path / "s.csv")
    FRAME.to_parquet(tmp_path / "s.parquet")
    np.savez_compressed(tmp_path / "s.npz", theta=THETA, x=X)
    for path in tmp_path.iterdir():
        with pytest.raises(po.InputError, match="more numbers than the limit of 100"):
            read_simulations(path, NAMED)


@given(arrays(float, st.tuples(st.integers(1, 4), st.just(2)), elements=st.floats(-1e300, 1e300)))
def test_numbers_are_read_to_the_last_digit(tmp_path_factory, x):
    text = pd.DataFrame(x, columns=["y", "z"]).to_csv()
    assert list(observations(tmp_path_factory.getbasetemp(), text).values()) == x.tolist()


WRITERS = {
    "s.csv": FRAME.to_csv,
    "s.tsv": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "s.parquet": FRAME.to_parquet,
    "lists.parquet": pd.DataFrame({"theta": list(THETA), "x": list(X)}).to_parquet,
    "s.npz": lambda path: np.savez(path, theta=THETA, x=X),
}


@pytest.mark.parametrize("name", WRITERS)
def test_simulations_are_the_same_in_every_format(tmp_path, name):
    WRITERS[name](tmp_path / name)
    theta, x = read_simulations(tmp_path / name, NAMED)
    assert np.array_equal(theta, THETA) and np.array_equal(x, X)


@pytest.mark.parametrize("x", [X, X.sum(axis=1)])
def test_a_file_holds_data_or_their_summaries(tmp_path, x):
    np.savez(tmp_path / "s.npz", theta=THETA, x=x)
    _, found = read_simulations(tmp_path / "s.npz", toy(summary=np.sum))
    assert np.allclose(found[:, 0], X.sum(axis=1))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.drop(columns="a"), "no column for the parameter 'a'"),
        (FRAME.drop(columns="z"), "no column 'z'"),
        (FRAME.assign(a=FRAME.a * 2), "which the prior cannot give"),
        (FRAME.assign(b=FRAME.b + 1), "b was not drawn from the problem's prior"),
        (FRAME.assign(y=np.nan, z=np.nan), "every simulation is NaN"),
    ],
)
def test_simulations_that_do_not_fit_the_problem_are_refused(tmp_path, frame, message):
    frame.to_csv(tmp_path / "s.csv", index=False)
    with pytest.raises(po.InputError, match=message):
        read_simulations(tmp_path / "s.csv", NAMED)


def test_given_pairs_come_before_new_ones():
    runner = Runner(toy(), seed=1, workers=1, given=(THETA, X))
    theta, x = runner.from_prior(410)
    assert np.array_equal(x[:400], X) and len(np.unique(theta[:, 0])) == 410
    assert (runner.spent, runner.failures.reused) == (410, 400)


@pytest.mark.parametrize("entry", [po.priors.Integer(1, 4), po.priors.Categorical([0.1, 0.9])])
def test_simulations_of_a_discrete_parameter_are_tested_against_its_masses(entry):
    prior = po.Prior({"k": entry})
    problem, theta = po.Problem(prior, None, [1.0]), prior.sample(3000, seed=3)
    np.testing.assert_array_equal(read_simulations((theta, theta), problem)[0], theta)
    theta[:1500] = theta.min()
    with pytest.raises(po.InputError, match="k was not drawn from the problem's prior"):
        read_simulations((theta, theta), problem)


def test_a_block_may_be_named_theta():
    prior = po.Prior({"s": po.priors.Normal(0, 1), "theta": po.priors.Normal(0, 1, shape=2)})
    theta = prior.sample(300)
    table = pd.DataFrame(theta, columns=prior.names).assign(y=1.0)
    np.testing.assert_array_equal(read_simulations(table, po.Problem(prior, None, [1]))[0], theta)


def test_a_folder_gives_parquet_files_of_either_suffix(tmp_path):
    FRAME[:200].to_parquet(tmp_path / "first.parquet")
    FRAME[200:].to_parquet(tmp_path / "second.pq")
    np.testing.assert_array_equal(read_simulations(tmp_path, NAMED)[0], THETA)


def test_digits_with_an_underscore_are_a_name(tmp_path):
    assert observations(tmp_path, "1_1,1_2\n1.5,-2\n", toy()) == {"data": [1.5, -2]}
    with pytest.raises(po.InputError, match="line 2, column z: '1_2' is not a number"):
        observations(tmp_path, "y,z\n1.5,1_2\n")
    assert toy(coords={"well": ["1_1", "1_2"]}).coords["well"].tolist() == ["1_1", "1_2"]
