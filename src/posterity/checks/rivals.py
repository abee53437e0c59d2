"""Rival estimators of the posterior mean, which are fitted in closed form.

Each sees a dataset under one structure, whose features `reductions.py` turns into summaries y. Two
kinds of estimator read those:

- a synthetic likelihood (Wood 2010), y | θ ~ N(μ(θ), diag v(θ)) after whitening, which weights a
  pool of θ. A short flat dataset is its own y;
- a varying-coefficient regression (Hastie and Tibshirani 1993), θ = f(s) + B(s)(y − μ(s)), where s
  is an earlier estimate.

They need not be calibrated, nor better than the posterior: `information.py` only asks whether they
predict its errors. θ is on a `LogScale` throughout.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.checks.features import KernelBasis
from posterity.checks.ranks import Moments
from posterity.checks.reductions import (
    REDUCTIONS,
    forward_selection,
    ridge_reduction,
    significant_ridge,
)
from posterity.checks.scaled_features import ScaledFeatures, features_by_structure
from posterity.regression import Ridge, fit_ridge
from posterity.simulation import ProblemSpec


@dataclass(frozen=True)
class RivalSettings:
    most_pairs: int = 5000
    most_values: int = 6_000_000
    fewest_pairs: int = 1500
    """Large datasets give a rival fewer pairs, down to this, which bounds its time."""
    screening_pairs: int = 500
    lead: float = 0.15
    """The structure that predicts θ best on those pairs gets a rival, and so does "flat". A third
    must predict some parameter better by this much, in the log of the mean square error."""
    centres: tuple[int, int] = (200, 40)
    """Of the kernel basis for μ, and for the smoother v and f."""
    steps: int = 400
    """Step functions for μ, shared among the parameters, of which each gets at most 64."""
    step_size: float = 0.3
    """Beside the kernel basis, with which they share one penalty."""
    pool: int = 5000
    most_pooled_parameters: int = 16
    """With more, hardly a member of the pool lies within the posterior."""


RIVALS = RivalSettings()


@storable("checks.synthetic-likelihood")
@dataclass(frozen=True, eq=False)
class PooledLikelihood:
    """The log likelihood of each θ of `pool` is its row of `terms` times (y, y², 1)."""

    whitening: Floats
    pool: NDArray[np.float32]
    terms: NDArray[np.float32]

    @classmethod
    def fit(cls, theta: Floats, y: Floats, pool: Floats) -> "PooledLikelihood":
        basis = KernelBasis.of(theta[: min(RIVALS.centres[0], len(theta) // 4)])
        smooth = basis(both := np.vstack([theta, pool]))
        designs = smooth, np.hstack([smooth, _steps(both, theta)])
        whitening = _whitening(_regressed(designs, y)[1])
        centre, residuals = _regressed(designs, y @ whitening)
        log_variance = _log_variance(theta, np.square(residuals) + 1e-9, pool)
        precision = np.exp(-log_variance)
        # Most columns of a long dataset are noise alone, and cost time for nothing.
        used = (np.ptp(centre, axis=0) > 0) | (np.ptp(log_variance, axis=0) > 0)
        constant = (centre**2 * precision + log_variance)[:, used].sum(axis=1, keepdims=True)
        terms = np.hstack([(centre * precision)[:, used], -precision[:, used] / 2, -constant / 2])
        return cls(whitening[:, used], pool.astype(np.float32), terms.astype(np.float32))

    def __call__(self, y: Floats) -> Moments:
        y = y @ self.whitening
        logs = np.hstack([y, y**2, np.ones((len(y), 1))], dtype=np.float32) @ self.terms.T
        logs -= logs.max(axis=1, keepdims=True)
        weights = np.exp(np.maximum(logs, -40, out=logs), out=logs)
        sums = weights @ np.hstack([self.pool, self.pool**2]) / weights.sum(axis=1, keepdims=True)
        mean, square = np.hsplit(sums.astype(np.float64), 2)
        return Moments(mean, np.sqrt(np.maximum(square - mean**2, 1e-6)))


@storable("checks.varying-regression")
@dataclass(frozen=True, eq=False)
class VaryingRegression:
    """A correction to the estimate `start`, by slopes that vary with its first `varying` axes."""

    start: "Ridge | VaryingRegression"
    basis: KernelBasis
    mean: Ridge
    spread: Floats
    varying: int
    correction: Ridge | None = None

    @classmethod
    def fit(
        cls, theta: Floats, y: Floats, start: "Ridge | VaryingRegression"
    ) -> "VaryingRegression":
        first = start(y)
        basis = KernelBasis.of(first[: RIVALS.centres[1]])
        mean = fit_ridge(basis(first), y, is_scaled=True)
        spread = (y - mean(basis(first))).std(axis=0) + 1e-3 * y.std(axis=0) + 1e-12
        parts = start, basis, mean, spread, min(len(y) // 4, 400) // y.shape[1]
        return cls(*parts, fit_ridge(cls(*parts)._design(y, first), theta - first, is_scaled=True))

    def __call__(self, y: Floats) -> Floats:
        assert self.correction is not None
        first = self.start(y)
        return first + self.correction(self._design(y, first))

    def _design(self, y: Floats, first: Floats) -> Floats:
        smooth = self.basis(first)
        residuals = np.clip((y - self.mean(smooth)) / self.spread, -5, 5)
        products = residuals[:, :, None] * np.tanh(first[:, None, : self.varying] / 2)
        return np.hstack([10 * smooth, residuals, products.reshape(len(y), -1)])


@storable("checks.rival")
@dataclass(frozen=True, eq=False)
class Rival:
    """The estimators of one structure, each with the matrix that gives its y from the features."""

    features: ScaledFeatures
    estimators: tuple[tuple[Floats, VaryingRegression | PooledLikelihood], ...]

    @classmethod
    def fit(cls, features: ScaledFeatures, theta: Floats, x: Floats, pool: Floats) -> "Rival":
        rows, estimators = features(x), list[tuple[Floats, VaryingRegression | PooledLikelihood]]()
        both = ridge_reduction(theta, rows, features.kinds), forward_selection(theta, rows)
        reductions = [each for each in both if each.size]
        for reduction in reductions:
            y = rows @ reduction
            first = VaryingRegression.fit(theta, y, fit_ridge(y, theta))
            estimators.append((reduction, VaryingRegression.fit(theta, y, first)))
        if features.bank is None:
            reductions = [np.eye(rows.shape[1])[:, features.kinds[0]]]
        if theta.shape[1] <= RIVALS.most_pooled_parameters:
            estimators += [(r, PooledLikelihood.fit(theta, rows @ r, pool)) for r in reductions]
        return cls(features, tuple(estimators))

    def __call__(self, x: Floats) -> tuple[list[Floats], list[Floats]]:
        """The posterior means of each estimator, and the sds of those that have them."""
        rows = self.features(x)
        found = [estimator(rows @ reduction) for reduction, estimator in self.estimators]
        means = [each.mean if isinstance(each, Moments) else each for each in found]
        return means, [each.sd for each in found if isinstance(each, Moments)]


def affordable_pairs(x: Floats) -> int:
    """How many of the datasets x the rivals learn from."""
    count = np.clip(RIVALS.most_values // x[0].size, RIVALS.fewest_pairs, RIVALS.most_pairs)
    return min(int(count), len(x))


def fit_rivals(
    theta: Floats, x: Floats, pool: Floats, problem: ProblemSpec | None
) -> tuple[Rival, ...]:
    """From pairs that succeeded. `pool` holds draws of the distribution that their θ came from."""
    few = slice(RIVALS.screening_pairs)
    flat, *structured = features_by_structure(x[few], problem)
    if len(structured) > 1:
        errors = np.array([_log_errors(each, theta[few], x[few]) for each in structured])
        best = errors.sum(axis=1).argmin()
        leads = (errors[best] - errors).max(axis=1)
        structured = [
            structured[best],
            *[structured[leads.argmax()]] * int(leads.max() > RIVALS.lead),
        ]
    rivals = (Rival.fit(each, theta, x, pool) for each in (flat, *structured))
    return tuple(rival for rival in rivals if rival.estimators)


def _log_errors(features: ScaledFeatures, theta: Floats, x: Floats) -> Floats:
    rows = features(x)
    y = rows @ np.hstack(
        [ridge_reduction(theta, rows, features.kinds), forward_selection(theta, rows)]
    )
    return np.log((fit_ridge(y, theta).errors if y.size else theta.var(axis=0)) + 1e-12)


def _steps(points: Floats, theta: Floats) -> Floats:
    """Whether each parameter exceeds each of its quantiles in θ, scaled as a Brownian motion's."""
    count = int(np.clip(min(RIVALS.steps, len(theta) // 8) // theta.shape[1], 1, 64))
    knots = np.quantile(theta, (np.arange(count) + 0.5) / count, axis=0)
    return (points[:, None] > knots).reshape(len(points), -1) * RIVALS.step_size / count**0.5


def _regressed(designs: tuple[Floats, Floats], y: Floats) -> tuple[Floats, Floats]:
    """μ at the rows beyond y's, and y's residuals as on new pairs, by each column's best design.

    The second design must be clearly better.
    """
    count = len(y)
    lines = [significant_ridge(each[:count], y) for each in designs]
    is_second = lines[1].errors < lines[0].errors * (1 - REDUCTIONS.least_gain / count)
    mean = np.where(is_second, lines[1](designs[1]), lines[0](designs[0]))
    freedom = np.where(is_second, lines[1].freedom, lines[0].freedom)
    return mean[count:], (y - mean[:count]) / freedom


def _whitening(residuals: Floats) -> Floats:
    """Symmetric, so that independent columns stay as they are, each with a variance of its own.

    The correlations are shrunk by as much as chance explains (Schäfer and Strimmer 2005).
    """
    spread = residuals.std(axis=0)
    spread = np.where(spread > 1e-9, spread, np.inf)
    z, identity = residuals / spread, np.eye(len(spread))
    correlation = z.T @ z / len(z) * (1 - identity)
    noise = ((z * z).T @ (z * z) / len(z) * (1 - identity) - correlation**2).sum() / len(z)
    kept = max(1 - noise / max(np.square(correlation).sum(), 1e-12), 0)
    sizes, axes = np.linalg.eigh(identity + kept * correlation)
    return (axes / np.sqrt(np.maximum(sizes, 1e-4))) @ axes.T / spread[:, None]


def _log_variance(theta: Floats, squares: Floats, pool: Floats) -> Floats:
    """ln v at the pool: a part that all columns share, then each one's own by Fisher scoring."""
    design = KernelBasis.of(theta[: RIVALS.centres[1]])(np.vstack([theta, pool]))
    own, logs = slice(len(theta)), np.tile(np.log(squares.mean(axis=0)), (len(design), 1))

    def ratios(logs: Floats) -> Floats:
        return np.minimum(squares / np.exp(logs[own]), 12)

    for _ in range(2):
        shared = np.log(ratios(logs).mean(axis=1, keepdims=True) + 0.1)
        logs += significant_ridge(design[own], shared)(design)
        logs += np.log(ratios(logs).mean(axis=0))
    change = np.zeros_like(logs)
    for _ in range(3):
        working = change[own] + ratios(logs + change) - 1
        change = np.clip(significant_ridge(design[own], working)(design), -4, 4)
    logs += change
    return logs[len(theta) :] + np.log(ratios(logs).mean(axis=0))
