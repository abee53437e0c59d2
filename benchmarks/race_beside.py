"""The race model beside sbi's MNLE and BayesFlow's set network: held-out log density and CPU time.

    python -m venv benchmarks/.peers/sbi && benchmarks/.peers/sbi/bin/pip install sbi
    python -m venv benchmarks/.peers/bayesflow
    benchmarks/.peers/bayesflow/bin/pip install bayesflow jax
    taskset -c 0 python benchmarks/race_beside.py [--epochs 15] [--steps 200]

The score is the mean of ln q(θ | x) at the true θ of new subjects with 300 trials. A likelihood's
posterior is normalised by importance sampling, on the same points for each. Our time includes the
checks. A peer has only its training: epochs of 100,000 trials, or steps of 32 subjects.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import special, stats
from trial_tasks import TASKS

import posterity as po

HERE, TASK = Path(__file__).resolve().parent, TASKS["race"]
SUBJECTS, POINTS, TRAINING = 30, 400, 100_000


def subjects(trained):
    """Their data, their points with the true θ first, and the log weights of the others."""
    rows, prior = [], TASK.prior
    for index, theta in enumerate(prior.sample(SUBJECTS, seed=7)):
        x, covariates = TASK.data(1000 + index, theta)
        u = prior.to_real(trained.sample(x, 2000, covariates=covariates))
        proposal = stats.multivariate_t(u.mean(axis=0), 1.5 * np.cov(u.T), df=4)
        u = proposal.rvs(POINTS, random_state=index)
        log_weights = prior.log_prob_real(u) - proposal.logpdf(u) - np.log(POINTS)
        rows.append(
            (np.hstack([x, covariates]), np.vstack([theta, prior.from_real(u)]), log_weights)
        )
    return map(np.array, zip(*rows, strict=True))


def log_posteriors(log_likelihoods, points, log_weights):
    evidence = special.logsumexp(log_likelihoods[:, 1:] + log_weights, axis=1)
    return TASK.prior.log_prob(points[:, 0]) + log_likelihoods[:, 0] - evidence


def peer(name, file, size):
    python, script = HERE / ".peers" / name / "bin" / "python", HERE / f"race_{name}.py"
    environment = {**os.environ, "PYTHONPATH": str(HERE.parent / "src")}
    command = [python, script, file, str(size)]
    subprocess.run(command, check=True, cwd=file.parent, env=environment, stdout=subprocess.DEVNULL)
    found = np.load(file.with_name(f"{name}.npz"))
    return found["values"], float(found["seconds"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    began = time.process_time()
    trained = po.train(TASK.problem(0), workers=1)
    seconds = time.process_time() - began
    x, points, log_weights = subjects(trained)
    pairs = list(zip(points, x, strict=True))
    exact = np.array([TASK.log_likelihood(p, rows[:, :2], rows[:, 2:]) for p, rows in pairs])
    truth = log_posteriors(exact, points, log_weights)

    def show(tool, scores, seconds):
        gaps = truth - scores
        error = gaps.std(ddof=1) / np.sqrt(len(gaps))
        row = f"{scores.mean():.2f} | {gaps.mean():.2f} ± {error:.2f} | {seconds:.0f}"
        print(f"| {tool} | {row} |", flush=True)

    show("The true likelihood", truth, 0)
    learned = np.array([trained.model.log_likelihood(*pair) for pair in pairs])
    show("Posterity", log_posteriors(learned, points, log_weights), seconds)
    with tempfile.TemporaryDirectory() as folder:
        file, rng = Path(folder) / "race.npz", np.random.default_rng(0)
        theta, covariates = TASK.prior.sample(TRAINING, seed=1), TASK.design(TRAINING, rng)
        trials = np.hstack([TASK.simulator(theta, rng, covariates), covariates])
        np.savez(file, theta=theta, trials=trials, x=x, points=points)
        values, seconds = peer("sbi", file, args.epochs)
        show("sbi, MNLE", log_posteriors(values, points, log_weights), seconds)
        show("BayesFlow, DeepSet and CouplingFlow", *peer("bayesflow", file, args.steps))
