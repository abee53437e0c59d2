"""A posterior as the next prior: how right the result is, and whether a wrong one passes.

    python benchmarks/next_prior.py                   awkward shapes, under many likelihoods
    python benchmarks/next_prior.py Boehm Perelson    every other time first, and then the rest

A shape stands for an earlier posterior, of which 10,000 draws are known. Importance sampling gives
the new posterior under the shape itself and under the fitted prior. The result is right if each
mean is within 0.25 sds and each sd within 20%, and wrong beyond 0.5 sds or 40%.
"""

import sys
from collections import Counter

import numpy as np
import pandas as pd
from likelihoods import SUITE

import posterity as po
from posterity.checks.earlier_posterior import earlier_posterior_findings
from posterity.results import Finding, Pool
from posterity.samplers.weights import effective_size, resample

KNOWN, DRAWS, LIKELIHOODS = 10_000, 400_000, 30
PASSED = po.Verdict((Finding("given", "passed", "Exact draws."),))
SHAPES = {
    "normal, 10 parameters": (10, lambda z: np.cumsum(z, axis=1) / 2),
    "banana": (2, lambda z: np.c_[z[:, 0], z[:, 0] ** 2 + 0.1 * z[:, 1]]),
    "funnel": (4, lambda z: np.c_[z[:, 0], np.exp(z[:, :1] / 2) * z[:, 1:]]),
    "skewed": (3, lambda z: np.exp(0.6 * z)),
    "ring": (2, lambda z: (3 + 0.1 * z[:, 1:]) * np.c_[np.cos(z[:, 0]), np.sin(z[:, 0])]),
    "a mode of 2%": (3, lambda z: np.c_[z[:, 0] + 6 * (z[:, 2] > 2.05), z[:, 1]]),
    "five bananas": (10, lambda z: np.c_[z[:, :5], z[:, :5] ** 2 / 2 + 0.2 * z[:, 5:]]),
}


def outcomes(noises, shape, rng):
    """Each likelihood is normal in one or two parameters, on the shape or beside it."""
    truth = shape(rng.standard_normal((DRAWS, noises)))
    earlier = po.Prior({"x": po.priors.Normal(0, 30, shape=truth.shape[1])})
    posterior = po.Posterior(Pool(truth[:KNOWN]), earlier.names, earlier, verdict=PASSED)
    prior = po.Problem(posterior, None, [0.0]).prior
    fitted, sds = prior.sample(DRAWS, rng), truth.std(axis=0)
    for _ in range(LIKELIHOODS):
        seen = rng.permutation(prior.dim)[: rng.integers(1, 3)]
        centre = truth[rng.integers(DRAWS), seen] + sds[seen] * rng.normal(0, 1.2, len(seen))
        width = sds[seen] * np.exp(rng.uniform(-2.5, 0, len(seen)))
        logs = [-(((x[:, seen] - centre) / width) ** 2).sum(axis=1) / 2 for x in (truth, fitted)]
        if min(map(effective_size, logs)) < 150:
            continue
        right, found = (
            x[resample(w, 4000, rng)] for x, w in zip((truth, fitted), logs, strict=True)
        )
        shift = np.abs(found.mean(axis=0) - right.mean(axis=0)) / right.std(axis=0)
        stretch = np.abs(np.log(found.std(axis=0) / right.std(axis=0)))
        error = max(shift.max() / 0.25, stretch.max() / np.log(1.2))
        findings = earlier_posterior_findings(found[:1000], prior, None)
        kind = "right" if error < 1 else "wrong" if error > 2 else "between"
        yield kind, po.Verdict(tuple(findings)).status


def in_two_halves(name):
    (path,) = SUITE.glob(f"{name}*/*.yaml")
    problem = po.load(path)
    is_first = np.isin(problem.layout.times, np.unique(problem.layout.times)[1::2])
    halves = [
        problem.observing(np.where(h, problem.observed, np.nan)) for h in (is_first, ~is_first)
    ]
    first = po.infer(halves[0], workers=1)
    second = po.infer(halves[1].with_prior(first), workers=1)
    scaled = problem.prior.to_scale
    right = scaled(pd.read_csv(path.parent / "reference_posterior.tsv", sep="\t"))
    found = scaled(second.sample(4000))
    shift = np.abs(found.mean(axis=0) - right.mean(axis=0)) / right.std(axis=0)
    ratio = found.std(axis=0) / right.std(axis=0)
    print(
        f"{name}: {second.verdict.status}; worst shift {shift.max():.2f} sds; "
        f"sds {ratio.min():.2f} to {ratio.max():.2f}; "
        f"log evidence {first.log_evidence + second.log_evidence:.2f}"
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        in_two_halves(name)
    if not sys.argv[1:]:
        total, rng = Counter(), np.random.default_rng(0)
        for name, (noises, shape) in SHAPES.items():
            total += (counts := Counter(outcomes(noises, shape, rng)))
            print(name, dict(counts), flush=True)
        print("All:", dict(total))
