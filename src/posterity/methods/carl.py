"""Calibrated classifiers for likelihood ratios (Cranmer, Pavez and Louppe 2015).

A classifier that takes θ as an input tells p(x | θ) from a fixed reference, the mixture of the
simulator over the prior, which covers the support of every θ. Its score is calibrated on fresh
simulations. The sum over replicates is then a log likelihood, up to a constant.
"""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity import checks
from posterity.archive import storable
from posterity.arrays import (
    Floats,
    Seed,
    as_count,
    as_floats,
    as_parameters,
    failed_rows,
    generator,
)
from posterity.errors import InputError
from posterity.estimators import Estimator
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.profile_likelihood import ProfileLikelihood
from posterity.methods.learning.ratio_calibration import NEIGHBOURHOODS, Calibration, calibrate
from posterity.methods.learning.ratio_classifier import (
    RatioClassifier,
    check_classifier,
    with_last_axis,
)
from posterity.methods.learning.surrogates import held_out_count
from posterity.methods.nre import LearnedRatio, Nre
from posterity.methods.options import check_choice, check_number
from posterity.priors import Prior
from posterity.results import Finding, Fit
from posterity.simulation import Problem, Runner
from posterity.simulation.gaps import as_observed

_CONTRASTS = 8
_MOST_FOR_CALIBRATION = 20_000
_PAIRS_AT_ONCE = 2**18
_REACH = 20_000
_MOST_PROFILED = 5
_UNTESTED = Finding("ratio", "doubtful", "The likelihood ratio has not been tested.")


@storable("method.carl")
@dataclass(frozen=True)
class Carl(Nre):
    """A calibrated likelihood ratio, with its maximum, its intervals and its posterior.

    Args:
        estimator: The classifier: one with the density "ratio" and the score "logistic".
        calibration: How the score's two densities are compared: "kernel", "histogram" or
            "isotonic".
        fresh: The share of the simulations that is kept from the classifier, to calibrate it.
    """

    calibration: str = "kernel"
    fresh: float = 0.15

    name = "carl"

    def __post_init__(self) -> None:
        check_classifier(self.estimator)
        check_choice(self, "calibration", *NEIGHBOURHOODS)
        check_number(self, "fresh", 0.01, 0.9)

    def _learn(self, context: Context, theta: Floats, x: Floats) -> "CalibratedRatio":
        prior, rng, cut = context.problem.prior, context.rng("carl"), len(x) - held_out_count(x)
        count = int(np.clip(self.fresh * cut, _CONTRASTS + 1, _MOST_FOR_CALIBRATION))
        estimator = pairs.posterior_estimator(context, self.estimator or Estimator("ratio"))
        classifier = RatioClassifier.fit(
            context, estimator, theta[count:cut], x[count:cut], rng, masked=False
        )
        own, data = theta[:count], classifier.answerable(x[:count])
        if failed_rows(data).all():
            raise InputError("every simulation kept for calibration failed; raise simulations")
        shifts = [0, *rng.choice(np.arange(1, count), _CONTRASTS, replace=False)]
        scores = np.column_stack([_scores(classifier, own, np.roll(data, by, 0)) for by in shifts])
        curves = calibrate(self.calibration, scores[:, :1], scores[:, 1:], prior.to_real(own))
        model = CalibratedRatio(classifier, _UNTESTED, curves, self.calibration)
        tests = theta[cut:], classifier.answerable(x[cut:])
        finding = checks.ratio_calibration(model.log_ratio, *tests, rng, prior.names)
        return dataclasses.replace(model, finding=finding)


def _scores(classifier: RatioClassifier, theta: Floats, x: Floats) -> Floats:
    """The classifier's logit for paired rows, and NaN where the simulation failed."""
    scores, living = np.full(len(x), np.nan), ~failed_rows(x)
    if living.any():
        scores[living] = classifier.log_ratio(theta[living], x[living])
    return scores


@storable("method.carl.model")
@dataclass(frozen=True, eq=False)
class CalibratedRatio(LearnedRatio):
    """What `carl` learns. Data x are one summarised simulation, or rows of independent ones.

    The search for a maximum or an interval's end keeps to the range of the prior. The ratio's
    error adds up over the rows, so more of them need more simulations.
    """

    fitted: RatioClassifier  # type: ignore[assignment]
    curves: Calibration
    kind: str

    @property
    def prior(self) -> Prior:
        return self.fitted.prior

    def log_ratio(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """ln p(x | θ) − ln p(x), calibrated, for paired rows."""
        theta = with_last_axis(theta, self.prior.dim).reshape(-1, self.prior.dim)
        scores = self.fitted.log_ratio(theta, x)
        return self._calibrated(
            scores[:, None], np.broadcast_to(theta, (len(scores), theta.shape[1]))
        )

    def log_likelihood(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """The sum of `log_ratio` over the rows of x, for each row of θ."""
        theta, rows = (
            with_last_axis(theta, self.prior.dim).reshape(-1, self.prior.dim),
            self._data(x),
        )
        total = np.zeros(len(theta))
        for part in np.array_split(
            rows, min(len(rows), 1 + len(rows) * len(theta) // _PAIRS_AT_ONCE)
        ):
            grid = np.broadcast_to(theta, (len(part), *theta.shape))
            total += self._calibrated(self.fitted.log_ratio(grid, part).T, theta)
        return total

    def estimate(self, x: ArrayLike) -> Floats:
        """The maximum-likelihood estimate of θ."""
        return self._profile(x).estimate

    def statistic(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """2[ℓ(estimate) − ℓ(θ)] for each row of θ. At the truth it tends to χ² of d degrees."""
        return self._profile(x).statistic(with_last_axis(theta, self.prior.dim))

    def intervals(
        self, x: ArrayLike, level: float | None = None, *, thresholds: ArrayLike | None = None
    ) -> Floats:
        """Each parameter's profile likelihood-ratio interval, as (d, 2); 95% by default.

        The level is asymptotic. Near a bound or with few rows, give `simulated_thresholds` instead.
        Where the confidence set has several pieces, the interval spans them all.
        """
        if thresholds is None:
            thresholds = special.chdtri(1, 1 - _level(0.95 if level is None else level))
        elif level is not None:
            raise InputError("give level or thresholds, not both")
        thresholds = as_floats(thresholds, "thresholds")
        if thresholds.shape not in ((), (self.prior.dim,)) or not np.all(thresholds >= 0):
            raise InputError("thresholds must hold a number of zero or more for each parameter")
        profile, each = self._profile(x), np.broadcast_to(thresholds, self.prior.dim)
        return np.array([profile.interval(index, limit) for index, limit in enumerate(each)])

    def simulated_thresholds(
        self,
        problem: Problem,
        theta: ArrayLike,
        level: float = 0.95,
        *,
        repeats: int = 200,
        seed: Seed = 0,
        workers: int | None = None,
    ) -> Floats:
        """The `level` quantile of each parameter's profile statistic, over datasets drawn at θ.

        Each has as many rows as the problem's observation, and its gaps.
        """
        theta, level, rows = (
            self._point(theta, "theta"),
            _level(level),
            pairs.simulations_per_dataset(problem),
        )
        repeats = as_count(repeats, "repeats", 20)
        x = Runner(problem, seed=seed, workers=workers).simulate(
            np.tile(theta, (repeats * rows, 1))
        )
        x = as_observed(x.reshape(repeats, *problem.x_observed.shape), problem.x_observed)
        pairs.require_survivors(x)
        profiles = map(self._profile, x[~failed_rows(x)])
        return np.quantile([each.profile_statistics(theta) for each in profiles], level, axis=0)

    def pair_log_ratio(
        self,
        x: ArrayLike,
        problem: Problem,
        numerator: ArrayLike,
        denominator: ArrayLike,
        *,
        simulations: int = 10_000,
        seed: Seed = 0,
        workers: int | None = None,
    ) -> Floats:
        """ln p(x | numerator) − ln p(x | denominator) for each row of x.

        It is calibrated for this one pair of θ, on `simulations` new runs shared between the two.
        """
        both = np.array(
            [self._point(numerator, "numerator"), self._point(denominator, "denominator")]
        )
        count = as_count(simulations, "simulations", 2 * pairs.FEWEST_PAIRS) // 2
        fresh = Runner(problem, seed=seed, workers=workers).simulate(np.repeat(both, count, axis=0))
        pairs.require_survivors(fresh)

        def scores(rows: Floats) -> Floats:
            top, bottom = (
                _scores(self.fitted, np.tile(each, (len(rows), 1)), rows) for each in both
            )
            return (top - bottom)[:, None]

        classes = np.split(scores(self.fitted.answerable(fresh)), 2)
        curve = calibrate(self.kind, classes[0], classes[1], np.zeros((count, 1)))
        found = scores(self._data(x))
        return curve(found, np.zeros_like(found))[:, 0]

    def posterior(self, x: Floats, seed: Seed, deadline: float | None = None) -> Fit:
        fit, names = super().posterior(x, seed, deadline), self.prior.names
        details: dict[str, Any] = {
            "estimate": dict(zip(names, self.estimate(x).tolist(), strict=True))
        }
        if len(names) <= _MOST_PROFILED:
            details["intervals"] = dict(zip(names, self.intervals(x).tolist(), strict=True))
        return dataclasses.replace(fit, details=fit.details | details)

    @cached_property
    def _reach(self) -> Floats:
        return self.prior.to_real(self.prior.sample(_REACH, generator(0, "reach")))

    def _profile(self, x: ArrayLike) -> ProfileLikelihood:
        rows = self._data(x)
        return ProfileLikelihood(lambda t: self.log_likelihood(t, rows), self.prior, self._reach)

    def _calibrated(self, scores: Floats, theta: Floats) -> Floats:
        """Summed along each row of scores."""
        total, inside = np.full(len(scores), -np.inf), np.isfinite(scores).all(axis=1)
        total[inside] = self.curves(scores[inside], self.prior.to_real(theta[inside])).sum(axis=1)
        return total

    def _data(self, x: ArrayLike) -> Floats:
        x, shape = as_floats(x, "x"), self.fitted.inputs.shape
        if shape not in (x.shape, x.shape[1:]) and not (shape == (1,) and x.ndim < 2):
            raise InputError(f"x has shape {x.shape}, but one simulation has shape {shape}")
        if np.isnan(x).all():
            raise InputError("x holds no values")
        return self._rows(x)

    def _point(self, theta: ArrayLike, argument: str) -> Floats:
        point = as_parameters(np.atleast_1d(theta), self.prior.dim, argument)
        if point.ndim != 1 or not self.prior.log_prob(point) > -np.inf:
            raise InputError(f"{argument} must be one θ inside the prior's support, not {point}")
        return point


def _level(level: float) -> float:
    if not (isinstance(level, float) and 0 < level < 1):
        raise InputError(f"level must lie between 0 and 1, not {level!r}")
    return level
