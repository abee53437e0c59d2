"""The error and the cost of gradients on the published PEtab problems.

    python benchmarks/gradients.py [NAME ...] [--peers]

The error is that of `problem.gradient` at the default tolerances, on the parameter scale, from
central differences of solves at rtol 1e-11, as a share of their norm: the worst of four vectors
near the nominal one. Past 150 parameters, the differences are along 16 random directions.
Costs are in likelihoods, from CPU times on one thread in batches there.

With --peers, AMICI's forward and adjoint gradients are timed on the same vectors. likelihoods.py
says how to install it.
"""

import argparse
import time

import numpy as np
from likelihoods import BATCH, HERE, SUITE, parameter_sets, peer_rates
from scipy import stats

import posterity as po

STEP = 1e-5
MOST_AXES, DIRECTIONS = 150, 16


def error(path, problem, theta):
    prior, tight = problem.prior, po.load(path, rtol=1e-11, atol=1e-15)
    z = prior.to_scale(theta)
    directions = np.eye(prior.dim)
    if prior.dim > MOST_AXES:
        directions = stats.ortho_group.rvs(prior.dim, random_state=0)[:DIRECTIONS]
    steps = STEP * np.where(np.array(prior.scales) == "lin", np.abs(z), 1)[:, None] * directions
    up, down = (prior.from_scale(z[:, None] + sign * steps) for sign in (1, -1))
    expected = tight.log_likelihood(up) - tight.log_likelihood(down)
    found = np.einsum("nij,nj->ni", up - down, problem.gradient(theta))
    return np.max(np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1))


def vectors_with_a_likelihood(problem):
    """An added 0.05 can make a small parameter negative. If it always does, take 5% instead."""
    factors = np.exp(np.random.default_rng(0).normal(0, 0.05, (64, problem.prior.dim)))
    for theta in (parameter_sets(problem)["near"][:64], problem.nominal * factors):
        if (is_solved := np.isfinite(problem.log_likelihood(theta))).any():
            return theta[is_solved]
    raise RuntimeError("no vector near the nominal one has a likelihood")


def seconds_each(function, theta, seconds):
    function(theta[:1])
    times, n = [], 16
    while len(times) < 3 and n * sum(times) < 10:
        start = time.process_time()
        function(theta[:n])
        times.append((time.process_time() - start) / n)
        n = int(np.clip(seconds / times[0], 16, len(theta)))
    return min(times)


def beside_amici(path, problem, theta, ours):
    """How many times longer its better mode takes."""
    folder = HERE / ".peers" / "models-with-sensitivities" / path.stem
    modes = peer_rates("gradients_amici.py", (path, folder), {"near": theta}, 100)
    solved = {}
    for mode, run in modes.items():
        values = problem.log_likelihood(theta[: len(run["values"])])
        if np.isclose(values, run["values"], rtol=1e-3, atol=0.05).mean() > 0.5:
            solved[mode] = run["seconds"]
    mode = min(solved, key=solved.get)
    print(f"| AMICI, {mode}: {1e3 * solved[mode]:.2f} ms for our {1e3 * ours:.3f} ms |", flush=True)
    return solved[mode] / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="how the problems' names start")
    parser.add_argument("--seconds", type=float, default=0.3, help="about, for each timing")
    parser.add_argument("--vectors", type=int, default=4, help="for the error")
    parser.add_argument("--peers", action="store_true", help="run AMICI too")
    options = parser.parse_args()
    costs, ratios = [], []
    print("| Problem | Parameters | In the ODE | Error | Gradient | Sensitivities |")
    print("|---|--:|--:|--:|--:|--:|")
    for path in sorted(SUITE.glob("*/*.yaml")):
        if not path.name.startswith(tuple(options.names) or ""):
            continue
        problem = po.load(path)
        theta = np.resize(vectors_with_a_likelihood(problem), (BATCH, problem.prior.dim))
        one, gradient, sensitivities = (
            seconds_each(function, theta, options.seconds)
            for function in (
                lambda rows, p=problem: p.log_likelihood(rows, workers=1),
                lambda rows, p=problem: p.gradient(rows, workers=1),
                problem.sensitivities,
            )
        )
        costs.append(gradient / one)
        moving = max(
            np.sum(solver.sparsity.colours < solver.sparsity.moving)
            for solver in problem.simulator.solvers
        )
        worst = error(path, problem, theta[: options.vectors])
        cells = f"{problem.prior.dim} | {moving} | {worst:.0e} | {gradient / one:.1f}"
        print(f"| {path.name.split('_')[0]} | {cells} | {sensitivities / one:.0f} |", flush=True)
        if options.peers:
            ratios.append(beside_amici(path, problem, theta, gradient))
    if ratios:
        print(
            f"Times faster than AMICI: {np.round(ratios)}, {stats.gmean(ratios):.0f} in the mean."
        )
    mean = stats.gmean(costs)
    print(
        f"Likelihoods for a gradient: {mean:.1f} in the geometric mean, {max(costs):.1f} at worst."
    )


if __name__ == "__main__":
    main()
