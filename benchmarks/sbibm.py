"""Accuracy for a given number of simulations on the ten sbibm tasks, beside the published figures.

    python benchmarks/sbibm.py auto npe [--tasks ...] [--observations 3 4 5] [--simulations N]

Prints a Markdown table for each method. C2ST is the paper's: 10,000 draws a side and its
perceptron, on the first of five folds; 0.5 is perfect. The published figures are means over ten
observations. Time is the CPU time of `infer` on one worker, with its checks and its compiling.
The method "train" is `po.train` at its defaults: once for each task, and timed without its answers.
Observations 1 and 2 were used for tuning, so report the others.
"""

import argparse
import csv
import time

import numpy as np
from sbibm_tasks import FOLDER, NAMES, Task

import posterity as po

HEADER = """| Task | C2ST | Best published | Published NPE | CPU s | Answered by | Verdicts |
|---|--:|--:|--:|--:|---|---|"""


def published(simulations):
    with open(FOLDER / "published.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if int(row["budget"]) == simulations]
    return {row["task"]: (float(row["best_c2st"]), float(row["npe_c2st"])) for row in rows}


def measure(method, task, number, arguments):
    started = time.process_time()
    posterior = po.infer(
        task.problem(number), method, simulations=arguments.simulations, seed=number, workers=1
    )
    draws = posterior.sample(arguments.draws)
    return judged(posterior, draws, time.process_time() - started, task, number, arguments)


def measure_trained(task, arguments):
    started = time.process_time()
    trained = po.train(task.problem(1), simulations=arguments.simulations, workers=1)
    seconds, results, waits = time.process_time() - started, [], []
    for number in arguments.observations:
        started = time.process_time()
        posterior = trained.posterior(task.observation(number))
        draws = posterior.sample(arguments.draws)
        waits.append(time.process_time() - started)
        accuracy, _, method, status = judged(posterior, draws, 0, task, number, arguments)
        source = "emulated" if any(f.check == "emulator" for f in trained.findings) else method
        results.append((accuracy, seconds, f"{source} in {waits[-1]:.2f} s", status))
    return results


def judged(posterior, draws, seconds, task, number, arguments):
    reference = task.reference(number)[: arguments.draws]
    accuracy = po.checks.c2st(reference, draws, classifier=arguments.classifier, folds=1)
    return accuracy, seconds, posterior.method, posterior.verdict.status


def line(name, figures, *words):
    *accuracies, seconds = figures
    cells = [name, *(f"{accuracy:.3f}" for accuracy in accuracies), f"{seconds:.0f}", *words]
    return f"| {' | '.join(cells)} |"


def table(method, arguments):
    print(
        f"`{method}`, {arguments.simulations:,} simulations, observations {arguments.observations}"
    )
    print(f"\n{HEADER}")
    others, rows = published(arguments.simulations), []
    for name in arguments.tasks:
        if method == "train":
            results = measure_trained(Task(name), arguments)
        else:
            results = [measure(method, Task(name), k, arguments) for k in arguments.observations]
        accuracies, seconds, methods, statuses = zip(*results, strict=True)
        rows.append([np.mean(accuracies), *others.get(name, (np.nan, np.nan)), np.mean(seconds)])
        print(line(name, rows[-1], ", ".join(methods), ", ".join(statuses)), flush=True)
    print(line("**mean**", np.mean(rows, axis=0), "", ""), end="\n\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("methods", nargs="*", default=["auto", "npe"])
    parser.add_argument("--tasks", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--observations", type=int, nargs="+", default=[3, 4, 5])
    parser.add_argument("--simulations", type=int, default=10_000)
    parser.add_argument("--classifier", choices=["mlp", "forest"], default="mlp")
    parser.add_argument("--draws", type=int, default=10_000)
    arguments = parser.parse_args()
    for method in arguments.methods:
        table(method, arguments)


if __name__ == "__main__":
    main()
