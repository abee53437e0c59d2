"""The likelihood as a product over a dataset's values, each by a threshold regression on θ.

A network learns the odds between two values of a discrete parameter from all of a dataset, and so
with the noise of all of it. Where a simulator only switches the mean or the spread of values with
a common kind of noise, a few terms for each say the same far more precisely.

It is used only if its randomised quantile residuals (Dunn and Smyth 1996) are independent standard
normals that θ does not predict, as far as all the simulations can tell.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from posterity import checks
from posterity.arrays import Floats
from posterity.methods.base import Context
from posterity.methods.switching.families import Family
from posterity.methods.switching.regression import (
    ThresholdRegression,
    ThresholdTerms,
    basis,
    features_of,
)
from posterity.methods.switching.values import ValueFit, value_fits
from posterity.priors import Prior
from posterity.results import Finding
from posterity.simulation.datasets import Pairs


@dataclass(frozen=True)
class SwitchingSettings:
    rows: tuple[int, int] = (1000, 12_000)
    """With fewer, the tests of the residuals are weak. More would only take longer."""
    most_values: int = 256
    most_parameters: int = 32
    false_alarms: float = 0.002
    """Of all the tests of the residuals together."""
    reach: float = 3.5
    """Residuals are clipped there, so that a few from a rare regime do not decide."""
    sharp: tuple[float, float] = (0.02, 30.0)
    """A continuous parameter has a step if moving it by this share of the simulations, either way,
    raises the deviance by so much. A smooth curve that is fitted by steps does not."""


SETTINGS = SwitchingSettings()


@dataclass(frozen=True, eq=False)
class _Predictors:
    """Many regressions at once, without the simulations that they were fitted to."""

    terms: np.ndarray
    coefficients: Floats
    starts: np.ndarray
    families: tuple[Family, ...]

    @classmethod
    def of(cls, fits: Sequence[ThresholdRegression]) -> "_Predictors":
        return cls(
            np.concatenate([each.terms for each in fits]),
            np.concatenate([each.coefficients for each in fits]),
            np.cumsum([0, *(len(each.terms) for each in fits[:-1])]),
            tuple(each.family for each in fits),
        )

    @cached_property
    def columns(self) -> dict[Family, np.ndarray]:
        kinds = dict.fromkeys(self.families)
        return {kind: np.flatnonzero([each == kind for each in self.families]) for kind in kinds}

    def means(self, theta: Floats, features: Floats) -> Floats:
        terms = basis(self.terms, theta, features) * self.coefficients
        values = np.add.reduceat(terms, self.starts, axis=1)
        for family, own in self.columns.items():
            values[:, own] = family.mean(values[:, own])
        return values


@dataclass(frozen=True, eq=False)
class SwitchingLikelihood:
    """Of the `modelled` values among the `size` of a dataset."""

    size: int
    modelled: np.ndarray
    logged: np.ndarray
    means: _Predictors
    variances: _Predictors | None
    """Of the normal values, in their order."""
    findings: tuple[Finding, ...] = ()

    @classmethod
    def learned(cls, pairs: Pairs, cut: int, context: Context) -> "SwitchingLikelihood | None":
        """`fit` to the pairs before the `cut`, if it is also calibrated on the others."""
        prior, rng = context.problem.prior, context.rng("switching")
        if (model := cls.fit(prior, pairs.theta[:cut], pairs.x[:cut], rng)) is None:
            return None
        held = pairs[cut:]
        tested = checks.ratio_calibration(
            model.log_likelihood, held.theta, held.x, rng, prior.names
        )
        if "severity" in tested.values:
            return None
        message = (
            "A regression with thresholds describes the simulator: the residuals of "
            f"{min(cut, SETTINGS.rows[1]):,} simulations show no flaw in it."
        )
        passed = (tested,) * (tested.status == "passed")
        return replace(model, findings=(Finding("regression", "passed", message), *passed))

    @classmethod
    def fit(
        cls, prior: Prior, theta: Floats, x: Floats, rng: np.random.Generator
    ) -> "SwitchingLikelihood | None":
        """None unless the simulator switches, and the fit shows no flaw. That is told early."""
        if math.prod(x.shape[1:]) > SETTINGS.most_values or prior.dim > SETTINGS.most_parameters:
            return None
        fewest, most = SETTINGS.rows
        theta, x = theta[:most], np.asarray(x[:most], float).reshape(min(len(x), most), -1)
        present = ~np.isnan(x).all(axis=0)
        if len(x) < fewest or not (np.abs(x[:, present]) < 1e100).all():
            return None
        regressors = ThresholdTerms(
            theta, prior.discrete, (prior.bounds[:, 0] >= 0) & ~prior.discrete
        )
        varied = np.flatnonzero(np.ptp(x, axis=0) > 0)
        if not len(varied) or not regressors.thresholds:
            return None
        smooth = _smooth_basis(prior.to_real(theta))
        modelled = varied[np.argsort(-_step_gains(regressors.gates, smooth, x[:, varied]))]
        values, residuals = list[ValueFit](), list[Floats]()
        level = SETTINGS.false_alarms / (3 * len(modelled) + 4)
        for column in modelled:
            for value in value_fits(regressors, x[:, column]):
                z = np.clip(value.residuals(rng), -SETTINGS.reach, SETTINGS.reach)
                if all(each.is_complete for each in value.parts) and _are_normal(z, smooth, level):
                    break
            else:
                return None
            if not (values or prior.discrete.any() or any(map(_is_sharp, value.parts))):
                return None
            values.append(value)
            residuals.append(z)
        if not _are_independent(np.column_stack(residuals)[:, np.argsort(modelled)], level):
            return None
        variances = [each.variance for each in values if each.variance is not None]
        means = _Predictors.of([each.mean for each in values])
        return cls(
            x.shape[1],
            modelled,
            regressors.logged,
            means,
            _Predictors.of(variances) if variances else None,
        )

    def log_likelihood(self, theta: Floats, x: Floats) -> Floats:
        """For rows of θ, and one dataset or one for each; but for a term in x alone."""
        y = np.reshape(x, (-1, self.size))[:, self.modelled]
        features, total = features_of(theta, self.logged), np.zeros(len(theta))
        means = self.means.means(theta, features)
        variances = np.ones(means.shape)
        if self.variances is not None:
            is_normal = [each.noise == "normal" for each in self.means.families]
            variances[:, is_normal] = self.variances.means(theta, features)
        for family, own in self.means.columns.items():
            deviances = family.deviance(family.modelled(y[:, own]), means[:, own])
            total -= (deviances / variances[:, own]).sum(axis=1) / 2
        return total - np.log(variances).sum(axis=1) / 2


def _smooth_basis(u: Floats) -> Floats:
    """Orthonormal columns for cubics in each parameter, and for the products of two."""
    z = (u - u.mean(axis=0)) / np.maximum(u.std(axis=0), 1e-300)
    first, second = np.triu_indices(z.shape[1])
    terms = np.hstack([np.ones((len(z), 1)), z, z[:, first] * z[:, second], z**3])
    strengths, axes = np.linalg.eigh(terms.T @ terms)
    kept = strengths > 1e-9 * strengths.max()
    return terms @ (axes[:, kept] / np.sqrt(strengths[kept]))


def _step_gains(gates: np.ndarray, smooth: Floats, x: Floats) -> Floats:
    """For each value, how much the best threshold adds to a smooth fit of its level or its size."""
    left, gains = gates.sum(axis=1) - np.square(gates @ smooth).sum(axis=1), []
    for _ in range(2):
        x = x - smooth @ (smooth.T @ x)
        x /= np.maximum(x.std(axis=0), 1e-300)
        gains.append((np.square(gates @ x) / (left[:, None] + 1e-3)).max(axis=0))
        x = np.abs(x)
    return np.max(gains, axis=0)


def _is_sharp(fit: ThresholdRegression) -> bool:
    share, least_rise = SETTINGS.sharp
    for cut in fit.cuts:
        _, deviances = fit.deviance_by_place(*cut)
        place, reach = int(deviances.argmin()), int(share * len(deviances))
        beside = deviances.take([place - reach, place + reach], mode="clip")
        if beside.min() > deviances[place] + least_rise:
            return True
    return False


def _are_normal(z: Floats, smooth: Floats, level: float) -> bool:
    """Neyman's smooth test of four moments, and χ² tests that θ does not predict two."""
    hermite = np.polynomial.hermite_e.hermevander(z, 4)[:, 1:] / np.sqrt([1, 2, 6, 24])
    moments = special.chdtrc(4, np.square(hermite.sum(axis=0)).sum() / len(z))
    predicted = special.chdtrc(smooth.shape[1], np.square(smooth.T @ hermite[:, :2]).sum(axis=0))
    return bool(min(moments, *predicted) > level)


def _are_independent(z: Floats, level: float) -> bool:
    """No pair is correlated, in level or in size; nor are all, or all neighbours, slightly."""
    if z.shape[1] < 2:
        return True
    upper = np.triu_indices(z.shape[1], 1)
    for values in (z, np.abs(z)):
        scores = np.corrcoef(values.T) * np.sqrt(len(z))
        pairs, neighbours = scores[upper], np.diagonal(scores, 1)
        sums = np.array([each.sum() ** 2 / len(each) for each in (pairs, neighbours)])
        p_values = [
            special.chdtrc(1, np.square(pairs).max()) * len(pairs),
            *special.chdtrc(1, sums),
        ]
        if min(*p_values, special.chdtrc(len(pairs), pairs @ pairs)) < level:
            return False
    return True
