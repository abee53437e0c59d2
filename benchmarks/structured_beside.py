"""Held-out log density and CPU time on a series and an image, beside sbi and BayesFlow.

    python -m venv benchmarks/.peers/sbi && benchmarks/.peers/sbi/bin/pip install sbi
    python -m venv benchmarks/.peers/bayesflow
    benchmarks/.peers/bayesflow/bin/pip install bayesflow jax
    python benchmarks/structured_beside.py [garch field-32] [--peers sbi bayesflow] [--factor 5]

All tools get the same 10,000 pairs in a fresh process, and Posterity is not told their structure.
Times include compiling, but not imports. A peer trains until it stops by its own rule, or has had
`factor` times our CPU time. The log density is the mean over 500 other pairs, in the parameters'
own units.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from structured_tasks import TASKS

import posterity as po

HERE = Path(__file__).resolve().parent


def fit_here(name, file):
    data, estimator = dict(np.load(file)), po.Estimator(mapping="structured")
    began = time.process_time()
    fitted = estimator.fit(data["theta"], data["x"], TASKS[name]().prior)
    seconds = time.process_time() - began
    print(seconds, -fitted.score(data["test_theta"], data["test_x"]), fitted.history.stopped)


def row(name, tool, command, folder):
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, cwd=folder)
    seconds, log_density, stopped = output.stdout.split()[-3:]
    cells = [name, tool, f"{float(log_density):.2f}", f"{float(seconds):.0f}", stopped]
    print(f"| {' | '.join(cells)} |", flush=True)
    return float(seconds)


def compare(name, arguments):
    task = TASKS[name]()
    (theta, x), (test_theta, test_x) = task.pairs(arguments.pairs, 1), task.pairs(500, 2)
    with tempfile.TemporaryDirectory() as folder:
        file, bounds = f"{folder}/pairs.npz", task.prior.bounds
        np.savez(file, theta=theta, x=x, test_theta=test_theta, test_x=test_x, bounds=bounds)
        ours = [sys.executable, HERE / "structured_beside.py", "--fit", name, file]
        seconds = arguments.factor * row(name, "Posterity", ours, folder)
        for peer in arguments.peers:
            theirs = [arguments.home / peer / "bin/python", HERE / f"structured_{peer}.py"]
            row(name, peer, [*theirs, file, str(seconds)], folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=["garch", "field-32"])
    parser.add_argument("--peers", nargs="*", default=["sbi", "bayesflow"])
    parser.add_argument("--factor", type=float, default=5)
    parser.add_argument("--pairs", type=int, default=10_000)
    parser.add_argument("--home", type=Path, default=HERE / ".peers", help="of the peers")
    parser.add_argument("--fit", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.fit:
        return fit_here(*arguments.fit)
    print("| Task | Tool | Held-out log density | CPU s | Ended by |\n|---|---|--:|--:|---|")
    for name in arguments.tasks:
        compare(name, arguments)


if __name__ == "__main__":
    main()
