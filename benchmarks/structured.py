"""Raw series, images and tables of trials at the defaults, against their true posteriors.

    python benchmarks/structured.py [garch ar2 ...] [--observations 1 2 3] [--simulations N]

Each run has a fresh process and one worker, and is told neither the structure nor the likelihood.
Its CPU time and memory include imports, compiling, simulating and the checks. The seed is the
number of the observation. A posterior is right if each mean is within 0.5 true sds, and each sd is
0.85 to 1.35 times the true one.
"""

import argparse
import resource
import subprocess
import sys

from structured_tasks import TASKS, grade

import posterity as po

DEFAULT = ["garch", "ar2", "channels", "field-32", "field-64", "race-array", "response-times-array"]
HEADER = """| Task | Data | Read as | Result | Verdict | Shift | Widths | Simulations | CPU s | GB |
|---|--:|---|---|---|--:|---|--:|--:|--:|"""


def measure(name, number, arguments):
    task = TASKS[name]()
    x = task.observation(number)
    options = {"simulations": arguments.simulations, "seed": number, "workers": 1}
    posterior = po.infer(task.problem(x), arguments.method, **options)
    draws = posterior.sample(4000)
    used = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    result, shift, widths = grade(draws, *task.moments(x))
    cells = [
        name,
        number,
        posterior.run["details"].get("structure", "flat"),
        result,
        posterior.verdict.status,
        f"{shift:.2f}",
        ", ".join(f"{width:.2f}" for width in widths),
        f"{posterior.run['counts']['simulations']:,}",
        f"{sum(each.ru_utime + each.ru_stime for each in used):.0f}",
        f"{used[0].ru_maxrss / 1e6:.2f}",
    ]
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    if posterior.verdict.status != "passed":
        print(*posterior.verdict.reasons, sep="\n", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=DEFAULT)
    parser.add_argument("--observations", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--simulations", type=int)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--here", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.here:
        return measure(arguments.here[0], int(arguments.here[1]), arguments)
    print(HEADER, flush=True)
    for name in arguments.tasks:
        for number in arguments.observations:
            subprocess.run([sys.executable, *sys.argv, "--here", name, str(number)], check=True)


if __name__ == "__main__":
    main()
