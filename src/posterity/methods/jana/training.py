"""Training JANA's networks together, on a table of simulations or on a stream of them."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity import checks
from posterity.arrays import Floats, Seed, failed_rows
from posterity.estimators import Emulator, Estimator, Fitted, Scored, Training, train
from posterity.estimators.batches import Rows
from posterity.estimators.training import STREAM
from posterity.methods.base import Context
from posterity.methods.jana.model import JanaModel
from posterity.methods.jana.networks import SETTINGS, JointLoss
from posterity.methods.likelihood import (
    NeuralLikelihood,
    PatternLikelihood,
    require_pattern,
    with_pattern,
)
from posterity.methods.success import SuccessClassifier
from posterity.simulation.datasets import FEWEST_PAIRS, Pairs
from posterity.simulation.missing import Mask, informative_missing


@dataclass(frozen=True, eq=False)
class JointTraining:
    """One training of the `posterior` and the `likelihood` estimator, on `pairs` and any later."""

    posterior: Estimator
    likelihood: Estimator
    pairs: Pairs
    context: Context
    rng: np.random.Generator

    def run(self, mmd: float, training: Training) -> JanaModel:
        """Both networks, tested on the pairs that early stopping held out."""
        (theta, x), context, rng = self.pairs.singles, self.context, self.rng
        require_pattern(usable := self._usable(x))
        emulator, _ = Emulator.prepare(
            self.likelihood,
            theta[usable],
            x[usable],
            context.problem.prior,
            rng,
            observed=np.where(self._missing, np.nan, 0.0),
        )
        success = SuccessClassifier.fit(theta, usable, context, rng)
        fitted, rows, held_out = self._encode(self.pairs, emulator, None)
        data: Rows | Iterable[Rows] = rows
        if self.pairs.later is not None:
            data = itertools.chain([rows], self._stream(self.pairs.later(), emulator, fitted))
        loss = JointLoss(Scored(self.posterior.score), Scored(self.likelihood.score), mmd)
        start = fitted.network, emulator.fitted.network
        (first, second), history = train(
            start, loss, data, held_out, training, seed=rng, deadline=context.deadline
        )
        emulator = dataclasses.replace(emulator, fitted=emulator.fitted.trained(second, history))
        likelihood = NeuralLikelihood((PatternLikelihood(self._missing, emulator, success),))
        model = JanaModel(fitted.trained(first, history), likelihood, np.empty(0))
        return self._tested(model, self.pairs[np.unique(held_out["index"])[: SETTINGS.most_tests]])

    @cached_property
    def _missing(self) -> Mask:
        """The likelihood's one pattern: the values that every observed row lacks."""
        rows = self.pairs.missing.reshape(-1, *self.context.problem.x_shape)
        return np.asarray(rows.all(axis=0))

    @cached_property
    def _informative(self) -> Mask:
        return informative_missing(self.pairs.singles[1])

    def _usable(self, x: Floats) -> Mask:
        return with_pattern(x, self._missing, self._informative)

    def _stream(self, later: Iterator[Pairs], emulator: Emulator, fitted: Fitted) -> Iterator[Rows]:
        for block in later:
            if (~failed_rows(block.x)).sum() >= FEWEST_PAIRS:
                yield from self._encode(block, emulator, fitted)[1:]

    def _encode(
        self, block: Pairs, emulator: Emulator, start: Fitted | None
    ) -> tuple[Fitted, Rows, Rows]:
        """The posterior's rows and held-out rows, each with the likelihood's view of its pair."""
        prior, (count, most) = emulator.prior, block.was_run.shape
        fitted, *parts = self.posterior.prepare(
            block.theta,
            block.x,
            prior,
            self.rng,
            start=start,
            extra={"index": np.arange(count, dtype=np.int32)},
            size=None if self.pairs.later is None else STREAM,
        )
        singles = block.simulations.reshape(count * most, *self._missing.shape)
        usable = self._usable(singles)
        values = np.zeros((count * most, emulator.columns.sum()), np.float32)
        values[usable] = emulator.fitted.targets.encode_for_training(
            singles[usable][:, emulator.columns], self.rng
        )
        own = {
            "values": values.reshape(count, most, -1),
            "share": usable.reshape(count, most) / most,
            "given": emulator.fitted.inputs.encode(prior.to_real(block.theta)),
        }
        rows, held_out = (part | {key: own[key][part["index"]] for key in own} for part in parts)
        return fitted, rows, held_out

    def _tested(self, model: JanaModel, tests: Pairs) -> JanaModel:
        """With its findings and its reference summaries."""
        # Replicates share their θ, so each set gives the emulator one independent test.
        singles = tests.simulations[:, self.pairs.was_run.all(axis=0).argmax()]
        usable = self._usable(singles)
        theta, (likelihood,) = tests.theta[usable], model.likelihood.parts
        of_emulator = likelihood.calibration(theta, singles[usable], self.rng)
        emulated = _Emulated(model.emulator, np.isnan(tests.x[usable]), tests.was_run.shape[1])
        joint = checks.joint_calibration(model, emulated, theta, self.rng, model.names)  # type: ignore[arg-type]
        return dataclasses.replace(
            model, reference=model.summaries(tests.x), findings=(of_emulator, joint)
        )


@dataclass(frozen=True, eq=False)
class _Emulated:
    """An emulated dataset for each test case, with that case's size and missing values."""

    emulator: Emulator
    missing: Mask
    replicates: int

    def sample(self, theta: Floats, n: int, seed: Seed = 0) -> Floats:
        x = self.emulator.simulate(np.repeat(theta, self.replicates, axis=0), seed)
        return np.where(self.missing, np.nan, x.reshape(self.missing.shape))[:, None]
