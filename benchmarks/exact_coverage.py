"""Whether `exact`'s 90% intervals cover the truth, on synthetic data of a published problem.

    python benchmarks/exact_coverage.py [NAME] [--datasets 10] [--simulations N]

Each dataset is simulated at a draw of the prior, so over datasets and parameters nine in ten of a
right posterior's intervals hold that draw. A dataset's parameters are correlated, so the standard
error comes from the scatter between datasets. Parameters that the data say little about cover by
default, so those whose interval is under half of the prior's are also counted apart.
"""

import argparse
import time

import numpy as np
from exact_posteriors import yaml_of

import posterity as po

LEVELS = 0.05, 0.95


def summary(name, rows):
    """Rows are (covered, counted) for each dataset."""
    covered, counted = np.array(rows, float).T
    share = covered.sum() / counted.sum()
    error = np.sqrt(np.sum(np.square(covered - share * counted))) / counted.sum()
    print(f"{name}: {share:.1%} ± {error:.1%} of {counted.sum():.0f} intervals.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problem", nargs="?", default="Zheng")
    parser.add_argument("--datasets", type=int, default=10)
    parser.add_argument("--simulations", type=int)
    options = parser.parse_args()
    problem = po.load(yaml_of(options.problem))
    truths = problem.prior.sample(10 * options.datasets, seed=0)
    datasets = problem.simulate(truths, seed=0)
    solved = np.flatnonzero(np.isfinite(datasets).all(axis=1))[: options.datasets]
    counts = {name: [] for name in ("All", "Informed", "Passed", "Passed and informed")}
    print("| Dataset | Verdict | CPU s | Covered | Informed | Of those, covered |")
    print("|--:|---|--:|--:|--:|--:|")
    for k in solved.tolist():
        start = time.process_time()
        own = problem.observing(datasets[k])
        posterior = po.infer(own, "exact", seed=k, simulations=options.simulations)
        low, high = np.quantile(posterior.sample(4000), LEVELS, axis=0)
        covers = (low <= truths[k]) & (truths[k] <= high)
        marginals = own.prior.marginals.values()
        ends = [each.cdf([a, b]) for each, a, b in zip(marginals, low, high, strict=True)]
        informed = covers[np.diff(ends)[:, 0] < np.ptp(LEVELS) / 2]
        status = posterior.verdict.status
        for name, rows in zip(
            counts, [covers, informed] * (1 + (status == "passed")), strict=False
        ):
            counts[name].append((rows.sum(), len(rows)))
        cells = k, status, f"{time.process_time() - start:.0f}", covers.sum(), len(informed)
        print("|", " | ".join(map(str, (*cells, informed.sum()))), "|", flush=True)
    for name, rows in counts.items():
        if rows:
            summary(name, rows)


if __name__ == "__main__":
    main()
