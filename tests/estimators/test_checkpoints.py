"""Training that is interrupted resumes, and gives what it would have given."""

import itertools
import time

import jax
import numpy as np
import pytest
from estimator_cases import SMALL, model_g, normal_prior

import posterity as po
from posterity.estimators import Training, checkpointing, train
from posterity.estimators.descent import Descent
from posterity.samplers import checkpoint

PRIOR = normal_prior(1)


class Steps:
    """Counts the steps of training, and presses Ctrl-C once they reach `most`."""

    def __init__(self, monkeypatch):
        self.count, self.most, run = 0, np.inf, Descent.run

        def counted(descent, batches, steps, *settings):
            if self.count >= self.most:
                raise KeyboardInterrupt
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


def rounds():
    """Two fits and a stream that share one generator, as the rounds of a method do."""
    rng = np.random.default_rng(0)
    first = estimator().fit(*model_g(500), PRIOR, rng)
    theta = first.sample([1.0], 500, rng)
    second = estimator(max_steps=200).fit(theta, rng.normal(theta), PRIOR, rng)
    blocks = (model_g(3000, rng) for _ in itertools.count())
    third = estimator(max_steps=100).fit_stream(blocks, PRIOR, rng)
    fits = first, second, third
    return [each.history for each in fits], jax.tree.leaves(third.network), rng.random()


@pytest.mark.parametrize("left", [340, 140, 40])
def test_a_run_of_several_fits_resumes_where_it_was(left, steps, tmp_path):
    whole = rounds()
    steps.interrupt(tmp_path / "run", rounds, after=steps.count - left)
    with checkpointing(tmp_path / "run"):
        np.testing.assert_equal(rounds(), whole)
    assert steps.count == left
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
