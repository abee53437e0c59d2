"""The posterior of discrete parameters alone, by the likelihood of every one of their values."""

import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.priors import Prior
from posterity.priors.discretised import discrete_groups
from posterity.results import Finding, Fit, Pool
from posterity.samplers.target import posterior_log_density

_MOST_VALUES = 2**24
"""In the table of all θ."""
_SHARE = 0.5
"""Of the limit, so that the sampler can still run if time runs short."""
_BLOCK, _DRAWS = 10_000, 40_000


def enumerated_posterior(
    prior: Prior,
    log_likelihood: Callable[[Floats], Floats],
    rng: np.random.Generator,
    evaluations: float,
    deadline: float | None,
) -> Fit | None:
    """None if there are too many values, or if time runs out, or if none has a likelihood."""
    theta = _every_value(prior, min(_SHARE * evaluations, _MOST_VALUES / prior.dim))
    if theta is None:
        return None
    log_masses = prior.log_prob(theta)
    for start in range(0, len(theta), _BLOCK):
        if deadline is not None and time.monotonic() > deadline:
            return None
        log_masses[start : start + _BLOCK] += log_likelihood(theta[start : start + _BLOCK])
    log_masses = np.where(np.isfinite(log_masses), log_masses, -np.inf)
    if (log_evidence := float(special.logsumexp(log_masses))) == -np.inf:
        return None

    def draw(n: int, rng: np.random.Generator) -> Floats:
        return rng.choice(theta, n, p=special.softmax(log_masses))

    density = partial(posterior_log_density, prior, log_likelihood, log_evidence)
    message = f"The likelihood was computed at all {len(theta):,} values of the parameters."
    details = {"likelihood_evaluations": len(theta), "draws_from": "enumeration"}
    findings = (Finding("enumeration", "passed", message),)
    return Fit(Pool(draw(_DRAWS, rng), draw, density), log_evidence, 0.0, findings, details=details)


def _every_value(prior: Prior, most: float) -> Floats | None:
    if not prior.discrete.all():
        return None
    marginals = [each for own, each in discrete_groups(prior) for _ in range(own.start, own.stop)]
    if len(marginals) < prior.dim or math.prod(each.count for each in marginals) > most:
        return None
    axes = (each.value(np.arange(each.count, dtype=float)) for each in marginals)
    theta = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, prior.dim)
    return theta[prior.log_prob(theta) > -np.inf]
