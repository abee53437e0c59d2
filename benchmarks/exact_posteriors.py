"""`posterity infer`, on published PEtab problems.

    python benchmarks/exact_posteriors.py                       Boehm, Perelson and Bruno; 2 seeds
    python benchmarks/exact_posteriors.py Crauste --seeds 2 3   any other problem of the suite

Other options, such as --max-time, go to the command. Each run is a fresh process with an empty
compile cache, and its wall time and peak memory include start-up, the checks and the report. Draws
are compared, on the parameter scale, with the reference posterior where the suite has one, and
otherwise with the first seed's. With --keep FOLDER the results stay there, and a run that is
already there is not repeated.

With --fit SECONDS it asks instead whether `fit`, or the published parameters, know of mass that a
posterior could lack: it prints the greatest Laplace estimate of the log evidence at their peaks.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from likelihoods import SUITE
from scipy import stats

import posterity as po
from posterity.samplers.gauss_newton import GaussNewton
from posterity.samplers.target import Differentiator, Target
from posterity.samplers.trust_region import minimise
from posterity.simulation import Runner


def infer(path, seed, options, folder):
    """The draws, run.json, and the wall seconds, CPU seconds and gigabytes."""
    out, costs = folder / "out", folder / "costs.txt"
    if not costs.exists():
        command = [sys.executable, "-m", "posterity", "infer", path, "--out", out]
        with tempfile.TemporaryDirectory() as cache:
            start = time.perf_counter()
            process = subprocess.Popen(
                [*command, "--seed", str(seed), *options],
                stdout=subprocess.DEVNULL,
                env=os.environ | {"POSTERITY_CACHE": cache},
            )
            usage = os.wait4(process.pid, 0)[2]
            seconds = time.perf_counter() - start
        np.savetxt(costs, [seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6])
    record = json.loads((out / "run.json").read_text())
    return pd.read_csv(out / "draws.tsv", sep="\t"), record, np.loadtxt(costs)


def convergence(record):
    """Cells of R-hat and of the lesser of the bulk and tail effective sizes."""
    for check in record["verdict"]["checks"]:
        if check["check"] == "convergence":
            rhat, *sizes = (float(check["values"][k]) for k in ("rhat", "ess_bulk", "ess_tail"))
            return [f"{rhat:.3f}", f"{min(sizes):,.0f}"]
    return ["", ""]


def differences(prior, draws, reference):
    """The largest error of a mean (in sds), of a marginal (KS) and of a 90% range (relative)."""
    ours, theirs = (prior.to_scale(each[list(prior.names)]) for each in (draws, reference))
    ranges = [np.diff(np.quantile(each, [0.05, 0.95], axis=0), axis=0) for each in (ours, theirs)]
    return (
        np.max(np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) / theirs.std(axis=0)),
        np.max(stats.ks_2samp(ours, theirs).statistic),
        np.max(np.abs(ranges[0] / ranges[1] - 1)),
    )


def yaml_of(name):
    folder = next(SUITE.glob(f"{name}*"))
    return folder / f"{folder.name}.yaml"


def heaviest_peak(problem, theta):
    """The greatest log mass, by Laplace's method, of the peaks that these points lead up to."""
    prior, runner = problem.prior, Runner(problem)
    derivatives = Differentiator(lambda theta: runner.derivatives(theta, information=True), 1)
    fit = GaussNewton(Target(prior, runner.log_likelihood, gauss_newton=derivatives))
    ends = minimise(fit.objective(), fit.from_real(np.clip(prior.to_real(theta), -4, 4)))
    return fit.modes(fit.to_real(ends.points), -ends.values).log_masses[0]


def compare_with_fit(names, seconds):
    print("| Problem | `fit`'s log likelihood | Mass at its peaks | At the published one |")
    print("|---|--:|--:|--:|")
    for name in names:
        problem = po.load(yaml_of(name))
        optima = po.fit(problem, max_time=seconds)
        masses = [heaviest_peak(problem, t) for t in (optima.theta[:20], problem.nominal[None])]
        cells = [f"{value:.1f}" for value in (-optima.neg_log_likelihood[0], *masses)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def time_posteriors(names, seeds, options, kept):
    print("| Problem | Seed | Verdict | Wall s | CPU s | GB | Likelihoods | Log evidence ", end="")
    print("| R-hat | Effective | Mean, sds | KS | 90% range |\n|---|--:|---" + "|--:" * 10 + "|")
    for name in names:
        path = yaml_of(name)
        known = path.with_name("reference_posterior.tsv")
        prior = po.load(path).prior
        reference = pd.read_csv(known, sep="\t") if known.exists() else None
        for seed in seeds:
            draws, record, (wall, cpu, gb) = infer(path, seed, options, kept / f"{name}-{seed}")
            evidence, error = record["log_evidence"], record["log_evidence_error"]
            cells = [name, seed, record["verdict"]["status"]]
            cells += [f"{wall:.0f}", f"{cpu:.0f}", f"{gb:.2f}"]
            cells.append(f"{record['counts']['likelihoods']:,}")
            cells.append("" if evidence is None else f"{evidence:.2f} ± {error:.2f}")
            cells += convergence(record)
            if reference is None:
                reference, cells = draws, [*cells, "", "", ""]
            else:
                cells += [f"{value:.3f}" for value in differences(prior, draws, reference)]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)
            if record["verdict"]["status"] != "passed":
                print(name, *record["verdict"]["reasons"], file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="*", default=["Boehm", "Perelson", "Bruno"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--fit", type=float, nargs="?", const=300)
    arguments, options = parser.parse_known_args()
    if arguments.fit:
        compare_with_fit(arguments.problems, arguments.fit)
        return
    with tempfile.TemporaryDirectory() as folder:
        kept = arguments.keep or Path(folder)
        time_posteriors(arguments.problems, arguments.seeds, options, kept)


if __name__ == "__main__":
    main()
