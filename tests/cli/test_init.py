import numpy as np
import pytest

import posterity as po
from posterity.cli import main

ORAL = """Gut -> Central; ka * Gut
Central -> ; CL / V * Central
V := weight / 10; C := Central / V; ka = 2"""
DOSING = """Subject,Time (h),AMT,WT,Age,Conc (mg/L)
1,0,100,70,30,
1,1,,70,30,8.1
1,24,,70,30,<0.5
2,0,80,50,41,
2,2,,50,41,9
"""


@pytest.fixture
def init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(model, table, *options):
        (tmp_path / "model.ant").write_text(model)
        (tmp_path / "data.csv").write_text(table, encoding="utf-8")
        return main(["init", "model.ant", "data.csv", *options])

    return run


def test_the_file_makes_the_problem_from_any_folder(init, tmp_path, monkeypatch, capsys):
    assert init(ORAL, DOSING, "--out", "study/model.py") == 0
    assert "3 parameters, 3 measurements" in capsys.readouterr().out
    text = (tmp_path / "study" / "model.py").read_text(encoding="utf-8")
    assert "Unused columns: Age." in text and '"Gut": "AMT",  # CHECK' in text
    monkeypatch.chdir(tmp_path.parent)
    problem = po.load(tmp_path / "study" / "model.py")
    assert problem.prior.bounds[problem.prior.names.index("ka")] == pytest.approx([0.02, 200])
    time, volume, dose = np.array([[1, 24, 2], [7, 7, 5], [100, 100, 80]])
    k = 1 / volume
    expected = dose / volume * 2 / (2 - k) * (np.exp(-k * time) - np.exp(-2 * time))
    assert problem.predict({"ka": 2, "CL": 1, "sigma": 1}) == pytest.approx(expected, rel=1e-5)


def test_counts_errors_and_a_dose_response(init):
    rows = [f"{day},{drug},{drug + day},{day / 2},0.1" for drug in (0, 5) for day in (1, 2)]
    table = "\n".join(["day,drug,colonies,B,B_sd", *rows])
    assert init("A -> B; k * A / (1 + drug)", table) == 0
    problem = po.load("model.py")
    assert problem.prior.names == ("k", "A", "dispersion_colonies")
    assert problem.layout.conditions == ("0", "0", "5", "5") * 2
    assert [each.distribution for each in problem.simulator.noise.models[::4]] == [
        "negative-binomial",
        "normal",
    ]


def test_names_stay_text(init):
    names = ['y"), exit(3), ("{0}', "it's \\\u2028 exit(3)"]
    header = ",".join('"{}"'.format(name.replace('"', '""')) for name in ["time", *names])
    assert init("x -> ; k * x; x = 1", f"{header}\n1,0.5,7\n2,0.2,7\n") == 0
    assert po.load("model.py").layout.observables == (names[0],) * 2


def test_it_replaces_nothing_and_says_what_is_left_to_mend(init, tmp_path, capsys):
    (tmp_path / "model.py").write_text("mine")
    assert init(ORAL, DOSING) == 2 and (tmp_path / "model.py").read_text() == "mine"
    assert init(ORAL, DOSING.replace("8.1", "BLQ"), "--overwrite") == 0
    assert "does not load yet" in capsys.readouterr().out


def test_a_rate_without_doses_is_a_measurement(init, tmp_path):
    assert init("x -> ; k * x; x = 1; k = 1", "time,rate,censored\n1,0.4,0\n2,0.1,0\n") == 0
    assert po.load(tmp_path / "model.py").observed.tolist() == [0.4, 0.1]
