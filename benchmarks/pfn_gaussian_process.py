"""How much of the gap from the prior predictive to the exact Gaussian process a `pfn` closes.

python benchmarks/pfn_gaussian_process.py [--datasets N] [--features D] [--seed S]

The held-out log loss is the mean over 2,000 fresh datasets, each with a context of 1 to 50 points
and 10 queries.
"""

import argparse
import time

import numpy as np
from scipy import stats

from posterity.methods.pfn import GaussianProcessTasks, train_predictor

QUERIES = 10


def log_losses(predictor, tasks, datasets, rng):
    """A row for each dataset: the context's size, then the prior's, the exact and our log loss."""
    rows = []
    for size in rng.integers(1, predictor.context + 1, datasets):
        inputs, outputs = tasks(size + QUERIES, rng)
        covariance, truth = tasks.covariance(inputs), outputs[size:]
        gain = np.linalg.solve(covariance[:size, :size], covariance[:size, size:]).T
        variance = np.diag(covariance[size:, size:] - gain @ covariance[:size, size:])
        prior = stats.norm.logpdf(truth, 0, np.sqrt(covariance[0, 0]))
        exact = stats.norm.logpdf(truth, gain @ outputs[:size], np.sqrt(variance))
        ours = predictor.predict(inputs[:size], outputs[:size], inputs[size:]).log_prob(truth)
        rows.append([size, -prior.mean(), -exact.mean(), -ours.mean()])
    return np.array(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int)
    parser.add_argument("--features", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    tasks = GaussianProcessTasks(arguments.features)
    options = {"datasets": arguments.datasets} if arguments.datasets else {}
    wall, cpu = time.perf_counter(), time.process_time()
    predictor = train_predictor(tasks, seed=arguments.seed, **options)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"Training: {wall:.0f} s, {cpu:.0f} s of CPU")
    rows = log_losses(predictor, tasks, 2000, np.random.default_rng(1000 + arguments.seed))
    print("| Context | Prior | Exact | pfn | Gap closed |\n|---|--:|--:|--:|--:|")
    for low, high in ((1, 50), (1, 5), (6, 20), (21, 50)):
        prior, exact, ours = rows[(low <= rows[:, 0]) & (rows[:, 0] <= high), 1:].mean(axis=0)
        closed = (prior - ours) / (prior - exact)
        print(f"| {low} to {high} | {prior:.3f} | {exact:.3f} | {ours:.3f} | {closed:.1%} |")


if __name__ == "__main__":
    main()
