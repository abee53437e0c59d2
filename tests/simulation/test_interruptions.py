"""Real processes, ended by real signals."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

SLEEP, WORKERS = 0.025, 2
CHUNK = round(0.35 / SLEEP)
"""The most simulations that a worker can have made and not yet stored."""

PROBLEM = f"""
import time
import posterity as po

def simulate(theta, rng):
    with open("calls", "a") as log:
        log.write(f"{{theta[0]!r}}\\n")
    time.sleep({SLEEP})
    return theta + 0.3 * rng.standard_normal(1)

problem = po.Problem(po.Prior({{"a": po.priors.Normal(0, 1)}}), simulate, [1.0])
"""
ROUNDS = f"""
{PROBLEM}
import numpy as np
from posterity.simulation import Runner, Store

with Store("out", problem) as store:
    runner, rng = Runner(problem, workers={WORKERS}, store=store), np.random.default_rng(0)
    theta, x = runner.from_prior(60)
    for _ in range(2):
        nearest = theta[np.argsort(np.abs(x[:, 0] - 1))[:20]]
        theta = rng.normal(nearest.mean(), nearest.std(), (40, 1))
        x = runner.simulate(theta)
print(x.tolist())
"""
COMMAND = [
    *("-m", "posterity", "infer", "problem.py", "--out", "out", "--method", "abc-rejection"),
    *("--simulations", "200", "--check-simulations", "20", "--workers", str(WORKERS)),
]


def calls(folder):
    return (folder / "calls").read_text().splitlines() if (folder / "calls").exists() else []


def run(folder, arguments, signal_after=None, sent=signal.SIGKILL):
    """Run Python in the folder, and send the signal once that many more simulations have begun."""
    folder.mkdir(exist_ok=True)
    (folder / "problem.py").write_text(PROBLEM)
    due, deadline = len(calls(folder)) + (signal_after or np.inf), time.monotonic() + 300
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores Ctrl-C, and would hand that down; a handler is not inherited.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, **pipes)
    signal.signal(signal.SIGINT, before)
    with process:
        while signal_after and process.poll() is None and time.monotonic() < deadline:
            if len(calls(folder)) >= due:
                process.send_signal(sent)
                break
            time.sleep(0.01)
        # The workers hold these pipes too, so this also shows that none outlives the run.
        output, errors = process.communicate(timeout=300)
    return process.returncode, output, errors


def repeats(folder):
    return len(calls(folder)) - len(set(calls(folder)))


@pytest.mark.slow
def test_a_run_that_is_killed_at_twenty_random_moments_resumes_to_the_same_draws(tmp_path):
    _, expected, _ = run(tmp_path / "whole", ["-c", ROUNDS])
    assert len(json.loads(expected)) == 40
    rng, kills, finished = np.random.default_rng(0), 0, 0
    while True:
        folder = tmp_path / str(finished)
        before = repeats(folder)
        status, output, _ = run(folder, ["-c", ROUNDS], rng.integers(1, 70) if kills < 20 else None)
        # One stored simulation is run again, to see that the simulator has not changed.
        assert repeats(folder) - before <= WORKERS * CHUNK + 1
        if status == 0:
            assert output == expected
            finished += 1
            if kills == 20:
                break
        else:
            assert status == -signal.SIGKILL
            kills += 1


@pytest.mark.slow
def test_the_command_resumes_after_a_kill_and_after_ctrl_c(tmp_path):
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    expected, _, _ = run(whole, COMMAND)
    assert run(cut, COMMAND, 70)[0] == -signal.SIGKILL
    assert run(cut, COMMAND, 70, signal.SIGINT) == (130, "", "posterity: interrupted\n")
    assert run(cut, COMMAND)[0] == expected
    assert (cut / "out/draws.tsv").read_text() == (whole / "out/draws.tsv").read_text()
    assert repeats(cut) <= 2 * (WORKERS * CHUNK + 1)


@pytest.mark.slow
def test_a_neural_method_resumes_to_the_same_draws(tmp_path):
    """The kill comes in the last round, whose θ the resumed run must find again by training."""
    command = [{"abc-rejection": "snpe", "200": "600"}.get(word, word) for word in COMMAND]
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    expected, _, _ = run(whole, command)
    assert run(cut, command, 450)[0] == -signal.SIGKILL
    assert run(cut, command)[0] == expected
    assert (cut / "out/draws.tsv").read_text() == (whole / "out/draws.tsv").read_text()
    assert repeats(cut) <= WORKERS * CHUNK + 1
