"""What the checks cost, and what they say of `npe`.

    python benchmarks/calibration.py speed [--peer]    1,000 cases of 1,000 draws on two moons
    python benchmarks/calibration.py verdicts [TASK ...]   npe at 10,000 simulations, on sbibm tasks
    python benchmarks/calibration.py omitted           the omitted variable of Zhao et al. (2021)

Times are CPU seconds. `speed` runs in a fresh process on one core, compiling included. The peer:

    python -m venv benchmarks/.peers/sbi && benchmarks/.peers/sbi/bin/pip install sbi
"""

import argparse
import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sbibm_tasks import Task
from scipy import stats

import posterity as po

HERE = Path(__file__).resolve().parent
TASKS = ("two_moons", "gaussian_linear", "gaussian_mixture", "slcp", "sir", "bernoulli_glm")


def on_one_core(*command):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    subprocess.run(command, check=True, cwd=command[-1])


def speed(peer):
    task = Task("two_moons")
    with tempfile.TemporaryDirectory() as folder:
        theta, x = task.pairs(11_000, 0)
        np.savez(f"{folder}/pairs.npz", theta=theta, x=x)
        fitted = po.Estimator().fit(theta[1000:], x[1000:], prior=task.prior)
        fitted.save(f"{folder}/estimator")
        on_one_core(sys.executable, HERE / "calibration.py", "timed", folder)
        if peer:
            on_one_core(HERE / ".peers/sbi/bin/python", HERE / "calibration_sbi.py", folder)


def timed(folder):
    fitted, pairs = po.load_estimator(f"{folder}/estimator"), np.load(f"{folder}/pairs.npz")
    start = time.process_time()
    verdict = po.check(fitted, pairs=(pairs["theta"][:1000], pairs["x"][:1000]), draws=1000)
    seconds, peak = time.process_time() - start, peak_gigabytes()
    print(f"Posterity: {seconds:.1f} s, {peak:.2f} GB, {verdict.status}")


def peak_gigabytes():
    """Of this program alone: `ru_maxrss` would count the parent that it was forked from."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e6


def verdicts(names):
    print("| Task | Observations passed, of 5 | Fit, s | Checks, s | Report, s |")
    print("|---|--:|--:|--:|--:|")
    for task in map(Task, names or TASKS):
        start = time.process_time()
        fitted = po.Estimator().fit(*task.pairs(10_000, 0), prior=task.prior)
        fit = time.process_time() - start
        problem = task.problem(1)
        first = po.check(fitted, problem, workers=1)
        checks = time.process_time() - start - fit
        with tempfile.TemporaryDirectory() as folder:
            posterior = dataclasses.replace(fitted.posterior(problem.x_observed), verdict=first)
            po.report.write_report(f"{folder}/report.html", posterior, problem)
        report = time.process_time() - start - fit - checks
        found = [
            first,
            *(po.check(fitted, task.problem(k), seed=k, workers=1) for k in range(2, 6)),
        ]
        passed = sum(verdict.status == "passed" for verdict in found)
        print(f"| {task.name} | {passed} | {fit:.1f} | {checks:.1f} | {report:.1f} |", flush=True)
        for verdict in found:
            if verdict.status != "passed":
                print(f"  {task.name}: {verdict.reasons}", file=sys.stderr)


def omitted():
    def pairs(n, seed):
        rng = np.random.default_rng(seed)
        x = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], n)
        return x.sum(axis=1, keepdims=True) + rng.standard_normal((n, 1)), x

    def estimate(x, n, rng):
        return rng.normal(1.8 * x[0], 1.36**0.5, n)

    theta, x = pairs(4000, 0)
    pit = po.checks.pit_values(estimate, theta, x)[:, 0]
    local = po.checks.local_calibration(pit, x)
    print(f"pooled PIT: p = {stats.kstest(pit, 'uniform').pvalue:.2f}")
    print(f"global test: p = {local.global_test[1]:.3f}")
    print("at (1, 0) and (−1, 0):", local.diagnose([[1, 0], [-1, 0]]))
    repaired = po.checks.recalibrate(estimate, theta, x)
    theta, x = pairs(10_000, 1)
    losses = {
        "truth": stats.norm.logpdf(theta[:, 0], x.sum(axis=1)),
        "estimate": stats.norm.logpdf(theta[:, 0], 1.8 * x[:, 0], 1.36**0.5),
        "recalibrated": repaired.log_prob(theta, x),
    }
    print("held-out log loss:", *(f"{name} {-each.mean():.3f}" for name, each in losses.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["speed", "verdicts", "omitted", "timed"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--peer", action="store_true")
    arguments = parser.parse_args()
    {
        "speed": lambda: speed(arguments.peer),
        "verdicts": lambda: verdicts(arguments.names),
        "omitted": omitted,
        "timed": lambda: timed(*arguments.names),
    }[arguments.what]()


if __name__ == "__main__":
    main()
