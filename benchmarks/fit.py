"""How long `fit` takes to reach the best known value of the published problems.

    python benchmarks/fit.py [NAME ...] [--seeds 0 1 2] [--max-time 300] [--until-reached] [--peers]

The values are in $POSTERITY_SUITES/best_fits.tsv. One is reached when the objective is less than
1.92 above it; the search knows neither it nor the nominal parameters. Times are CPU seconds on one
thread, without loading or compiling, and so is --max-time here. With --until-reached a run ends as
soon as it gets there, and otherwise where `fit` itself stops.

With --peers, pyPESTO with fides makes starts for up to --max-time, and its time for each one that
reaches the value is given. Add pypesto==0.8.0 and fides to the environment of likelihoods.py.
"""

import argparse
import time
from contextlib import suppress
from unittest import mock

import numpy as np
import pandas as pd
from likelihoods import HERE, SUITE, run_peer

import posterity as po
from posterity.inference.fitting import driver
from posterity.samplers.global_search import GlobalSearch

MARGIN = 1.92


class Reached(Exception):
    pass


def best_known(problem, stated):
    if stated != "published":
        return float(stated)
    theta = np.clip(problem.nominal, *problem.prior.bounds.T)
    return float(-problem.tightened().log_likelihood(theta) - problem.log_objective_prior(theta))


def timed_fit(problem, target, seed, options):
    """The cells of one row."""
    step, began, reached = GlobalSearch.step, time.process_time(), []

    def watched(search):
        step(search)
        if not reached and search.best < target + MARGIN:
            reached.append(f"{time.process_time() - began:.2f}")
            if options.until_reached:
                raise Reached

    clock = mock.Mock(monotonic=time.process_time)
    with (
        mock.patch.object(GlobalSearch, "step", watched),
        mock.patch.object(driver, "time", clock),
        suppress(Reached),
    ):
        optima = po.fit(problem, seed=seed, workers=1, max_time=options.max_time)
        return [
            reached[0] if reached else "not reached",
            f"{optima.objective[0] - target:.2f}",
            f"{optima.seconds:.1f}",
            optima.stopped,
            f"{optima.times_found} in {len(optima.theta)}",
        ]
    return [*reached, "", "", "", ""]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    known = pd.read_csv(SUITE.parent / "best_fits.tsv", sep="\t", index_col=0).best
    parser.add_argument("problems", nargs="*", default=list(known.index))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--max-time", type=float, default=driver.DEFAULT_SECONDS)
    parser.add_argument("--until-reached", action="store_true")
    parser.add_argument("--peers", action="store_true", help="run pyPESTO too")
    options = parser.parse_args()
    print("| Problem | Seed | Reached after, s | Ends above by | Ends after, s | Why | Finds |")
    print("|---|--:|--:|--:|--:|---|--:|")
    for name in options.problems:
        (path,) = SUITE.glob(f"{name}*/{name}*.yaml")
        problem = po.load(path)
        target = best_known(problem, known[name])
        po.fit(problem, starts=1, workers=1, max_time=1e-3)  # Compiles the derivatives.
        for seed in options.seeds:
            print(
                "|",
                " | ".join([name, str(seed), *timed_fit(problem, target, seed, options)]),
                "|",
                flush=True,
            )
        if options.peers:
            folder = HERE / ".peers" / "pypesto-models" / path.stem
            limits = str(target + MARGIN), str(options.max_time)
            run = run_peer("fit_pypesto.py", path, folder, *limits)
            each = f"{'' if run['hits'] else 'over '}{run['seconds'] / max(run['hits'], 1):.2f}"
            print(
                f"| {name}, pyPESTO | | {each} | | {run['seconds']:.1f} | "
                f"| {run['hits']} in {run['starts']} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
