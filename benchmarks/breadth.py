"""CPU time and peak memory of every method, command and public call, on a small and a large input.

    python benchmarks/breadth.py [ROW ...] [--cap 150] [--keep FOLDER]

A row is NAME:SIZE, and may be a pattern, such as "npe:*" or "*:small". Each runs to its end on one
core, in a fresh process with an empty cache. A method's or a command's time includes imports,
compiling and checks. An analysis of breadth_calls.py has a line for each of its calls.

Some commands read what an earlier row wrote, so choose that row too, or keep its folder. In that
folder, each row's log has the functions that took the most time, even if the cap stopped it.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path
from types import FrameType

import posterity as po
from posterity.cli import main as run_command

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from suite_folder import SUITES

METHODS = (
    *("auto", "exact", "npe", "snpe", "snpe-b", "nle", "snle", "nre", "amnre", "carl", "jana"),
    *("flexcode", "nqe", "transport", "pfn", "bsl"),
    *("abc-rejection", "abc-mcmc", "abc-pmc", "abc-smc"),
)
SIMULATIONS = {"small": 2000, "large": 5000}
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
    "train:large": "train Fujita --simulations 5000",
    "apply:small": "apply ../train-small/out TABLES",
    "apply:large": "apply ../train-large/out TABLES --no-correct",
    "check:small": "check ../train-small/out Bertozzi",
    "check:large": "check ../train-large/out Fujita",
    "compare:small": "compare Bertozzi --simulations 2000 --no-exact --method npe abc-smc",
    "compare:large": "compare Fujita --simulations 5000 --no-exact --method npe abc-smc",
}
ON_THE_CASCADE = {
    "init": "init {0}/model.ant {0}/data.csv",
    "profile": "profile {0}/full",
    "infer-prior": "infer {0}/reduced --prior {0}/full",
    "summary": "summary {0}/full --derived gain=on1/off1",
    "predict": "predict {0}/full --set on1=0.1*on1",
    "plot": "plot {0}/full --format pdf --residuals",
    "compare-models": "compare-models {0}/full {0}/reduced",
}
COMMANDS |= {
    f"{name}:{size}": words.format(f"../reactions-{size}")
    for name, words in ON_THE_CASCADE.items()
    for size in SIMULATIONS
}
ANALYSES = (
    "reactions",
    "population",
    "trials",
    "neurons",
    "discrete",
    "raw_data",
    "files",
    "costly",
)
ROWS = [f"{name}:{size}" for name in (*METHODS, *ANALYSES) for size in SIMULATIONS] + list(COMMANDS)
CALLS = Path("calls.txt")
CAPPED = 124
STATUSES = {0: "passed", 2: "refused", 3: "not passed", CAPPED: "stopped at the cap"}


def our_functions(frame):
    """The functions on a stack that are ours, or that stand for compiling and importing."""
    while isinstance(frame, FrameType):  # A running thread may free its frames meanwhile.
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
    return words if words[0] in ("--help", "init", "summary") else [*words, "--out", "out"]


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


def table_line(name, size, seconds, usage, outcome):
    return f"| {name} | {size} | {seconds:.2f} | {usage.ru_maxrss / 1024:.0f} | {outcome} |"


class Stopwatch:
    """Makes the calls of an analysis, and keeps a line for each. Memory is the peak so far."""

    def __init__(self, analysis, size):
        self.analysis, self.size = analysis, size

    def __call__(self, name, function, *arguments, **options):
        start = time.process_time()
        result = function(*arguments, **options)
        seconds, usage = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF)
        outcome = getattr(getattr(result, "verdict", None), "status", "")
        line = table_line(f"{self.analysis}: {name}", self.size, seconds, usage, outcome)
        print(line, getattr(result, "verdict", ""), sep="\n", flush=True)
        with CALLS.open("a") as file:
            print(line, file=file)
        return result

    def figure(self, plot, *arguments, **options):
        name = plot.__name__
        self(name, lambda: plot(*arguments, **options).savefig(f"{name}.png"))


def run_analysis(name, size):
    import breadth_calls

    getattr(breadth_calls, name)(size, Stopwatch(name, size))


def run_here(row, cap):
    name, size = row.split(":")
    done = threading.Event()
    threading.Thread(target=watch, args=(done, cap)).start()
    try:
        if row in COMMANDS:
            sys.argv[1:] = command_line(row)
            return run_command()
        return run_analysis(name, size) if name in ANALYSES else run_method(name, size)
    finally:
        done.set()


def measure(row, cap, root):
    name, size = row.split(":")
    folder = root / f"{name}-{size}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if name == "apply":
        subprocess.run([sys.executable, __file__, row, "--tables"], cwd=folder, check=True)
    command = [sys.executable, __file__, row, "--here", "--cap", str(cap)]
    environment = os.environ | {"POSTERITY_CACHE": str(folder / "cache")}
    with (folder / "log.txt").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    outcome = STATUSES.get(os.waitstatus_to_exitcode(status), "crashed")
    if (folder / CALLS).exists():
        print((folder / CALLS).read_text(), end="", flush=True)
    if name not in ANALYSES or outcome != "passed":
        print(table_line(name, size, usage.ru_utime + usage.ru_stime, usage, outcome), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", default=["*"])
    parser.add_argument("--cap", type=int, default=150, help="CPU seconds for each row")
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
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print("| Row | Input | CPU s | Peak MB | Outcome |")
    print("|---|---|--:|--:|---|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        root = (arguments.keep or Path(scratch)).resolve()
        for row in dict.fromkeys(rows):
            measure(row, arguments.cap, root)


if __name__ == "__main__":
    sys.exit(main())
