"""What is gained by leaving the log score? One density and mapping, trained by each score in turn.

    python benchmarks/scores.py [--tasks ...] [--scores ...] [--pairs ...] [--seeds 3]

Every fit is judged on the same clean test pairs: by its log score and marginal CRPS, and by how
often its central 90% intervals hold the truth. Tables give the mean and standard deviation over
seeds; a seed sets both the training pairs and the fit.
"""

import argparse
import time

import numpy as np
from sbibm_tasks import SUITES, Task

import posterity as po

TASKS = ("two_moons", "two_moons+outliers", "slcp", "perelson")
SCORES = ("log", "power", "quadratic", "crps", "energy", "hyvarinen")
TEST_PAIRS = 1000
OUTLIERS = 0.05


def source(name):
    """The prior, and a function from a count and a seed to pairs."""
    if name != "perelson":
        task = Task(name.removesuffix("+outliers"))
        return task.prior, task.pairs
    problem = po.load(next((SUITES / "petab-benchmark").glob("Perelson*/Perelson*.yaml")))

    def pairs(count, seed):
        theta = problem.prior.sample(count, seed)
        return theta, problem.simulate(theta, seed, workers=1)

    return problem.prior, pairs


def judged(fitted, theta, x):
    """The log score in the prior's standard normal coordinates, the CRPS and the coverage."""
    log_score = np.mean(fitted.prior.log_jacobian(theta) - fitted.log_prob(theta, x))
    ranks = (fitted.sample(x, 99) < theta[:, None]).sum(axis=1)
    return log_score, fitted.score(theta, x, "crps"), 100 * np.mean((ranks >= 5) & (ranks < 95))


def study(name, arguments):
    prior, pairs = source(name)
    theta, x = pairs(TEST_PAIRS, 1000)
    test = [values[np.isfinite(x).all(axis=1)] for values in (theta, x)]
    for count in arguments.pairs:
        for score in arguments.scores:
            results = []
            for seed in range(arguments.seeds):
                theta, x = pairs(count, seed)
                if name.endswith("+outliers"):
                    wrong = round(OUTLIERS * count)
                    theta[:wrong] = prior.sample(wrong, 2000 + seed)
                began = time.process_time()
                fitted = po.Estimator(arguments.density, score=score).fit(theta, x, prior, seed)
                results.append((time.process_time() - began, *judged(fitted, *test)))
            seconds, *figures = np.transpose(results)
            cells = [
                f"{values.mean():.{digits}f} ± {values.std(ddof=1):.{digits}f}"
                for values, digits in zip(figures, (2, 3, 1), strict=True)
            ]
            row = [name, f"{count:,}", score, *cells, f"{np.median(seconds):.1f}"]
            print(f"| {' | '.join(row)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--scores", nargs="+", default=SCORES)
    parser.add_argument("--pairs", nargs="+", type=int, default=(1000, 10_000))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--density", default="mixture")
    arguments = parser.parse_args()
    print("| Task | Pairs | Trained by | Log score | CRPS | 90% coverage | CPU s |")
    print("|---|--:|---|--:|--:|--:|--:|")
    for name in arguments.tasks:
        study(name, arguments)


if __name__ == "__main__":
    main()
