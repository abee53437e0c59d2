"""Jointly amortised neural approximation (Radev et al. 2023): posterior and likelihood together."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from posterity import checks
from posterity.archive import storable
from posterity.arrays import Floats, Seed, failed_rows
from posterity.errors import InputError
from posterity.estimators import Emulator, Estimator, Fitted, Scored, Training, train
from posterity.estimators.training import STREAM, Rows
from posterity.methods.base import Amortised, Context
from posterity.methods.learning import pairs
from posterity.methods.learning.from_pairs import fields_of
from posterity.methods.learning.likelihoods import Likelihood, _Part, likelihood_estimator
from posterity.methods.learning.survival import Survival
from posterity.methods.models.jana_model import JanaModel
from posterity.methods.models.jana_networks import JointLoss, Summarising
from posterity.methods.options import check_choice, check_count, check_number
from posterity.results import Finding, Fit
from posterity.simulation import Problem
from posterity.simulation.gaps import hidden_values, without

_ONLINE_SIMULATIONS, _ONLINE_BLOCK = 1_000_000, 20_000
_MOST_TESTS = 1000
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
            overfitted, but it needs some million simulations, which is then the default budget.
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
        return _Joint(self, context, None).learn()

    def run(self, context: Context) -> Fit:
        problem = context.problem
        joint = _Joint(self, context, problem.x_observed)
        fit = self.condition(joint.learn(), problem.x_observed, context.seed)
        notes = (_OF_SUMMARIES,) if problem.summary and fit.log_evidence is not None else ()
        simulated = pairs.for_checks(joint.first.datasets)
        return dataclasses.replace(fit, findings=fit.findings + notes, simulated=simulated)

    def condition(self, model: JanaModel, x: Floats, seed: int) -> Fit:
        fit = dataclasses.replace(super().condition(model, x, seed), findings=model.findings)
        lacking = model.likelihood.parts[0].lacking
        rows = x.reshape(-1, *lacking.shape)
        if (np.isnan(rows[~failed_rows(rows)]) != lacking).any():
            message = "There is no log evidence: the likelihood was not learned for these gaps."
            return dataclasses.replace(
                fit, findings=(*fit.findings, Finding("evidence", "note", message))
            )
        value, error = model.log_evidence(x[None], seed=seed)
        return dataclasses.replace(fit, log_evidence=value, log_evidence_error=error)

    @property
    def _trainings(self) -> set[Training]:
        return {each.training for each in (self.estimator, self.emulator) if each} - {Training()}


@dataclass(frozen=True, eq=False)
class _Block:
    """Simulations in groups that share a θ. Without replicates, each group is one simulation."""

    theta: Floats
    rows: Floats
    """(groups, most replicates, ...), NaN where a simulation failed or none was run."""
    was_run: np.ndarray
    replicates: bool

    @cached_property
    def datasets(self) -> Floats:
        """One for each θ, shaped as the observation. It fails if any of its replicates does."""
        if not self.replicates:
            return self.rows[:, 0]
        x = self.rows.copy()
        x[self.singles_of(np.arange(len(x)))[failed_rows(self.rows[self.was_run])]] = np.nan
        return x

    def singles_of(self, values: np.ndarray) -> np.ndarray:
        """A group's value for each of its simulations."""
        return np.repeat(values, self.was_run.sum(axis=1), axis=0)


class _Joint:
    """One training run. Only the size and the gaps of `observed` are looked at."""

    def __init__(self, method: Jana, context: Context, observed: Floats | None) -> None:
        self.method, self.context, self.observed = method, context, observed
        self.problem, self.rng = context.problem, context.rng("jana")
        pairs.affordable_datasets(context)
        self.first = first = self._simulate()
        pairs.require_survivors(first.datasets)
        self.hidden = hidden_values(first.datasets, observed)
        gaps = np.isnan(np.zeros(self.problem.x_shape) if observed is None else observed)
        self.lacking = np.asarray(gaps.reshape(-1, *self.problem.x_shape).all(axis=0))
        self.like = np.where(self.lacking, np.nan, 0.0)
        self.ignored = hidden_values(first.rows[first.was_run], self.like)
        own = pairs.posterior_estimator(context, method.estimator)
        size = method.summaries or min(2 * self.problem.prior.dim, self.problem.x_observed.size)
        self.estimator = dataclasses.replace(own, mapping=Summarising(own.mapping, size))

    def learn(self) -> JanaModel:
        first, prior, deadline = self.first, self.problem.prior, self.context.deadline
        theta, x = first.singles_of(first.theta), first.rows[first.was_run]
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
        training = next(iter(self.method._trainings), Training(max_steps=own.training.max_steps))
        start = fitted.network, emulator.fitted.network
        networks, history = train(
            start, loss, data, held_out, training, seed=self.rng, deadline=deadline
        )
        emulator = dataclasses.replace(
            emulator, fitted=emulator.fitted.trained(networks[1], history)
        )
        model = JanaModel(
            **fields_of(fitted.trained(networks[0], history)),
            likelihood=Likelihood((_Part(self.lacking, emulator, survival),)),
            reference=np.empty(0),
        )
        return self._tested(model, np.unique(held_out["index"])[:_MOST_TESTS])

    def _simulate(self) -> _Block:
        runner, most = self.context.runner, pairs.simulations_per_dataset(self.problem)
        budget = (
            min(runner.remaining, _ONLINE_BLOCK * most) if self.method.online else runner.remaining
        )
        if not self.problem.replicates:
            theta, x = runner.from_prior(budget)
            return _Block(theta, x[:, None], np.ones((len(x), 1), bool), False)
        sizes = np.full(budget // most, most)
        if self.observed is None:
            sizes = np.r_[most, self.rng.integers(1, most + 1, 2 * len(sizes))]
            sizes = sizes[np.cumsum(sizes) <= budget]
        theta = self.problem.prior.sample(len(sizes), self.rng)
        x = pairs.simulate_in_time(runner, np.repeat(theta, sizes, axis=0))
        sizes = sizes[np.cumsum(sizes) <= len(x)]
        was_run = np.arange(most) < sizes[:, None]
        rows = np.full((len(sizes), *self.problem.x_observed.shape), np.nan)
        rows[was_run] = x[: sizes.sum()]
        return _Block(theta[: len(sizes)], rows, was_run, True)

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
        same = (np.isnan(x) | self.ignored) == self.lacking
        return same.reshape(len(x), -1).all(axis=1)

    def _encode(
        self, block: _Block, emulator: Emulator, start: Fitted | None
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
        x, usable = (
            without(self.first.datasets[chosen], self.hidden),
            self._usable(rows[:, 0]),
        )
        of_emulator = model.likelihood.tested(theta[usable], rows[usable, 0], self.rng).findings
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
