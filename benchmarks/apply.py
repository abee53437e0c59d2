"""Time `posterity apply` on 1,000 new measurement tables of the demo's design.

    python benchmarks/apply.py [--datasets 1000] [--estimator FILE] [--corrected 5]

Without an existing FILE it first trains one. Times are of the whole command, start-up included.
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
import pandas as pd

import posterity as po

DEMO = Path(po.__file__).parent / "cli" / "demo_problem" / "problem.yaml"


def timed(label, *arguments):
    before, started = os.times(), time.perf_counter()
    command = [sys.executable, "-m", "posterity", *map(str, arguments), "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    after = os.times()
    cpu = (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
    verdict = json.loads(done.stdout)["verdict"]
    status = verdict.get("counts", verdict["status"])
    print(f"{label}: {time.perf_counter() - started:.1f} s, {cpu:.1f} CPU s, {status}", flush=True)


def write_tables(problem, folder, count):
    """Every tenth table lacks a fifth of its values."""
    rng = np.random.default_rng(1)
    theta = problem.prior.sample(count, rng)
    x = problem.simulate(theta, rng)
    x[::10][rng.random(x[::10].shape) < 0.2] = np.nan
    paths = [folder / f"{index}.tsv" for index in range(count)]
    for path, values in zip(paths, x, strict=True):
        problem.write_measurements(path, values)
    return theta, paths


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=1000)
    parser.add_argument("--corrected", type=int, default=5)
    parser.add_argument("--estimator", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        estimator = arguments.estimator or folder / "demo.posterity"
        if not estimator.exists():
            timed("train", "train", DEMO, "--out", estimator)
        theta, paths = write_tables(po.load(DEMO), folder, arguments.datasets)
        options = ("--draws", 1000, "--no-correct", "--out", folder / "plain")
        timed(f"apply to {len(paths):,} tables", "apply", estimator, *paths, *options)
        summary = pd.read_csv(folder / "plain" / "summary.tsv", sep="\t")
        covered = (summary["2.5%"] < theta.ravel()) & (theta.ravel() < summary["97.5%"])
        print(f"95% intervals that hold the true value: {covered.mean():.1%}")
        if few := paths[: arguments.corrected]:
            options = ("--draws", 1000, "--out", folder / "corrected")
            timed(f"apply to {len(few)} tables, corrected", "apply", estimator, *few, *options)


if __name__ == "__main__":
    main()
