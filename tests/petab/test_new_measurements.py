import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from petab_files import tsv, write_problem

from posterity.errors import InputError
from posterity.petab import load

HEADER = "observableId|simulationConditionId|time|measurement|noiseParameters|replicateId"
ROWS = ["y|c|1|1|0.1|a", "y|c|1|2|0.1|b", "y|d|1|3|0.1|", "z|c|1|4||", "y|c|inf|5|0.2|"]


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    path = write_problem(
        tmp_path_factory.mktemp("design"),
        conditions="conditionId|x\nc|1\nd|2",
        observables="""observableId|observableFormula|noiseFormula|observableTransformation
                       y|x|noiseParameter1_y
                       z|x|1|log""",
        measurements="\n".join([HEADER, *ROWS]),
    )
    return load(path)


def read(problem, rows, header=HEADER):
    path = problem.source.measurements[0].row.path.with_name("new.tsv")
    path.write_text(tsv("\n".join([header, *rows])))
    return problem.read_observations(path)["new"]


@given(st.lists(st.sampled_from(range(len(ROWS))), min_size=1, unique=True))
def test_any_subset_in_any_order_lands_in_its_place(problem, kept):
    expected = [index + 1 if index in kept else np.nan for index in range(len(ROWS))]
    np.testing.assert_array_equal(read(problem, [ROWS[index] for index in kept]), expected)


def test_other_spellings_and_empty_values(problem):
    observed = read(
        problem, ["y|c|Inf|9|2e-1", "y|c|1.0|7|.10", "y|c|1|8|0.1", "z|c|1|NA", "y|d|1||0.1"]
    )
    np.testing.assert_array_equal(observed, [7, 8, np.nan, np.nan, 9])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["y|c|2|1|0.1"], "line 2: the problem has no measurement of 'y' at time 2.0 in 'c'"),
        (["y|c|1|1|0.3"], "with other observableParameters or noiseParameters"),
        (["y|d|1|1|0.1"] * 2, "line 3: the problem has only 1 measurement"),
        (["z|c|1|-1"], "not positive"),
        (["z|c|1|"], "no measurement in the table"),
    ],
)
def test_another_design_is_refused(problem, rows, message):
    with pytest.raises(InputError, match=message):
        read(problem, rows)


def test_a_written_table_is_read_back(problem, tmp_path):
    values = np.random.default_rng(0).random(len(ROWS))
    problem.write_measurements(tmp_path / "patient.tsv", values)
    np.testing.assert_array_equal(
        problem.read_observations(tmp_path / "patient.tsv")["patient"], values
    )


def test_a_workbook_is_read_as_its_table(problem, tmp_path):
    cells = [["z", "c", 1, 1 / 3, None, None], ["y", "c", np.inf, 5, 0.2, None]]
    pd.DataFrame(cells, columns=HEADER.split("|")).to_excel(tmp_path / "new.xlsx")
    observed = problem.read_observations(tmp_path / "new.xlsx")["new"]
    np.testing.assert_allclose(observed, [np.nan, np.nan, np.nan, 1 / 3, 5], rtol=1e-15)


def test_values_to_write_are_matched_by_their_names(problem, tmp_path):
    values, path = np.arange(len(ROWS)) + 1.0, tmp_path / "patient.tsv"
    problem.write_measurements(path, pd.Series(values, problem.data_names)[::-1])
    np.testing.assert_array_equal(problem.read_observations(path)["patient"], values)
    with pytest.raises(InputError, match=r"values has shape \(2,\)"):
        problem.write_measurements(path, values[:2])
