"""Accuracy and CPU time on the tasks of discrete_tasks.py.

    python benchmarks/discrete.py [--method auto] [--runs 3] [TASK ...]

Run i has its own observation and seed. Only `exact` is given the likelihood.
"""

import argparse
import time

import numpy as np
from discrete_tasks import TASKS, errors

import posterity as po

DRAWS = 10_000


def run(name, method, index, simulations=None):
    task, started = TASKS[name], time.process_time()
    problem = task.problem(index, likelihood=method == "exact")
    posterior = po.infer(problem, method, simulations=simulations, seed=index, workers=1)
    seconds, draws = time.process_time() - started, posterior.sample(DRAWS)
    stepped = task.prior.discrete | (np.array(task.prior.names) == "tau")
    shift, least, most, mass = errors(draws, task.draws(index), stepped)
    print(
        f"| {name} | {method} | {index} | {shift:.2f} | {least:.2f} to {most:.2f} | {mass:.3f} "
        f"| {posterior.verdict.status} | {seconds:.0f} |",
        flush=True,
    )
    return posterior


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--method", default="auto")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print("| Task | Method | Run | Shift, sds | Ratio of sds | Mass error | Verdict | CPU s |")
    for name in options.tasks:
        for index in range(options.runs):
            run(name, options.method, index)
