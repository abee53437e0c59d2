"""No command deletes or replaces a file that it did not write, or loses its result."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from petab_files import write_problem
from toy_problems import noisy, toy

import posterity as po
from posterity.cli import main
from posterity.inference.output import OutputFolder

QUICK = {"method": "abc-rejection", "simulations": 1000, "check_simulations": 0, "workers": 1}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]
TRAINED = Path(__file__).parents[1] / "fixtures" / "format-1" / "trained.posterity"
MODEL = """
import posterity as po
problem = po.Problem(po.Prior({"mu": po.priors.Normal(0, 1)}), lambda t, rng: rng.normal(t), [1.0])
"""
COMMANDS = {
    "infer": (["model.py", *FLAGS], "summary.tsv"),
    "apply": ([str(TRAINED), "data.csv", "--draws=10"], "draws.tsv"),
    "check": ([str(TRAINED), "model.py", "--check-simulations=20", "--workers=1"], "report.html"),
    "compare": (["model.py", *FLAGS], "comparison.tsv"),
    "simulate": (["petab/problem.yaml", "--draws=0"], "simulations.tsv"),
    "fit": (["petab/problem.yaml", "--starts=2"], "fitted_parameters.tsv"),
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(MODEL)
    Path("data.csv").write_text("1.0\n")


def run(command, *more):
    return main([command, *COMMANDS[command][0], "--out=out", *more])


def contents(folder="out"):
    return {path: path.read_bytes() for path in Path(folder).glob("[!.]*.*")}


def failing():
    return toy(lambda theta, rng: noisy(theta, rng) if theta[0] < 0.9 else 1 / 0)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_replaces_its_own_files_and_no_others(command, capsys):
    write_problem(Path("petab"))
    assert run(command) in (0, 3)
    # As 0.1.0 left a folder: without a list of its files.
    names = set(contents())
    Path(f"out/.posterity-{command}.json").unlink()
    Path("out/fit.png").unlink(missing_ok=True)
    assert run(command) == 2 and "--overwrite" in capsys.readouterr().err
    assert run(command, "--overwrite") in (0, 3) and set(contents()) == names

    Path("out", COMMANDS[command][1]).write_text("my own\tnotes\n")
    before = contents()
    assert run(command, "--overwrite") == 2 and contents() == before
    assert COMMANDS[command][1] in capsys.readouterr().err


@pytest.mark.parametrize("is_listed", [True, False])
def test_one_command_leaves_the_results_of_another(capsys, is_listed):
    run("infer")
    if not is_listed:
        Path("out/.posterity-infer.json").unlink()
    before = contents()
    for command in ("apply", "check"):
        assert run(command, "--overwrite") == 2
        assert "results of `posterity infer`" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize("is_listed", [True, False])
def test_the_users_own_failures_tsv_stays(is_listed):
    po.infer(toy(), out="out", **QUICK)
    if not is_listed:
        Path("out/.posterity-infer.json").unlink()
    mine = dict.fromkeys(("failures.tsv", "verdicts.tsv"), "batch\treason\n7\tspilt\n")
    for name, text in mine.items():
        Path("out", name).write_text(text)
    po.infer(failing(), out="out", overwrite=True, **QUICK)
    assert np.all(pd.read_csv("out/failures-1.tsv", sep="\t").a >= 0.9)
    po.infer(toy(), out="out", overwrite=True, **QUICK)
    assert not Path("out/failures-1.tsv").exists()
    assert {name: Path("out", name).read_text() for name in mine} == mine


def test_priors_replaces_its_own_pages_only():
    Path("out").mkdir()
    Figure().savefig("out/priors-7.png")
    mine = contents()
    for _ in range(2):
        assert main(["priors", "model.py", "--out=out"]) == 0
        Path("out/.posterity-priors.json").unlink()
    assert {path.name for path in contents()} == {"priors-1.png", "priors-7.png"}
    assert mine.items() <= contents().items()


def test_the_demo_leaves_the_users_own_problem():
    Path("out/problem").mkdir(parents=True)
    Path("out/problem/model.xml").write_text("mine")
    assert main(["demo", "--out=out", "--overwrite"]) == 2
    assert contents("out/problem") == {Path("out/problem/model.xml"): b"mine"}


def test_train_replaces_nothing_but_a_trained_file():
    po.infer(toy(), out="out", **QUICK)
    for path in (Path("data.csv"), Path("out/posterior.zip")):
        before = path.read_bytes()
        with pytest.raises(po.InputError, match="not written by train"):
            po.train(toy(), out=path, overwrite=True)
        assert path.read_bytes() == before


def test_a_list_has_no_say_outside_its_folder():
    OutputFolder(Path(), "fit", [], False).write("notes.txt", lambda path: path.write_text("mine"))
    record = json.loads(Path(".posterity-fit.json").read_text())
    record["files"] = {"../notes.txt": record["files"]["notes.txt"]}
    Path("out").mkdir()
    Path("out/.posterity-fit.json").write_text(json.dumps(record))
    OutputFolder(Path("out"), "fit", [], True).clear()
    assert Path("notes.txt").exists()


def test_earlier_results_stay_if_the_new_posterior_cannot_be_saved(monkeypatch):
    def fill_the_disk(*_):
        raise OSError(28, "No space left on device")

    po.infer(toy(), out="out", **QUICK)
    before = contents()
    monkeypatch.setattr(po.Posterior, "save", fill_the_disk)
    with pytest.raises(OSError, match=r"posterior\.zip: No space left"):
        po.infer(toy(), out="out", overwrite=True, seed=1, **QUICK)
    assert contents() == before


def test_a_disk_that_fills_during_posterior_nc_costs_one_line_and_not_the_posterior():
    """A limit on the size of files lets the tables through, and stops the larger NetCDF file."""
    pytest.importorskip("resource")
    script = (
        "import resource, sys; from posterity.cli import main;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (85_000, 85_000)); sys.exit(main())"
    )
    command = [sys.executable, "-B", "-c", script, "infer", "model.py", "--out=out", *FLAGS]
    result = subprocess.run(command, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and "posterior.nc" in line and "posterior.zip" in line
    assert po.load_posterior("out").sample(4000).mean() == pytest.approx(0.5, abs=0.2)
    assert run("infer") == 3
    assert json.loads(Path("out/run.json").read_text())["counts"]["reused_simulations"] == 1000


def test_any_parameter_name_reaches_every_file(capsys):
    names = [".", "chain", "chain_", "a/b", "=2+2", " @x", "c\r=1", "\x1b[2Jd", "e\tf\ng", "$x^$"]
    priors = f"dict.fromkeys({names!r}, po.priors.Normal(0, 1))"
    model = MODEL.replace('{"mu": po.priors.Normal(0, 1)}', priors).replace("(t)", "(t[:1])")
    Path("model.py").write_text(model)
    assert run("infer") == 3
    printed = capsys.readouterr().out
    assert "\\x1b[2Jd" in printed and not {"\x1b", "\r", "\t"} & set(printed)
    shown = [*names[:4], "'=2+2", "' @x", r"c\r=1", r"\x1b[2Jd", r"e\tf\ng", "$x^$"]
    assert Path("out/draws.tsv").read_bytes().decode().split("\n")[0].split("\t") == shown
    assert list(pd.read_csv("out/summary.tsv", sep="\t").parameter) == shown
    assert po.load_posterior("out").names == tuple(names)
    with xr.open_datatree("out/posterior.nc") as tree:
        assert len(tree["posterior"].data_vars) == len(names)
