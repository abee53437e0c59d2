import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from toy_problems import Counting, noisy, toy

import posterity as po
from posterity.inference import infer
from posterity.inference.setup import Options, choose_method
from posterity.simulation import Store

QUICK = {"method": "abc-rejection", "simulations": 2000, "check_simulations": 0, "workers": 1}
OWN_PRIOR = """
import dataclasses, numpy as np, pandas as pd, posterity as po

@dataclasses.dataclass(eq=False)
class Tabled:
    table: pd.DataFrame
    def sample(self, n, seed): return np.random.default_rng(seed).normal(size=(n, 1))
    def log_prob(self, theta): return -0.5 * (theta[:, 0] ** 2 + np.log(2 * np.pi))

prior = po.Prior(Tabled(pd.DataFrame({"unit": ["mg"]})), names=["a"])
problem = po.Problem(prior, lambda theta, rng: rng.normal(theta), [1.0])
"""


def test_finished_results_are_replaced_only_when_asked(tmp_path):
    problem = toy(Counting(), version="1")
    po.infer(problem, out=tmp_path, **QUICK)
    before = (tmp_path / "draws.tsv").read_text()
    with pytest.raises(po.InputError, match="holds finished results"):
        po.infer(problem, out=tmp_path, **QUICK | {"seed": 1})
    assert (tmp_path / "draws.tsv").read_text() == before

    larger = po.infer(problem, out=tmp_path, overwrite=True, **QUICK | {"simulations": 3000})
    assert (problem.simulator.rows, larger.run["counts"]["reused_simulations"]) == (3000, 2000)
    other = po.infer(problem, out=tmp_path, overwrite=True, **QUICK | {"method": "abc-smc"})
    assert other.run["counts"]["reused_simulations"] > 0


def test_someone_elses_file_is_not_overwritten(tmp_path):
    (tmp_path / "summary.tsv").write_text("mine")
    with pytest.raises(po.InputError, match=r"summary\.tsv"):
        po.infer(toy(), out=tmp_path, **QUICK)


def test_a_run_that_ends_while_writing_its_results_resumes(tmp_path, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(po.Posterior, "to_arviz", interrupt)
        po.infer(toy(), out=tmp_path, **QUICK)
    assert (tmp_path / "draws.tsv").exists()
    assert po.infer(toy(), out=tmp_path, **QUICK).run["counts"]["reused_simulations"] == 2000


def test_a_report_that_fails_loses_no_draws(tmp_path):
    method, options = choose_method("abc-rejection"), Options(2000, 0, workers=1)
    with pytest.raises(OSError, match=r"report\.html: ZeroDivisionError.*saved in .*posterior.zip"):
        infer.run_in_folder(tmp_path, toy(), method, options, False, lambda *_: 1 / 0)
    assert len(pd.read_csv(tmp_path / "draws.tsv", sep="\t")) == 4000
    assert po.load_posterior(tmp_path).method == "abc-rejection"
    assert not (tmp_path / "run.json").exists()


def test_a_folder_loads_without_jax_and_takes_a_users_prior_from_the_problem(tmp_path):
    (tmp_path / "model.py").write_text(OWN_PRIOR)
    po.infer(po.load(tmp_path / "model.py"), out=tmp_path / "out", **QUICK)
    with pytest.raises(po.InputError, match="your own"):
        po.load_posterior(tmp_path / "out")
    script = (
        "import sys, posterity as po;"
        "print(po.load_posterior('out', problem=po.load('model.py')).names, 'jax' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert run.stdout.decode().strip() == "('a',) False", run.stderr


def test_theta_taken_for_a_dict_is_explained():
    with pytest.raises(po.InputError, match="θ is a plain array"):
        po.infer(toy(lambda theta, rng: theta["a"]), **QUICK)


def test_a_folder_in_use_is_refused(tmp_path):
    with Store(tmp_path, toy()), pytest.raises(po.InputError, match="another run"):
        po.infer(toy(), out=tmp_path, overwrite=True, **QUICK)


def test_failures_are_listed_with_their_theta(tmp_path):
    problem = toy(lambda theta, rng: noisy(theta, rng) if theta[0] < 0.9 else 1 / 0)
    posterior = po.infer(problem, out=tmp_path, **QUICK)
    failures = pd.read_csv(tmp_path / "failures.tsv", sep="\t")
    record = json.loads((tmp_path / "run.json").read_text())
    assert len(failures) == record["counts"]["failed_simulations"] == pytest.approx(200, abs=45)
    assert np.all(failures.a >= 0.9)
    assert record["failures"]["reasons"] == failures.reason.value_counts().to_dict()
    assert "1 / 0" in record["failures"]["traceback"]
    assert any("raised ZeroDivisionError" in note for note in posterior.verdict.notes)
