"""Does every density, trained by every score that fits it, recover what that score identifies?

    python benchmarks/density_score_pairs.py [--densities ...] [--scores ...]

The posterior is a correlated normal. Training starts without the linear fit, which would solve this
model and leave the score nothing to do. Each error is given as a share of its tolerance.
"""

import argparse
import dataclasses
import itertools

import numpy as np
from scipy import special

import posterity as po
from posterity.estimators import Training
from posterity.estimators.densities import Density
from posterity.estimators.mappings import MLP
from posterity.estimators.scores import Score

COVARIANCE = 0.4 * np.array([[1, 0.6], [0.6, 1]])
SLOPES = np.linalg.cholesky(np.eye(2) - COVARIANCE)
SD = np.sqrt(0.4)
POINTS = np.array([[0.0, 0.0], [0.8, -0.5], [-0.6, 0.7]])
LEVELS = {"interval": (0.1, 0.9), "pinball": (0.125, 0.5, 0.875)}


def estimator(density, score):
    density = Density.resolve(density)
    density = dataclasses.replace(density, width=16) if hasattr(density, "width") else density
    training = Training(max_steps=500)
    return po.Estimator(density, MLP(16, depth=1), score, training=training, linear_start=False)


def fit(estimator):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((20_000, 2))
    theta = x @ SLOPES.T + rng.multivariate_normal([0, 0], COVARIANCE, len(x))
    return estimator.fit(theta, x, po.Prior({name: po.priors.Normal(0, 1) for name in "ab"}))


def moment_errors(fitted):
    draws = fitted.sample(POINTS, 4000)
    correlations = np.array([np.corrcoef(each.T)[0, 1] for each in draws])
    return {
        "mean": np.abs(draws.mean(axis=1) - POINTS @ SLOPES.T).max() / (0.2 * SD),
        "sd": np.abs(draws.std(axis=1) / SD - 1).max() / 0.15,
        "correlation": np.abs(correlations - 0.6).max() / 0.12,
    }


def quantile_errors(fitted, levels):
    grid = np.array(list(itertools.product(levels, repeat=2)))
    residuals = np.array([fitted.quantile(grid, x) - SLOPES @ x for x in POINTS])
    scores = residuals @ np.linalg.inv(np.linalg.cholesky(COVARIANCE)).T
    return {"quantiles": np.abs(scores - special.ndtri(grid)).max() / 0.25}


def variogram_errors(fitted):
    noise = np.random.default_rng(1).multivariate_normal([0, 0], COVARIANCE, 100_000)
    found, true = (
        np.sqrt(np.abs(np.diff(each))).mean(axis=(1, 2))
        for each in (fitted.sample(POINTS, 4000), noise + (POINTS @ SLOPES.T)[:, None])
    )
    return {"variogram": np.abs(found / true - 1).max() / 0.08}


def errors(fitted, score):
    """The worst error in each thing that the score identifies, over its tolerance."""
    if score == "variogram":
        return variogram_errors(fitted)
    return quantile_errors(fitted, LEVELS[score]) if score in LEVELS else moment_errors(fitted)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--densities", nargs="+", default=Density.names())
    parser.add_argument("--scores", nargs="+", default=Score.names())
    options = parser.parse_args()
    print("| Density | Score | Worst | Error over tolerance |\n|---|---|---|--:|")
    for density, score in itertools.product(options.densities, options.scores):
        try:
            chosen = estimator(density, score)
        except po.InputError:
            continue
        found = errors(fit(chosen), score)
        worst = max(found, key=found.get)
        print(f"| {density} | {score} | {worst} | {found[worst]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
