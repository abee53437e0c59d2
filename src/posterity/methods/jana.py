"""Jointly amortised neural approximation (Radev et al. 2023): posterior and likelihood together."""

import dataclasses
from dataclasses import dataclass

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.estimators import Estimator, Training
from posterity.methods.base import Amortised, Context
from posterity.methods.learning import pairs
from posterity.methods.learning.conflict import with_simulations
from posterity.methods.models.jana_model import JanaModel
from posterity.methods.models.jana_training import JointTraining
from posterity.methods.options import (
    check_choice,
    check_count,
    check_number,
)
from posterity.results import Finding, Fit
from posterity.simulation import Problem

_ONLINE_SIMULATIONS = 1_000_000
_OF_SUMMARIES = Finding(
    "evidence",
    "note",
    "The log evidence is that of the summaries, so compare it only between models that share them.",
)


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

    def default_simulations(self, problem: Problem) -> int:
        return _ONLINE_SIMULATIONS if self.online else super().default_simulations(problem)

    def train(self, context: Context) -> JanaModel:
        return JointTraining(self, context, None).learn()

    def run(self, context: Context) -> Fit:
        problem = context.problem
        joint = JointTraining(self, context, problem.x_observed)
        fit = self.condition(joint.learn(), problem.x_observed, context.seed)
        notes = (_OF_SUMMARIES,) if problem.summary and fit.log_evidence is not None else ()
        fit = dataclasses.replace(fit, findings=fit.findings + notes)
        return with_simulations(fit, context, joint.first.datasets)

    def condition(self, model: JanaModel, x: Floats, seed: int) -> Fit:
        fit = dataclasses.replace(super().condition(model, x, seed), findings=model.findings)
        lacking = model.likelihood.parts[0].lacking
        if not pairs.lack_just(pairs.present_rows(x, lacking.shape), lacking).all():
            message = "There is no log evidence: the likelihood was not learned for these gaps."
            return dataclasses.replace(
                fit, findings=(*fit.findings, Finding("evidence", "note", message))
            )
        value, error = model.log_evidence(x[None], seed=seed)
        return dataclasses.replace(fit, log_evidence=value, log_evidence_error=error)

    @property
    def training(self) -> Training | None:
        """What the user set, in either estimator."""
        return next(iter(self._trainings), None)

    @property
    def _trainings(self) -> set[Training]:
        return {each.training for each in (self.estimator, self.emulator) if each} - {Training()}
