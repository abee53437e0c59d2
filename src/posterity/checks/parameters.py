"""For each parameter: did the data inform it, does it pile up at a bound, or fight its prior?"""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from posterity.arrays import Floats
from posterity.checks.evidence import listed
from posterity.checks.ranks import normal_scores
from posterity.priors import Prior
from posterity.results import Finding, Subject

_PRIOR_DRAWS = 4000


def parameter_notes(theta: Floats, prior: Prior, rng: np.random.Generator) -> list[Finding]:
    """Notes on posterior draws `theta`. They describe the problem, and never fail a posterior."""
    z = _prior_scores(theta, prior, rng)
    contraction = 1 - z.var(axis=0)
    uninformed = (contraction < 0.2) & (contraction > -0.3) & (np.abs(z.mean(axis=0)) < 0.25)
    at_lower, at_upper = _piled(prior.to_scale(theta), z, prior)
    conflict = _in_prior_tail(theta, z, prior)
    names = np.array(prior.names)
    remarks = [
        (uninformed, "The data say little about {}: the posterior is much like the prior."),
        (at_lower, "The posterior piles up at the lower bound of {}, which shapes the answer."),
        (at_upper, "The posterior piles up at the upper bound of {}, which shapes the answer."),
        (conflict, "The data conflict with the prior of {}: the posterior lies in its far tail."),
    ]
    kinds = ("uninformed", "at lower bound", "at upper bound", "conflicts with prior")
    # Draws at a bound can explain a misfit, so that note stands even where the fit is in doubt.
    subjects: tuple[Subject, ...] = ("model", "either", "either", "model")
    return [
        Finding(
            "parameters",
            "note",
            remark.format(listed(names[found].tolist())),
            values={"kind": kind, "names": tuple(names[found].tolist())},
            subject=subject,
        )
        for kind, subject, (found, remark) in zip(kinds, subjects, remarks, strict=True)
        if found.any()
    ]


def contraction(theta: Floats, prior: Prior, rng: np.random.Generator) -> Floats:
    """1 − posterior variance / prior variance, on the scale that makes the prior normal."""
    return 1 - _prior_scores(theta, prior, rng).var(axis=0)


def _prior_scores(theta: Floats, prior: Prior, rng: np.random.Generator) -> Floats:
    if prior.marginals:
        return np.clip(prior.to_real(theta), -40, 40)
    reference = np.sort(prior.sample(_PRIOR_DRAWS, rng), axis=0)
    scores = normal_scores((np.arange(_PRIOR_DRAWS) + 0.5) / _PRIOR_DRAWS)
    pairs = zip(theta.T, reference.T, strict=True)
    return np.column_stack([np.interp(column, known, scores) for column, known in pairs])


def _piled(scaled: Floats, z: Floats, prior: Prior) -> tuple[NDArray[np.bool_], ...]:
    """Whether the density stays high up to each bound, and the data push the mass that way."""
    lower, upper = prior.to_scale(prior.bounds.T)
    q05, q25, q75, q95 = np.quantile(scaled, [0.05, 0.25, 0.75, 0.95], axis=0)
    usual_step = (q75 - q25) / 10
    outer = special.ndtri(0.9)
    return (
        (q05 - lower < 1.5 * usual_step) & ((z < -outer).mean(axis=0) > 0.13),
        (upper - q95 < 1.5 * usual_step) & ((z > outer).mean(axis=0) > 0.13),
    )


def _in_prior_tail(theta: Floats, z: Floats, prior: Prior) -> NDArray[np.bool_]:
    """Whether the median lies in the prior's outer 1%, and the prior is thin there."""
    remote = np.abs(np.median(z, axis=0)) > special.ndtri(0.995)
    medians = np.median(theta, axis=0)
    for i, marginal in enumerate(prior.marginals.values()):
        if remote[i]:
            points = np.array([medians[i], marginal.quantile(0.5)])
            # A prior that is flat on the linear or on the log scale has no tails.
            drop = np.diff(marginal.log_prob(points))[0]
            log_drop = drop + np.diff(np.log(points))[0] if points.min() > 0 else drop
            remote[i] = min(abs(drop), abs(log_drop)) > 1
    return remote
