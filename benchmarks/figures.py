"""Draws the fit of each published PEtab problem, and times it.

    python benchmarks/figures.py OUT [--only NAME]... [--draws 100]

Where there is no reference posterior, draws within 1.5% of the published parameters stand in.
"""

import argparse
import logging
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd

import posterity as po
from posterity.results import Pool

SUITES = Path(os.environ.get("POSTERITY_SUITES", Path(__file__).parents[2] / "shared" / "suites"))


class Refuse(logging.Handler):
    """A table that is not followed gives only a warning."""

    def emit(self, record):
        raise RuntimeError(record.getMessage())


def posterior_of(problem, folder, draws):
    names = problem.prior.names
    if (reference := folder / "reference_posterior.tsv").exists():
        theta = pd.read_csv(reference, sep="\t")[list(names)].to_numpy()
    else:
        theta = problem.nominal * np.random.default_rng(0).lognormal(0, 0.015, (draws, len(names)))
    return po.Posterior(Pool(theta), names, problem.prior)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--only", action="append")
    parser.add_argument("--draws", type=int, default=100)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    logging.getLogger("posterity").addHandler(Refuse(logging.WARNING))
    plot = po.report.plot_predictive
    print("| Problem | Measurements | Panels | CPU s to solve and draw | To save as PDF |")
    print("|---|--:|--:|--:|--:|")
    for folder in sorted((SUITES / "petab-benchmark").glob("*/")):
        if (name := folder.name.split("_")[0]) not in (options.only or [name]):
            continue
        problem = po.load(folder / f"{folder.name}.yaml")
        posterior, started = posterior_of(problem, folder, options.draws), time.process_time()
        figure, drawn = plot(posterior, problem), time.process_time()
        figure.savefig(options.out / f"{name}.pdf")
        sizes = f"{problem.observed.size:,} | {len(figure.axes)}"
        seconds = f"{drawn - started:.1f} | {time.process_time() - drawn:.1f}"
        print(f"| {name} | {sizes} | {seconds} |", flush=True)


if __name__ == "__main__":
    main()
