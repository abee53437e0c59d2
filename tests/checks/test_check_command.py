import json

import numpy as np
import pytest
from closed_forms import GaussianPosterior, gaussian_pairs

from posterity.cli import main

THETA, X = gaussian_pairs(250)
SCRIPT = """
from closed_forms import gaussian_problem
problem = gaussian_problem()
def right(x, n, rng): return rng.normal(x / 2, 0.5**0.5, (n, 2))
def narrow(x, n, rng): return rng.normal(x / 2, 0.4, (n, 2))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "other.py").write_text(SCRIPT)
    return tmp_path


def write_tables(folder, draws):
    """The draws come shuffled, and with their columns in another order than the cases'."""
    cases = [
        f"c{i},{x[0]},{b},{a},{x[1]}" for i, ((a, b), x) in enumerate(zip(THETA, X, strict=True))
    ]
    rows = [f"{a}\t{b}\tc{i}" for i, case in enumerate(draws) for a, b in case]
    (folder / "cases.csv").write_text("\n".join(["dataset,x1,b,a,x2", *cases]))
    shuffled = np.random.default_rng(0).permutation(rows)
    (folder / "draws.tsv").write_text("\n".join(["a\tb\tdataset", *shuffled]))


@pytest.mark.parametrize("shift, status", [(0, 0), (0.7, 3)])
def test_saved_draws_in_an_archive_or_in_tables(folder, capsys, shift, status):
    draws = GaussianPosterior(shift).sample(X, 40)
    np.savez("draws.npz", draws=draws, theta=THETA, x=X, names=["a", "b"])
    write_tables(folder, draws)
    assert main(["check", "draws.npz", "--json"]) == status
    first = json.loads(capsys.readouterr().out)
    assert main(["check", "draws.tsv", "--pairs", "cases.csv", "--json"]) == status
    assert json.loads(capsys.readouterr().out)["reasons"] == first["reasons"]
    assert status == 0 or "a is too high" in first["reasons"][0]


def test_a_function_against_a_problem_or_pairs(folder):
    np.savez("pairs.npz", theta=THETA, x=X)
    assert main(["check", "other.py:narrow", "--pairs", "pairs.npz"]) == 3
    command = ["check", "other.py:right", "other.py:problem", "--workers", "1", "--out", "out"]
    assert main(command) == 0
    assert "Calibration" in (folder / "out" / "report.html").read_text()
    assert main(command) == 2


@pytest.mark.parametrize(
    "arguments, words",
    [
        ("other.py:right", "either a problem or --pairs"),
        ("other.py:absent other.py:problem", "nothing named 'absent'"),
        ("other.py other.py:problem", "name the function"),
        ("absent.npz", "absent.npz"),
        ("text.npz", "text.npz: damaged, or not arrays"),
        ("pairs.npz", "needs the arrays draws, and has theta, x"),
        ("draws.tsv", "needs --pairs"),
        ("draws.tsv other.py:problem", "give no problem"),
        ("draws.tsv --pairs draws.tsv", "a column for each data value"),
        ("draws.tsv --pairs cases.csv", "do not both have the datasets c249"),
    ],
)
def test_bad_input_gets_one_message(folder, capsys, arguments, words):
    np.savez("pairs.npz", theta=THETA, x=X)
    (folder / "text.npz").write_text("no archive")
    write_tables(folder, GaussianPosterior().sample(X[:-1], 2))
    assert main(["check", *arguments.split()]) == 2
    assert words in capsys.readouterr().err
