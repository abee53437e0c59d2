"""The ABC methods and `bsl` on MA(2), against the exact posterior on a grid.

    python benchmarks/abc_ma2.py [--datasets N] [--recurrent]

Each method runs at its defaults, so it learns summaries from the raw series. The last row is
rejection on the two autocovariances of Marin et al. (2012), without adjustment. A dataset's shift
is the larger of its two means' errors, in exact posterior standard deviations. `--recurrent` adds
`snpe-b` with recurrent summaries, which takes minutes for each dataset.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

import posterity as po

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from known_problems import autocovariances, ma2, ma2_moments

METHODS = ["abc-rejection", "abc-mcmc", "abc-pmc", "abc-smc", "bsl"]


def row(label, method, datasets, **options):
    shifts, widths, started = [], [], time.process_time()
    for seed, (mean, sd) in enumerate(datasets):
        theta = po.infer(ma2(seed, **options), method, workers=1).sample(20_000)
        shifts.append(np.abs((theta.mean(axis=0) - mean) / sd).max())
        widths.extend(theta.std(axis=0) / sd)
    each = ", ".join(f"{shift:.2f}" for shift in shifts)
    seconds = (time.process_time() - started) / len(datasets)
    return f"| {label} | {each} | {min(widths):.2f} to {max(widths):.2f} | {seconds:.1f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--datasets", type=int, default=5)
    parser.add_argument("--recurrent", action="store_true")
    options = parser.parse_args()
    datasets = [ma2_moments(ma2(seed).observed) for seed in range(options.datasets)]
    print("| Method | Shift, by dataset | Width over the exact one | CPU s |\n|---|---|---|--:|")
    for name in METHODS:
        print(row(f"`{name}`", name, datasets), flush=True)
    if options.recurrent:
        print(row("`snpe-b`, recurrent", po.methods.SnpeB(recurrent=True), datasets), flush=True)
    plain = po.methods.AbcRejection(adjustment="none")
    print(row("two autocovariances", plain, datasets, summary=autocovariances))


if __name__ == "__main__":
    main()
