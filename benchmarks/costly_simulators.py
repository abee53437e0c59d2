"""Posteriors from few simulations, against their true values: by cross-validation, and by reuse.

    python benchmarks/costly_simulators.py [files] [reuse] [--seeds 0 1]

`files` gives the default method a table of simulations and no simulator. `reuse` runs 1,000, then
2,000 simulations in one folder, and then narrows the prior, all with no simulations for the checks.

Errors are of the worst parameter, in true standard deviations. A posterior is right within 0.5 of
the mean and 0.85 to 1.35 of the width, and wrong beyond 0.75 or outside 0.8 to 1.6.
"""

import argparse
import tempfile
import time

import numpy as np

import posterity as po

DOSES, TRUTH = np.array([0.3, 1.0, 3.0]), np.array([0.5, -0.4])
MODELS = {
    "line, normal prior": (lambda theta: theta[:, :1] + theta[:, 1:] * DOSES, 0.4),
    "line": (lambda theta: theta[:, :1] + theta[:, 1:] * DOSES, 0.4),
    "decay": (lambda theta: np.exp(theta[:, :1] - np.exp(theta[:, 1:]) * DOSES), 0.15),
    "precise decay": (lambda theta: np.exp(theta[:, :1] - np.exp(theta[:, 1:]) * DOSES), 0.02),
}


def problem_of(name, seed, limit=1.5, has_simulator=True):
    mean, sd = MODELS[name]
    marginal = po.priors.Normal(0, 1) if "normal" in name else po.priors.Uniform(-limit, limit)
    prior = po.Prior(dict.fromkeys("ab", marginal))

    def simulate(theta, rng):
        return rng.normal(mean(theta), sd)

    observed = simulate(TRUTH[None], np.random.default_rng([seed, 1]))[0]
    return po.Problem(prior, simulate if has_simulator else None, observed, batched=True)


def report(label, name, problem, began, posterior):
    seconds, (mean, sd) = time.process_time() - began, MODELS[name]
    axis = np.linspace(*np.clip(problem.prior.bounds[0], -3, 3), 601)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    squares = np.square((mean(grid) - problem.observed) / sd).sum(axis=1)
    weights = np.exp(problem.prior.log_prob(grid) - squares / 2)
    centre = np.average(grid, axis=0, weights=weights)
    spread = np.average(np.square(grid - centre), axis=0, weights=weights) ** 0.5
    draws = posterior.sample(4000)
    shift, widths = np.abs(draws.mean(axis=0) - centre) / spread, draws.std(axis=0) / spread
    is_right = shift.max() < 0.5 and widths.min() > 0.85 and widths.max() < 1.35
    is_wrong = shift.max() > 0.75 or widths.min() < 0.8 or widths.max() > 1.6
    counts, faults = (
        posterior.run["counts"],
        [f.check for f in posterior.verdict.findings if f.is_fault],
    )
    print(
        f"| {name} | {label} | {counts['reused_simulations']:,} of {counts['simulations']:,} "
        f"| {shift.max():.2f} | {widths.min():.2f} to {widths.max():.2f} "
        f"| {'right' if is_right else 'wrong' if is_wrong else 'between'} "
        f"| {' '.join([posterior.verdict.status, *faults])} | {seconds:.0f} |",
        flush=True,
    )


def files(seed):
    for name in MODELS:
        whole, problem = problem_of(name, seed), problem_of(name, seed, has_simulator=False)
        theta = problem.prior.sample(300, seed)
        pairs = theta, whole.simulator(theta, np.random.default_rng([seed, 2]))
        began = time.process_time()
        report("a file", name, problem, began, po.infer(problem, simulations_from=pairs, seed=seed))


def reuse(seed, name="decay"):
    with tempfile.TemporaryDirectory() as folder:
        options = {"out": folder, "overwrite": True, "check_simulations": 0, "workers": 1}
        for label, budget, limit in [
            ("first", 1000, 1.5),
            ("more", 2000, 1.5),
            ("narrower", 2000, 0.6),
        ]:
            problem, began = problem_of(name, seed, limit), time.process_time()
            posterior = po.infer(problem, simulations=budget, seed=seed, **options)
            report(label, name, problem, began, posterior)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["files", "reuse"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    print("| Model | Run | Reused | Shift | Widths | It is | Verdict | CPU s |")
    print("|---|---|--:|--:|--:|---|---|--:|")
    for part in options.parts:
        for seed in options.seeds:
            {"files": files, "reuse": reuse}[part](seed)


if __name__ == "__main__":
    main()
