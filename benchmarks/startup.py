"""What a user waits for in a new process: with an empty cache, and again with the one it left.

    python benchmarks/startup.py [ROW ...] [--repeats 3]

Each figure is the median of the repeats. It uses all the cores that it is given.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from breadth import petab_file

FIRST_LIKELIHOOD = """
import sys, posterity as po
problem = po.load(sys.argv[1])
problem.log_likelihood(problem.prior.sample(1))
"""
NEURAL = """
import posterity as po
from breadth_problems import problem
po.infer(problem("small"), "npe", simulations=2000).sample(4000)
"""
ROWS = {
    "likelihood": ["-c", FIRST_LIKELIHOOD, petab_file("Boehm")],
    "infer": ["-m", "posterity", "infer", petab_file("Boehm")],
    "demo": ["-m", "posterity", "demo"],
    "npe": ["-c", NEURAL],
}


def seconds(arguments, cache):
    """On the clock, and of the CPU."""
    paths = [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {"POSTERITY_CACHE": cache, "PYTHONPATH": os.pathsep.join(paths)}
    with tempfile.TemporaryDirectory() as folder:
        start, before = time.perf_counter(), os.times()
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
        return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def empty_and_filled(arguments):
    with tempfile.TemporaryDirectory() as cache:
        return *seconds(arguments, cache), *seconds(arguments, cache)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print("| Row | Empty cache, s | CPU s | Filled, s | CPU s |\n|---|--:|--:|--:|--:|")
    for row in arguments.rows:
        runs = [empty_and_filled(ROWS[row]) for _ in range(arguments.repeats)]
        cells = (f"{statistics.median(column):.2f}" for column in zip(*runs, strict=True))
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
