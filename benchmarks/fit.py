"""`posterity fit` on Boehm, whose best known negative log likelihood is 138.22, beside pyPESTO.

    python benchmarks/fit.py [--peers] [--seeds 0 1 2]

"CPU s" is the optimisation alone, on one thread. "Command s" is the wall time of the whole command,
with its files and plot, once the model is in the cache. For --peers, add pypesto==0.8.0 to the
environment that likelihoods.py describes.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from likelihoods import HERE, SUITE, run_peer

import posterity as po

BOEHM = SUITE / "Boehm_JProteomeRes2014" / "Boehm_JProteomeRes2014.yaml"


def command_seconds(seed):
    with tempfile.TemporaryDirectory() as out:
        command = [Path(sys.executable).with_name("posterity"), "fit", BOEHM, "--out", out]
        start = time.perf_counter()
        subprocess.run([*command, "--seed", seed], check=True, capture_output=True)
        return time.perf_counter() - start


def print_row(tool, seed, best, found, starts, seconds, command=""):
    print(f"| {tool} | {seed} | {best:.3f} | {found} of {starts} | {seconds:.1f} | {command} |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--peers", action="store_true", help="run pyPESTO too")
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    options = parser.parse_args()
    problem = po.load(BOEHM)
    print("| Tool | Seed | Best | Reached by | CPU s | Command s |\n|---|--:|--:|--:|--:|--:|")
    for seed in options.seeds:
        start = time.process_time()
        optima = po.fit(problem, seed=int(seed), workers=1)
        seconds = time.process_time() - start
        found = optima.objective[0], optima.times_found, len(optima.theta)
        print_row("Posterity", seed, *found, seconds, f"{command_seconds(seed):.1f}")
    if options.peers:
        folder = HERE / ".peers" / "pypesto-models" / BOEHM.stem
        for seed, result in run_peer("fit_pypesto.py", BOEHM, folder, *options.seeds).items():
            print_row("pyPESTO", seed, **result)


if __name__ == "__main__":
    main()
