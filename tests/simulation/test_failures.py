import io
import os
import signal
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest
from toy_problems import PRIOR, CompiledToy, noisy, toy

import posterity as po
from posterity.simulation import Runner, executor, progress

THETA = np.column_stack([np.linspace(0, 1, 12), np.zeros(12)])


def failing_above(limit, fail):
    def simulator(theta, rng):
        return fail() if np.any(theta[..., 0] > limit) else noisy(theta, rng)

    return simulator


def assert_last_row_failed(runner, reason):
    x = runner.simulate(THETA)
    assert np.isnan(x[-1]).all() and np.isfinite(x[:-1]).all()
    (failure,) = runner.failures.records
    assert np.array_equal(failure.theta, THETA[-1]) and failure.reason == reason
    assert (runner.spent, runner.failed) == (12, 1)
    return x


@pytest.mark.parametrize(
    ("fail", "reason"),
    [
        (lambda: 1 / 0, "raised ZeroDivisionError: division by zero"),
        (lambda: sys.exit(4), "raised SystemExit: 4"),
        (lambda: None, "returned None"),
        (lambda: np.nan, "returned NaN"),
        (lambda: [1, np.inf], "returned an infinite value"),
    ],
)
def test_a_failure_is_recorded_with_its_theta_and_reason(fail, reason):
    assert_last_row_failed(Runner(toy(failing_above(0.99, fail)), workers=1), reason)


@pytest.mark.parametrize(
    ("fail", "options", "reason"),
    [
        (lambda: os._exit(7), {}, "ended its process (exit status 7)"),
        (
            lambda: os.kill(os.getpid(), signal.SIGKILL),
            {"workers": 2},
            "ended its process (SIGKILL)",
        ),
        (lambda: time.sleep(3600), {"timeout": 1}, "ran past the timeout of 1 s"),
    ],
)
def test_a_crash_or_a_hang_costs_only_its_own_simulation(fail, options, reason):
    x = assert_last_row_failed(Runner(toy(failing_above(0.99, fail)), **options), reason)
    assert np.array_equal(x[:-1], Runner(toy(), workers=1).simulate(THETA)[:-1])


def test_a_batch_that_fails_is_narrowed_to_the_row_at_fault():
    raising, exiting = (
        Runner(toy(failing_above(0.99, fail), batched=True))
        for fail in (lambda: 1 / 0, lambda: os._exit(1))
    )
    first = assert_last_row_failed(raising, "raised ZeroDivisionError: division by zero")
    second = assert_last_row_failed(exiting, "ended its process (exit status 1)")
    assert np.array_equal(first, second, equal_nan=True)


def test_a_worker_that_is_killed_from_outside_is_not_held_against_theta(tmp_path):
    def simulator(theta, rng):
        if theta[0] > 0.5 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return noisy(theta, rng)

    assert np.array_equal(toy(simulator).simulate(THETA), toy().simulate(THETA, workers=1))
    assert (tmp_path / "killed").exists()


def test_a_timeout_also_ends_the_programs_that_the_simulator_started(tmp_path):
    def start_program():
        with subprocess.Popen(["sleep", "3600"], stdout=(tmp_path / "pipe").open("w")):
            pass

    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    runner = Runner(toy(failing_above(0.99, start_program)), timeout=1, workers=1)
    assert_last_row_failed(runner, "ran past the timeout of 1 s")
    os.set_blocking(reader, True)
    assert os.read(reader, 1) == b""  # The end comes only once the program is gone.
    os.close(reader)


def misspelt(theta, rng):
    return rng.nromal(theta)


@pytest.mark.parametrize("workers", [1, None])
def test_a_run_that_only_fails_stops_early_with_the_users_traceback(workers):
    runner = Runner(toy(misspelt), workers=workers)
    with pytest.raises(po.InputError, match="AttributeError") as caught:
        runner.from_prior(100_000)
    assert "test_failures.py" in str(caught.value) and "rng.nromal(theta)" in str(caught.value)
    assert "jobs.py" not in str(caught.value)
    assert runner.spent < 3000


def test_a_small_budget_of_failures_is_refused_too():
    with pytest.raises(po.InputError, match=r"failed for 30 of 30 θ; at a=.* it returned None"):
        Runner(toy(lambda theta, rng: None), limit=30, workers=1).from_prior(30)


def test_a_run_that_mostly_fails_goes_on():
    runner = Runner(toy(failing_above(0.1, lambda: 1 / 0)), workers=1)
    theta, _ = runner.from_prior(3000)
    assert runner.failed == np.sum(theta[:, 0] > 0.1)


def test_simulate_gives_nan_and_says_why(caplog):
    assert np.isnan(toy(misspelt).simulate(PRIOR.sample(500), workers=1)).all()
    assert "rng.nromal(theta)" in caplog.text


@pytest.mark.parametrize("fail", [lambda: 1 / 0, lambda: np.nan, lambda: np.inf, lambda: -np.inf])
def test_a_failed_likelihood_is_minus_infinity(fail):
    problem = toy(log_likelihood=lambda theta: fail() if theta[0] > 0.99 else 1.0)
    assert problem.log_likelihood(THETA).tolist() == [1.0] * 11 + [-np.inf]


def test_a_full_disk_is_not_the_fault_of_theta():
    def write():
        raise OSError(28, "No space left on device")

    with pytest.raises(OSError, match="No space left"):
        toy(failing_above(0.5, write)).simulate(THETA)


def test_the_budget_is_a_cap():
    runner = Runner(toy(), limit=10, workers=1)
    runner.from_prior(8)
    with pytest.raises(RuntimeError, match="budget"):
        runner.simulate(THETA[:3])


def test_after_the_deadline_the_first_pairs_come_back():
    runner = Runner(toy(), workers=1, deadline=time.monotonic() - 1)
    theta, x = runner.from_prior(1000)
    assert 0 < len(theta) == runner.spent < 1000 and runner.cut_short
    assert np.array_equal(x, Runner(toy(), workers=1).from_prior(1000)[1][: len(x)])


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
def test_a_progress_bar_appears_on_a_terminal_only(stream, monkeypatch):
    monkeypatch.setattr(progress, "_BAR_AFTER", -1)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream())
    Runner(toy(), workers=1).from_prior(100)
    assert ("100/100" in sys.stderr.getvalue()) == (stream is Terminal)
    assert stream is Terminal or not sys.stderr.getvalue()


def test_a_slow_simulator_gets_one_estimate_of_the_total(monkeypatch, caplog):
    monkeypatch.setattr(executor, "_ESTIMATE_AFTER", 0)
    problem = toy(lambda theta, rng: time.sleep(0.01) or theta)
    Runner(problem, limit=100_000, workers=1).from_prior(5)
    (message,) = caplog.messages
    assert "the 99,999 left in the budget will take about" in message


def test_a_model_that_can_say_why_it_fails_is_asked():
    class Model(CompiledToy):
        def failures(self, theta, seed=0):
            return Counter({"no steady state": len(theta)})

    problem = Model(PRIOR, lambda theta, rng: theta * np.nan, [0, 0], batched=True)
    with pytest.raises(po.InputError, match="of the first 20, 20: no steady state"):
        Runner(problem).from_prior(100_000)
