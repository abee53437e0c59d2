"""CPU time and peak memory of every method and command, on a small and a large input.

    taskset -c 0 python benchmarks/breadth.py [ROW ...] [--cap 60] [--keep FOLDER]

A row is NAME:SIZE, and may be a pattern, such as "npe:*" or "*:small". Each runs in a fresh
process, whose time includes imports, compiling, checks and child processes. `apply` and `check`
use the file that `train` wrote, so choose that row too, or keep its folder. In that folder, each
row's log ends with the functions that took the most time, even if the cap stopped it.
"""

import argparse
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

import posterity as po
from posterity.cli import main as run_command

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from suite_folder import SUITES

METHODS = """auto exact npe snpe snpe-b nle snle nre amnre carl jana flexcode nqe transport pfn bsl
abc-rejection abc-mcmc abc-pmc abc-smc""".split()
SIMULATIONS = {"small": 2000, "large": 20_000}
TABLES = {"small": 1, "large": 100}
TRAINED_ON = {"small": "Bertozzi", "large": "Fujita"}
COMMANDS = {
    "help:small": "--help",
    "demo:small": "demo",
    "priors:small": "priors Bertozzi",
    "priors:large": "priors Lang",
    "simulate:small": "simulate Bertozzi",
    "simulate:large": "simulate Bachmann",
    "fit:small": "fit Bertozzi",
    "fit:large": "fit Fujita --starts 20",
    "infer:small": "infer Bertozzi",
    "infer:large": "infer Bachmann --method abc-rejection --simulations 2000",
    "train:small": "train Bertozzi --simulations 2000",
    "train:large": "train Fujita --simulations 20000",
    "train:default": "train DEMO",
    "apply:small": "apply ../train-small/out TABLES",
    "apply:large": "apply ../train-large/out TABLES --no-correct",
    "check:small": "check ../train-small/out Bertozzi",
    "check:large": "check ../train-large/out Fujita",
    "compare:small": "compare Bertozzi --simulations 2000 --no-exact",
    "compare:large": "compare Fujita --simulations 20000 --no-exact --method npe abc-smc",
}
ROWS = [f"{method}:{size}" for method in METHODS for size in SIMULATIONS] + list(COMMANDS)
CAPPED = 124
STATUSES = {0: "passed", 2: "refused", 3: "not passed", CAPPED: "stopped at the cap"}


class Profile:
    """CPU seconds within each of our functions, and in JAX's compiler, by sampling the stack."""

    def __init__(self):
        self.seconds, self.last = Counter(), time.process_time()
        signal.signal(signal.SIGPROF, self.sample)
        signal.setitimer(signal.ITIMER_PROF, 0.02, 0.02)

    def sample(self, _, frame):
        now, places = time.process_time(), set()
        while frame:
            file, name = frame.f_code.co_filename, frame.f_code.co_qualname
            if "/posterity/" in file:
                places.add(f"{file.rpartition('/posterity/')[2]}:{name}")
            elif name in ("backend_compile_and_load", "_find_and_load"):
                places.add(name)
            frame = frame.f_back
        self.seconds.update(dict.fromkeys(places, now - self.last))
        self.last = now

    def stop(self):
        signal.setitimer(signal.ITIMER_PROF, 0)
        for place, seconds in self.seconds.most_common(60):
            print(f"{seconds:7.2f} {place}", flush=True)


def petab_file(word):
    if word == "DEMO":
        return Path(po.__file__).parent / "cli" / "demo_problem" / "problem.yaml"
    return next((SUITES / "petab-benchmark").glob(f"{word}_*/*.yaml"))


def write_tables(folder, size):
    problem = po.load(petab_file(TRAINED_ON[size]))
    datasets = problem.simulate(problem.prior.sample(TABLES[size], seed=1), seed=1)
    for index, x in enumerate(datasets):
        problem.write_measurements(folder / f"table{index}.tsv", x)


def command_line(row):
    words = []
    for word in COMMANDS[row].split():
        if word == "TABLES":
            words += sorted(map(str, Path().glob("table*.tsv")))
        else:
            words.append(str(petab_file(word)) if word[0].isupper() else word)
    return words if row == "help:small" else [*words, "--out", "out"]


def run_method(method, size):
    from breadth_problems import problem

    is_exact = method == "exact"
    budget = None if is_exact else SIMULATIONS[size]
    try:
        posterior = po.infer(problem(size, is_exact), method, simulations=budget)
    except po.errors.InputError as error:
        print(error)
        return 2
    posterior.sample(4000)
    print(posterior.summary(), posterior.verdict, posterior.run["timings"], sep="\n")
    return 0 if posterior.verdict.status == "passed" else 3


def run_here(row, cap):
    def give_up(*_):
        profile.stop()
        os._exit(CAPPED)

    profile = Profile()
    signal.signal(signal.SIGXCPU, give_up)
    resource.setrlimit(resource.RLIMIT_CPU, (cap, cap + 15))
    try:
        return run_command(command_line(row)) if row in COMMANDS else run_method(*row.split(":"))
    finally:
        profile.stop()


def measure(row, cap, root):
    name, size = row.split(":")
    folder = root / f"{name}-{size}"
    folder.mkdir(parents=True)
    if name == "apply":
        subprocess.run([sys.executable, __file__, row, "--tables"], cwd=folder, check=True)
    command = [sys.executable, __file__, row, "--here", "--cap", str(cap)]
    environment = os.environ | {"POSTERITY_CACHE": str(folder / "cache")}
    with (folder / "log.txt").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    code = os.waitstatus_to_exitcode(status)
    outcome = STATUSES.get(CAPPED if code == -signal.SIGKILL else code, "crashed")
    seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(f"| {name} | {size} | {seconds:.2f} | {megabytes:.0f} | {outcome} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", default=["*"])
    parser.add_argument("--cap", type=int, default=60, help="CPU seconds for each row")
    parser.add_argument("--keep", type=Path, help="a folder for the rows' results and logs")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--tables", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        return run_here(arguments.rows[0], arguments.cap)
    if arguments.tables:
        return write_tables(Path(), arguments.rows[0].split(":")[1])
    rows = [row for pattern in arguments.rows for row in ROWS if fnmatch(row, pattern)]
    if not rows:
        parser.error(f"no row matches; the rows are {', '.join(ROWS)}")
    print("| Row | Input | CPU s | Peak MB | Outcome |\n|---|---|--:|--:|---|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for row in dict.fromkeys(rows):
            measure(row, arguments.cap, (arguments.keep or Path(scratch)).resolve())


if __name__ == "__main__":
    sys.exit(main())
