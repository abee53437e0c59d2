"""A Gaussian stand-in for each group's likelihood, by efficient importance sampling.

Richard and Zhang (2007) regress a log likelihood on a quadratic, at draws of the posterior. Here,
with ψ the shared parameters and d = φ − c a group's distance from its centre,

    ℓ(φ, ψ) ≈ exp(γᵀψ) · ((b + Bψ)ᵀd − dᵀPd / 2) + a function of ψ.

B lets a shared effect trade against the group's own, and γ lets the noise scale every precision.
The regression is on differences between two φ at one ψ, in which the last term cancels.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posterity.arrays import Floats

_VALUES_IN_A_BLOCK = 2**21
_RIDGE = 1e-9
_REACH = 25.0
"""Times the distance of the nearest 35% of draws. For a normal, that is 11 sds."""
_MOST_EXPONENT = 20.0
_MARGIN, _LEAST_VARIANCE = 1.5, 1e-5


class Pair(NamedTuple):
    """Each chain's groups before a move, and as it proposed them."""

    psi: Floats
    before: Floats
    after: Floats
    gain: Floats
    """In log likelihood."""
    surprise: Floats
    """The change in log density, the population's included."""


@dataclass(frozen=True, eq=False)
class GroupSurrogate:
    """The groups run along each last axis."""

    centre: Floats
    slopes: Floats
    """b and then B, shaped (1 + shared, varying, groups)."""
    precision: Floats
    origin: Floats
    """Of ψ."""
    gamma: Floats

    @classmethod
    def flat(cls, varying: int, groups: int, shared: int) -> "GroupSurrogate":
        """That of no data."""
        slopes, precision = np.zeros((1 + shared, varying, groups)), np.zeros((varying, varying))
        precisions = np.repeat(precision[..., None], groups, axis=2)
        return cls(slopes[0], slopes, precisions, np.zeros(shared), np.zeros(shared))

    def at(self, psi: Floats) -> tuple[Floats, Floats]:
        """For each row of ψ, the factor on all terms, and the slopes at the centres."""
        psi = psi - self.origin
        slopes = self.slopes[0] + np.tensordot(psi, self.slopes[1:], 1)
        return _factor(psi @ self.gamma), slopes


def term_count(varying: int, shared: int) -> int:
    return varying * (1 + shared) + varying * (varying + 1) // 2


def fit_surrogate(pairs: list[Pair], earlier: GroupSurrogate) -> GroupSurrogate:
    """By weighted least squares. γ takes one Gauss–Newton step from the `earlier` one."""
    psi, before, after, gain, surprise = map(np.concatenate, zip(*pairs, strict=True))
    origin, spread = psi.mean(axis=0), psi.std(axis=0)
    spread = np.where(spread > 1e-12, spread, np.inf)
    psi = (psi - origin) / spread
    gamma = np.clip(earlier.gamma * np.where(spread < np.inf, spread, 0), -1, 1)
    (n, varying, groups), shared = before.shape, psi.shape[1]
    size = max(_VALUES_IN_A_BLOCK // (n * (term_count(varying, shared) + shared)), 1)
    blocks = [
        _Regression.of(psi, gamma, *(each[..., start : start + size] for each in arrays))
        for arrays in [(before, after, gain, surprise)]
        for start in range(0, groups, size)
    ]
    information = sum((each.information for each in blocks), 1e-3 * np.eye(shared))
    step = np.clip(np.linalg.solve(information, sum(each.score for each in blocks)), -0.3, 0.3)
    # Where ψ has hardly varied, its terms are noise, which would pin it in its place.
    kept = _shrinkage(np.square(gamma + step), np.diag(np.linalg.inv(information)))
    step = kept * (gamma + step) - gamma
    parts = zip(*(each.solved(step) for each in blocks), strict=True)
    centre, slopes, precision = (np.moveaxis(np.concatenate(each), 0, -1).copy() for each in parts)
    slopes[1:] /= spread[:, None, None]
    return GroupSurrogate(centre, slopes, precision, origin, (gamma + step) / spread)


class _Regression(NamedTuple):
    """Of some groups, which run along each first axis."""

    centre: Floats
    whitening: Floats
    coefficients: Floats
    shifts: Floats
    """Their slopes by γ."""
    information: Floats
    score: Floats
    variances: Floats
    """Of the coefficients."""

    @classmethod
    @np.errstate(invalid="ignore", over="ignore")
    def of(
        cls,
        psi: Floats,
        gamma: Floats,
        before: Floats,
        after: Floats,
        gain: Floats,
        surprise: Floats,
    ) -> "_Regression":
        before, after = before.transpose(2, 0, 1), after.transpose(2, 0, 1)
        centre = np.quantile(before, 0.5, axis=1, keepdims=True, method="nearest")
        before, after = before - centre, after - centre
        # If a group's chains are in two modes, only the fuller one is fitted.
        reach = _REACH * np.quantile(np.abs(before), 0.35, axis=1, keepdims=True)
        is_near = np.maximum(np.abs(before), np.abs(after)) <= np.where(reach > 0, reach, np.inf)
        is_known = np.isfinite(surprise.T) & is_near.all(axis=2)
        after, gain = np.where(is_known[..., None], after, before), np.where(is_known, gain.T, 0)
        # Pairs count for little if one end lies far below the other, where no draw will be.
        drop = np.where(np.isfinite(surprise.T), np.abs(surprise.T), 1e30)
        usual = np.maximum(np.quantile(drop, 0.4, axis=1, keepdims=True), 1 + before.shape[2])
        roots = is_known / (1 + np.square(drop / usual)) / usual

        ends = np.concatenate([before, after], axis=1) * np.tile(roots * usual, 2)[..., None]
        whitening = _whitening(ends.mT @ ends / ends.shape[1])
        x = _terms(psi, after @ whitening) - _terms(psi, before @ whitening)
        x *= (roots * _factor(psi @ gamma))[..., None]
        gram, y = x.mT @ x, (roots * gain)[..., None]
        ridge = _RIDGE * np.trace(gram, axis1=1, axis2=2)[:, None, None] + 1e-200
        inverse = np.linalg.inv(gram + ridge * np.eye(x.shape[2]))
        coefficients = inverse @ (x.mT @ y)
        fitted = x @ coefficients
        shifts = inverse @ (x.mT @ (fitted * psi))
        left = fitted * psi - x @ shifts
        rest = np.maximum(is_known.sum(axis=1) - x.shape[2], 1)[:, None, None]
        variance = np.square(y - fitted).sum(axis=1, keepdims=True) / rest + _LEAST_VARIANCE
        information = (left.mT @ left / variance).sum(axis=0)
        score = (left.mT @ (y - fitted) / variance).sum(axis=0)[:, 0]
        variances = variance[:, 0] * np.einsum("gii->gi", inverse)
        return cls(
            centre[:, 0], whitening, coefficients[..., 0], -shifts, information, score, variances
        )

    def solved(self, step: Floats) -> tuple[Floats, Floats, Floats]:
        """The centres, slopes and precisions, after that step in γ."""
        coefficients, (groups, varying) = self.coefficients + self.shifts @ step, self.centre.shape
        rows, columns = np.triu_indices(varying)
        precision = np.zeros((groups, varying, varying))
        precision[:, rows, columns] = -coefficients[:, -len(rows) :]
        strengths, axes = np.linalg.eigh(precision + precision.mT)
        axes = self.whitening @ axes
        slopes, variances = (
            each[:, : -len(rows)].reshape(groups, -1, varying)
            for each in (coefficients, self.variances)
        )
        kept = _shrinkage(np.square(slopes).sum(axis=2), variances.sum(axis=2))
        slopes[:, 1:] *= kept[:, 1:, None]
        return (
            self.centre,
            slopes @ self.whitening.mT,
            (axes * np.maximum(strengths, 0)[:, None]) @ axes.mT,
        )


def _shrinkage(squares: Floats, variances: Floats) -> Floats:
    """James and Stein's factor, with a margin for errors that are not independent."""
    return np.clip(1 - _MARGIN * variances / np.maximum(squares, 1e-100), 0, 1)


def _whitening(covariance: Floats) -> Floats:
    """Parameters may differ in size by any factor, so they are scaled before they are turned."""
    sd = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))[..., None]
    sd = np.where(sd > 1e-100, sd, 1)
    strengths, axes = np.linalg.eigh(covariance / sd / sd.mT)
    return axes / sd / np.sqrt(np.maximum(strengths, 1e-12))[:, None]


def _terms(psi: Floats, d: Floats) -> Floats:
    rows, columns = np.triu_indices(d.shape[2])
    crossed = (psi[:, :, None] * d[:, :, None]).reshape(*d.shape[:2], -1)
    return np.concatenate([d, crossed, d[..., rows] * d[..., columns]], axis=2)


def _factor(exponent: Floats) -> Floats:
    return np.exp(np.clip(exponent, -_MOST_EXPONENT, _MOST_EXPONENT))
