"""Jointly amortised neural approximation (Radev et al. 2023): posterior and likelihood together.

It minimises E[−ln q(θ | h(x)) − ln l(x | θ)] + λ · MMD²(h(x), N(0, I)), for a summary network h.
The two networks then give the evidence, p(x) = l(x | θ) · π(θ) / q(θ | h(x)) at any θ.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import final

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.estimators import Estimator, Training
from posterity.methods.amortised import Amortised
from posterity.methods.base import Context
from posterity.methods.jana.model import JanaModel
from posterity.methods.jana.networks import SETTINGS, SummaryNetwork
from posterity.methods.jana.training import JointTraining
from posterity.methods.likelihood import likelihood_estimator
from posterity.methods.networks import posterior_estimator
from posterity.methods.options import check_choice, check_count, check_number
from posterity.methods.surrogates import held_out_count
from posterity.results import Finding, Fit
from posterity.simulation import ProblemSpec
from posterity.simulation.datasets import Datasets, Pairs

_OF_SUMMARIES = Finding(
    "evidence",
    "note",
    "Any log evidence is that of the summaries, so compare it only between models that share them.",
)
_NO_EVIDENCE = Finding(
    "evidence",
    "note",
    "There is no log evidence: the likelihood was not learned for these missing values.",
)


@final
@storable("method.jana")
@dataclass(frozen=True)
class Jana(Amortised):
    """A summary network, a posterior network and a likelihood network, under one loss.

    Args:
        estimator: The posterior's. Its mapping is the summary network.
        emulator: The likelihood's, which models x given θ.
        summaries: How many the summary network gives: by default twice the number of parameters,
            or as many as a dataset has values if that is less.
        mmd: The weight of the term that pulls the summaries towards a standard normal.
        online: Whether to simulate while training, and use each simulation once. Nothing can be
            overfitted, but it needs more of them. It stops when it gains no more, or by default
            at a million.
    """

    estimator: Estimator | None = None
    emulator: Estimator | None = None
    summaries: int | None = None
    mmd: float = 1.0
    online: bool = False

    name = "jana"

    def __post_init__(self) -> None:
        for option in ("estimator", "emulator"):
            own = getattr(self, option)
            if own is not None and not (isinstance(own, Estimator) and own.density.has_log_prob):
                raise InputError(
                    f"{option} must be a posterity.Estimator with a density, not {own!r}"
                )
        if len(self._trainings) > 1:
            raise InputError(
                "estimator and emulator train together, so give them the same training"
            )
        check_count(self, "summaries", 1)
        check_number(self, "mmd", 0)
        check_choice(self, "online", True, False)

    def default_simulations(self, problem: ProblemSpec) -> int:
        return SETTINGS.online_simulations if self.online else super().default_simulations(problem)

    def simulate(self, datasets: Datasets, rng: np.random.Generator) -> Pairs:
        if self.online:
            return datasets.online(SETTINGS.online_block, rng)
        return datasets.from_prior(rng)

    def fit(self, pairs: Pairs, context: Context) -> JanaModel:
        problem, own = context.problem, posterior_estimator(context, self.estimator)
        size = self.summaries or min(2 * problem.prior.dim, problem.x_observed.size)
        # The held-out pairs also calibrate both networks, so a small budget spares more of them.
        share = max(own.training.held_out, held_out_count(pairs.x) / len(pairs))
        posterior = dataclasses.replace(
            own,
            mapping=SummaryNetwork(own.mapping, size),
            training=dataclasses.replace(own.training, held_out=share),
        )
        likelihood = likelihood_estimator(self.emulator, math.prod(problem.x_shape))
        joint = JointTraining(posterior, likelihood, pairs, context, context.rng("jana"))
        training = self.training or self._default_training(likelihood, pairs, context)
        model = joint.run(float(self.mmd), training)
        notes = () if problem.summary is None else (_OF_SUMMARIES,)
        return dataclasses.replace(model, findings=model.findings + notes)

    def extended(self, fit: Fit, model: JanaModel, x: Floats, seed: int) -> Fit:
        if not model.likelihood.accepts(x):
            return dataclasses.replace(fit, findings=(*fit.findings, _NO_EVIDENCE))
        value, error = model.log_evidence(x[None], seed=seed)
        return dataclasses.replace(fit, log_evidence=value, log_evidence_error=error)

    def _default_training(self, likelihood: Estimator, pairs: Pairs, context: Context) -> Training:
        """As long as the likelihood network needs."""
        steps = likelihood.training.max_steps
        if not self.online:
            return Training(max_steps=steps)
        # The learning rate has to fall before the simulations run out.
        later = context.runner.remaining / pairs.was_run.sum(axis=1).mean()
        most = max(int(len(pairs) + later) // SETTINGS.online_batch, 1)
        return Training(batch_size=SETTINGS.online_batch, max_steps=min(most, steps or most))

    @property
    def training(self) -> Training | None:
        """What the user set, in either estimator."""
        return next(iter(self._trainings), None)

    @property
    def _trainings(self) -> set[Training]:
        return {each.training for each in (self.estimator, self.emulator) if each} - {Training()}
