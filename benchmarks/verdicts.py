"""Whether the verdict passes right posteriors and no wrong one, on problems with known posteriors.

    python benchmarks/verdicts.py [PROBLEM | development | held-out | summaries ...] [--seeds 1]
        [--settings default tenth flat] [--method auto] [--out verdicts.jsonl]

Each run is `infer` with the simulator alone, on a dataset from the prior: at the default budget, at
a tenth of its first fit's, and with `structure="flat"` on structured data. `structured_tasks.grade`
calls a posterior right, wrong or between. Each run adds a line to `--out`, and one that is there
already is not repeated, so give each method its own. `--seeds 0` prints only the table.
"""

import argparse
import json
import time
import zlib
from pathlib import Path

import numpy as np
import verdict_problems
import verdict_problems_held_out
import verdict_problems_later
import verdict_problems_more
import verdict_problems_summaries
from structured_tasks import grade

import posterity as po

GROUPS = {
    "development": verdict_problems.PROBLEMS
    | verdict_problems_more.PROBLEMS
    | verdict_problems_later.PROBLEMS,
    "held-out": verdict_problems_held_out.PROBLEMS,
    "summaries": verdict_problems_summaries.PROBLEMS,
}
PROBLEMS = GROUPS["development"] | GROUPS["held-out"] | GROUPS["summaries"]
SETTINGS = ("default", "tenth", "flat")


def observation(name, seed):
    task, rng = PROBLEMS[name], np.random.default_rng([zlib.crc32(name.encode()), seed])
    theta = np.repeat(task.prior.sample(1, rng), task.trials or 1, axis=0)
    x = task.simulate(theta, rng, *task.options.values())
    return x if task.trials else x[0]


def run(name, setting, seed, method):
    task, x = PROBLEMS[name], observation(name, seed)
    problem = task.problem(x, structure="flat" if setting == "flat" else None)
    first = po.methods.Auto().default_simulations(problem) // 4  # It may double twice.
    budget = {"default": None, "tenth": first // 10, "flat": first}[setting]
    started = time.process_time()
    posterior = po.infer(problem, method, simulations=budget, seed=seed, workers=1)
    seconds, findings = time.process_time() - started, posterior.verdict.findings
    word, shift, widths = grade(posterior.sample(4000), *task.moments(x))
    search = next((each.values for each in findings if each.check == "information"), {})
    return {
        "problem": name,
        "setting": setting,
        "seed": seed,
        "grade": word,
        "verdict": posterior.verdict.status,
        "shift": round(shift, 2),
        "widths": widths.round(2).tolist(),
        "faults": [each.check for each in findings if each.is_fault],
        "advised": search.get("structure"),
        "chance": search.get("chance"),
        "method": posterior.method,
        "simulations": posterior.run["counts"]["simulations"],
        "seconds": round(seconds, 1),
    }


def table(rows):
    print("| Problems | Setting | Runs | Right, passed | Between, passed | Wrong, passed |", end="")
    print(" Wrong, seen only by `information` |\n|---|---|--:|--:|--:|--:|--:|")
    cells = [(group, setting) for group in GROUPS for setting in SETTINGS] + [("all", "all")]
    for group, setting in cells:
        own = [row for row in rows if row["problem"] in GROUPS.get(group, PROBLEMS)]
        own = [row for row in own if setting in (row["setting"], "all")]
        print(f"| {group} | {setting} | {len(own)} |", end="")
        for word in ("right", "between", "wrong"):
            passed = [row["verdict"] == "passed" for row in own if row["grade"] == word]
            print(f" {sum(passed)} of {len(passed)} |", end="")
        alone = sum(row["grade"] == "wrong" and row["faults"] == ["information"] for row in own)
        print(f" {alone} |")
    for row in rows:
        if row["grade"] == ("wrong" if row["verdict"] == "passed" else "right"):
            print("Misjudged:", json.dumps(row))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="*", default=[*GROUPS], metavar="PROBLEM")
    parser.add_argument("--settings", nargs="+", default=SETTINGS, choices=SETTINGS)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--out", type=Path, default=Path("verdicts.jsonl"))
    arguments = parser.parse_args()
    names = dict.fromkeys(name for each in arguments.problems for name in GROUPS.get(each, [each]))
    if unknown := set(names) - set(PROBLEMS):
        parser.error(f"no problem is named {min(unknown)}; there are {', '.join(PROBLEMS)}")
    lines = arguments.out.read_text().splitlines() if arguments.out.exists() else []
    rows = list(map(json.loads, lines))
    done = {(row["problem"], row["setting"], row["seed"]) for row in rows}
    for seed in range(arguments.seeds):
        for setting in arguments.settings:
            for name in names:
                is_array = PROBLEMS[name].structure != "flat" and not PROBLEMS[name].trials
                if (name, setting, seed) not in done and (setting != "flat" or is_array):
                    rows.append(run(name, setting, seed, arguments.method))
                    print(line := json.dumps(rows[-1]), flush=True)
                    with arguments.out.open("a") as file:
                        file.write(line + "\n")
    table([row for row in rows if row["problem"] in names])


if __name__ == "__main__":
    main()
