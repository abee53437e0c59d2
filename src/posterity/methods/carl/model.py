"""What `carl` learns: a calibrated ratio, with its maximum and its intervals."""

from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity.archive import storable
from posterity.arrays import (
    Floats,
    Seed,
    as_count,
    as_data,
    failed_rows,
    generator,
    with_last_axis,
)
from posterity.errors import InputError, UnsupportedError
from posterity.methods.carl.calibration import Calibration, calibrate
from posterity.methods.carl.profile import ProfileLikelihood
from posterity.methods.carl.settings import CARL
from posterity.methods.nre import SummedRatio
from posterity.simulation import ProblemSpec, Runner
from posterity.simulation.datasets import FEWEST_PAIRS, Datasets, require_successes


@final
@storable("method.carl.model")
@dataclass(frozen=True, eq=False, kw_only=True)
class CalibratedRatio(SummedRatio):
    """What `carl` learns. Data x are one summarised simulation, or rows of independent ones.

    The search for a maximum or an interval's end keeps to the range of the prior. The ratio's
    error adds up over the rows, so more of them need more simulations.
    """

    curves: Calibration
    kind: str

    def estimate(self, x: ArrayLike) -> Floats:
        """The maximum-likelihood estimate of θ."""
        return self._profile(x).estimate

    def statistic(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """2[ℓ(estimate) − ℓ(θ)] for each row of θ. At the truth it tends to χ² of d degrees."""
        return self._profile(x).statistic(with_last_axis(theta, self.prior.names))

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
        thresholds = as_data(thresholds, "thresholds", names=self.prior.names)
        if thresholds.shape not in ((), (self.prior.dim,)) or not np.all(thresholds >= 0):
            raise InputError("thresholds must hold a number of zero or more for each parameter")
        profile, each = self._profile(x), np.broadcast_to(thresholds, self.prior.dim)
        return np.array([profile.interval(index, limit) for index, limit in enumerate(each)])

    def simulated_thresholds(
        self,
        problem: ProblemSpec,
        theta: ArrayLike,
        level: float = 0.95,
        *,
        repeats: int = 200,
        seed: Seed = 0,
        workers: int | None = None,
    ) -> Floats:
        """The `level` quantile of each parameter's profile statistic, over datasets drawn at θ.

        Each has as many rows as the problem's observation, and lacks what that lacks.
        """
        theta, level = self._point(theta, "theta"), _level(level)
        repeats = as_count(repeats, "repeats", 20)
        runner = Runner(problem, seed=seed, workers=workers)
        x = Datasets(runner).at(np.tile(theta, (repeats, 1))).x
        require_successes(x)
        profiles = map(self._profile, x[~failed_rows(x)])
        return np.quantile([each.profile_statistics(theta) for each in profiles], level, axis=0)

    def pair_log_ratio(
        self,
        x: ArrayLike,
        problem: ProblemSpec,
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
        count = as_count(simulations, "simulations", 2 * FEWEST_PAIRS) // 2
        datasets = Datasets(Runner(problem, seed=seed, workers=workers), single=True, masked=False)
        fresh = datasets.at(np.repeat(both, count, axis=0)).x
        require_successes(fresh)

        def scores(rows: Floats) -> Floats:
            top, bottom = (
                self.classifier.scores(np.tile(each, (len(rows), 1)), rows) for each in both
            )
            return (top - bottom)[:, None]

        classes = np.split(scores(self.classifier.answerable(fresh)), 2)
        curve = calibrate(self.kind, classes[0], classes[1], np.zeros((count, 1)))
        found = scores(self._rows(x))
        return curve(found, np.zeros_like(found))[:, 0]

    @cached_property
    def _prior_draws(self) -> Floats:
        return self.prior.to_real(self.prior.sample(CARL.prior_draws, generator(0, "reach")))

    def _profile(self, x: ArrayLike) -> ProfileLikelihood:
        if self.prior.dequantised.any():
            raise UnsupportedError("a profile cannot move discrete parameters, or a simplex")
        rows = self._rows(x)
        return ProfileLikelihood(
            lambda t: self.log_likelihood(t, rows), self.prior, self._prior_draws
        )

    def _total(self, logits: Floats, theta: Floats) -> Floats:
        total, inside = np.full(len(logits), -np.inf), np.isfinite(logits).all(axis=1)
        total[inside] = self.curves(logits[inside], self.prior.to_real(theta[inside])).sum(axis=1)
        return total

    def _point(self, theta: ArrayLike, argument: str) -> Floats:
        point = with_last_axis(theta, self.prior.names, argument)
        if point.ndim != 1 or not self.prior.log_prob(point) > -np.inf:
            raise InputError(f"{argument} must be one θ inside the prior's support, not {point}")
        return point


def _level(level: float) -> float:
    if not (isinstance(level, float) and 0 < level < 1):
        raise InputError(f"level must lie between 0 and 1, not {level!r}")
    return level
