"""The time of `profile` on published problems, and its intervals beside pyPESTO's.

    python benchmarks/profiles.py [NAME ...] [--peers] [--peer-seconds 80]

Times are CPU seconds on one thread, without loading or compiling. The search for the best fit is
timed apart, since pyPESTO is given our optimum.

With --peers, pyPESTO profiles as many parameters as it can in --peer-seconds, in the environment of
fit.py. Its result is kept in benchmarks/.peers/, and used again for the same limit. An end is
compared with where pyPESTO's points cross the threshold, interpolated as ours are.
"""

import argparse
import json
import time
from contextlib import ExitStack
from unittest import mock

import numpy as np
from likelihoods import HERE, SUITE, run_peer

import posterity as po
from posterity.inference import fitting, profiling
from posterity.inference.profiling.profiles import rise_at

RISE = rise_at(0.95)


def on_cpu_time():
    stack, clock = ExitStack(), mock.Mock(monotonic=time.process_time)
    for module in (fitting.driver, profiling.driver):
        stack.enter_context(mock.patch.object(module, "time", clock))
    return stack


def peer_result(path, best, seconds):
    folder = HERE / ".peers" / "pypesto-models" / path.stem
    kept = folder.with_name(f"{path.stem}-profiles-{seconds:g}.json")
    if not kept.exists():
        found = run_peer("profiles_pypesto.py", path, folder, json.dumps(best), str(seconds))
        kept.write_text(json.dumps(found))
    return json.loads(kept.read_text())


def crossing(values, rise):
    """The log of where a path, which leads outwards, last crosses the threshold; NaN if never."""
    last = np.flatnonzero(rise <= RISE)[-1]
    pair = slice(last, last + 2)
    roots = np.sqrt(np.maximum(rise[pair], 0))
    return np.interp(RISE**0.5, roots, np.log(values[pair])) if len(roots) == 2 else np.nan


def compare(name, profiles, theirs):
    """Prints how far each finished end differs, and how their points lie against our curve."""
    curve, estimate = profiles.curves[name], profiles.best[name]
    order = np.argsort(theirs["values"])
    values = np.array(theirs["values"])[order]
    rise = np.array(theirs["objective"])[order] - profiles.objective
    cells = []
    for end, step in ((curve.low, -1), (curve.high, 1)):
        found = crossing(values[::step], rise[::step])
        if np.isnan(found):
            reach = values[::step][-1]
            is_open = "ends" in theirs and np.isinf(end)
            cells.append("both open" if is_open else f"ours {end:.4g}; got to {reach:.4g}")
        else:
            wider = (np.log(end) - found) / (found - np.log(estimate)) if np.isfinite(end) else 1
            cells.append(f"ours {end:.4g}; {100 * wider:+.1f}%")
    is_beyond = (rise < 0.98 * RISE) & ((values < curve.low) | (values > curve.high))
    finished = "" if "ends" in theirs else "over "
    print(
        f"| {name} | {' | '.join(cells)} | {is_beyond.sum()} of {len(values)} "
        f"| {finished}{theirs['seconds']:.1f} |"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("problems", nargs="*", default=["Boehm", "Bruno", "Fiedler"])
    parser.add_argument("--peers", action="store_true", help="run pyPESTO too")
    parser.add_argument("--peer-seconds", type=float, default=80)
    options = parser.parse_args()
    for name in options.problems:
        (path,) = SUITE.glob(f"{name}*/{name}*.yaml")
        problem = po.load(path)
        po.fit(problem, starts=1, workers=1, max_time=1e-3)  # Compiles the derivatives.
        with on_cpu_time():
            limit = profiling.driver.SEARCH_SECONDS
            optima = po.fit(problem, priors=False, max_time=limit, workers=1)
            profiles = po.profile(problem, start=optima, workers=1)
        print(
            f"\n{name}: the search took {optima.seconds:.1f} s to {optima.objective[0]:.3f}, and "
            f"all profiles {profiles.seconds:.2f} s to {profiles.objective:.3f}, with "
            f"{profiles.restarts} restarts.\n{profiles}",
            flush=True,
        )
        if options.peers:
            peer = peer_result(path, profiles.best, options.peer_seconds)
            print("| Parameter | Low; wider by | High; wider by | Their points beyond | Their s |")
            print("|---|--:|--:|--:|--:|")
            for parameter, theirs in peer["profiles"].items():
                compare(parameter, profiles, theirs)
            seconds = sum(each["seconds"] for each in peer["profiles"].values())
            with on_cpu_time():
                ours = po.profile(problem, peer["profiles"], start=optima, workers=1).seconds
            print(f"For these, pyPESTO took {seconds:.1f} s and we took {ours:.2f} s.")


if __name__ == "__main__":
    main()
