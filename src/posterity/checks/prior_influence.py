"""How the prior shapes each marginal: posterior contraction, mass at a bound, prior–data conflict.

All use z = Φ⁻¹(F(θ)), with F the prior's CDF, which is standard normal under the prior. Contraction
is 1 − var(z) over the posterior (Schad et al. 2021). These are notes, and never fail a posterior.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from posterity.arrays import Floats
from posterity.checks.identifiability import NOT_INFORMED, Identifiability
from posterity.checks.masses import mass_notes
from posterity.checks.ranks import normal_scores
from posterity.checks.thresholds import THRESHOLDS
from posterity.priors import Prior
from posterity.results import Finding, Subject
from posterity.text import listed


@dataclass(frozen=True)
class PriorInfluenceSettings:
    uninformed: tuple[float, float] = (-0.3, 0.2)
    """Contractions that leave the width within 14% of the prior's, as a pass of SBC would."""
    outer_tenth: float = 0.13
    """More posterior mass than this in the prior's outer tenth was pushed there by the data."""
    edge: float = 0.15
    """In interquartile ranges. If the outer 5% of the draws lie this near to a bound, the density
    there is two thirds of that in the middle."""
    tail: float = 0.01
    """A median in this share of the prior's tails is a conflict. That gives 1% of false alarms."""
    least_drop: float = 1.0
    """In log density from the prior's median. The end of a flat prior is no tail."""
    prior_draws: int = 4000
    """Give F for a prior without marginals."""


INFLUENCE = PriorInfluenceSettings()


def parameter_notes(theta: Floats, prior: Prior, rng: np.random.Generator) -> list[Finding]:
    """Notes on posterior draws `theta`, each with the `names` that it is about."""
    z = _prior_scores(theta, prior, rng)
    identified = Identifiability.of(theta, z, _is_like_the_prior(z), prior, rng)
    uninformed = np.array(identified.words) == NOT_INFORMED
    at_lower, at_upper = _at_bounds(prior.to_scale(theta), z, prior)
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
    return (
        mass_notes(theta, prior)
        + identified.notes(theta, prior.names)
        + [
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
    )


def contraction(theta: Floats, prior: Prior, rng: np.random.Generator) -> Floats:
    """1 − posterior variance / prior variance, on the scale that makes the prior normal."""
    return 1 - _prior_scores(theta, prior, rng).var(axis=0)


def identifiability_words(theta: Floats, prior: Prior, rng: np.random.Generator) -> list[str]:
    """In plain words, what the data say of each parameter."""
    z = _prior_scores(theta, prior, rng)
    return Identifiability.of(theta, z, _is_like_the_prior(z), prior, rng).words


def _is_like_the_prior(z: Floats) -> NDArray[np.bool_]:
    contracted, (least, most) = 1 - z.var(axis=0), INFLUENCE.uninformed
    return (least < contracted) & (contracted < most) & (np.abs(z.mean(axis=0)) < THRESHOLDS.shift)


def _prior_scores(theta: Floats, prior: Prior, rng: np.random.Generator) -> Floats:
    if prior.marginals:
        return np.clip(prior.to_real(theta, rng), -40, 40)
    reference = prior.sample(INFLUENCE.prior_draws, rng)
    if prior.discrete.any():  # Ties are broken at random, by far less than any step.
        theta, reference = (
            each + 1e-9 * (1 + np.abs(each)) * rng.random(each.shape) * prior.discrete
            for each in (theta, reference)
        )
    reference = np.sort(reference, axis=0)
    scores = normal_scores((np.arange(len(reference)) + 0.5) / len(reference))
    pairs = zip(theta.T, reference.T, strict=True)
    return np.column_stack([np.interp(column, known, scores) for column, known in pairs])


def _at_bounds(scaled: Floats, z: Floats, prior: Prior) -> tuple[NDArray[np.bool_], ...]:
    """Whether the density stays high up to each bound, and the data push the mass that way."""
    lower, upper = prior.to_scale(prior.bounds.T)
    q05, q25, q75, q95 = np.quantile(scaled, [0.05, 0.25, 0.75, 0.95], axis=0)
    # The end of a discrete range is a value like any other.
    near = np.where(prior.discrete, -np.inf, INFLUENCE.edge * (q75 - q25))
    outer = special.ndtri(0.9)
    return (
        (q05 - lower < near) & ((z < -outer).mean(axis=0) > INFLUENCE.outer_tenth),
        (upper - q95 < near) & ((z > outer).mean(axis=0) > INFLUENCE.outer_tenth),
    )


def _in_prior_tail(theta: Floats, z: Floats, prior: Prior) -> NDArray[np.bool_]:
    """Whether the median lies in the prior's outer 1%, and the prior is thin there."""
    remote = np.abs(np.median(z, axis=0)) > special.ndtri(1 - INFLUENCE.tail / 2)
    medians = np.quantile(theta, 0.5, axis=0, method="nearest")
    for i, marginal in enumerate(prior.marginals.values()):
        if remote[i]:
            points = np.array([medians[i], marginal.quantile(0.5)])
            # A prior that is flat on the linear or on the log scale has no tails.
            drop = np.diff(marginal.log_prob(points))[0]
            log_drop = drop + np.diff(np.log(points))[0] if points.min() > 0 else drop
            remote[i] = min(abs(drop), abs(log_drop)) > INFLUENCE.least_drop
    return remote
