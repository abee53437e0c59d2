"""A posterior network that learns from an emulator's simulations, which are free.

A simulator's likelihood is often far simpler than its posterior, and so is learned from far fewer
simulations. The emulator then draws many more, and a larger posterior network is trained on those.
It answers as quickly as any other. It is kept only if it beats the network of the real simulations,
on real ones that neither has trained on.
"""

import dataclasses
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.arrays import Floats, failed_rows
from posterity.checks.emulated_error import Pools
from posterity.estimators import Estimator, Fitted, Training
from posterity.estimators.densities import Autoregressive
from posterity.estimators.mappings import MLP
from posterity.estimators.pairs import TrainingPairs, random_masks
from posterity.estimators.scaling import Scaling
from posterity.methods.base import Context
from posterity.methods.rival_emulator import ignored_values
from posterity.methods.stacked_likelihood import StackedLikelihood
from posterity.results import Finding, Learning
from posterity.simulation.missing import masked

log = logging.getLogger("posterity")


@dataclass(frozen=True)
class DistillationSettings:
    most_simulations: int = 50_000
    """Successful ones. With more there is little gain."""
    cases: int = 1000
    """The held-out datasets on which the gain is estimated."""
    least_gain: float = 0.02
    """In nats. For less, the second training is not worth its time."""
    pairs_each: int = 50
    most_pairs: int = 500_000
    most_values: int = 20_000_000
    """The emulated pairs for each real one, and the bounds that keep the memory small."""
    masked_share: float = 0.3
    """Of those, where datasets may lack values."""
    margin: float = 0.5
    """An emulated value may lie so many sds beyond all real ones. Wilder ones upset training."""
    widths: tuple[int, int] = (96, 64)
    """Of the mapping and of the density."""
    batch_size: int = 512
    learning_rate: float = 3e-3
    patience: float = 2.0
    steps_each: float = 1.0
    most_steps: int = 8000
    """Training takes so many steps for each real simulation, up to this bound."""


SETTINGS = DistillationSettings()


def distilled(
    direct: Fitted, learning: Learning, context: Context
) -> tuple[Fitted, Learning, list[Finding]]:
    """A better network than `direct`, which was fitted to the pairs of `learning`, or else that.

    The emulator becomes its rival in the search for lost information.
    """
    assert learning.pairs is not None
    (theta, x), rng = learning.pairs, context.rng("distillation")
    succeeded = ~failed_rows(x)
    # Each fold of a cross-validation would need all of this again.
    if learning.count or context.cross_validates or succeeded.sum() > SETTINGS.most_simulations:
        return direct, learning, []
    if (ignored := ignored_values(theta, x, context)) is None or np.isnan(x[succeeded]).any():
        return direct, learning, []
    held, rival = _held_out(direct, theta, x, rng), direct
    if not isinstance(direct.inputs.mapping, MLP):  # Its summaries were fitted to all the pairs.
        refit: Any = learning.without
        rival = refit(np.flatnonzero(held), context.seed)
    log.info("Learning an emulator of the simulator.")
    shown, cases = masked(x, ignored), (theta[held & succeeded], x[held & succeeded])
    emulator = StackedLikelihood.fit(theta, shown, ignored, held, context)
    # The checks call this later, and so get the emulator with any repeated members.
    learning = dataclasses.replace(learning, emulator=lambda _: emulator.log_likelihood)
    if (
        not context.out_of_time
        and _expected_gain(emulator, rival, *cases, rng) > SETTINGS.least_gain
    ):
        log.info("Training on the emulator's simulations.")
        emulator = emulator.repeated(theta[~held], shown[~held], context)
        student = _student(emulator, x, context, rng)
        if student is not None and (note := _if_better(student, rival, *cases, context, rng)):
            return student, learning, [note]
    return direct, learning, []


def _if_better(
    student: Fitted,
    rival: Fitted,
    theta: Floats,
    x: Floats,
    context: Context,
    rng: np.random.Generator,
) -> Finding | None:
    gain = with_gaps = rival.score(theta, x) - student.score(theta, x)
    if context.missing:
        x = np.where(random_masks(x.shape, rng), np.nan, x)
        with_gaps = rival.score(theta, x) - student.score(theta, x)
    if not (gain > 0 and gain + with_gaps > 0):
        return None
    message = (
        "The network was trained on simulations from an emulator of the simulator. On "
        f"{len(x):,} held-out real ones, that raised its log density by {gain:.2f}."
    )
    return Finding("emulator", "note", message, values={"gain": gain})


def _held_out(direct: Fitted, theta: Floats, x: Floats, rng: np.random.Generator) -> np.ndarray:
    """The pairs that only told a flat network when to stop, and that share of the failures."""
    share = Training().held_out
    pairs = TrainingPairs.checked(theta, x, MLP(), direct.prior)
    held = rng.random(len(x)) < share
    held[~failed_rows(x)] = pairs.split(share, direct.salt).held
    return held


def _expected_gain(
    emulator: StackedLikelihood, direct: Fitted, theta: Floats, x: Floats, rng: np.random.Generator
) -> float:
    """The mean gain in log density of the emulator's posterior, by importance sampling.

    The true θ is among the draws that estimate each evidence, which makes this a lower bound.
    """
    assert direct.prior is not None
    theta, x = theta[: SETTINGS.cases], x[: SETTINGS.cases]
    pools = Pools.from_posterior(direct, theta, x, direct.prior, rng)
    assert pools is not None
    logs = special.log_softmax(pools.log_weights(emulator.log_likelihood, x), axis=1)
    return float(np.nanmean(logs[:, 0]) + np.log(logs.shape[1]))


def _student(
    emulator: StackedLikelihood, simulated: Floats, context: Context, rng: np.random.Generator
) -> Fitted | None:
    """None if most of the emulator's datasets are unlike the `simulated` ones."""
    prior, ignored = context.problem.prior, emulator.missing
    real = simulated[~failed_rows(simulated)]
    most = min(SETTINGS.most_pairs, SETTINGS.most_values // ignored.size)
    theta = prior.sample(min(SETTINGS.pairs_each * len(simulated), most), rng)
    x = emulator.simulate(theta, rng)
    # Where noise is normal in logarithms, small values say as much as large ones.
    fit_scaling = Scaling.with_logarithms if emulator.best.is_natural else Scaling.fit
    scaling = fit_scaling(real.reshape(len(real), -1))
    kept = _is_within(scaling, x, real, ~ignored.ravel())
    if kept.mean() < len(real) / len(simulated) / 2:
        return None
    theta, x = theta[kept], x[kept]  # A choice by x alone biases no posterior.
    if context.missing:
        some = x[: int(SETTINGS.masked_share * len(x))]
        some[random_masks(some.shape, rng)] = np.nan
    x[:, ignored] = 0  # A network never looks at a value that was constant in training.
    training = Training(
        SETTINGS.learning_rate,
        batch_size=SETTINGS.batch_size,
        max_steps=min(int(SETTINGS.steps_each * len(real)), SETTINGS.most_steps),
        patience=SETTINGS.patience,
    )
    mapping, density = SETTINGS.widths
    estimator = Estimator(Autoregressive(width=density), MLP(mapping), training=training)
    return estimator.fit(theta, x, prior, rng, deadline=context.deadline, scalings=(None, scaling))


def _is_within(scaling: Scaling, x: Floats, real: Floats, columns: np.ndarray) -> np.ndarray:
    """Which datasets of x have not failed, and lie in the range of the real ones."""
    x, real = (scaling.forward(each.reshape(len(each), -1))[:, columns] for each in (x, real))
    low, high = real.min(axis=0) - SETTINGS.margin, real.max(axis=0) + SETTINGS.margin
    return np.asarray(((low <= x) & (x <= high)).all(axis=1))
