"""What the runner adds to each simulation, and how well it fills a cluster.

python benchmarks/runner.py overhead
python benchmarks/runner.py cluster [--workers 16]
python benchmarks/runner.py scale [--simulations 10000000]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext

import numpy as np

import posterity as po
from posterity.simulation import Runner, Store

PRIOR = po.Prior({"a": po.priors.Normal(0, 1), "b": po.priors.Normal(0, 1)})
SLEEP = 0.05


def noisy(theta, rng):
    return theta + rng.standard_normal(theta.shape)


def sleepy(theta, rng):
    time.sleep(SLEEP)
    return theta


def best_seconds(function, clock, repeats=3):
    times = []
    for _ in range(repeats):
        started = clock()
        function()
        times.append(clock() - started)
    return min(times)


def overhead(arguments):
    """Microseconds a simulation, prior draws included, less those of a bare loop."""
    clock = time.process_time if arguments.cpu else time.perf_counter
    for batched, n in ((False, 200_000), (True, 2_000_000)):
        problem = po.Problem(PRIOR, noisy, [0, 0], batched=batched)
        theta, rng = PRIOR.sample(n), np.random.default_rng(0)
        calls = np.split(theta, n // problem.batch_size) if batched else list(theta)

        def bare_loop(calls=calls, rng=rng):
            for each in calls:
                noisy(each, rng)

        bare = best_seconds(bare_loop, clock)
        for workers, stored in ((1, False), (1, True), (None, False), (None, True)):
            if arguments.cpu and workers is None:
                continue

            def run(problem=problem, n=n, workers=workers, stored=stored):
                with tempfile.TemporaryDirectory() as folder:
                    keeping = Store(folder, problem) if stored else nullcontext()
                    with keeping as store:
                        Runner(problem, workers=workers, store=store).from_prior(n)

            added = (best_seconds(run, clock) - bare) / n * 1e6
            print(f"{batched=}, {workers=}, {stored=}: {added:.2f} µs", flush=True)


def cluster(arguments):
    """The share of the ideal rate, once each worker has loaded the simulator."""
    from distributed import Client, LocalCluster

    workers, n = arguments.workers, 300 * arguments.workers
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    problem = po.Problem(PRIOR, sleepy, [0, 0])

    def measure(kind, **where):
        for label in ("with start-up", "again"):
            started = time.perf_counter()
            Runner(problem, **where).from_prior(n)
            share = n * SLEEP / workers / (time.perf_counter() - started)
            print(f"{workers} {kind} workers, {n:,} simulations, {label}: {share:.1%}", flush=True)

    measure("local", workers=workers)
    with (
        LocalCluster(n_workers=workers, memory_limit=0, **options) as local,
        Client(local) as client,
    ):
        measure("Dask", client=client)


def scale(arguments):
    """Time and memory of `train`, each size in a process of its own."""
    for n in (arguments.simulations // 10, arguments.simulations):
        subprocess.run([sys.executable, __file__, "train", f"--simulations={n}"], check=True)


def train(arguments):
    """Ten noisy copies of each of two parameters, so that the posterior's sd is known."""

    def simulator(theta, rng):
        return noisy(np.tile(theta, 10), rng)

    problem = po.Problem(PRIOR, simulator, np.ones(20), batched=True)
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        trained = po.train(problem, simulations=arguments.simulations, out=f"{folder}/file")
    usage = resource.getrusage(resource.RUSAGE_SELF)
    sd = trained.sample(problem.observed, 20_000).std(axis=0).mean()
    print(
        f"{arguments.simulations:,} simulations: {time.perf_counter() - started:.0f} s, "
        f"{usage.ru_utime + usage.ru_stime:.0f} CPU s and {usage.ru_maxrss / 2**20:.2f} GiB in the "
        f"main process, sd {sd:.4f} (exact {11**-0.5:.4f}), {trained.verdict.status}"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (overhead, cluster, scale, train)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--workers", type=int, default=16)
    parser.add_argument("--simulations", type=int, default=10_000_000)
    parser.add_argument("--cpu", action="store_true", help="CPU time, for one worker only")
    parsed = parser.parse_args()
    parts[parsed.part](parsed)
