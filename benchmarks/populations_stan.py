"""Effective draws per CPU second of a population's worst parameter, beside Stan's NUTS.

    micromamba create -p benchmarks/.peers/stan -c conda-forge cmdstan
    python benchmarks/populations_stan.py [phenobarbital] [saturable] [--iterations 1000]

Both have the same priors, and both times include the search or warm-up. Neither includes loading or
compiling. Stan runs one chain in each of the `--forms`, with as many iterations of warm-up as
draws. The effective size is ArviZ's in the bulk.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from likelihoods import HERE, SUITE
from population_tasks import NONMEM, phenobarbital, saturable, saturable_table

import posterity as po

STAN = HERE / ".peers/stan"
INFANTS = SUITE.parent / "population/phenobarbital.csv"
FORMS = "non-centred", "centred"


def infants():
    table = pd.read_csv(INFANTS)
    groups, is_sample = table.groupby("ID", sort=False), table.DV.notna()
    data = {
        "subjects": groups.ngroups,
        "rows": len(table),
        "samples": is_sample.sum(),
        "subject": groups.ngroup() + 1,
        "sample": is_sample.cumsum() * is_sample,
        "elapsed": groups.TIME.diff().fillna(0),
        "dose": table.AMT.fillna(0),
        "weight": groups.WGT.first(),
        "low": 1.0 * (groups.APGR.first() < 5),
        "y": table.DV.dropna(),
    }
    return phenobarbital(INFANTS), data


def synthetic(subjects=20):
    table = saturable_table(subjects)
    samples = table.dropna(subset="conc")
    times, y = (samples[name].to_numpy().reshape(subjects, 10) for name in ("time", "conc"))
    return saturable(table), {
        "subjects": subjects,
        "dose": table.dose.dropna(),
        "times": times,
        "y": y,
    }


def compiled(name):
    program = STAN / "models" / name
    if not program.exists():
        program.parent.mkdir(exist_ok=True)
        shutil.copy(HERE / "stan" / f"{name}.stan", program.parent)
        make = ["make", "-C", STAN / "bin/cmdstan", "STANCFLAGS=--O1", program.resolve()]
        subprocess.run(["micromamba", "run", "-p", STAN, *make], check=True, capture_output=True)
    return program


def stan(name, data, names, iterations, seed):
    """The population's draws, the CPU seconds, and the divergences."""
    program = compiled(name)
    with tempfile.TemporaryDirectory() as folder:
        given, drawn = Path(folder, "data.json"), Path(folder, "draws.csv")
        given.write_text(json.dumps({key: np.asarray(v).tolist() for key, v in data.items()}))
        command = [program, "sample", f"num_warmup={iterations}", f"num_samples={iterations}"]
        command += ["init=0.5", "random", f"seed={seed}", "data", f"file={given}"]
        process = subprocess.Popen(
            [*command, "output", f"file={drawn}"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        usage = os.wait4(process.pid, 0)[2]
        table = pd.read_csv(drawn, comment="#")
    columns = [np.exp(table[f"log_{n}"]) if f"log_{n}" in table else table[n] for n in names]
    return np.array(columns)[:, None], usage.ru_utime + usage.ru_stime, table.divergent__.sum()


def row(label, draws, seconds, note):
    """Of draws shaped (parameters, chains, draws). Returns the rate."""
    effective = array_stats.ess(draws, method="bulk").min()
    medians = ", ".join(f"{value:.3g}" for value in np.median(draws, axis=(1, 2)))
    print(f"| {label} | {seconds:.1f} | {effective:,.0f} | {effective / seconds:,.1f} ", end="")
    print(f"| {medians} | {note} |", flush=True)
    return effective / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=["phenobarbital", "saturable"])
    parser.add_argument("--iterations", type=int, default=1000)
    parser.add_argument("--forms", nargs="*", choices=FORMS, default=FORMS)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for name in options.tasks:
        problem, data = {"phenobarbital": infants, "saturable": synthetic}[name]()
        names, start = problem.prior.population.names, time.process_time()
        posterior = po.infer(problem, seed=options.seed, workers=1)
        seconds, theta = time.process_time() - start, posterior.distribution.theta[:, : len(names)]
        print(f"\n{name}: {', '.join(names)}\n")
        print("| Sampler | CPU s | Effective | A second | Medians | |\n|---|--:|--:|--:|---|---|")
        chains = theta[: len(theta) // 4 * 4].T.reshape(len(names), 4, -1)
        ours, rates = row("Posterity", chains, seconds, posterior.verdict.status), []
        for form in options.forms:
            own = data | {"centred": FORMS.index(form)}
            draws, seconds, divergent = stan(name, own, names, options.iterations, options.seed)
            rates.append(row(f"Stan, {form}", draws, seconds, f"{divergent} divergent"))
        if rates:
            print(f"\n{ours / max(rates):.1f} times Stan's better form.")
        for key, (estimate, error) in NONMEM.items() if name == "phenobarbital" else ():
            value = np.median(theta[:, names.index(key)]) ** (1 + key.endswith(("_sd", "noise")))
            print(f"{key}: {(value - estimate) / error:+.2f} standard errors from NONMEM's")


if __name__ == "__main__":
    main()
