"""Whether data that conflict with the prior leave a network anything to learn from.

Take a standard normal prior and a posterior N(μ, σ²). The data then lie r = |μ|σ/√(1 − σ²)
standard deviations of their noise from what the posterior simulates. Wherever a method puts its n
simulations, at most n·Φ(−r) of those near the posterior reach the data, and the rest is guessed.

A network that has to extrapolate falls short, and then understates r. So the simulations that reach
each observed value are also counted.
"""

import dataclasses

import numpy as np
from scipy import special

from posterity.arrays import Floats, failed_rows
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.regions import nearest_normal
from posterity.results import Finding, Fit
from posterity.simulation import Problem
from posterity.text import listed

_DRAWS = 2000
_FEWEST_REACHING = 150
"""With fewer, posteriors of a normal mean were seen to be over a quarter of an sd off."""
_FALSE_ALARMS = 0.002
_PILED = 1.5
"""A posterior that is merely piled against a bound gives an r of up to about 1.3."""
_MOST_VARIANCE = 0.5
"""Of the prior's. A wider posterior says too little of the noise to divide by 1 − σ²."""


def with_simulations(fit: Fit, context: Context, x: Floats, whole: bool = True) -> Fit:
    """The fit, with some of its simulations x for the checks, and any doubt that enough are near.

    With `whole`, it learned from datasets that hold all the replicates, and not from single ones.
    """
    problem, rng = context.problem, context.rng("conflict")
    prior, rows = problem.prior, pairs.simulations_per_dataset(problem)
    centre, factor = nearest_normal(prior, rng)
    u = prior.to_real(fit.distribution.sample(_DRAWS, rng))
    z = (u - centre) / np.linalg.norm(factor, axis=1)
    surprise = np.abs(z.mean(axis=0)) / np.sqrt(1 - np.minimum(z.var(axis=0), _MOST_VARIANCE))
    conflicts = surprise > -special.ndtri(_FALSE_ALARMS / 2 / prior.dim)
    # Single replicates share the conflict among them.
    distances = conflicts * surprise * z.std(axis=0) / np.sqrt(1 if whole else rows)
    count = context.runner.spent / (rows if whole else 1)
    found = _extrapolated(x, problem, conflicts.any()) or _unseen(distances, prior.names, count)
    return dataclasses.replace(fit, findings=fit.findings + found, simulated=pairs.for_checks(x))


def _unseen(distances: Floats, names: tuple[str, ...], count: float) -> tuple[Finding, ...]:
    """A doubt if, at these values of r, too few of `count` simulations reach the data."""
    shares = special.ndtr(-distances)
    unseen = (distances > _PILED) & (count * shares < _FEWEST_REACHING)
    if not unseen.any():
        return ()
    reaching = count * max(shares[unseen].min(), 1e-15)
    message = (
        f"The data conflict with the prior of {listed(np.array(names)[unseen].tolist())}: even at "
        f"the posterior, only about one simulation in {count / reaching:,.0f} reaches them, so the "
        "answer rests on a tail of the noise that the fit has hardly seen."
    )
    advice = (
        "Widen the prior, unless it was meant to exclude these data; otherwise it takes at least "
        f"{_FEWEST_REACHING / reaching:,.1f} times as many simulations."
    )
    return (Finding("conflict", "doubtful", message, advice, {"reaching": reaching}),)


def _extrapolated(x: Floats, problem: Problem, conflicts: bool) -> tuple[Finding, ...]:
    """A doubt if fewer of x reach an observed value than chance explains, or none in a conflict."""
    x = x.reshape(len(x), -1)
    observed = problem.x_observed.reshape(-1, x.shape[1])
    low, high = np.fmin.reduce(observed), np.fmax.reduce(observed)
    tested = ~np.isnan(low) & (np.fmin.reduce(x) < np.fmax.reduce(x))
    reaching = np.minimum((x <= low).sum(axis=0), (x >= high).sum(axis=0))
    chance = 2 * len(observed) * tested.sum() * (reaching + 1) / ((~np.isnan(x)).sum(axis=0) + 1)
    beyond = tested & ((chance <= _FALSE_ALARMS) | (conflicts & (reaching == 0)))
    if not beyond.any():
        return ()
    names = np.resize(problem.value_names, x.shape[1])[beyond].tolist()
    fewest = int(reaching[beyond].min())
    message = (
        f"The data conflict with the prior: {fewest:,} of the fit's {(~failed_rows(x)).sum():,} "
        f"simulations reach the observation in {listed(list(dict.fromkeys(names)))}, so the answer "
        "is an extrapolation."
    )
    advice = "Check the data and the prior; if both are right, use 'snpe' or raise simulations."
    return (Finding("conflict", "doubtful", message, advice, {"reaching": fewest}),)
