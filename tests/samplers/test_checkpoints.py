import logging

import numpy as np
import pytest

import posterity as po
from posterity.samplers import checkpoint
from posterity.samplers.posterior import sample_posterior

PRIOR = po.Prior({name: po.priors.Uniform(-5, 5) for name in "ab"})


class Counted:
    """A curved ridge, which is interrupted after `most` rows."""

    def __init__(self, most=np.inf, centre=0.0):
        self.rows, self.most, self.centre = 0, most, centre

    def __call__(self, theta):
        self.rows += len(theta)
        if self.rows > self.most:
            raise KeyboardInterrupt
        a, b = theta.T
        return -0.5 * np.square(a - self.centre) - 0.5 * np.square((b - np.sin(a)) / 0.2)


def run(likelihood, path, evaluations=40_000):
    rng = np.random.default_rng(0)
    return sample_posterior(PRIOR, likelihood, rng=rng, evaluations=evaluations, checkpoint=path)


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SECONDS_APART", 0)
    with pytest.raises(KeyboardInterrupt):
        run(Counted(most=12_000), path := tmp_path / "state")
    return path


def test_an_interrupted_run_goes_on_to_the_same_draws(interrupted):
    unbroken, resumed = Counted(), Counted()
    expected, found = run(unbroken, None), run(resumed, interrupted)
    np.testing.assert_array_equal(found.distribution.theta, expected.distribution.theta)
    assert found.details == expected.details
    assert resumed.rows < unbroken.rows - 10_000


def test_another_likelihood_starts_afresh(interrupted, caplog):
    fit = run(Counted(centre=2.0), interrupted)
    assert "likelihood has changed" in caplog.text
    assert fit.distribution.theta[:, 0].mean() == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("fault", ["cut", "format"])
def test_a_checkpoint_that_cannot_be_read_is_named_and_left_out(
    interrupted, monkeypatch, caplog, fault
):
    if fault == "cut":
        interrupted.write_bytes(interrupted.read_bytes()[:1000])
    else:
        monkeypatch.setattr(checkpoint, "FORMAT", checkpoint.FORMAT + 1)
    assert checkpoint.Checkpoint(interrupted, []).load() is None
    assert str(interrupted) in caplog.text


def ridge(theta):
    return Counted()(theta)


def test_a_higher_limit_carries_on_in_the_runs_folder(tmp_path, caplog):
    problem = po.Problem(PRIOR, observed=[0.0], log_likelihood=ridge, batched=True)
    short = po.infer(problem, "exact", simulations=2500, out=tmp_path, workers=1)
    assert short.verdict.status != "passed"
    with caplog.at_level(logging.INFO, "posterity"):
        long = po.infer(problem, simulations=40_000, out=tmp_path, overwrite=True, workers=1)
    assert "Resuming from a checkpoint" in caplog.text
    assert long.verdict.status == "passed", long.verdict.reasons
    assert long.sample(2000)[:, 0].std() == pytest.approx(1, abs=0.06)
