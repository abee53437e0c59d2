"""`posterity infer`, with no options, on published PEtab problems.

    python benchmarks/exact_posteriors.py                       Boehm, Perelson and Bruno; 3 seeds
    python benchmarks/exact_posteriors.py Crauste --seeds 2     any other problem of the suite

Each run is a fresh process with an empty compile cache, and its wall time and peak memory include
start-up, the checks and the report. Draws are compared, on the parameter scale, with the reference
posterior where the suite has one, and otherwise with the first seed's.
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


def infer(path, seed):
    """The draws, run.json, the wall seconds and the peak gigabytes."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out")
        command = [sys.executable, "-m", "posterity", "infer", path, "--out", out]
        start = time.perf_counter()
        process = subprocess.Popen(
            [*command, "--seed", str(seed)],
            stdout=subprocess.DEVNULL,
            env=os.environ | {"POSTERITY_CACHE": str(Path(folder, "cache"))},
        )
        usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - start
        record = json.loads((out / "run.json").read_text())
        return pd.read_csv(out / "draws.tsv", sep="\t"), record, seconds, usage.ru_maxrss / 1e6


def differences(prior, draws, reference):
    """The largest error of a mean (in sds), of a marginal (KS) and of a 90% range (relative)."""
    ours, theirs = (prior.to_scale(each[list(prior.names)]) for each in (draws, reference))
    ranges = [np.diff(np.quantile(each, [0.05, 0.95], axis=0), axis=0) for each in (ours, theirs)]
    return (
        np.max(np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) / theirs.std(axis=0)),
        np.max(stats.ks_2samp(ours, theirs).statistic),
        np.max(np.abs(ranges[0] / ranges[1] - 1)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="*", default=["Boehm", "Perelson", "Bruno"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Problem | Seed | Verdict | Seconds | GB | Likelihoods | Log evidence ", end="")
    print("| Mean, sds | KS | 90% range |\n|---|--:|---" + "|--:" * 7 + "|")
    for name in arguments.problems:
        folder = next(SUITE.glob(f"{name}*"))
        path, known = folder / f"{folder.name}.yaml", folder / "reference_posterior.tsv"
        prior = po.load(path).prior
        reference = pd.read_csv(known, sep="\t") if known.exists() else None
        for seed in range(arguments.seeds):
            draws, record, seconds, gigabytes = infer(path, seed)
            evidence, error = record["log_evidence"], record["log_evidence_error"]
            cells = [name, seed, record["verdict"]["status"], f"{seconds:.1f}", f"{gigabytes:.2f}"]
            cells.append(f"{record['counts']['likelihoods']:,}")
            cells.append("" if evidence is None else f"{evidence:.2f} ± {error:.2f}")
            if reference is None:
                reference, cells = draws, [*cells, "", "", ""]
            else:
                cells += [f"{value:.3f}" for value in differences(prior, draws, reference)]
            print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
