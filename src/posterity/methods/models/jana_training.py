"""Training JANA's networks together, on a table of simulations or on a stream of them."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity import checks
from posterity.arrays import Floats, Seed, failed_rows
from posterity.errors import InputError
from posterity.estimators import Emulator, Estimator, Fitted, Scored, Training, train
from posterity.estimators.training import STREAM, Rows
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.from_pairs import fields_of
from posterity.methods.learning.likelihoods import Likelihood, Part, likelihood_estimator
from posterity.methods.learning.pairs import Groups
from posterity.methods.learning.surrogates import held_out_count
from posterity.methods.learning.survival import Survival
from posterity.methods.models.jana_model import JanaModel
from posterity.methods.models.jana_networks import JointLoss, Summarising
from posterity.simulation.gaps import hidden_values, without

if TYPE_CHECKING:
    from posterity.methods.jana import Jana

_ONLINE_BLOCK, _ONLINE_BATCH = 20_000, 128
_MOST_TESTS = 1000


class JointTraining:
    """One training run. Only the size and the gaps of `observed` are looked at."""

    def __init__(self, method: "Jana", context: Context, observed: Floats | None) -> None:
        self.method, self.context, self.observed = method, context, observed
        self.problem, self.rng = context.problem, context.rng("jana")
        pairs.affordable_datasets(context)
        self.first = first = self._simulate()
        pairs.require_survivors(first.datasets)
        self.hidden = hidden_values(first.datasets, observed)
        gaps = np.isnan(np.zeros(self.problem.x_shape) if observed is None else observed)
        self.lacking = np.asarray(gaps.reshape(-1, *self.problem.x_shape).all(axis=0))
        self.like = np.where(self.lacking, np.nan, 0.0)
        self.ignored = hidden_values(first.singles[1], self.like)
        own = pairs.posterior_estimator(context, method.estimator)
        size = method.summaries or min(2 * self.problem.prior.dim, self.problem.x_observed.size)
        # The held-out groups also calibrate both networks, so a small budget spares more of them.
        share = max(own.training.held_out, held_out_count(first.datasets) / len(first.theta))
        training = dataclasses.replace(own.training, held_out=share)
        mapping = Summarising(own.mapping, size)
        self.estimator = dataclasses.replace(own, mapping=mapping, training=training)

    def learn(self) -> JanaModel:
        first, prior, deadline = self.first, self.problem.prior, self.context.deadline
        theta, x = first.singles
        usable, own = self._usable(x), likelihood_estimator(self.method.emulator, x)
        if usable.sum() < pairs.FEWEST_PAIRS:
            raise InputError(
                "too few simulations lack just the values that the data lack; use 'npe'"
            )
        emulator, _ = Emulator.prepare(
            own, theta[usable], x[usable], prior, self.rng, observed=self.like
        )
        survival = Survival.fit(prior, theta, usable, self.rng, deadline)
        fitted, rows, held_out = self._encode(first, emulator, None)
        data: Any = rows
        if self.method.online:
            data = itertools.chain([rows], self._stream(emulator, fitted))
        loss = JointLoss(Scored(self.estimator.score), Scored(own.score), float(self.method.mmd))
        training = self.method.training or self._training(own)
        start = fitted.network, emulator.fitted.network
        networks, history = train(
            start, loss, data, held_out, training, seed=self.rng, deadline=deadline
        )
        emulator = dataclasses.replace(
            emulator, fitted=emulator.fitted.trained(networks[1], history)
        )
        model = JanaModel(
            **fields_of(fitted.trained(networks[0], history)),
            likelihood=Likelihood((Part(self.lacking, emulator, survival),)),
            reference=np.empty(0),
        )
        return self._tested(model, np.unique(held_out["index"])[:_MOST_TESTS])

    def _training(self, emulator: Estimator) -> Training:
        steps = emulator.training.max_steps
        if not self.method.online:
            return Training(max_steps=steps)
        # A stall shows only after some hundred steps, and large batches would have used up the
        # simulations by then. The learning rate also has to fall before they run out.
        later = self.context.runner.remaining / self.first.was_run.sum(axis=1).mean()
        affordable = max(int(len(self.first.theta) + later) // _ONLINE_BATCH, 1)
        return Training(batch_size=_ONLINE_BATCH, max_steps=min(affordable, steps or affordable))

    def _simulate(self) -> Groups:
        runner, most = self.context.runner, pairs.simulations_per_dataset(self.problem)
        size = runner.remaining
        if self.method.online:
            size = min(size, _ONLINE_BLOCK * most)
        return Groups.from_prior(runner, size, self.observed is None, self.rng)

    def _stream(self, emulator: Emulator, fitted: Fitted) -> Iterator[Rows]:
        least = pairs.FEWEST_PAIRS * pairs.simulations_per_dataset(self.problem)
        while self.context.runner.remaining >= least:
            block = self._simulate()
            if len(block.theta) < pairs.FEWEST_PAIRS:
                return
            if (~failed_rows(block.datasets)).sum() >= pairs.FEWEST_PAIRS:
                yield from self._encode(block, emulator, fitted)[1:]

    def _usable(self, x: Floats) -> np.ndarray:
        """Which simulations have just the gaps that the likelihood is for."""
        return pairs.lack_just(without(x, self.ignored), self.lacking)

    def _encode(
        self, block: Groups, emulator: Emulator, start: Fitted | None
    ) -> tuple[Fitted, Rows, Rows]:
        """The posterior's rows and held-out rows, each with the likelihood's view of its pair."""
        prior, (count, most) = self.problem.prior, block.was_run.shape
        fitted, *parts = self.estimator.prepare(
            block.theta,
            without(block.datasets, self.hidden),
            prior,
            self.rng,
            start=start,
            extra={"index": np.arange(count, dtype=np.int32)},
            size=STREAM if self.method.online else None,
        )
        singles = block.rows.reshape(count * most, *self.problem.x_shape)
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

    def _tested(self, model: JanaModel, chosen: np.ndarray) -> JanaModel:
        """With its findings and its reference summaries, from held-out groups."""
        theta, rows = self.first.theta[chosen], self.first.rows[chosen]
        x = without(self.first.datasets[chosen], self.hidden)
        singles = rows[:, self.first.was_run.all(axis=0).argmax()]
        usable = self._usable(singles)
        of_emulator = model.likelihood.tested(theta[usable], singles[usable], self.rng).findings
        emulated = _Emulated(model.emulator, np.isnan(x[usable]), rows.shape[1])
        joint = checks.joint_calibration(model, emulated, theta[usable], self.rng, model.names)  # type: ignore[arg-type]
        return dataclasses.replace(
            model, reference=model.summaries(x), findings=(*of_emulator, joint)
        )


@dataclass(frozen=True, eq=False)
class _Emulated:
    """An emulated dataset for each test case, with that case's size and gaps."""

    emulator: Emulator
    gaps: np.ndarray
    replicates: int

    def sample(self, theta: Floats, n: int, seed: Seed = 0) -> Floats:
        x = self.emulator.simulate(np.repeat(theta, self.replicates, axis=0), seed)
        return np.where(self.gaps, np.nan, x.reshape(self.gaps.shape))[:, None]
