"""ABC's regression adjustment for discrete parameters, which cannot be moved (Beaumont 2008).

A multinomial logistic regression gives P(k | s), and a particle is weighted by

    P(k | sₒ) / P(k | s).

Its value k then no longer depends on its summaries s. The other parameters are adjusted as usual,
among the particles that share their values.
"""

import warnings
from dataclasses import replace

import numpy as np

from posterity.arrays import Floats
from posterity.methods.abc.adjustment import adjusted, usable_covariates
from posterity.mixture import StudentMixture, joined
from posterity.priors import Categorical, Prior
from posterity.priors.discretised import strata
from posterity.samplers.particles import WeightedParticles

_MOST_REWEIGHTING = np.log(20)
"""A regression is not believed beyond this factor."""
_FEWEST_PARTICLES = 100
"""For a regression of their own."""
_MOST_INDICATORS = 8
_SWITCHING_SHARE = 0.4
"""Of the proposals, for values that the particles lack."""
_LARGE_MASS, _SETTLED = 0.05, 0.98
"""Of an integer's likeliest value. With less it is as if continuous, and with more it is known."""


def adjusted_by_strata(
    prior: Prior,
    u: Floats,
    summaries: Floats,
    extra: Floats,
    weights: Floats,
    *,
    heteroscedastic: bool,
) -> tuple[Floats, Floats]:
    """The adjusted particles, and the log factors on their weights."""
    if not prior.discrete.any() or not (found := strata(prior, u))[0].any():
        moved = adjusted(u, summaries, extra, weights, heteroscedastic=heteroscedastic)
        return moved, np.zeros(len(u))
    pinned, values = found
    labels = np.unique(values, axis=0, return_inverse=True)[1]
    labels[np.bincount(labels)[labels] < _FEWEST_PARTICLES] = -1
    result = u.copy()
    for rows in (np.flatnonzero(labels == each) for each in np.unique(labels)):
        if len(rows) >= _FEWEST_PARTICLES and not pinned.all():
            own = np.ix_(rows, ~pinned)
            result[own] = adjusted(
                u[own], summaries[rows], extra[rows], weights[rows], heteroscedastic=heteroscedastic
            )
    covariates = usable_covariates(summaries, extra, weights)
    log_factors = sum(
        _log_factors(values[:, column], values[:, :column], covariates, weights)
        for column in range(values.shape[1])
    )
    return result, np.clip(log_factors, -_MOST_REWEIGHTING, _MOST_REWEIGHTING)


def _log_factors(values: Floats, earlier: Floats, summaries: Floats, weights: Floats) -> Floats:
    """ln P(k | earlier, sₒ) / P(k | earlier, s), for summaries that are measured from sₒ."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    kinds, labels = np.unique(values, return_inverse=True)
    if len(kinds) < 2:
        return np.zeros(len(values))
    covariates = np.hstack([earlier, summaries])
    spread = np.where(np.ptp(covariates, axis=0) > 0, covariates.std(axis=0), np.inf)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # A rough fit is checked like any.
        model = LogisticRegression().fit(covariates / spread, labels, weights / weights.mean())
    at_observed, at_own = (
        model.predict_proba(each / spread)[np.arange(len(labels)), labels]
        for each in (np.hstack([earlier, 0 * summaries]), covariates)
    )
    return np.log(at_observed + 1e-12) - np.log(at_own + 1e-12)


def with_rare_values(proposal: StudentMixture, prior: Prior) -> StudentMixture:
    """With components that draw the discrete parameters, and at most one other, from the prior.

    A value that switches a parameter off leaves it as wide as its prior. A fit to the particles
    hardly reaches there, so the chains would lose a rare value, and the width that it adds.
    """
    if not prior.discrete.any():
        return proposal
    mean = proposal.weights @ proposal.means
    offsets = (proposal.means - mean)[:, :, None]
    spreads = proposal.factors @ proposal.factors.mT + offsets @ offsets.mT
    covariance, identity = np.tensordot(proposal.weights, spreads, 1), np.eye(prior.dim)
    kept = np.unique((identity == 0) & ~prior.discrete, axis=0)
    covariances = np.where(kept[:, :, None] & kept[:, None], covariance, identity)
    weights = np.full(len(kept), 1 / len(kept))
    wide = StudentMixture(weights, mean * kept, np.linalg.cholesky(covariances))
    both = joined([proposal, wide], [1 - _SWITCHING_SHARE, _SWITCHING_SHARE])
    return replace(both, df=proposal.df)


def unsummarised_masses(sample: WeightedParticles, prior: Prior) -> list[str]:
    """The integers that keep several values, some with much mass, which a mean cannot tell."""
    theta, found = prior.from_real(sample.u), []
    for entry, own in prior.placed_entries:
        for column in np.arange(prior.dim)[own] if not _has_indicators(entry) else ():
            masses = np.bincount(
                np.unique(theta[:, column], return_inverse=True)[1], sample.weights
            )
            if prior.discrete[column] and len(masses) > 2 and _LARGE_MASS < masses.max() < _SETTLED:
                found.append(prior.names[column])
    return found


def _has_indicators(entry: object) -> bool:
    return isinstance(entry, Categorical) and entry.count <= _MOST_INDICATORS


def regression_targets(prior: Prior, u: Floats) -> Floats:
    """What learned summaries should predict: u without its noise, and each category apart."""
    if not prior.dequantised.any():
        return u
    theta = prior.from_real(u)
    targets = [prior.to_real(theta)[:, prior.discrete | ~prior.dequantised]]
    for entry, own in prior.placed_entries:
        if _has_indicators(entry):
            # With the column itself, these span the indicators of all the values that occur.
            targets.append(theta[:, own] == np.unique(theta[:, own])[2:])
    joined = np.hstack(targets)
    return joined[:, is_varied] if (is_varied := np.ptp(joined, axis=0) > 0).any() else u
