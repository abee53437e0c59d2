"""Threshold regression (Hansen 2000) as a generalised linear model, with terms chosen stepwise.

    g(E[y | θ]) = Σ b · f(θ) · 1[θⱼ lies on one side of c],

where each f is one, a parameter or its logarithm, and a term need not have a threshold. Terms enter
by the score test and leave by the Wald test, and Fisher scoring fits them. A threshold on a
continuous parameter moves to where the deviance is least.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.methods.switching.families import Family


@dataclass(frozen=True)
class StepwiseSettings:
    least_gain: float = 18.0
    """A χ² that chance gives the best of a few hundred candidates about once in a hundred."""
    most_terms: int = 16
    most_thresholds: int = 128
    """That are tried on one discrete parameter."""
    grid: int = 17
    """The first tries on a continuous one, at normal scores from −3 to 3."""
    shortlist: int = 3
    """The thresholds whose terms get the exact test."""
    iterations: int = 12


SETTINGS = StepwiseSettings()

TERM = np.dtype([("feature", int), ("column", int), ("threshold", float), ("above", bool)])
"""One without a threshold lies above −∞."""


def features_of(theta: Floats, logged: np.ndarray) -> Floats:
    return np.hstack(
        [np.ones((len(theta), 1)), theta, np.log(np.maximum(theta[:, logged], 1e-300))]
    )


def basis(terms: np.ndarray, theta: Floats, features: Floats) -> Floats:
    is_on = (theta[:, terms["column"]] > terms["threshold"]) == terms["above"]
    return features[:, terms["feature"]] * is_on


@dataclass(frozen=True, eq=False)
class ThresholdTerms:
    """What the regressions of all the values of a dataset share."""

    theta: Floats
    discrete: np.ndarray
    logged: np.ndarray

    @cached_property
    def features(self) -> Floats:
        return features_of(self.theta, self.logged)

    @cached_property
    def thresholds(self) -> list[tuple[int, float]]:
        """On the discrete parameters, or if there are none, on the continuous ones."""
        found, levels = [], special.ndtr(np.linspace(-3, 3, SETTINGS.grid))
        for column, values in enumerate(self.theta.T):
            if not self.discrete.any():
                found += [(column, each) for each in np.quantile(values, levels)]
            elif self.discrete[column]:
                cuts = np.unique(values)[:-1]
                found += [(column, each) for each in cuts if len(cuts) <= SETTINGS.most_thresholds]
        return found

    @cached_property
    def gates(self) -> np.ndarray:
        """(thresholds, rows): the smaller side of each."""
        above = np.array([self.theta[:, column] > each for column, each in self.thresholds])
        return (above ^ (above.mean(axis=1, keepdims=True) > 0.5)).astype(np.float32)

    @cached_property
    def _standardised(self) -> Floats:
        spread = np.maximum(self.theta.std(axis=0), 1e-300)
        return np.column_stack(
            [self.features[:, 0], (self.theta - self.theta.mean(axis=0)) / spread]
        )

    def promising(self, residuals: Floats, weights: Floats) -> list[tuple[int, float]]:
        """The thresholds beyond which the residuals have most of a level or a slope."""
        own, weights = self._standardised, weights / weights.mean()
        both = np.hstack(
            [own * (weights * residuals / residuals.std())[:, None], own**2 * weights[:, None]]
        )
        sums, squares = np.hsplit(self.gates @ both.astype(np.float32), 2)
        gains = (sums**2 / (squares + 1e-6)).max(axis=1)
        return [self.thresholds[each] for each in np.argsort(-gains)[: SETTINGS.shortlist]]


class ThresholdRegression:
    """Of one value y. `precisions` weight its rows."""

    def __init__(
        self,
        regressors: ThresholdTerms,
        family: Family,
        y: Floats,
        precisions: Floats | float = 1.0,
    ) -> None:
        self.regressors, self.family, self.y, self.precisions = regressors, family, y, precisions
        self.terms = np.array([(0, 0, -np.inf, True)], TERM)
        self.coefficients = np.array([family.link(y.mean())])
        self.is_complete = False
        """Whether no further term would gain, within the limit on their number."""
        for _ in range(2 * SETTINGS.most_terms):
            self._fit()
            if (term := self._best_candidate()) is None:
                self.is_complete = True
                break
            if len(self.terms) == SETTINGS.most_terms:
                break
            self.terms = np.append(self.terms, term)
            self.coefficients = np.append(self.coefficients, 0)
            self._fit()
            if not regressors.discrete.any():
                self._move_thresholds()
            self._prune()

    @property
    def mean(self) -> Floats:
        return self.family.mean(self._basis() @ self.coefficients)

    @property
    def criterion(self) -> float:
        """Lower is better, among the links of one noise."""
        return self._deviance(self.mean).sum() + SETTINGS.least_gain / 2 * len(self.terms)

    @property
    def cuts(self) -> list[tuple[int, float]]:
        """The thresholds in use, each with its column."""
        used = self.terms[np.isfinite(self.terms["threshold"])]
        return sorted(set(used[["column", "threshold"]].tolist()))

    def deviance_by_place(self, column: int, threshold: float) -> tuple[Floats, Floats]:
        """The parameter's sorted values, and the deviance with the threshold just above each."""
        moved, deviances = self.terms.copy(), []
        own = (moved["column"] == column) & (moved["threshold"] == threshold)
        for extreme in (np.inf, -np.inf):
            moved["threshold"][own] = extreme
            mean = self.family.mean(self._basis(moved) @ self.coefficients)
            deviances.append(self._deviance(mean))
        order = np.argsort(values := self.regressors.theta[:, column])
        return values[order], (deviances[0] - deviances[1])[order].cumsum() / self._working()[2]

    def _basis(self, terms: np.ndarray | None = None) -> Floats:
        own = self.regressors
        return basis(self.terms if terms is None else terms, own.theta, own.features)

    def _deviance(self, mean: Floats) -> Floats:
        return self.precisions * self.family.deviance(self.y, mean)

    def _working(self, mean: Floats | None = None) -> tuple[Floats, Floats, float]:
        """The residuals on the link's scale, their weights, and Pearson's dispersion."""
        mean = self.mean if mean is None else mean
        slope = self.family.slope(mean)
        residuals = (self.y - mean) / slope
        weights = np.broadcast_to(
            self.precisions * slope**2 / self.family.variance(mean), len(mean)
        )
        return residuals, weights, max(float(weights @ residuals**2) / len(mean), 1e-300)

    def _fit(self) -> None:
        """Fisher scoring, with each step halved until it gains."""
        design = self._basis()
        mean = self.family.mean(design @ self.coefficients)
        deviance = self._deviance(mean).sum()
        for _ in range(SETTINGS.iterations):
            residuals, weights, dispersion = self._working(mean)
            step = _inverse(design, weights) @ (design.T @ (weights * residuals))
            for share in 0.5 ** np.arange(8):
                mean = self.family.mean(design @ (self.coefficients + share * step))
                if (gain := deviance - self._deviance(mean).sum()) >= 0:
                    break
            if not gain >= 0:
                return
            self.coefficients, deviance = self.coefficients + share * step, deviance - gain
            if gain < 0.01 * dispersion:
                return

    def _best_candidate(self) -> np.ndarray | None:
        own, (residuals, weights, dispersion) = self.regressors, self._working()
        gates = [(0, -np.inf, True)]
        cuts = own.promising(residuals, weights) + ([] if own.discrete.any() else self.cuts)
        gates += [(*cut, above) for cut in cuts for above in (True, False)]
        count = 1 + own.theta.shape[1] if self.family.is_linear else own.features.shape[1]
        candidates = np.array([(each, *gate) for gate in gates for each in range(count)], TERM)
        new, design = self._basis(candidates), self._basis()
        crossed, squares = (design.T * weights) @ new, weights @ new**2
        left = squares - np.einsum("ij,ij->j", crossed, _inverse(design, weights) @ crossed)
        gains = ((weights * residuals) @ new) ** 2 / np.where(left > 1e-7 * squares, left, np.inf)
        best = int(np.argmax(gains))
        return candidates[best] if gains[best] > SETTINGS.least_gain * dispersion else None

    def _move_thresholds(self) -> None:
        for column, threshold in self.cuts:
            values, deviances = self.deviance_by_place(column, threshold)
            place = int(deviances[:-1].argmin())
            own = (self.terms["column"] == column) & (self.terms["threshold"] == threshold)
            self.terms["threshold"][own] = values[place : place + 2].mean()
        self._fit()

    def _prune(self) -> None:
        for _ in range(len(self.terms) - 1):
            design, (_, weights, dispersion) = self._basis(), self._working()
            covariance = _inverse(design, weights)
            gains = self.coefficients**2 / np.diag(covariance) / dispersion
            if gains[worst := int(gains.argmin())] > SETTINGS.least_gain / 2:
                return
            # The others take over what they can of its part.
            self.coefficients -= (
                covariance[worst] * self.coefficients[worst] / covariance[worst, worst]
            )
            self.terms = np.delete(self.terms, worst)
            self.coefficients = np.delete(self.coefficients, worst)
            self._fit()


def _inverse(design: Floats, weights: Floats) -> Floats:
    """Of the information matrix, with a ridge against terms that have become the same."""
    information = (design.T * weights) @ design
    scale = np.sqrt(np.diag(information)) + 1e-150
    scales = np.outer(scale, scale)
    return np.linalg.inv(information / scales + 1e-10 * np.eye(len(scale))) / scales
