"""Likelihood-free posteriors of published PEtab problems, against their reference posteriors.

    python benchmarks/snpe_petab.py [Boehm Bruno Perelson] [--method snle] [--seeds 0 1 2]

Each run is `posterity infer PROBLEM --method snpe` in a new process, so its times include starting,
compiling, the checks and the report. C2ST is a random forest's held-out accuracy on the parameter
scale, with 4,000 draws a side; 0.5 is perfect.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sbibm_tasks import SUITES

import posterity as po

HEADER = """| Problem | Method | Seed | C2ST | Simulations | Rounds | Wall s | CPU s | Verdict |
|---|---|--:|--:|--:|--:|--:|--:|---|"""


def children_seconds():
    times = os.times()
    return times.children_user + times.children_system


def row(name, method, seed):
    (folder,) = (SUITES / "petab-benchmark").glob(f"{name}*")
    path = folder / f"{folder.name}.yaml"
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch) / "run"
        command = [sys.executable, "-m", "posterity", "infer", path, "--out", out]
        wall, cpu = time.perf_counter(), children_seconds()
        done = subprocess.run(
            [*command, "--method", method, "--seed", str(seed)], capture_output=True, text=True
        )
        wall, cpu = time.perf_counter() - wall, children_seconds() - cpu
        if done.returncode not in (0, 3):
            raise SystemExit(done.stderr)
        draws, run = (
            np.loadtxt(out / "draws.tsv", skiprows=1),
            json.loads((out / "run.json").read_text()),
        )
    prior = po.load(path).prior
    reference = np.loadtxt(folder / "reference_posterior.tsv", skiprows=1)[: len(draws)]
    accuracy = po.checks.c2st(prior.to_scale(reference), prior.to_scale(draws))
    counts = f"{run['counts']['simulations']:,} | {run['details']['rounds']}"
    if run["verdict"]["status"] != "passed":
        print(*run["verdict"]["reasons"], sep="\n", file=sys.stderr)
    times = f"{wall:.0f} | {cpu:.0f} | {run['verdict']['status']}"
    return f"| {name} | `{method}` | {seed} | {accuracy:.3f} | {counts} | {times} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="*", default=["Boehm", "Bruno"])
    parser.add_argument("--method", choices=["snpe", "snle"], default="snpe")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()
    print(HEADER)
    for name in arguments.problems:
        for seed in arguments.seeds:
            print(row(name, arguments.method, seed), flush=True)


if __name__ == "__main__":
    main()
