"""Load times and likelihoods per second on the published PEtab problems, beside the peers.

    python benchmarks/likelihoods.py                  all 24: load times and rates
    python benchmarks/likelihoods.py Boehm --check    also the error against the expected rows
    python benchmarks/likelihoods.py --peers          also AMICI on nine, libRoadRunner on Boehm

Rates are in CPU time on one thread, at default tolerances, on prior draws and near the nominal
values (N(0, 0.05²) on the parameter scale). A load time is the wall time of a fresh Python process
up to its first likelihood, with an empty cache and then a filled one.

The problems lie in $POSTERITY_SUITES/petab-benchmark. AMICI needs a C++ compiler:

    python3.12 -m venv benchmarks/.peers/amici
    benchmarks/.peers/amici/bin/pip install 'amici[petab]==1.2.0' libroadrunner==2.12.0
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

import posterity as po

HERE = Path(__file__).resolve().parent
SUITE = Path(
    os.environ.get("POSTERITY_SUITES", HERE.parents[1] / "shared/suites"), "petab-benchmark"
)
PEERS = HERE / ".peers" / "amici" / "bin"
BATCH = 4_000
FIRST_LIKELIHOOD = (
    "import sys, posterity; p = posterity.load(sys.argv[1]); p.log_likelihood(p.nominal)"
)


def load_seconds(path):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", FIRST_LIKELIHOOD, path], check=True)
    return time.perf_counter() - start


def parameter_sets(problem):
    rng = np.random.default_rng(0)
    z = problem.prior.to_scale(problem.nominal) + rng.normal(0, 0.05, (BATCH, problem.prior.dim))
    return {"prior": problem.prior.sample(BATCH, rng), "near": problem.prior.from_scale(z)}


def our_rate(problem, theta, seconds):
    """The rate on the first batch that fills the time, or the largest, and that batch's values."""

    def timed(n):
        start = time.process_time()
        values = problem.log_likelihood(theta[:n], workers=1)
        return time.process_time() - start, values

    problem.log_likelihood(theta[:1])
    # One slow row can take most of a small batch's time, so that time is no guide to the size.
    n, (spent, values) = 32, timed(32)
    while spent < seconds and n < BATCH:
        n = min(4 * n, BATCH)
        spent, values = timed(n)
    done = n
    while spent < seconds / 2:
        spent, done = spent + timed(n)[0], done + n
    return done / spent, values


def thread_gain(problem, theta, rate):
    """The median over seven turns, as the machine's speed drifts; each is 0.3 s on one thread."""
    theta = np.resize(theta, (max(int(0.3 * rate), 128), theta.shape[1]))

    def seconds(workers):
        start = time.perf_counter()
        problem.log_likelihood(theta, workers=workers)
        return time.perf_counter() - start

    return np.median([seconds(1) / seconds(2) for _ in range(7)])


def run_peer(script, *arguments):
    """The JSON that a script prints last, run in the peers' environment."""
    run = subprocess.run(
        [PEERS / "python", HERE / script, *arguments],
        env={**os.environ, "PATH": f"{PEERS}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    if run.returncode:
        raise RuntimeError(run.stderr[-2_000:])
    return json.loads(run.stdout.splitlines()[-1])


def peer_rates(script, arguments, sets, n):
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{kind}.npy") for kind in sets]
        for file, theta in zip(files, sets.values(), strict=True):
            np.save(file, theta[:n])
        return run_peer(script, *arguments, *files)


def compared(row, ours, peer, results):
    for kind, result in results.items():
        # Both must be computing the same thing.
        n = min(len(ours[kind]), len(result["values"]))
        theirs = np.fmax(result["values"][:n], -np.inf)  # A failure is NaN there.
        same = np.isclose(ours[kind][:n], theirs, rtol=1e-3, atol=0.05)
        if same.mean() < 0.5:
            raise RuntimeError(f"{peer} disagrees on {row['problem']} ({kind})")
        row[f"{peer} {kind}"] = result["rate"]


def errors(path, problem):
    """The worst error as a share of what is allowed, so that 1 or less agrees."""
    rows = pd.read_csv(path.with_name("expected_likelihoods.tsv"), sep="\t")
    theta, expected = rows[list(problem.prior.names)].to_numpy(), rows.log_likelihood.to_numpy()

    def worst(loaded, chosen, floor):
        error = np.abs(loaded.log_likelihood(theta[chosen], workers=1) - expected[chosen])
        return np.max(error / (floor + 1e-4 * np.abs(expected[chosen])), initial=0)

    return {
        "error default": worst(problem, (rows.point != "prior").to_numpy(), 0.05),
        "error tight": worst(po.load(path, rtol=1e-10, atol=1e-14), slice(None), 1e-3),
    }


def measure(path, options, recorded):
    name = path.stem.split("_")[0]
    row = {"problem": name}
    if options.load:
        row["cold s"], row["cached s"] = load_seconds(path), load_seconds(path)
    problem = po.load(path)
    if options.check:
        row.update(errors(path, problem))
    sets, values = parameter_sets(problem), {}
    for kind, theta in sets.items():
        row[kind], values[kind] = our_rate(problem, theta, options.seconds)
    row["failed %"] = 100 * np.isinf(values["prior"]).mean()
    if options.threads:
        row["2 threads ×"] = thread_gain(problem, sets["near"], row["near"])
    row["AMICI"] = "beside" if options.peers else "recorded"
    row.update({f"AMICI {kind}": recorded.loc[name, kind] for kind in sets})
    if row["AMICI"] == "beside":
        n = int(np.clip(options.seconds * recorded.loc[name, "near"], 64, BATCH))
        arguments = [path, HERE / ".peers" / "amici-models" / path.stem]
        try:
            compared(row, values, "AMICI", peer_rates("likelihoods_amici.py", arguments, sets, n))
        except RuntimeError as error:
            print(f"{name} keeps AMICI's recorded rates: {str(error)[-200:]}", file=sys.stderr)
            row.update({f"AMICI {kind}": recorded.loc[name, kind] for kind in sets})
            row["AMICI"] = "recorded"
    row.update({f"× {kind}": row[kind] / row[f"AMICI {kind}"] for kind in sets})
    if options.peers and name == "Boehm":
        compared(
            row, values, "RoadRunner", peer_rates("likelihoods_roadrunner.py", [path], sets, BATCH)
        )
    return row


def shown(value):
    if isinstance(value, str):
        return value
    return f"{float(f'{value:.3g}'):,.0f}" if 100 <= value < np.inf else f"{value:.3g}"


def print_summary(rows):
    for kind in ("prior", "near"):
        ratios = [row[f"× {kind}"] for row in rows]
        print(
            f"{kind}, {len(ratios)} problems: geometric mean "
            f"{np.exp(np.log(ratios).mean()):.1f} × AMICI, least {min(ratios):.1f} ×"
        )
        for row in rows:
            if rate := row.get(f"RoadRunner {kind}"):
                print(
                    f"{kind}, Boehm: libRoadRunner {shown(rate)} a second, "
                    f"ours {row[kind] / rate:.1f} × that"
                )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="how the problems' names start")
    parser.add_argument("--check", action="store_true", help="compare with the expected rows")
    parser.add_argument("--peers", action="store_true", help="run AMICI and libRoadRunner")
    parser.add_argument("--threads", action="store_true", help="the gain from a second thread")
    parser.add_argument("--no-load", dest="load", action="store_false", help="skip the load times")
    parser.add_argument("--seconds", type=float, default=1.0, help="CPU time for each rate")
    options = parser.parse_args()
    paths = [
        path
        for path in sorted(SUITE.glob("*/*.yaml"))
        if path.name.startswith(tuple(options.names) or "")
    ]
    if not paths:
        parser.error(f"no such problem in {SUITE}")
    recorded = pd.read_csv(HERE / "likelihoods_recorded.tsv", sep="\t", comment="#", index_col=0)
    rows = []
    with tempfile.TemporaryDirectory() as empty_cache:
        if options.load:
            os.environ["POSTERITY_CACHE"] = empty_cache
        for path in paths:
            rows.append(measure(path, options, recorded))
            columns = [name for name in rows[0] if not name.startswith("RoadRunner")]
            if len(rows) == 1:
                print(f"| {' | '.join(columns)} |\n|---{'|--:' * (len(columns) - 1)}|")
            print(f"| {' | '.join(shown(rows[-1][name]) for name in columns)} |", flush=True)
    print_summary(rows)


if __name__ == "__main__":
    main()
