"""Neural likelihood estimation (Papamakarios et al. 2019), in one round from the prior.

It minimises −E ln q(x | θ) over the pairs, and samples π(θ) · q(xₒ | θ). See `likelihood.py`.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats, failed_rows, generator
from posterity.estimators import Estimator
from posterity.methods import trial_likelihood
from posterity.methods.amortised import Amortised
from posterity.methods.base import Context
from posterity.methods.likelihood import NeuralLikelihood, likelihood_estimator
from posterity.methods.options import check_estimator
from posterity.methods.trial_likelihood import TrialLikelihood
from posterity.results import Fit
from posterity.simulation import ProblemSpec
from posterity.simulation.covariates import in_turn
from posterity.simulation.datasets import Pairs


@final
@storable("method.nle")
@dataclass(frozen=True)
class Nle(Amortised):
    """Fit an emulator q(x | θ), and sample with it as the likelihood (Papamakarios et al. 2019).

    It suits few data columns with a complicated posterior, and any number of `replicates`. The
    `estimator` models x given θ. Trials of up to eight values get a density that is made for
    them, and the error of its sum over the trials is measured.
    """

    estimator: Estimator | None = None

    name = "nle"
    surrogate = single = True

    def __post_init__(self) -> None:
        check_estimator(self)

    def default_simulations(self, problem: ProblemSpec) -> int:
        if trial_likelihood.suits(problem, self.estimator):
            return trial_likelihood.training_simulations(problem)
        return super().default_simulations(problem)

    def fit(self, pairs: Pairs, context: Context) -> NeuralLikelihood | TrialLikelihood:
        problem, rng = context.problem, context.rng("likelihood")
        if not trial_likelihood.suits(problem, self.estimator):
            estimator = likelihood_estimator(self.estimator, math.prod(problem.x_shape))
            return NeuralLikelihood.fit(estimator, pairs, context, rng)
        (theta, x), given = pairs.singles, problem.covariates
        if given is not None:  # A failure has lost its covariates, but they were taken in turn.
            own = x[:, -problem.covariate_count :]
            given = np.where(failed_rows(x)[:, None], in_turn(given, 0, len(x)), own)
        return TrialLikelihood.fit(theta, x, given, context, rng, pairs.missing)

    def extended(self, fit: Fit, model: Any, x: Floats, seed: int) -> Fit:
        if not isinstance(model, TrialLikelihood):
            return fit
        rng = generator(seed, "strays")
        strays = model.stray_findings(fit.distribution, x, rng)
        return dataclasses.replace(fit, findings=(*fit.findings, *strays))
