"""The default estimator on sbibm's tasks: held-out log density and CPU time, beside sbi's.

    python -m venv benchmarks/.peers/sbi && benchmarks/.peers/sbi/bin/pip install sbi
    taskset -c 0 python benchmarks/estimators_default.py [--tasks ...] [--pairs N] [--peer]

Each fit has a fresh process, and its time includes compiling but not imports. The log density is
the mean over 10,000 other pairs, in the parameters' own units.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sbibm_tasks import NAMES, Task

import posterity as po

HERE = Path(__file__).resolve().parent
PEERS_BEST = {"two_moons": "nsf", "slcp": "nsf", "gaussian_linear": "maf"}


def fit_here(name, file, seed):
    data, estimator, prior = np.load(file), po.Estimator(), Task(name).prior
    began = time.process_time()
    fitted = estimator.fit(data["theta"], data["x"], prior, int(seed))
    print(time.process_time() - began, -fitted.score(data["test_theta"], data["test_x"]))


def print_row(name, tool, seed, command, folder):
    output = subprocess.run(command, check=True, capture_output=True, text=True, cwd=folder).stdout
    seconds, log_density = map(float, output.split()[-2:])
    print(f"| {name} | {tool} | {seed} | {log_density:.2f} | {seconds:.1f} |", flush=True)


def compare(name, count, seed, peer):
    (theta, x), (test_theta, test_x) = Task(name).pairs(count, seed), Task(name).pairs(10_000, 1000)
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/pairs.npz"
        np.savez(file, theta=theta, x=x, test_theta=test_theta, test_x=test_x)
        ours = [sys.executable, HERE / "estimators_default.py", "--fit", name, file, str(seed)]
        print_row(name, "Posterity", seed, ours, folder)
        if peer:
            model = PEERS_BEST.get(name, "nsf")
            theirs = [
                HERE / ".peers/sbi/bin/python",
                HERE / "estimators_sbi.py",
                model,
                file,
                str(seed),
            ]
            print_row(name, f"sbi {model.upper()}", seed, theirs, folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", nargs="+", choices=NAMES, default=list(PEERS_BEST))
    parser.add_argument("--pairs", type=int, default=10_000)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    parser.add_argument("--peer", action="store_true", help="fit sbi's better flow too")
    parser.add_argument("--fit", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.fit:
        return fit_here(*arguments.fit)
    print("| Task | Tool | Seed | Held-out log density | CPU s |\n|---|---|--:|--:|--:|")
    for name in arguments.tasks:
        for seed in arguments.seeds:
            compare(name, arguments.pairs, seed, arguments.peer)


if __name__ == "__main__":
    main()
