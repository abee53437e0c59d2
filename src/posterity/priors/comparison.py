"""Whether a prior is still the one that a result was made with, judged by what it computes."""

import numpy as np

from posterity.archive.probes import Probe
from posterity.arrays import Floats, generator
from posterity.priors.prior import Prior

_DRAWS = 32
_BOUND_DRAWS, _BOUND_SLACK = 10_000, 0.5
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


def log_ratio_bound(wider: Prior, prior: Prior) -> float | None:
    """The most that ln prior/wider reaches, or None if it has no bound: then `wider` is not wider.

    The ratio is taken at draws of both priors, and must not grow much further far in the tails.
    """
    is_alike = wider.names == prior.names and np.array_equal(wider.discrete, prior.discrete)
    if not (is_alike and wider.entries and prior.entries):
        return None
    u = generator(0, "bound").standard_normal((_BOUND_DRAWS, prior.dim))
    usual = np.vstack([prior.from_real(u), wider.from_real(u)])
    # One parameter at a time, since all at once would soon find nothing but the corners.
    far = np.vstack([prior.from_real(np.where(np.eye(prior.dim), at, 0.0)) for at in (-7, 7)])

    def most(theta: Floats) -> float:
        density = prior.log_prob(theta)
        inside = np.isfinite(density)
        return float((density[inside] - wider.log_prob(theta[inside])).max(initial=-np.inf))

    bound = most(usual)
    return bound if np.isfinite(bound) and most(far) < bound + _BOUND_SLACK else None


def _spread_out(theta: Floats) -> Floats:
    """Points beyond the draws, which reveal a wider support even if the density is unnormalised."""
    centre = np.median(theta, axis=0)
    return np.vstack([centre + factor * (theta - centre) for factor in (1.25, 2)])
