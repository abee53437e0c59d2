"""Rival estimators' means and log sds, as further covariates of ABC's regression adjustment.

Each parameter gives at most one of each, and only if it clearly predicts that parameter's place or
spread. Any other would add noise. One in which the observation is unlike the particles is left out
too, since a regression on it would extrapolate. The search then judges what it would have changed.
"""

from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.checks.rivals import Rival
from posterity.methods.abc.accepted import Accepted
from posterity.regression import fit_ridge


@dataclass(frozen=True)
class RivalCovariateSettings:
    least_gains: tuple[float, float] = (0.03, 0.005)
    """The shares of the variance of θ, and of its log squared error, that are worth a covariate."""
    small: tuple[float, float] = (0.1, 0.25)
    """A mean must also explain this share, or move the posterior by so many sds. Less is about the
    rivals' own error."""
    chance_gain: float = 12.0
    """Over the particles' effective number: a share that chance seldom explains."""
    fewest_beyond: float = 0.005
    """The share on each side of the observation, without which a regression extrapolates."""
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
        all_means, all_log_sds = map(
            np.subtract, *(_estimates(rivals, each, theta.shape[1]) for each in (x, observed))
        )
        means = _stacked(all_means, known, theta, weights)
        located = np.hstack([known, means])
        squares = np.square(theta - fit_ridge(located, theta, weights)(located))
        log_errors = np.log(squares + 1e-3 * (weights @ squares) + 1e-300) / 2
        log_sds = _stacked(all_log_sds, located, log_errors, weights)

        least = np.maximum(SETTINGS.least_gains, SETTINGS.chance_gain / accepted.sample.effective)
        gains, offsets = _gains(known, means, theta, weights), _unexplained(known, means, weights)
        shifts = np.abs(weights @ offsets) / np.sqrt(weights @ squares + 1e-300)
        moves = (gains > least[0]) & ((gains > SETTINGS.small[0]) | (shifts > SETTINGS.small[1]))
        rescales = _gains(located, log_sds, log_errors, weights) > least[1]
        columns = np.hstack([means[:, moves], log_sds[:, rescales]])
        offsets = _unexplained(known, columns, weights)
        sides = np.minimum(weights @ (offsets >= 0), weights @ (offsets <= 0))

        average = all_log_sds.sum(axis=1) / max(all_log_sds.shape[1], 1)
        left = (fit_ridge(located, each, weights).errors for each in (average, log_sds * rescales))
        return cls(columns[:, sides >= SETTINGS.fewest_beyond], np.sqrt(np.maximum(*left)))


def _unexplained(known: Floats, columns: Floats, weights: Floats) -> Floats:
    """The columns as they would be if the `known` covariates were the observation's."""
    return columns - known @ fit_ridge(known, columns, weights).slopes


def _gains(known: Floats, more: Floats, targets: Floats, weights: Floats) -> Floats:
    """The share of what `known` leaves of each target that its own column of `more` explains."""
    after = [
        fit_ridge(np.column_stack([known, column]), target[:, None], weights).errors[0]
        for column, target in zip(more.T, targets.T, strict=True)
    ]
    before = fit_ridge(known, targets, weights).errors
    return (before - after) / (before + 1e-12)


def _estimates(rivals: tuple[Rival, ...], x: Floats, dim: int) -> tuple[Floats, Floats]:
    """All their means, and all their log sds, each as (datasets, estimators, parameters)."""
    parts: tuple[list[Floats], list[Floats]] = [], []
    for start in range(0, len(x), SETTINGS.at_once):
        own = x[start : start + SETTINGS.at_once]
        found = [rival(own) for rival in rivals]
        for kind, part in enumerate(parts):
            estimates = [each for both in found for each in both[kind]]
            part.append(np.reshape(estimates, (-1, len(own), dim)).swapaxes(0, 1))
    means, sds = map(np.concatenate, parts)
    return np.nan_to_num(means), np.nan_to_num(np.log(sds))


def _stacked(estimates: Floats, known: Floats, targets: Floats, weights: Floats) -> Floats:
    """One estimate for each parameter: the combination that best predicts it beside `known`."""
    columns = []
    for own, target in zip(np.moveaxis(estimates, 2, 0), targets.T, strict=True):
        slopes = fit_ridge(np.hstack([own, known]), target[:, None], weights).slopes
        columns.append(own @ slopes[: own.shape[1]])
    return np.hstack(columns)
