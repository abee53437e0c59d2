"""Every method's accuracy and time on sbibm's two moons, at default settings.

    python benchmarks/methods_two_moons.py [METHOD ...] [--simulations N] [--observations 1 2 3]

Prints a Markdown row for each method. C2ST is a random forest's held-out accuracy on 4,000 draws a
side; 0.5 is perfect. Time is the CPU time of `infer` on one worker, with its checks, averaged over
the observations; compiling falls on the first. Only `exact` is given the likelihood, and it keeps
its own budget.
"""

import argparse
import collections
import functools
import time

import numpy as np
from sbibm_tasks import Task
from scipy import stats

import posterity as po

DRAWS = 4000
HEADER = """| Method | Simulations | C2ST | Each observation | CPU s | Verdicts |
|---|--:|--:|---|--:|---|"""


def log_likelihood(theta, observed):
    forward = observed[0] - 0.25 + np.abs(theta.sum(axis=1)) / np.sqrt(2)
    radius = np.hypot(forward, observed[1] - (theta[:, 1] - theta[:, 0]) / np.sqrt(2))
    density = stats.norm.logpdf(radius, 0.1, 0.01) - np.log(np.pi * radius)
    return np.where(forward > 0, density, -np.inf)


def measure(method, number, simulations):
    task = Task("two_moons")
    problem = task.problem(number)
    if method == "exact":
        likelihood = functools.partial(log_likelihood, observed=problem.observed)
        problem = po.Problem(
            task.prior, task.simulator, problem.observed, batched=True, log_likelihood=likelihood
        )
        simulations = None
    started = time.process_time()
    posterior = po.infer(problem, method, simulations=simulations, seed=number, workers=1)
    draws = posterior.sample(DRAWS)
    seconds = time.process_time() - started
    accuracy = po.checks.c2st(task.reference(number)[:DRAWS], draws, folds=2)
    return accuracy, seconds, posterior.verdict.status


def row(method, observations, simulations):
    results = [measure(method, number, simulations) for number in observations]
    accuracies, seconds, statuses = zip(*results, strict=True)
    verdicts = ", ".join(f"{n} {status}" for status, n in collections.Counter(statuses).items())
    each = ", ".join(f"{accuracy:.2f}" for accuracy in accuracies)
    budget = "likelihood" if method == "exact" else f"{simulations:,}"
    cells = f"`{method}`", budget, f"{np.mean(accuracies):.3f}", each, f"{np.mean(seconds):.1f}"
    return f"| {' | '.join(cells)} | {verdicts} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("methods", nargs="*", default=list(po.methods.CLASS_NAMES))
    parser.add_argument("--simulations", type=int, default=10_000)
    parser.add_argument("--observations", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    print(HEADER)
    for method in arguments.methods:
        print(row(method, arguments.observations, arguments.simulations), flush=True)


if __name__ == "__main__":
    main()
