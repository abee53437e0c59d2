"""Whether a prior is still the one that a result was made with, judged by what it computes."""

import numpy as np

from posterity.archive.probes import Probe
from posterity.arrays import Floats
from posterity.priors.prior import Prior

_DRAWS = 32
_SCORES = np.linspace(-4, 4, 32)
"""The normal scores at which the quantiles of two marginals are compared."""
_TOLERANCE = 1e-6
"""As a share of the distance between neighbouring quantiles."""


def probes(prior: Prior) -> dict[str, Probe]:
    theta = prior.sample(_DRAWS)
    return {
        "prior's log density": Probe(prior.log_prob, np.vstack([theta, _spread_out(theta)])),
        "prior's map to the real numbers": Probe(prior.to_real, theta),
    }


def difference(then: Prior, now: Prior) -> str | None:
    """What has changed, if the two are different distributions."""
    if then.names != now.names:
        return f"the parameters were {', '.join(then.names)}, and are {', '.join(now.names)}"
    if then.marginals and now.marginals:
        scores = np.outer(_SCORES, np.ones(then.dim))
        old, new = then.from_real(scores), now.from_real(scores)
        tolerance = _TOLERANCE * np.gradient(old, axis=0) + 1e-12 * np.abs(old)
        for column in np.flatnonzero((np.abs(old - new) > tolerance).any(axis=0))[:1]:
            name = then.names[column]
            return f"the prior of {name} was {then.marginals[name]}, and is {now.marginals[name]}"
        return None
    theta = np.vstack([then.sample(8 * _DRAWS), now.sample(8 * _DRAWS)])
    old, new = then.log_prob(theta), now.log_prob(theta)
    for row in np.flatnonzero(~np.isclose(old, new, rtol=1e-4, atol=1e-4))[:1]:
        at = ", ".join(map("{}={:.4g}".format, then.names, theta[row]))
        return f"the prior's log density at {at} was {old[row]:.6g}, and is {new[row]:.6g}"
    return None


def _spread_out(theta: Floats) -> Floats:
    """Points beyond the draws, which reveal a wider support even if the density is unnormalised."""
    centre = np.median(theta, axis=0)
    return np.vstack([centre + factor * (theta - centre) for factor in (1.25, 2)])
