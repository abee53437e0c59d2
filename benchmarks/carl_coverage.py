"""How often `carl`'s 95% intervals hold the truth, beside the exact likelihood's on the same data.

python benchmarks/carl_coverage.py [--simulations N] [--rows M] [--repeats R] [--seed S]

The data are M draws of N(mu, 1). The prior is U(-3, 3), and each repeat has its own mu from
U(-1.5, 1.5). The classifier is trained once.
"""

import argparse
import time

import numpy as np

import posterity as po


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"simulations": 10_000, "rows": 10, "repeats": 1000, "seed": 0}.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    options = parser.parse_args()
    prior, rng = po.Prior({"mu": po.priors.Uniform(-3, 3)}), np.random.default_rng(options.seed)
    problem = po.Problem(
        prior, lambda mu, rng: rng.normal(mu), np.zeros(options.rows), batched=True, replicates=True
    )
    started = time.process_time()
    trained = po.train(
        problem,
        "carl",
        simulations=options.simulations,
        seed=options.seed,
        missing=False,
        workers=1,
    )
    training = time.process_time() - started
    truths = rng.uniform(-1.5, 1.5, options.repeats)
    data = rng.normal(truths[:, None], 1, (options.repeats, options.rows))
    ours = np.array([trained.model.intervals(x)[0] for x in data])
    each = (time.process_time() - started - training) / options.repeats
    exact = data.mean(axis=1)[:, None] + np.array([-1.96, 1.96]) / np.sqrt(options.rows)
    print(f"Training: {training:.1f} s of CPU; an interval: {1000 * each:.0f} ms")
    print("| Likelihood | Coverage | Mean width |\n|---|--:|--:|")
    for name, (low, high) in {"`carl`": ours.T, "exact": exact.T}.items():
        coverage = np.mean((low <= truths) & (truths <= high))
        print(f"| {name} | {coverage:.1%} | {np.mean(high - low):.3f} |")


if __name__ == "__main__":
    main()
