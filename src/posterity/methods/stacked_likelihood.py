"""A likelihood that is a mixture of emulators, weighted by stacking (Yao et al. 2018):

    q(x | θ) = Σₖ wₖ qₖ(x | θ),    where w maximises the log score of held-out simulations.

A chain can learn any simulator, but with few simulations it loses to a plainer model that happens
to be right, such as independent noise around a curve. So several are fitted, and the data choose.
"""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from posterity.arrays import Floats, generator
from posterity.estimators import Emulator, Estimator, Training
from posterity.estimators.densities import Gaussian
from posterity.estimators.densities.independent import IndependentValues
from posterity.estimators.emulator import layout
from posterity.estimators.mappings import MLP, Linear
from posterity.estimators.natural_emulator import NaturalEmulator
from posterity.estimators.scaling import is_binary
from posterity.methods.base import Context
from posterity.methods.likelihood import PatternLikelihood, likelihood_estimator, require_pattern
from posterity.methods.success import SuccessClassifier
from posterity.results import Finding
from posterity.simulation.missing import Mask, has_pattern


@dataclass(frozen=True)
class StackingSettings:
    most_columns: int = 256
    most_joint_columns: int = 32
    """Beyond this only independent values are tried: the others would take several times longer."""
    joint_values: int = 12_000_000
    """Rows times columns in the training of one joint density, which keeps its time constant."""
    steps: tuple[int, int] = (1500, 6000)
    batch_size: int = 256
    layers: tuple[int, int] = (48, 6)
    learning_rate: float = 2e-3
    patience: float = 2.0
    """For independent values, whose means must be precise to a small part of their noise."""
    most_for_linear: int = 3000
    """Rows. With more, a network finds a straight line about as well as a linear model does."""
    linear_rate: float = 0.03
    linear_decay: float = 0.01
    """A logistic regression needs large weights, which a network's settings would prevent."""
    least_weight: float = 0.1
    """A member with less is not worth its cost."""
    repeats: int = 2
    """Of the best kind, in `repeated`."""
    iterations: int = 200
    """Of the EM algorithm for the weights."""


SETTINGS = StackingSettings()


@dataclass(frozen=True, eq=False)
class StackedLikelihood:
    """Of single simulations that lack just the `missing` values. The best member comes first."""

    members: tuple[Emulator, ...]
    weights: Floats
    missing: Mask
    success: SuccessClassifier
    best: "_Kind"
    findings: tuple[Finding, ...] = ()

    @classmethod
    def fit(
        cls,
        theta: Floats,
        x: Floats,
        missing: Mask,
        held: np.ndarray,
        context: Context,
        is_quick: bool = False,
    ) -> "StackedLikelihood":
        """Train on the rows that are not `held`, and weight by those that are.

        One that `is_quick` has only the most general member.
        """
        rng, matches = context.rng("stacking"), has_pattern(x, missing)
        require_pattern(taught := matches & ~held)
        kinds, members, logs = _kinds(x[taught]), [], []
        for kind in kinds:
            members.append(kind.fit(theta[taught], x[taught], context, rng))
            logs.append(_log_densities(members[-1], theta[matches & held], x[matches & held]))
            if is_quick or context.out_of_time:
                break
        weights = stacking_weights(np.array(logs))
        kept = [k for k in np.argsort(-weights) if weights[k] >= SETTINGS.least_weight]
        success = SuccessClassifier.fit(theta[~held], matches[~held], context, rng)
        chosen = tuple(members[k] for k in kept)
        return cls(chosen, weights[kept] / weights[kept].sum(), missing, success, kinds[kept[0]])

    def repeated(self, theta: Floats, x: Floats, context: Context) -> "StackedLikelihood":
        """With more members of the best kind, trained on these rows, whose errors average out."""
        rng, matches, members = context.rng("repeats"), has_pattern(x, self.missing), self.members
        for _ in range(SETTINGS.repeats):
            if not context.out_of_time:
                members += (self.best.fit(theta[matches], x[matches], context, rng),)
        weights = np.append(self.weights, [self.weights[0]] * (len(members) - len(self.members)))
        return dataclasses.replace(self, members=members, weights=weights / weights.sum())

    def tested(self, theta: Floats, x: Floats, rng: np.random.Generator) -> "StackedLikelihood":
        """With the finding of its best member's calibration on these simulations."""
        part = PatternLikelihood(self.missing, self.members[0], self.success)
        return dataclasses.replace(self, findings=(part.calibration(theta, x, rng),))

    def log_likelihood(self, theta: Floats, x: Floats) -> Floats:
        """ln p(x | θ) for rows of θ, and one dataset or one for each."""
        x = np.broadcast_to(x, (len(theta), *self.missing.shape))
        logs = [member.log_prob(x, theta) for member in self.members]
        mixed = special.logsumexp(logs, axis=0, b=self.weights[:, None])
        return mixed + self.success.log_prob(theta)

    def simulate(self, theta: Floats, rng: np.random.Generator) -> Floats:
        """A dataset for each θ, or NaN where the simulator would have failed."""
        x = np.full((len(theta), *self.missing.shape), np.nan)
        succeeds = rng.random(len(theta)) < np.exp(self.success.log_prob(theta))
        choices = rng.choice(len(self.members), len(theta), p=self.weights)
        for index, member in enumerate(self.members):
            if (own := succeeds & (choices == index)).any():
                x[own] = member.simulate(theta[own], rng)
        return x


def can_emulate(ignored: Mask) -> bool:
    """Whether a dataset has some values besides these, and not too many."""
    return bool(0 < (~ignored).sum() <= SETTINGS.most_columns)


class _Kind(NamedTuple):
    estimator: Estimator
    is_natural: bool = True

    def fit(self, theta: Floats, x: Floats, context: Context, rng: np.random.Generator) -> Emulator:
        fit: Any = NaturalEmulator.of if self.is_natural else Emulator.fit
        return fit(self.estimator, theta, x, context.problem.prior, rng, deadline=context.deadline)


def _kinds(x: Floats) -> list[_Kind]:
    """The emulators that suit datasets like these. The most general one comes first."""
    values = x[:, layout(x, None)[0]]
    count = values.shape[1]

    def training(steps: float) -> Training:
        steps = np.clip(steps, *SETTINGS.steps)
        return Training(max_steps=int(steps), batch_size=SETTINGS.batch_size)

    binary = tuple(map(is_binary, values.T))
    careful = dataclasses.replace(
        training(np.inf), learning_rate=SETTINGS.learning_rate, patience=SETTINGS.patience
    )
    of_values = partial(Estimator, IndependentValues(binary), linear_start=not any(binary))
    independent = [_Kind(of_values(MLP(*SETTINGS.layers), training=careful))]
    if len(values) <= SETTINGS.most_for_linear:
        quick = dataclasses.replace(
            training(0), learning_rate=SETTINGS.linear_rate, weight_decay=SETTINGS.linear_decay
        )
        independent.append(_Kind(of_values(Linear(), training=quick)))
    if count > SETTINGS.most_joint_columns:
        return independent
    joint = training(SETTINGS.joint_values / (SETTINGS.batch_size * count))
    chain = dataclasses.replace(likelihood_estimator(None, count), training=joint)
    normal = [_Kind(Estimator(Gaussian(), training=joint))] * (count > 1)
    return [_Kind(chain, is_natural=False), _Kind(chain), *independent, *normal]


def _log_densities(member: Emulator, theta: Floats, x: Floats) -> Floats:
    """Counts are spread over their cells, or a peak at a cell's centre would win unfairly."""
    values = x[:, member.columns]
    jitter = generator(0, "cells").uniform(-0.5, 0.5, values.shape)
    values = values + member.fitted.targets.steps * jitter
    return np.fmax(member.fitted.log_prob(values, member.features(theta)), -1e30)


def stacking_weights(logs: Floats) -> Floats:
    """Those of the best mixture, for (members, cases) log densities."""
    densities = np.exp(logs - logs.max(axis=0))
    weights = np.full(len(logs), 1 / len(logs))
    for _ in range(SETTINGS.iterations):
        weights *= (densities / (weights @ densities)).mean(axis=1)
    return weights
