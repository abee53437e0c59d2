"""From hundreds of features to a few summaries, by regression (Fearnhead and Prangle 2012).

Smooth functions Y of θ are regressed on the features F, with a ridge penalty for each kind of
feature that maximises the evidence (MacKay 1992). The summaries are the predictions of those
combinations of Y that are predicted best, as in canonical correlation analysis.

A training pair gets its summaries from a regression that has not seen it (cross-fitting). Otherwise
the network would learn from summaries that are better than any new dataset's, and be too sure.
"""

import itertools
from dataclasses import dataclass
from typing import final

import numpy as np
from scipy import linalg

from posterity.archive import storable
from posterity.arrays import Floats, failed_rows
from posterity.estimators.structures.bank import DIRECT, GAPS
from posterity.robust import average_ranks, column_quantiles


@final
@dataclass(frozen=True)
class ProjectionSettings:
    folds: int = 8
    """Each fold's regression has only a seventh more variance than the one that is kept."""
    updates: tuple[int, int] = (4, 5)
    """Of the penalty of each kind, and then of each feature. They change little after that."""
    fewest_targets: int = 12
    """With fewer, a feature's own penalty would follow the noise of all folds, so it has none."""
    pooling: float = 0.03
    """How far a feature's penalty is held to that of its kind, in determined slopes."""
    penalties: tuple[float, float, float] = (1e-8, 1e-2, 1e4)
    """The least, the first and the most, for each pair."""
    fewest_spare: int = 2
    """There is a summary for each parameter, and as many again, but at least so many. Further ones
    hold little but the regression's noise, which a network then learns."""
    most_targets: int = 60
    pairs_a_target: int = 20
    """With fewer, the choice of their combinations would follow noise."""
    significance: float = 3.0
    """Standard errors of a correlation, below which a summary beyond the first d is dropped."""
    least_share: float = 0.15
    """Whole datasets and those with gaps get a regression each, if each are this share of all."""


PROJECTION = ProjectionSettings()


@final
@storable("bank.projection")
@dataclass(frozen=True, eq=False)
class Projection:
    """A row of features gives the summaries, followed by the features that are `direct`."""

    centre: Floats
    scale: Floats
    slopes: Floats
    """(1 or 2, features and a constant, summaries). The second is for datasets with more gaps."""
    direct: np.ndarray
    gaps: tuple[float, float]
    """The least and the greatest share of missing values in training."""

    @classmethod
    def fit(
        cls, theta: Floats, features: Floats, widths: dict[str, int]
    ) -> tuple["Projection", Floats]:
        """The projection, and its cross-fitted rows for these pairs, of which none has failed."""
        (count, dim), kinds = theta.shape, np.repeat(list(widths), list(widths.values()))
        most = min(count // PROJECTION.pairs_a_target, PROJECTION.most_targets, 12 * dim)
        targets, (centre, scale) = _targets(theta, max(most, dim)), _standard(features)
        design, gaps = _design(features, centre, scale), features[:, -1]
        has_more = gaps > gaps.min()
        is_split = min(has_more.sum(), (~has_more).sum()) > max(PROJECTION.least_share * count, 50)
        slopes, predicted = [], np.empty_like(targets)
        for rows in (~has_more, has_more) if is_split else (slice(None),):
            found, predicted[rows] = _cross_fitted(design[rows], targets[rows], kinds)
            slopes.append(found)
        size = dim + max(dim, PROJECTION.fewest_spare)
        best, correlations = _canonical(targets, predicted)
        is_kept = correlations > PROJECTION.significance / count**0.5
        is_kept[:dim] = True
        # A fixed number of columns lets every round of a run share its compiled code.
        best = np.pad(best[:, is_kept], [(0, 0), (0, size)])[:, :size]
        direct = np.flatnonzero(np.isin(kinds, (DIRECT, GAPS)))
        span = float(gaps.min()), float(gaps.max())
        projection = cls(centre, scale, np.array(slopes) @ best, direct, span)
        return projection, np.hstack([predicted @ best, features[:, direct]])

    def __call__(self, features: Floats) -> Floats:
        """NaN for a failure. The first summary is NaN if training showed no such share of gaps."""
        (least, most), gaps = self.gaps, features[:, -1]
        both = _design(features, self.centre, self.scale) @ self.slopes
        summaries = np.where(gaps[:, None] > least, both[-1], both[0])
        slack = 0.25 * (most - least) + 1e-12
        summaries[(gaps < least - slack) | (gaps > most + slack), 0] = np.nan
        summaries[failed_rows(features)] = np.nan
        return np.hstack([summaries, features[:, self.direct]])


def held_out_gains(theta: Floats, features: Floats, widths: dict[str, int]) -> Floats:
    """For each pair, the nats that the features gain over the prior, in a Gaussian approximation.

    Only the d best combinations count, so that knowing θ well is not also rewarded for θ².
    """
    dim, kinds = theta.shape[1], np.repeat(list(widths), list(widths.values()))
    targets = _targets(theta, 2 * dim)
    predicted = _cross_fitted(_design(features, *_standard(features)), targets, kinds)[1]
    best, correlations = (each[..., :dim] for each in _canonical(targets, predicted))
    y, guess, r = targets @ best, predicted @ best, np.clip(correlations, 0, 1 - 1e-9)
    errors = y - r * (guess - guess.mean(axis=0)) / np.maximum(guess.std(axis=0), 1e-300)
    return 0.5 * (y**2 - np.log1p(-(r**2)) - errors**2 / (1 - r**2)).sum(axis=1)


def _targets(theta: Floats, most: int) -> Floats:
    """Orthonormal functions of θ: itself, then waves and products of its ranks."""
    low, high = np.quantile(theta, [0.002, 0.998], axis=0)
    angles = np.pi * (average_ranks(theta).T - 0.5) / len(theta)
    candidates = itertools.chain(
        np.clip(theta, low, high).T,
        np.cos(2 * angles),
        np.cos(angles),
        (a * b for a, b in itertools.combinations(np.cos(angles), 2)),
        *(np.cos(order * angles) for order in range(3, 9)),
    )
    basis = np.empty((len(theta), 0))
    for column in candidates:
        column = column - column.mean()
        left = column - basis @ (column @ basis) / len(theta)
        if left.std() > 0.05 * column.std() > 0:
            basis = np.column_stack([basis, left / left.std()])
        if basis.shape[1] == most:
            break
    return basis if basis.size else np.zeros((len(theta), 1))


def _standard(features: Floats) -> tuple[Floats, Floats]:
    """The centre and the scale of each feature. That of a constant is infinite."""
    rows = features[:: -(-len(features) // 1000)]
    least, low, centre, high, most = column_quantiles(rows, np.array([0, 0.025, 0.5, 0.975, 1]))
    scale = np.where(high > low, high - low, most - least) / 4
    return np.nan_to_num(centre), np.where(scale > 1e-12 * np.abs(centre), scale, np.inf)


def _design(features: Floats, centre: Floats, scale: Floats) -> Floats:
    """Scaled features, which grow as a logarithm beyond ±4, and then a column of ones."""
    design = np.ones((len(features), len(centre) + 1))
    z = design[:, :-1]
    with np.errstate(over="ignore", invalid="ignore"):
        np.divide(np.subtract(features, centre, out=z), scale, out=z)
    z[np.isnan(z)] = 0
    far = (z > 4) | (z < -4)
    z[far] = np.copysign(4 + np.minimum(np.log1p(np.abs(z[far]) - 4), 8), z[far])
    return design


def _cross_fitted(design: Floats, targets: Floats, kinds: np.ndarray) -> tuple[Floats, Floats]:
    """The slopes from all rows, and each row's predictions from the folds that it is not in."""
    gram, moments = design.T @ design, design.T @ targets
    gram[np.diag_indices_from(gram)] += _penalties(gram, moments, targets, kinds)
    predicted = np.empty_like(targets)
    for fold in range(PROJECTION.folds):
        rows = slice(fold, None, PROJECTION.folds)
        own = np.ascontiguousarray(design[rows])
        predicted[rows] = own @ _solved(gram - own.T @ own, moments - own.T @ targets[rows])
    return _solved(gram, moments), predicted


def _solved(gram: Floats, moments: Floats) -> Floats:
    return linalg.cho_solve(linalg.cho_factor(gram, check_finite=False), moments)


def _penalties(gram: Floats, moments: Floats, targets: Floats, kinds: np.ndarray) -> Floats:
    """α ← γ / mean(w²/σ²), where γ counts the slopes w that the data determine."""
    count, kind = len(targets), np.unique(kinds, return_inverse=True)[1]
    least, first, most = count * np.array(PROJECTION.penalties)
    penalties, squares = np.r_[np.full(len(kind), first), least], np.square(targets).sum(axis=0)
    is_each = targets.shape[1] >= PROJECTION.fewest_targets
    for update in range(sum(PROJECTION.updates[: 1 + is_each])):
        factor = linalg.cholesky(gram + np.diag(penalties), lower=True, check_finite=False)
        root = linalg.lapack.dtrtri(factor, lower=True)[0]
        slopes = root.T @ (root @ moments)
        noise = np.maximum(squares - (slopes * moments).sum(axis=0), 1e-9) / count
        determined = np.maximum(1 - penalties * np.square(root).sum(axis=0), 1e-12)[:-1]
        sizes = (np.square(slopes[:-1]) / noise).mean(axis=1) + 1e-100
        new = (np.bincount(kind, determined) / np.bincount(kind, sizes))[kind]
        if update >= PROJECTION.updates[0]:
            new = (determined + PROJECTION.pooling) / (sizes + PROJECTION.pooling / new)
        penalties[:-1] = np.clip(new, least, most)
    return penalties


def _canonical(targets: Floats, predicted: Floats) -> tuple[Floats, Floats]:
    """Combinations of the targets, from the best predicted, and their correlations with that."""
    errors = targets - predicted
    best = np.linalg.eigh(errors.T @ errors)[1]
    y, guess = targets @ best, (predicted - predicted.mean(axis=0)) @ best
    return best, (y * guess).mean(axis=0) / np.maximum(guess.std(axis=0), 1e-300)
