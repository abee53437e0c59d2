"""Training that is interrupted resumes, and gives what it would have given."""

import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pytest
from estimator_cases import SMALL, model_g, normal_prior
from known_problems import gaussian

import posterity as po
from posterity.estimators import Training, checkpointing, train
from posterity.estimators.descent import Descent
from posterity.samplers import checkpoint

PRIOR = normal_prior(1)


def stop():
    raise KeyboardInterrupt


class Steps:
    """Counts the steps of training, and calls `stop` once they reach `most`."""

    def __init__(self, monkeypatch):
        self.count, self.most, run = 0, np.inf, Descent.run

        def counted(descent, batches, steps, *settings):
            if self.count >= self.most:
                stop()
            self.count += steps
            run(descent, batches, steps, *settings)

        monkeypatch.setattr(Descent, "run", counted)
        monkeypatch.setattr(checkpoint, "_SECONDS_APART", 0)

    def interrupt(self, folder, work, after):
        self.count, self.most = 0, after
        with pytest.raises(KeyboardInterrupt), checkpointing(folder):
            work()
        self.count, self.most = 0, np.inf


@pytest.fixture
def steps(monkeypatch):
    return Steps(monkeypatch)


def estimator(**options):
    return po.Estimator("gaussian", SMALL, training=Training(**options), linear_start=False)


def infer_in_rounds(out=None):
    method = po.methods.Snpe(rounds=2, estimator=estimator(max_steps=200))
    options = {"simulations": 1000, "check_simulations": 1, "workers": 1, "out": out}
    return po.infer(gaussian(version="1"), method, **options).sample(20)


KILLED = """
import os, signal, sys, pytest, test_checkpoints as tests

tests.Steps(pytest.MonkeyPatch()).most = int(sys.argv[2])
tests.stop = lambda: os.kill(os.getpid(), signal.SIGKILL)
tests.infer_in_rounds(sys.argv[1])
"""


def test_a_run_that_is_killed_in_its_last_round_resumes_there(steps, tmp_path):
    whole, here = infer_in_rounds(), Path(__file__).parent
    path = os.pathsep.join([str(here), str(here.parent), *sys.path])
    command = [sys.executable, "-c", KILLED, tmp_path, str(steps.count - 60)]
    killed = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, timeout=300)
    assert killed.returncode == -signal.SIGKILL
    assert len(list(tmp_path.rglob("*.training-checkpoint"))) >= 2
    steps.count = 0
    np.testing.assert_array_equal(infer_in_rounds(tmp_path), whole)
    assert steps.count == 60
    assert not list(tmp_path.rglob("*.training-checkpoint"))


def test_a_stream_resumes_and_leaves_its_generator_as_it_would_have(steps, tmp_path):
    def fit():
        rng = np.random.default_rng(0)
        blocks = (model_g(3000, rng) for _ in itertools.count())
        fitted = estimator(max_steps=100).fit_stream(blocks, PRIOR, rng)
        return fitted.history, jax.tree.leaves(fitted.network), rng.random()

    whole = fit()
    steps.interrupt(tmp_path / "run", fit, after=60)
    with checkpointing(tmp_path / "run"):
        np.testing.assert_equal(fit(), whole)
    assert steps.count == 40
    assert not (tmp_path / "run").exists()


def line(rows=None, power=2, seed=0, start=0.0, **options):
    def loss(slope, batch, key):
        return (batch["y"] - slope * batch["x"]) ** power

    table = {"x": np.linspace(-1, 1, 50), "y": np.linspace(-2, 2, 50)}
    training = Training(max_steps=40, **options)
    return train(np.full(1, start), loss, rows or table, table, training, seed=seed)


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"rows": {"x": np.linspace(-1, 1, 50), "y": np.r_[np.linspace(-2, 2, 50)[:-1], 0]}},
        {"power": 4},
        {"seed": 1},
        {"start": 0.5},
        {"learning_rate": 0.1},
    ],
    ids=lambda change: next(iter(change), "nothing"),
)
def test_a_checkpoint_serves_no_other_fit(change, steps, tmp_path):
    steps.interrupt(tmp_path, line, after=20)
    with checkpointing(tmp_path):
        line(**change)
    assert steps.count == (40 if change else 20)


def test_a_stream_that_changes_after_its_first_block_is_noticed(steps, tmp_path):
    def fit(seeds):
        return estimator().fit_stream((model_g(6000, seed) for seed in seeds), PRIOR)

    steps.interrupt(tmp_path, lambda: fit(range(6)), after=40)
    with pytest.raises(po.InputError, match="simulations differ"), checkpointing(tmp_path):
        fit([0, 1, 9, 3, 4, 5])
    assert not list(tmp_path.iterdir())


def test_a_fit_that_ran_out_of_time_goes_on_and_a_damaged_checkpoint_is_ignored(steps, tmp_path):
    def fit(deadline=None):
        return estimator(max_steps=100).fit(*model_g(500), PRIOR, deadline=deadline).history

    def late():
        assert fit(time.monotonic()).stopped == "deadline"
        raise KeyboardInterrupt

    whole = fit()
    for is_damaged, left in [(False, 80), (True, 100)]:
        steps.interrupt(tmp_path, late, after=np.inf)
        for path in tmp_path.iterdir() if is_damaged else ():
            path.write_bytes(path.read_bytes()[:-100])
        with checkpointing(tmp_path):
            assert fit() == whole
        assert steps.count == left
