"""How `from_model` scales with the subjects, and how long the manual's first example takes.

    python benchmarks/from_model.py subjects [COUNT...]
    python benchmarks/from_model.py manual

Each figure is from a process of its own. The manual's starts with an empty cache.
"""

import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "examples" / "reactions.md"
MODEL = "Gut -> Central; ka * Gut \n Central -> ; CL / V * Central \n V := v * weight"
SAMPLES, DOSES = 10, 5


def table(subjects):
    """No two subjects share a weight, a dose or a time."""
    import numpy as np
    import pandas as pd

    rng, size = np.random.default_rng(0), (subjects, DOSES + SAMPLES)
    times, is_dose = rng.uniform(0, 72, size), np.arange(size[1]) < DOSES
    times[:, 0] = 0
    columns = {
        "subject": np.arange(subjects)[:, None],
        "time": times,
        "wt": rng.uniform(50, 100, (subjects, 1)),
        "amount": np.where(is_dose, rng.uniform(50, 150, size), np.nan),
        "conc": np.where(is_dose, np.nan, rng.uniform(1, 9, size)),
    }
    frame = pd.DataFrame({name: np.broadcast_to(v, size).ravel() for name, v in columns.items()})
    return frame.sort_values(["subject", "time"])


def problem_of(data):
    import posterity as po

    priors = dict.fromkeys(("ka", "CL", "v", "sigma"), po.priors.LogNormal(0, 0.5))
    observe = {"conc": po.noise.Normal("Central / V", sd="sigma")}
    columns = {"group": "subject", "inputs": {"weight": "wt"}, "doses": {"Gut": "amount"}}
    return po.from_model(MODEL, data, priors, observe, **columns)


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def measure(subjects):
    problem_of(table(1))  # Imports, and the machine code that all sizes share.
    problem, first = timed(problem_of, data := table(subjects))
    _, again = timed(problem_of, data)
    theta = problem.prior.sample(32)
    _, likelihoods = timed(problem.log_likelihood, theta, workers=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    each = 1000 * likelihoods / len(theta)
    print(f"| {subjects:,} | {first:.2f} | {again:.2f} | {each:.2f} | {peak:.0f} |")


def scaling(counts):
    print("| Subjects | First load, CPU s | Cached, CPU s | One likelihood, ms | Peak memory, MB |")
    with tempfile.TemporaryDirectory() as cache:
        for count in counts:
            environment = os.environ | {"POSTERITY_CACHE": cache}
            subprocess.run(
                [sys.executable, __file__, "measure", count], env=environment, check=True
            )


def manual():
    """The page's first block writes the CSV file, and its second is the example."""
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", PAGE.read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"POSTERITY_CACHE": folder, "MPLBACKEND": "agg"}
        subprocess.run([sys.executable, "-c", blocks[0]], cwd=folder, check=True)
        before, start = sum(os.times()[2:4]), time.perf_counter()
        subprocess.run([sys.executable, "-c", blocks[1]], cwd=folder, env=environment, check=True)
        seconds, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - before
    lines = sum(bool(line.strip()) for line in blocks[1].splitlines())
    print(f"{lines} lines: {cpu:.1f} CPU s, {seconds:.1f} s on the clock")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["measure", count]:
            measure(int(count))
        case ["subjects", *counts]:
            scaling(counts or ["10", "100", "1000"])
        case ["manual"]:
            manual()
        case _:
            sys.exit(__doc__)
