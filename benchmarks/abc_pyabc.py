"""`abc-smc` beside pyABC on two moons, written as a plain Python function of one θ.

    uv venv benchmarks/.peers/pyabc && uv pip install --python benchmarks/.peers/pyabc pyabc==0.13.1
    python benchmarks/abc_pyabc.py [--simulations N] [--observations 1 2 3]

Both run in one process, timed in CPU seconds without imports; our time includes the checks. pyABC
finishes its last generation, and we then get exactly as many simulations as it spent. Its weighted
particles are smoothed as ours are, so that the C2ST does not judge a kernel density instead.
"""

import argparse
import json
import math
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

PEER = Path(__file__).parent / ".peers" / "pyabc" / "bin" / "python"
SETTINGS = {"default kernel": 500, "local kernel": 250}
DRAWS = 4000


def two_moons(theta, rng):
    angle, radius = rng.uniform(-math.pi / 2, math.pi / 2), rng.normal(0.1, 0.01)
    first = radius * math.cos(angle) + 0.25 - abs(theta[0] + theta[1]) / math.sqrt(2)
    return np.array([first, radius * math.sin(angle) + (theta[1] - theta[0]) / math.sqrt(2)])


def run_pyabc(setting, observed, simulations, seed):
    import pyabc

    np.random.seed(seed)  # noqa: NPY002 (pyABC draws from the global generator)
    rng, calls = np.random.default_rng(seed), []

    def model(parameters):
        calls.append(None)
        return {"x": two_moons([parameters["a"], parameters["b"]], rng)}

    abc = pyabc.ABCSMC(
        model,
        pyabc.Distribution(a=pyabc.RV("uniform", -1, 2), b=pyabc.RV("uniform", -1, 2)),
        pyabc.PNormDistance(p=2),
        population_size=SETTINGS[setting],
        transitions=pyabc.LocalTransition() if setting == "local kernel" else None,
        sampler=pyabc.SingleCoreSampler(),
    )
    started = time.process_time()
    abc.new("sqlite://", {"x": np.array(observed)})
    table, weights = abc.run(max_total_nr_simulations=simulations).get_distribution()
    seconds = time.process_time() - started
    return table[["a", "b"]].to_numpy().tolist(), weights.tolist(), len(calls), seconds


def compare(setting, number, simulations):
    from sbibm_tasks import Task

    import posterity as po
    from posterity.methods.abc.density_estimation import smooth
    from posterity.methods.abc.runs import independent
    from posterity.samplers.particles import WeightedParticles

    task = Task("two_moons")
    observed, reference = task.observation(number), task.reference(number)[:DRAWS]
    request = json.dumps([setting, observed.tolist(), simulations, number])
    answer = subprocess.run([PEER, __file__, "--peer", request], capture_output=True, check=True)
    theta, weights, spent, their_seconds = json.loads(answer.stdout)
    particles = WeightedParticles(independent(task.prior.to_real(theta)), np.log(weights))
    theirs = smooth(particles, task.prior, np.random.default_rng(0))

    problem = po.Problem(task.prior, two_moons, observed)
    po.infer(problem, "abc-smc", simulations=300, workers=1)  # Imports, which neither side pays.
    started = time.process_time()
    ours = po.infer(problem, "abc-smc", simulations=spent, seed=number, workers=1)
    rate = ours.run["counts"]["simulations"] / (time.process_time() - started)
    scores = [po.checks.c2st(reference, each.sample(DRAWS), folds=2) for each in (theirs, ours)]
    print(
        f"| {setting} | {number} | {spent:,} | {spent / their_seconds:,.0f} | {rate:,.0f} "
        f"| {rate * their_seconds / spent:.0f} | {scores[0]:.2f} | {scores[1]:.2f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--simulations", type=int, default=10_000)
    parser.add_argument("--observations", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--peer", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        json.dump(run_pyabc(*json.loads(arguments.peer)), sys.stdout)
        return
    print("| pyABC | Observation | Simulations | pyABC, a second | Ours | Ratio | C2ST | Ours |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for setting in SETTINGS:
        for number in arguments.observations:
            compare(setting, number, arguments.simulations)


if __name__ == "__main__":
    main()
