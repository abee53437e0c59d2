"""Rival estimators' means and log sds, as further covariates of ABC's regression adjustment.

Each parameter gives at most one of each, and only if it clearly predicts that parameter's place or
spread. Any other would add noise. Each combines several estimators, but none by which the
observation is unlike the particles: the errors of such estimators can cancel, so that the
combination looks ordinary and is still off. The search then judges what they would have changed.
"""

from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.checks.rivals import Rival
from posterity.methods.abc.accepted import Accepted
from posterity.methods.abc.support import supported_in_modes
from posterity.regression import fit_own_features, fit_ridge


@dataclass(frozen=True)
class RivalCovariateSettings:
    least_gains: tuple[float, float] = (0.03, 0.005)
    """The shares of the variance of θ, and of its log squared error, that are worth a covariate."""
    small: tuple[float, float] = (0.1, 0.25)
    """A mean must also explain this share, or move the posterior by so many sds. Less is about the
    rivals' own error."""
    chance_gain: float = 12.0
    """Over the particles' effective number: a share that chance seldom explains."""
    most_unsupported: float = 0.25
    """The share of a rival's estimates. With more, the observation is unusual in the features that
    they all read, so none is used."""
    at_once: int = 1000
    """Datasets for a rival, which bounds its memory."""


SETTINGS = RivalCovariateSettings()


@dataclass(frozen=True, eq=False)
class RivalCovariates:
    columns: Floats
    """For each particle. They are zero at the observation."""
    variation: Floats
    """The sd of each parameter's log sd, among particles whose summaries and means are equal."""

    @classmethod
    def of(
        cls,
        rivals: tuple[Rival, ...],
        accepted: Accepted,
        theta: Floats,
        x: Floats,
        observed: Floats,
    ) -> "RivalCovariates":
        """θ and the whole datasets x are the particles'."""
        weights, known = accepted.sample.weights, accepted.covariates
        found = [_estimates(rival, x, observed, theta.shape[1]) for rival in rivals]
        nothing = np.empty((len(theta), 0, theta.shape[1]))
        all_log_sds = np.hstack([nothing, *(log_sds for _, log_sds in found)])
        usable = [_usable(*each, accepted) for each in found]
        usable_means, usable_log_sds = map(np.hstack, zip((nothing, nothing), *usable, strict=True))
        means = _stacked(usable_means, known, theta, weights)
        located = np.hstack([known, means])
        squares = np.square(theta - fit_ridge(located, theta, weights)(located))
        log_errors = np.log(squares + 1e-3 * (weights @ squares) + 1e-300) / 2
        log_sds = _stacked(usable_log_sds, located, log_errors, weights)

        least = np.maximum(SETTINGS.least_gains, SETTINGS.chance_gain / accepted.sample.effective)
        gains, offsets = _gains(known, means, theta, weights), _unexplained(known, means, weights)
        shifts = np.abs(weights @ offsets) / np.sqrt(weights @ squares + 1e-300)
        moves = (gains > least[0]) & ((gains > SETTINGS.small[0]) | (shifts > SETTINGS.small[1]))
        rescales = _gains(located, log_sds, log_errors, weights) > least[1]
        columns = np.hstack([means[:, moves], log_sds[:, rescales]])

        average = all_log_sds.sum(axis=1) / max(all_log_sds.shape[1], 1)
        left = (fit_ridge(located, each, weights).errors for each in (average, log_sds * rescales))
        return cls(columns, np.sqrt(np.maximum(*left)))


def _unexplained(known: Floats, columns: Floats, weights: Floats) -> Floats:
    """The columns as they would be if the `known` covariates were the observation's."""
    return columns - known @ fit_ridge(known, columns, weights).slopes


def _gains(known: Floats, more: Floats, targets: Floats, weights: Floats) -> Floats:
    """The share of what `known` leaves of each target that its own column of `more` explains."""
    after = fit_own_features(more[:, None], known, targets, weights)[1]
    before = fit_ridge(known, targets, weights).errors
    return (before - after) / (before + 1e-12)


def _estimates(rival: Rival, x: Floats, observed: Floats, dim: int) -> tuple[Floats, Floats]:
    """Its means and its log sds, less the observation's, as (datasets, estimators, parameters)."""
    both = np.concatenate([x, observed])
    parts: tuple[list[Floats], list[Floats]] = [], []
    for start in range(0, len(both), SETTINGS.at_once):
        own = both[start : start + SETTINGS.at_once]
        for part, estimates in zip(parts, rival(own), strict=True):
            part.append(np.reshape(estimates, (-1, len(own), dim)).swapaxes(0, 1))
    means, sds = map(np.concatenate, parts)
    means, log_sds = np.nan_to_num(means), np.nan_to_num(np.log(sds))
    return means[:-1] - means[-1], log_sds[:-1] - log_sds[-1]


def _usable(means: Floats, log_sds: Floats, accepted: Accepted) -> tuple[Floats, Floats]:
    """One rival's estimates, with zeros for those by which the observation is an outlier."""
    cases = accepted.covariates, accepted.sample
    kept = supported_in_modes(means, *cases), supported_in_modes(log_sds, *cases)
    is_trusted = np.mean(~np.vstack(kept)) <= SETTINGS.most_unsupported
    return means * (kept[0] & is_trusted), log_sds * (kept[1] & is_trusted)


def _stacked(estimates: Floats, known: Floats, targets: Floats, weights: Floats) -> Floats:
    """One estimate for each parameter: the combination that best predicts it beside `known`."""
    return np.sum(estimates * fit_own_features(estimates, known, targets, weights)[0], axis=1)
