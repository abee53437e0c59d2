"""Populations against their known posteriors, at the defaults.

    python benchmarks/populations.py normal [--routes compiled log_density simulator]
    python benchmarks/populations.py race
    python benchmarks/populations.py many --groups 1000

`Tails` is the posterior's mass beyond the true 2.5% and 97.5% points of the spread.
"""

import argparse
import resource
import time

import numpy as np
from population_tasks import (
    ROUTES,
    NormalHierarchy,
    differences,
    race_population,
    saturable,
    saturable_table,
)

import posterity as po

DATA = {"weak": (2, 1.0), "strong": (10, 0.1)}
"""The rows of a group, and their noise."""


def run(problem, seed):
    start = time.process_time()
    posterior = po.infer(problem, seed=seed, workers=1)
    for finding in posterior.verdict.findings:
        if finding.is_fault:
            print("   ", finding.message)
    return posterior, time.process_time() - start


def compared(draws, reference, size):
    """Of the population, and then of the groups: the largest shift, and the range of the widths."""
    shifts, widths = differences(draws, reference)
    return [
        f"{np.abs(shifts[part]).max():.2f} | {widths[part].min():.2f}–{widths[part].max():.2f}"
        for part in (slice(size), slice(size, None))
    ]


def normal(options):
    print(
        "| Route | Groups | Data | Verdict | CPU s | Shift | Widths | Groups' shift ",
        end="",
    )
    print("| Widths | Tails | Error of log evidence |\n|---|--:|---|---" + "|--:" * 7 + "|")
    for route in options.routes:
        for groups in options.groups:
            for name, (rows, noise) in DATA.items():
                task = NormalHierarchy(groups, rows, noise, options.seed)
                posterior, seconds = run(task.problem(route), options.seed)
                draws, (reference, evidence) = posterior.sample(4000), task.reference()
                low, high = np.quantile(reference[:, 1], [0.025, 0.975])
                cells = [route, groups, name, posterior.verdict.status, f"{seconds:.0f}"]
                cells += compared(draws, reference, 2)
                cells.append(f"{np.mean(draws[:, 1] < low):.1%}, {np.mean(draws[:, 1] > high):.1%}")
                found = posterior.log_evidence
                cells.append("" if found is None else f"{found - evidence:.2f}")
                print("|", " | ".join(map(str, cells)), "|", flush=True)


def race(options):
    reference, seconds = run(race_population(True, options.seed), options.seed)
    print(f"With the likelihood: {reference.verdict.status}, {seconds:.0f} CPU s.", flush=True)
    posterior, seconds = run(race_population(False, options.seed), options.seed)
    print(f"From the simulator: {seconds:.0f} CPU s, {posterior.run['counts']}.")
    print(posterior.verdict)
    draws, truth = posterior.sample(4000), reference.sample(4000)
    for part, cells in zip(("Population", "Subjects"), compared(draws, truth, 8), strict=True):
        print(f"{part}, largest shift and range of widths: {cells}")
    shifts, widths = differences(draws, truth)
    for k in np.argsort(-np.abs(shifts))[:5]:
        print(f"{posterior.names[k]}: {shifts[k]:+.2f} sds, {widths[k]:.2f} times as wide")


def many(options):
    table, start = saturable_table(max(options.groups)), time.process_time()
    posterior, _ = run(saturable(table), options.seed)
    print(posterior.population.summary(), posterior.verdict, sep="\n")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"From the table: {time.process_time() - start:.0f} CPU s, {peak:.2f} GB.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=["normal", "race", "many"])
    parser.add_argument("--routes", nargs="+", choices=ROUTES, default=ROUTES)
    parser.add_argument("--groups", nargs="+", type=int, default=[5, 30, 300])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    {"normal": normal, "race": race, "many": many}[options.task](options)


if __name__ == "__main__":
    main()
