"""Calibrated classifiers for likelihood ratios (Cranmer, Pavez and Louppe 2015).

A classifier that takes θ as an input tells p(x | θ) from a fixed reference, the mixture of the
simulator over the prior, which covers the support of every θ. Its score is calibrated on fresh
simulations. The sum over replicates is then a log likelihood, up to a constant.
"""

from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.arrays import (
    Floats,
    failed_rows,
)
from posterity.errors import InputError
from posterity.methods.base import Context
from posterity.methods.models.carl_calibration import NEIGHBOURHOODS, calibrate
from posterity.methods.models.carl_model import CalibratedRatio
from posterity.methods.nre import Nre
from posterity.methods.options import check_choice, check_number

_CONTRASTS = 8
_MOST_FOR_CALIBRATION = 20_000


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
        super().__post_init__()
        check_choice(self, "calibration", *NEIGHBOURHOODS)
        check_number(self, "fresh", 0.01, 0.9)

    def fit_ratio(
        self, context: Context, theta: Floats, x: Floats, rng: np.random.Generator
    ) -> CalibratedRatio:
        count = int(np.clip(self.fresh * len(x), _CONTRASTS + 1, _MOST_FOR_CALIBRATION))
        classifier = super().fit_ratio(context, theta[count:], x[count:], rng).classifier
        own, data = theta[:count], classifier.answerable(x[:count])
        if failed_rows(data).all():
            raise InputError("every simulation kept for calibration failed; raise simulations")
        shifts = [0, *rng.choice(np.arange(1, count), _CONTRASTS, replace=False)]
        scores = np.column_stack([classifier.scores(own, np.roll(data, by, 0)) for by in shifts])
        u = classifier.prior.to_real(own)
        curves = calibrate(self.calibration, scores[:, :1], scores[:, 1:], u)
        return CalibratedRatio(classifier, curves=curves, kind=self.calibration)
