"""Posteriors of the trial tasks from the simulator alone, against those of their likelihoods.

    taskset -c 0 python benchmarks/trials.py infer race response_times [--seeds 3] [--unbatched]
    taskset -c 0 python benchmarks/trials.py train race response_times [--subjects 20]

`infer` has a new observation and a fresh process for each seed. `train` answers subjects from all
over the prior, of whom every other one has from half to all of the trials, and with covariates only
two of the conditions. CPU time includes compiling and the checks, but not imports.
"""

import argparse
import multiprocessing
import resource
import time
from collections import Counter

import numpy as np
from trial_tasks import TASKS, grade

import posterity as po


def timed(function, *arguments, **options):
    began = time.process_time()
    return function(*arguments, **options), time.process_time() - began


def gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def infer(name, seed, batched, simulations):
    import posterity.methods.snle  # noqa: F401  Imports are not timed.

    task = TASKS[name]
    problem = task.problem(seed, batched)
    posterior, seconds = timed(po.infer, problem, seed=seed, workers=1, simulations=simulations)
    memory, spent = gigabytes(), posterior.run["counts"]["simulations"]
    found, shift, width = grade(posterior.sample(4000), task.reference(problem))
    print(
        f"| {name} | {seed} | {found} | {posterior.verdict.status} | {np.abs(shift).max():.2f} | "
        f"{width.min():.2f} to {width.max():.2f} | {spent:,} | {seconds:.0f} | {memory:.2f} |",
        flush=True,
    )


def new_subject(task, index):
    rng = np.random.default_rng(index)
    trials = rng.integers(task.trials // 2, task.trials) if index % 2 else task.trials
    covariates = None if task.design is None else task.design(trials, rng)
    if index % 2 and covariates is not None and len(levels := np.unique(covariates)) < 10:
        covariates = covariates[np.isin(covariates[:, 0], rng.choice(levels, 2, replace=False))]
    theta = task.prior.sample(1, seed=100 + index)[0]
    return task.problem(index, theta=theta, trials=trials, covariates=covariates)


def train(name, subjects, simulations):
    task, rows = TASKS[name], []
    trained, seconds = timed(po.train, task.problem(0), "nle", workers=1, simulations=simulations)
    for index in range(subjects):
        problem = new_subject(task, index)
        posterior, each = timed(trained.posterior, problem.observed, covariates=problem.covariates)
        found, shift, width = grade(posterior.sample(4000), task.reference(problem))
        rows.append((f"{found} and {posterior.verdict.status}", shift, width, each))
    outcomes, shifts, widths, times = zip(*rows, strict=True)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes).most_common())
    print(
        f"| {name} | {trained.run['counts']['simulations']:,} | {seconds:.0f} | "
        f"{trained.verdict.status} | {counts} | {np.abs(shifts).max():.2f} | "
        f"{np.min(widths):.2f} to {np.max(widths):.2f} | {np.median(times):.1f} |",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["infer", "train"])
    parser.add_argument("tasks", nargs="+", choices=list(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--subjects", type=int, default=20)
    parser.add_argument("--simulations", type=int)
    parser.add_argument("--unbatched", action="store_true")
    args = parser.parse_args()
    jobs = [(train, (name, args.subjects, args.simulations)) for name in args.tasks]
    if args.command == "infer":
        jobs = [
            (infer, (name, seed, not args.unbatched, args.simulations))
            for name in args.tasks
            for seed in range(args.seeds)
        ]
    for function, arguments in jobs:
        process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
        process.start()
        process.join()
