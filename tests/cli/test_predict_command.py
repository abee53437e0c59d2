"""`posterity predict`, from a folder of results whose problem's own files are gone."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from petab_files import write_problem
from toy_problems import toy

import posterity as po
from posterity.cli import main

QUICK = {"method": "abc-rejection", "simulations": 2000, "check_simulations": 0, "workers": 1}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("months-later")
    path = write_problem(folder / "petab")
    po.infer(po.load(path, rtol=1e-7), out=folder / "results", **QUICK)
    shutil.rmtree(folder / "petab")
    return folder / "results"


def test_a_folder_gives_its_problem_back(results):
    problem = po.load(results)
    assert (problem.observed.tolist(), problem.simulator.options.rtol) == ([0.6, 0.4], 1e-7)
    assert po.load(results, rtol=1e-9).simulator.options.rtol == 1e-9
    assert po.load_posterior(results).predictive(3).shape == (3, 2)


@pytest.mark.slow
def test_a_folder_serves_as_a_problem_and_as_a_prior(results, tmp_path):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]
    assert main(["infer", str(results), f"--prior={results}", *flags, f"--out={tmp_path}"]) == 3
    again, first = po.load_posterior(tmp_path), po.load_posterior(results)
    assert np.median(again.prior.sample(4000)) == pytest.approx(np.median(first.sample(4000)), 0.05)
    assert "count twice" in str(again.verdict)


def test_the_table_has_the_bands_of_the_closed_form(results, tmp_path, capsys):
    flags = ["--times", "0:2:5,3", "--output", "x", "--output", "lost=1 - x", "--set", "k=0.1*k"]
    more = ["--set", "x=x+1@2.5", "--draws=4000", "--json"]
    assert main(["predict", str(results), *flags, *more, "--out", str(tmp_path)]) == 0
    assert json.loads(capsys.readouterr().out)["conditions"] == ["c", "k=0.1*k, x=x+1@2.5"]
    table = pd.read_csv(tmp_path / "predictions.tsv", sep="\t")
    assert (len(table), set(table.draws)) == (24, {4000})
    k, times = po.load_posterior(results).sample(40_000), np.array([0, 0.5, 1, 1.5, 2, 3])
    dosed = np.exp(-0.1 * k * times) + (times > 2.5) * np.exp(-0.1 * k * (times - 2.5))
    curves = np.hstack([each for x in (np.exp(-k * times), dosed) for each in (x, 1 - x)])
    for column, level in {"2.5%": 0.025, "median": 0.5, "75%": 0.75}.items():
        moving = table.time > 0
        shares = (curves < table[column].to_numpy()).mean(axis=0)[moving]
        np.testing.assert_allclose(shares, level, atol=4 * np.sqrt(level * (1 - level) / 3600))
    assert imread(tmp_path / "predictions.png").std() > 0
    assert main(["predict", str(results), "--out", str(tmp_path)]) == 2


def test_the_figure_has_a_panel_for_each_output_of_any_selection(results):
    conditions = {"c": {}, "$slow": {"k": "k / 2"}}
    found = po.predict(po.load(results), [[0.5], [0.6]], [0, 1, 2, np.inf], None, conditions)
    assert [axes.get_title() for axes in po.report.plot_prediction(found).axes] == ["y", "x"]
    (axes,) = po.report.plot_prediction(found.sel(output="x", time=1)).axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["c", r"\$slow"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--times", "0:10"], "first:last:count"),
        (["--times", "0:10:0.5"], "first:last:count"),
        (["--times", "0:1:1e9"], "2 to 1,000,000 times"),
        (["--times", "soon"], "'soon' is not a number"),
        (["--set", "k"], "write name=value"),
        (["--set", "k=1", "--set", "k=2"], "'k' is set twice"),
        (["--set", "q=1"], "'q' is neither in the model"),
        (["--output", "z"], "'z' is neither in the model"),
        (["--base", "d"], "no condition or experiment 'd'"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(results, tmp_path, capsys, flags, message):
    assert main(["predict", str(results), *flags, "--out", str(tmp_path / "out")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_a_folder_without_a_sound_problem_says_so(results, tmp_path, caplog, capsys):
    po.infer(toy(), out=tmp_path / "python", **QUICK)
    with pytest.raises(po.InputError, match="holds no problem"):
        po.load(tmp_path / "python")
    assert main(["predict", str(tmp_path / "python")]) == 2
    assert "posterior.predictive(n)" in capsys.readouterr().err
    shutil.copytree(results, tmp_path / "damaged")
    (tmp_path / "damaged" / "saved-problem.zip").write_bytes(b"PK")
    with pytest.raises(po.InputError, match=r"saved-problem\.zip: damaged"):
        po.load(tmp_path / "damaged")
    assert po.load_posterior(tmp_path / "damaged").names == ("k",)
    assert "opens without its problem" in caplog.text
