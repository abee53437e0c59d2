"""The solver by itself: size, threads, memory, and Gillespie's method beside libRoadRunner.

    python benchmarks/solver.py [size] [threads] [memory] [gillespie]

The ODE model is a synthetic phosphorylation cascade of any length. Times are CPU time, except for
the threads. `gillespie` needs $POSTERITY_SUITES, and for the peer the environment that
likelihoods.py describes.
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from posterity.formulas.expressions import ONE, ZERO, symbol
from posterity.kinetics.design import Design, Experiment, Output, Period, Reading
from posterity.kinetics.model import Model
from posterity.kinetics.sbml import read_sbml
from posterity.kinetics.solver import Solver

HERE = Path(__file__).resolve().parent
SUITES = Path(os.environ.get("POSTERITY_SUITES", HERE.parents[1] / "shared/suites"))
PEER = HERE / ".peers/amici/bin/python"
STOCHASTIC_CASES = {
    "00001": "birth and death",
    "00030": "dimerisation",
    "00005": "10,000 molecules",
}
ROADRUNNER = """
import sys, time, roadrunner
model = roadrunner.RoadRunner(sys.argv[1])
model.integrator = "gillespie"
model.integrator.variable_step_size = False
start, runs = time.process_time(), 0
while time.process_time() - start < 1:
    model.reset()
    model.simulate(0, 50, 51)
    runs += 1
print(runs / (time.process_time() - start))
"""


def time_course(model, inputs, observed, times, dynamics="deterministic"):
    readings = [Reading(0, moment, 0) for moment in times]
    design = Design(inputs, [Experiment([Period(0.0)])], [Output(observed)], readings)
    return Solver.build(model, design, dynamics)


def cascade(n):
    """A tree of kinases, each switched on by its parent; the last one inhibits the first."""
    on, off, half = map(symbol, ("on", "off", "half"))
    states = [symbol(f"x{k}") for k in range(n)]
    drivers = [1 / (1 + states[-1]), *(states[k // 2] for k in range(n - 1))]
    rates = {
        x.name: (on * driver * (1 - x) - off * x / (half + x)) * 10.0 ** (k % 4 - 1)
        for k, (x, driver) in enumerate(zip(states, drivers, strict=True))
    }
    initial = dict.fromkeys(rates, ZERO) | dict.fromkeys(("on", "off", "half"), ONE)
    model = Model(initial, rates=rates)
    return time_course(model, ["on", "off", "half"], [sum(states)], np.arange(1.0, 11))


def draws(n):
    return np.random.default_rng(0).lognormal(0, 0.5, (n, 3))


def seconds(action, *arguments, clock=time.process_time, **options):
    start = clock()
    action(*arguments, **options)
    return clock() - start


def size():
    print("| States | Build and compile, s | Solves a second |\n|--:|--:|--:|")
    for n in (5, 50, 500, 5000):
        start = time.process_time()
        solver = cascade(n)
        solver.run(draws(0))
        loaded, rows = time.process_time() - start, max(100_000 // n, 64)
        print(
            f"| {n} | {loaded:.2f} | {rows / seconds(solver.run, draws(rows)):,.0f} |", flush=True
        )


def threads():
    solver, inputs = cascade(10), draws(40_000)
    one, two = (
        min(seconds(solver.run, inputs, threads=k, clock=time.perf_counter) for _ in range(5))
        for k in (1, 2)
    )
    print(f"two threads: {one / two:.2f} times one")


def memory():
    for n in (10_000, 100_000, 1_000_000):
        solver, inputs = cascade(3), draws(n)
        solver.run(inputs[:0])
        tracemalloc.start()
        values, status = solver.run(inputs)
        beyond = tracemalloc.get_traced_memory()[1] - values.nbytes - status.nbytes
        tracemalloc.stop()
        print(f"{n:,} rows: {beyond / 1e6:.1f} MB beyond the output")


def gillespie():
    print("| Case | Jumps a run | Runs a second | libRoadRunner | Ratio |\n|---|--:|--:|--:|--:|")
    for case, title in STOCHASTIC_CASES.items():
        path = SUITES / f"sbml-cases/stochastic/{case}/{case}-sbml-l3v2.xml"
        model = read_sbml(path)
        solver = time_course(model, [], list(model.species), np.arange(51.0), "stochastic")
        jumps = solver.steps(np.zeros((32, 0))).mean()
        n = int(3e7 / jumps)
        ours = n / seconds(solver.run, np.zeros((n, 0)), seeds=np.arange(n))
        peer = np.nan
        if PEER.exists():
            peer = float(subprocess.check_output([PEER, "-c", ROADRUNNER, path]))
        print(f"| {title} | {jumps:,.0f} | {ours:,.0f} | {peer:,.0f} | {ours / peer:.1f} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (size, threads, memory, gillespie)}
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["POSTERITY_CACHE"] = empty_cache
        for name in sys.argv[1:] or parts:
            parts[name]()
