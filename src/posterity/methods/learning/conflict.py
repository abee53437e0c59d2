"""Whether data that conflict with the prior leave a network anything to learn from.

Take a standard normal prior and a posterior N(μ, σ²). The data then lie r = |μ|σ/√(1 − σ²)
standard deviations of their noise from what the posterior simulates. Wherever a method puts its n
simulations, at most n·Φ(−r) of those near the posterior reach the data, and the rest is guessed.
"""

import dataclasses

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.checks.evidence import listed
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.regions import nearest_normal
from posterity.results import Finding, Fit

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
    prior, rng = context.problem.prior, context.rng("conflict")
    centre, factor = nearest_normal(prior, rng)
    u = prior.to_real(fit.distribution.sample(_DRAWS, rng))
    z = (u - centre) / np.linalg.norm(factor, axis=1)
    rows = pairs.simulations_per_dataset(context.problem)
    count, sharing = (context.runner.spent / rows, 1) if whole else (context.runner.spent, rows)
    found = _conflict_findings(z, prior.names, count, sharing)
    return dataclasses.replace(fit, findings=fit.findings + found, simulated=pairs.for_checks(x))


def _conflict_findings(
    z: Floats, names: tuple[str, ...], count: float, sharing: int
) -> tuple[Finding, ...]:
    """For draws z in the prior's standard deviations. `sharing` replicates share the conflict."""
    surprise = np.abs(z.mean(axis=0)) / np.sqrt(1 - np.minimum(z.var(axis=0), _MOST_VARIANCE))
    distance = surprise * z.std(axis=0) / np.sqrt(sharing)
    reaching = special.ndtr(-distance)
    unseen = (
        (surprise > -special.ndtri(_FALSE_ALARMS / 2 / len(names)))
        & (distance > _PILED)
        & (count * reaching < _FEWEST_REACHING)
    )
    if not unseen.any():
        return ()
    share = max(reaching[unseen].min(), 1e-15)
    message = (
        f"The data conflict with the prior of {listed(np.array(names)[unseen].tolist())}: even at "
        f"the posterior, only about one simulation in {1 / share:,.0f} reaches them, so the answer "
        "rests on a tail of the noise that the fit has hardly seen."
    )
    advice = (
        "Widen the prior, unless it was meant to exclude these data; otherwise it takes about "
        f"{_FEWEST_REACHING / (count * share):,.1f} times as many simulations."
    )
    return (Finding("conflict", "doubtful", message, advice, {"reaching": count * share}),)
