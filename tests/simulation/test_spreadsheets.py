"""Tables as they come out of spreadsheets: workbooks, totals, units and headers of times."""

import io
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from toy_problems import PRIOR, toy

import posterity as po
from posterity.inference.check import read_draws
from posterity.simulation.data_files import read_simulations
from posterity.tables import workbooks

RNG = np.random.default_rng(3)
WEIGHTS = RNG.normal(21, 3, 14).round(1).tolist()
MICE = toy(observed=WEIGHTS, replicates=True)
SERIES = toy(observed=np.zeros(4))
THETA = PRIOR.sample(300)
X = THETA + RNG.standard_normal(THETA.shape)


def read(tmp_path, text, problem):
    (tmp_path / "data.csv").write_text(text, encoding="utf-8")
    return {key: x.tolist() for key, x in problem.read_observations(tmp_path / "data.csv").items()}


def numbered(last, prefix=""):
    return "id,g\n" + "".join(f"{prefix}{i},{g}\n" for i, g in enumerate(WEIGHTS, 1)) + last


def named(last):
    rows = zip("abcdefghijklmn", WEIGHTS, strict=True)
    return "name,g\n" + "".join(f"{name},{g}\n" for name, g in rows) + last


def bare(last):
    return "g\n" + "".join(f"{g}\n" for g in WEIGHTS) + last


@pytest.mark.parametrize("problem", [MICE, toy(observed=[0.0])], ids=["replicates", "datasets"])
@pytest.mark.parametrize(
    "text",
    [
        numbered(f"Total,{sum(WEIGHTS):.1f}"),
        numbered("Average:,21", "mouse "),
        numbered(f"Mittelwert,{np.mean(WEIGHTS):.1f}"),
        numbered(f"max,{max(WEIGHTS)}"),
        numbered(f",{sum(WEIGHTS):.1f}"),
        named(f"合計,{sum(WEIGHTS):.1f}"),
        named(f"SD,{np.std(WEIGHTS, ddof=1):.2f}"),
        named("Std. dev.,3"),
        bare(f"{sum(WEIGHTS):.1f}"),
        bare(f"{np.mean(WEIGHTS)}\n{np.std(WEIGHTS)}"),
    ],
)
def test_a_row_of_statistics_is_refused_by_its_line(tmp_path, text, problem):
    with pytest.raises(po.InputError, match=r"data\.csv, line 16: .*Remove it"):
        read(tmp_path, text, problem)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("id,g\nunits,\n1,20.5\n2,19.1\n", 2),
        ("id,g\n,1000\n1,20.5\n2,19.1\n", 2),
        ("g\ngrams\n20.5\n19.1\n", 2),
        ("dataset,id,g\np,1,20.5\np,2,19.1\np,Subtotal,39.6\nq,1,18.0\n", 4),
        ("dataset,g\np,20.5\np,19.1\np,22.3\np,18.8\np,80.7\nq,18.0\nq,19.3\n", 6),
        ("g\n80.7\n20.5\n19.1\n22.3\n18.8\n", 2),
        ("0\n20.5\n19.1\n22.3\n", 1),
    ],
)
def test_units_and_totals_are_found_above_and_among_the_data(tmp_path, text, line):
    with pytest.raises(po.InputError, match=f"line {line}"):
        read(tmp_path, text, MICE)


@pytest.mark.parametrize(
    "text",
    [
        "0.25,1,3,8\n0.81,0.42,0.11,0.02\n",
        "0,24,48,72\n12,31,77,160\n14,29,81,171\n",
        "1,2,5,10\n1.13,2.71,6.02,9.44\n",
        "100,10,1,0.1\n97,61,22,4\n",
        "0,6,18,42\n11,25,37,81\n",
        "1,3,7,14\n12,25,61,90\n11,28,55,97\n",
    ],
)
def test_a_header_of_times_is_not_one_more_dataset(tmp_path, text):
    with pytest.raises(po.InputError, match=r"line 1: .* may be a header or data"):
        read(tmp_path, text, SERIES)


def test_a_header_of_the_observations_own_times_is_matched(tmp_path):
    problem = toy(observed=pd.Series(0.0, [0.25, 1, 3, 8]))
    assert read(tmp_path, "8,3,1,0.25\n5,6,7,9\n", problem) == {"data": [9, 7, 6, 5]}
    with pytest.raises(po.InputError, match="lacks 8 and has the unknown 9"):
        read(tmp_path, "id,0.25,1,3,9\np,5,6,7,9\n", problem)


def test_names_that_only_resemble_statistics_are_data(tmp_path):
    scalar = toy(observed=[0.0])
    assert len(read(tmp_path, named("Max,20.0\nTotal RNA,17.3"), scalar)) == 16
    assert len(read(tmp_path, numbered("control,17.3"), scalar)) == 15
    assert list(read(tmp_path, "dataset,g\nmean,1.5\nmean,2.5\nkind,3.5\n", MICE)) == [
        "mean",
        "kind",
    ]


def test_clean_tables_of_many_kinds_are_seldom_questioned(tmp_path):
    rng = np.random.default_rng(0)
    laws = [
        lambda shape: rng.poisson(2, shape),
        lambda shape: rng.integers(0, 2, shape),
        lambda shape: rng.normal(0, 1, shape).round(2),
        lambda shape: rng.lognormal(0, 2, shape).round(3),
        lambda shape: rng.poisson(30, shape).cumsum(axis=1),
    ]
    refused = 0
    for law in laws * 24:
        x = law((rng.integers(3, 40), 4))
        assert len(read(tmp_path, pd.DataFrame(x, columns=[*"pqrs"]).to_csv(), SERIES)) == len(x)
        try:
            read(tmp_path, pd.DataFrame(x).to_csv(header=False, index=False), SERIES)
        except po.InputError as error:
            refused += "may be a header or data" in str(error)
    # Without a header, four values in no order rise by chance once in 24 files.
    assert refused < 120 / 24 * 2


def test_one_dataset_is_matched_by_its_header_and_its_row_labels(tmp_path):
    animals = pd.DataFrame({"hare": [1.0, 2], "lynx": [3.0, 4]}, [0.5, 1.5])
    text = animals.iloc[::-1, ::-1].to_csv()
    assert read(tmp_path, text, toy(observed=animals)) == {"data": [[1, 3], [2, 4]]}
    problem = toy(data_names=["y", "z"])
    assert read(tmp_path, "name,value\nz,1\ny,2\n", problem) == {"data": [2, 1]}


def test_labels_that_look_the_same_are_one_dataset(tmp_path):
    text = "dataset,g\nsouris âgée,1.5\nsouris\u00a0a\u0302ge\u0301e,2.5\n"
    assert read(tmp_path, text, MICE) == {"souris âgée": [[1.5], [2.5]]}


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return path


def test_a_workbook_gives_what_its_csv_gives(tmp_path):
    text = "dataset,z,y\n7,1.5,\n7,0.1,-2\nNA,3,1e-9\n"
    frame = pd.read_csv(io.StringIO(text), keep_default_na=False, na_values=[""])
    path = workbook(tmp_path / "a.xlsx", notes=pd.DataFrame({"By": ["hand"]}), trials=frame)
    problem = toy(observed=np.zeros((3, 2)), data_names=["y", "z"], replicates=True)
    found = {key: x.tolist() for key, x in problem.read_observations(path).items()}
    np.testing.assert_equal(found, {"7": [[np.nan, 1.5], [-2, 0.1]], "NA": [[1e-9, 3]]})
    np.testing.assert_equal(found, read(tmp_path, text, problem))


def test_simulations_draws_and_cases_may_be_workbooks(tmp_path):
    pairs = pd.DataFrame({"z": X[:, 1], "b": THETA[:, 1], "a": THETA[:, 0], "y": X[:, 0]})
    path = workbook(tmp_path / "s.xlsx", runs=pairs)
    theta, x = read_simulations(path, toy(data_names=["y", "z"]))
    assert np.allclose(theta, THETA, rtol=1e-14) and np.allclose(x, X, rtol=1e-14)
    cases = workbook(tmp_path / "c.xlsx", cases=pairs[:2].assign(dataset=["p", "q"]))
    draws = pd.DataFrame({"dataset": [*"qpqp"], "a": [1, 2, 5, 4], "b": [6, 5, 7, 9]})
    found = read_draws(workbook(tmp_path / "d.xlsx", draws=draws), cases)
    assert found.draws.tolist() == [[[2, 5], [4, 9]], [[1, 6], [5, 7]]]


def test_a_bad_workbook_is_refused_with_its_cause(tmp_path, monkeypatch):
    frame = pd.DataFrame({"id": [1, 2, "Total"], "g": [20.5, 19.1, 39.6]})
    (tmp_path / "text.xlsx").write_text("g\n20.5\n")
    for path, message in {
        workbook(tmp_path / "two.xlsx", wild=frame, mutant=frame): "'wild', 'mutant' all hold",
        workbook(tmp_path / "total.xlsx", wild=frame): "row 6: the row 'Total'",
        workbook(tmp_path / "ref.xlsx", wild=pd.DataFrame({"g": [1, "#REF!"]})): "'#REF!' is not",
        tmp_path / "text.xlsx": "not a workbook",
    }.items():
        with pytest.raises(po.InputError, match=message):
            MICE.read_observations(path)
    monkeypatch.setattr(workbooks, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(po.InputError, match="past the limit"):
        MICE.read_observations(tmp_path / "total.xlsx")


@pytest.mark.parametrize(
    ("saved", "is_computed", "expected"),
    [
        ("><f>1+1</f><v/>", False, None),
        ("><f>1+1</f><v>0</v>", False, None),
        ("><f>1-1</f><v>0</v>", True, 0),
        ("><f>1+1</f><v>2</v>", False, 2),
        (' t="str"><f>""</f><v></v>', True, np.nan),
    ],
)
def test_a_formula_needs_its_computed_value(tmp_path, saved, is_computed, expected):
    written = workbook(tmp_path / "a.xlsx", day=pd.DataFrame({"y": [1.5], "z": ["=1+1"]}))
    with zipfile.ZipFile(written) as old, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as new:
        for name in old.namelist():
            text = re.sub(r"><f>.*?(?=</c>)", saved, old.read(name).decode())
            new.writestr(name, text.replace('fullCalcOnLoad="1"', "") if is_computed else text)
    problem = toy(data_names=["y", "z"])
    if expected is None:
        with pytest.raises(po.InputError, match="formula in cell C4 was saved without its value"):
            problem.read_observations(tmp_path / "b.xlsx")
    else:
        np.testing.assert_equal(
            problem.read_observations(tmp_path / "b.xlsx")["b"], [1.5, expected]
        )


def test_the_names_in_archives_order_the_parameters(tmp_path):
    np.savez(tmp_path / "s.npz", theta=THETA[:, ::-1], x=X, names=["b", "a"])
    assert np.array_equal(read_simulations(tmp_path / "s.npz", toy())[0], THETA)
    np.savez(tmp_path / "d.npz", draws=THETA[:, None], names=["a", "b"])
    assert np.array_equal(read_draws(tmp_path / "d.npz", tmp_path / "s.npz").theta, THETA)


def test_named_summaries_are_told_from_data_of_the_same_size(tmp_path):
    problem = toy(summary=lambda x: {"sum": x.sum(), "gap": x[0] - x[1]})
    summaries = {"gap": X[:, 0] - X[:, 1], "sum": X.sum(axis=1)}
    pd.DataFrame({"a": THETA[:, 0], "b": THETA[:, 1], **summaries}).to_csv(tmp_path / "s.csv")
    assert np.allclose(read_simulations(tmp_path / "s.csv", problem)[1], problem.summarise(X))
