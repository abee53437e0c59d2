"""Likelihoods per second on the published PEtab problems, beside another checkout of Posterity.

    git worktree add /tmp/other COMMIT
    python benchmarks/likelihoods_beside.py /tmp/other [NAME ...]

The two take turns on the same parameter vectors, those of likelihoods.py, on one thread each. A
ratio is this checkout's rate over the other's, from the quickest turn of each in CPU time.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from likelihoods import BATCH, HERE, SUITE, parameter_sets

import posterity as po


def serve():
    """Time the batches that standard input asks for."""
    loaded = None
    for path, kind, n in map(json.loads, sys.stdin):
        if path != loaded:
            loaded, problem = path, po.load(path)
            sets = parameter_sets(problem)
            problem.log_likelihood(problem.nominal)
        start = time.process_time()
        problem.log_likelihood(sets[kind][:n], workers=1)
        print(time.process_time() - start, flush=True)


def server(checkout):
    environment = {**os.environ, "PYTHONPATH": str(Path(checkout, "src"))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, __file__, "--serve"], env=environment, **pipes)


def seconds(process, *request):
    print(json.dumps(request), file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the root of the other checkout")
    parser.add_argument("names", nargs="*", help="how the problems' names start")
    parser.add_argument("--seconds", type=float, default=0.3, help="about, for each turn")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    ratios = []
    print("| Problem | Prior draws | Near |\n|---|--:|--:|")
    with server(HERE.parent) as ours, server(options.other) as other:
        for path in map(str, sorted(SUITE.glob("*/*.yaml"))):
            if not Path(path).name.startswith(tuple(options.names) or ""):
                continue
            row = []
            for kind in ("prior", "near"):
                each = seconds(other, path, kind, 16) / 16
                request = path, kind, int(np.clip(options.seconds / each, 16, BATCH))
                turns = [
                    [seconds(p, *request) for p in (other, ours)] for _ in range(options.turns)
                ]
                row.append(np.divide(*np.min(turns, axis=0)))
            ratios.append(row)
            print(f"| {Path(path).name.split('_')[0]} | {row[0]:.2f} | {row[1]:.2f} |", flush=True)
    prior, near = np.exp(np.log(ratios).mean(axis=0))
    print(f"| Geometric mean | {prior:.2f} | {near:.2f} |")


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
