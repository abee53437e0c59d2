"""CPU time and memory to fit each density, draw from it and evaluate it.

    taskset -c 0 python benchmarks/estimators.py [--densities ...] [--sizes 1000x2 ...]

A size is pairs x parameters. Each fit runs in a fresh process, so its time includes compiling.
Draws and log densities are timed for one dataset, after a first call has compiled them.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import posterity as po

SIZES = ("1000x2", "1000x30", "10000x5", "100000x2", "100000x30")
POINTS = 4096


def pairs(count, dim, seed):
    """A curved model with noise that depends on θ, so that no linear start can solve it."""
    rng = np.random.default_rng(seed)
    theta = rng.standard_normal((count, dim))
    noise = 0.3 * np.exp(0.3 * theta) * rng.standard_normal(theta.shape)
    return theta, theta + np.sin(2 * np.roll(theta, 1, axis=1)) + noise


def timed(function):
    began = time.process_time()
    result = function()
    return time.process_time() - began, result


def microseconds(function):
    function()
    return f"{1e6 * timed(function)[0] / POINTS:.1f}"


def measure(density, count, dim, max_steps):
    prior = po.Prior({f"theta{index}": po.priors.Normal(0, 1) for index in range(dim)})
    estimator = po.Estimator(density, training=po.estimators.Training(max_steps=max_steps))
    theta, x = pairs(count, dim, 0)
    seconds, fitted = timed(lambda: estimator.fit(theta, x, prior))
    theta, x = pairs(POINTS, dim, 1)
    draw, log_prob, log_score = microseconds(lambda: fitted.sample(x[0], POINTS)), "", ""
    if estimator.density.has_log_prob:
        log_prob = microseconds(lambda: fitted.log_prob(theta, x[0]))
        log_score = f"{fitted.score(theta[:1024], x[:1024]):.2f}"
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    steps = f"{fitted.history.steps[-1]:,}"
    return [f"{seconds:.1f}", steps, draw, log_prob, f"{megabytes:.0f}", log_score]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--densities", nargs="+", default=po.estimators.densities.Density.names())
    parser.add_argument("--sizes", nargs="+", default=SIZES)
    parser.add_argument("--max-steps", type=int, help="cut each fit short, for a quick look")
    arguments = parser.parse_args()
    print("| Pairs | d | Density | Fit, s | Steps | Draw, µs | log_prob, µs | MB | Log score |")
    print("|--:|--:|---|--:|--:|--:|--:|--:|--:|")
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, mp_context=spawn, max_tasks_per_child=1) as pool:
        for size in arguments.sizes:
            count, dim = map(int, size.split("x"))
            for density in arguments.densities:
                cells = pool.submit(measure, density, count, dim, arguments.max_steps).result()
                print(f"| {count:,} | {dim} | {density} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
