"""Calibrated classifiers for likelihood ratios (Cranmer, Pavez and Louppe 2015).

A classifier that takes θ as an input tells p(x | θ) from a fixed reference, the mixture of the
simulator over the prior, which covers the support of every θ. Its score is calibrated on fresh
simulations. The sum over replicates is then a log likelihood, up to a constant.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats, failed_rows
from posterity.errors import InputError
from posterity.estimators import Estimator
from posterity.methods.amortised import Amortised
from posterity.methods.base import Context
from posterity.methods.carl.calibration import NEIGHBOURHOODS, calibrate
from posterity.methods.carl.model import CalibratedRatio
from posterity.methods.carl.settings import CARL
from posterity.methods.nre import check_ratio_estimator, fit_classifier
from posterity.methods.options import check_choice, check_number
from posterity.results import Fit
from posterity.simulation.datasets import Pairs


@final
@storable("method.carl")
@dataclass(frozen=True)
class Carl(Amortised):
    """A calibrated likelihood ratio, with its maximum, its intervals and its posterior.

    Args:
        estimator: The classifier: as for `Nre`.
        calibration: How the score's two densities are compared: "kernel", "histogram" or
            "isotonic".
        fresh: The share of the simulations that is kept from the classifier, to calibrate it.
    """

    estimator: Estimator | None = None
    calibration: str = "kernel"
    fresh: float = 0.15

    name = "carl"
    surrogate = single = True

    def __post_init__(self) -> None:
        check_ratio_estimator(self)
        check_choice(self, "calibration", *NEIGHBOURHOODS)
        check_number(self, "fresh", 0.01, 0.9)

    def fit(self, pairs: Pairs, context: Context) -> CalibratedRatio:
        count = int(np.clip(self.fresh * len(pairs), CARL.contrasts + 1, CARL.most_fresh))
        estimator = self.estimator or Estimator("ratio", score="logistic")
        rng = context.rng(self.name)
        classifier = fit_classifier(estimator, pairs.theta[count:], pairs.x[count:], context, rng)
        theta, x = pairs.theta[:count], classifier.answerable(pairs.x[:count])
        if failed_rows(x).all():
            raise InputError("every simulation kept for calibration failed; raise simulations")
        shifts = [0, *rng.choice(np.arange(1, count), CARL.contrasts, replace=False)]
        scores = np.column_stack([classifier.scores(theta, np.roll(x, by, 0)) for by in shifts])
        u = classifier.prior.to_real(theta)
        curves = calibrate(self.calibration, scores[:, :1], scores[:, 1:], u)
        return CalibratedRatio(classifier, curves=curves, kind=self.calibration)

    def extended(self, fit: Fit, model: CalibratedRatio, x: Floats, seed: int) -> Fit:
        if model.prior.dequantised.any():
            return fit
        names = model.prior.names
        details: dict[str, Any] = {
            "estimate": dict(zip(names, model.estimate(x).tolist(), strict=True))
        }
        if len(names) <= CARL.most_profiled:
            details["intervals"] = dict(zip(names, model.intervals(x).tolist(), strict=True))
        return dataclasses.replace(fit, details=fit.details | details)
