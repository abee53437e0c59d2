"""CPU time and peak memory of every method and command, on a small and a large input.

    taskset -c 0 python benchmarks/breadth.py [ROW ...] [--cap 60] [--steps N] [--keep FOLDER]

A row is NAME:SIZE, and may be a pattern, such as "npe:*" or "*:small". Each runs in a fresh
process, whose time includes imports, compiling, checks and child processes. `apply` and `check`
use the file that `train` wrote, so choose that row too, or keep its folder. In that folder, each
row's log ends with the functions that took the most time, even if the cap stopped it.

`--steps` cuts each training short, to reach what follows it within the cap. The last column then
projects what the omitted steps would cost if no training stopped early, and verdicts mean nothing.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

import posterity as po
from posterity.cli import main as run_command

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from suite_folder import SUITES

METHODS = (
    *("auto", "exact", "npe", "snpe", "snpe-b", "nle", "snle", "nre", "amnre", "carl", "jana"),
    *("flexcode", "nqe", "transport", "pfn", "bsl"),
    *("abc-rejection", "abc-mcmc", "abc-pmc", "abc-smc"),
)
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
OMITTED = Path("omitted.txt")
CAPPED = 124
STATUSES = {0: "passed", 2: "refused", 3: "not passed", CAPPED: "stopped at the cap"}


def our_functions(frame):
    """The functions on a stack that are ours, or that stand for compiling and importing."""
    while frame:
        file, name = frame.f_code.co_filename, frame.f_code.co_qualname
        if "/posterity/" in file:
            yield f"{file.rpartition('/posterity/')[2]}:{name}"
        elif name in ("backend_compile_and_load", "_find_and_load"):
            yield name
        frame = frame.f_back


def watch(done, cap):
    """Sample the main thread's stack until it is done, or end the process at the cap."""
    seconds, last = Counter(), 0.0
    while last < cap and not done.wait(0.05):
        now, frame = time.process_time(), sys._current_frames()[threading.main_thread().ident]
        seconds.update(dict.fromkeys(our_functions(frame), now - last))
        last, frame = now, None
    for place, spent in seconds.most_common(70):
        print(f"{spent:7.2f} {place}", flush=True)
    if not done.is_set():
        os._exit(CAPPED)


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


def cut_training(steps):
    """Make each training stop after `steps`, and note the cost of those that it leaves out."""
    import jax

    from posterity.estimators import descent, schedule

    start, run, left_out = schedule.Control.__init__, descent.Descent.run, 0

    def start_short(control, *arguments):
        nonlocal left_out
        start(control, *arguments)
        left_out, control.limit = max(control.limit - steps, 0), min(control.limit, steps)

    def run_timed(self, batches, count, *arguments):
        began = time.process_time()
        run(self, batches, count, *arguments)
        jax.block_until_ready(self.averages)
        if self.step == steps:
            with OMITTED.open("a") as file:
                print((time.process_time() - began) / count * left_out, file=file)

    schedule.Control.__init__, descent.Descent.run = start_short, run_timed


def run_here(row, cap, steps):
    if steps:
        cut_training(steps)
    done = threading.Event()
    threading.Thread(target=watch, args=(done, cap)).start()
    try:
        return run_command(command_line(row)) if row in COMMANDS else run_method(*row.split(":"))
    finally:
        done.set()


def measure(row, cap, steps, root):
    name, size = row.split(":")
    folder = root / f"{name}-{size}"
    folder.mkdir(parents=True)
    if name == "apply":
        subprocess.run([sys.executable, __file__, row, "--tables"], cwd=folder, check=True)
    command = [sys.executable, __file__, row, "--here", "--cap", str(cap), "--steps", str(steps)]
    environment = os.environ | {"POSTERITY_CACHE": str(folder / "cache")}
    with (folder / "log.txt").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    outcome = STATUSES.get(os.waitstatus_to_exitcode(status), "crashed")
    seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    omitted = folder / OMITTED
    more = f"{sum(map(float, omitted.read_text().split())):.0f}" if omitted.exists() else ""
    print(f"| {name} | {size} | {seconds:.2f} | {megabytes:.0f} | {outcome} | {more} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", default=["*"])
    parser.add_argument("--cap", type=int, default=60, help="CPU seconds for each row")
    parser.add_argument("--steps", type=int, default=0, help="of each training; at least 40")
    parser.add_argument("--keep", type=Path, help="a folder for the rows' results and logs")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--tables", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        return run_here(arguments.rows[0], arguments.cap, arguments.steps)
    if arguments.tables:
        return write_tables(Path(), arguments.rows[0].split(":")[1])
    rows = [row for pattern in arguments.rows for row in ROWS if fnmatch(row, pattern)]
    if not rows:
        parser.error(f"no row matches; the rows are {', '.join(ROWS)}")
    print("| Row | Input | CPU s | Peak MB | Outcome | Omitted steps, s |")
    print("|---|---|--:|--:|---|--:|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        root = (arguments.keep or Path(scratch)).resolve()
        for row in dict.fromkeys(rows):
            measure(row, arguments.cap, arguments.steps, root)


if __name__ == "__main__":
    sys.exit(main())
