"""Rounds that learn one likelihood of a row for all the groups of a population.

As in `trial_learner.py`, each round simulates at a tempered posterior: here that of every group,
with the group's own covariates. The hierarchy is then sampled as if the likelihood were known, and
whole datasets are simulated to measure its error (`checks/population_error.py`).
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posterity.arrays import Floats, failed_rows
from posterity.checks.population_error import POPULATION_ERROR, PopulationError
from posterity.errors import InputError
from posterity.methods.base import Context
from posterity.methods.sequential import trial_learner
from posterity.methods.trial_likelihood import TrialLikelihood, trial_width
from posterity.results import DRAWS, Finding, Fit
from posterity.samplers.hierarchical.posterior import HierarchyFit, sample_hierarchy
from posterity.simulation import ProblemSpec
from posterity.simulation.groups import Groups

_ROUNDS = trial_learner.SETTINGS


@dataclass(frozen=True)
class PopulationSettings:
    least: int = 50_000
    per_value: int = 100
    """Simulations for a first fit: the least, and so many for each observed value."""
    datasets: int = 150
    """And so many whole datasets, of which the measurement of the error takes what it needs."""
    most_columns: int = 40
    """Of a row. Each has a network of its own."""
    new_groups: float = 0.15
    """The share of a round's simulations at new groups, where the sampler also proposes."""
    from_prior: float = 0.03
    """The share of the training rows that stay those of the first round, for the same reason."""
    settled: float = 0.6
    """The search ends once the groups move by less than this, in sds and in log sds."""
    close_power: float = 0.2
    """Half of the last simulations are at this power of the likelihood: about twice its width."""
    draws: int = 600
    """Of a tempered posterior."""
    passes: float = 4e8
    """Through a network, that the last sampler may ask for."""


SETTINGS = PopulationSettings()


class _Trials(NamedTuple):
    theta: Floats
    x: Floats
    rows: np.ndarray
    """The observed row whose covariates each had."""


def default_simulations(problem: ProblemSpec) -> int:
    assert problem.member is not None
    rows = len(problem.observed)
    training = SETTINGS.least + SETTINGS.per_value * rows * trial_width(problem.member)
    return min(training, _ROUNDS.most_rows) + SETTINGS.datasets * rows


class PopulationLearner:
    """Each `fit` spends more simulations, and learns afresh from all that are near."""

    def __init__(self, context: Context) -> None:
        problem, self._rng = context.problem, context.rng("population")
        assert problem.groups is not None
        assert problem.member is not None
        assert problem.prior.hierarchy is not None
        self._prior, self._hierarchy = problem.prior, problem.prior.hierarchy
        self._context = dataclasses.replace(
            context, runner=context.runner.for_member(problem.member)
        )
        member = self._context.problem
        if (width := trial_width(member)) > SETTINGS.most_columns:
            raise InputError(
                f"a row has {width:,} values, and a population's learned likelihood takes "
                f"{SETTINGS.most_columns} at most; give a summary of a row, or its log_density"
            )
        self._present = present = np.flatnonzero(~failed_rows(member.x_observed))
        self._groups = Groups(problem.groups.labels, problem.groups.index[present])
        self._x = member.x_observed[present].reshape(len(present), -1)
        self._covariates = None if member.covariates is None else member.covariates[present]
        self._first: _Trials | None = None
        self._near: list[_Trials] = []
        self._counts = np.maximum(list(map(len, self._groups.rows)), 1)
        self._draws: Floats | None = None
        self._centres: Floats | None = None
        self.rounds = 0
        self.errors: list[Finding] = []
        """What was found of the last fit's likelihood."""

    @property
    def is_late(self) -> bool:
        return self._context.cut_short

    def fit(self, simulations: int) -> Fit:
        runner, rows = self._context.runner, len(self._x)
        end = runner.spent + simulations
        datasets = min(SETTINGS.datasets, int(_ROUNDS.measuring_share * simulations) // rows)
        training = simulations - datasets * rows * (datasets >= POPULATION_ERROR.datasets[0])
        last = runner.spent + training
        if self._draws is None:
            self._search(training)
        if last > runner.spent and not self.is_late:
            self._simulate(min(last - runner.spent, _ROUNDS.most_rows))
        model = self._learned(1.0)
        found = self._sampled(model)
        self._model, self.errors = model, self._errors(model, found, end)
        findings = [*self.errors, *self._strays(model, found.fit)]
        return dataclasses.replace(found.fit, findings=(*findings, *found.fit.findings))

    def refocus(self) -> None:
        """On the last fit's likelihood."""
        self._focus(self._model)
        self._add_close_draws(self._model)

    def _search(self, simulations: int) -> None:
        size = min(max(int(_ROUNDS.round_share * simulations), 1000), simulations // 2)
        most = max(min(_ROUNDS.most_rounds, int(0.6 * simulations / size)), 1)
        for _ in range(most):
            self._near, before = self._near[-1:] if self.rounds > 1 else [], self._draws
            self._simulate(size)
            self._focus(model := self._learned(_ROUNDS.round_effort))
            if self.is_late or (before is not None and self._has_settled(before)):
                break
        self._near = self._near[-1:] if self.rounds > 1 else []
        self._add_close_draws(model)

    def _focus(self, model: TrialLikelihood) -> None:
        """The next proposal is the posterior of a few rows' worth of each group."""
        power = np.minimum(_ROUNDS.trials_worth / self._counts, _ROUNDS.most_power)
        found = self._sampled(model, power)
        self._draws, self._centres = found.draws, found.centres

    def _add_close_draws(self, model: TrialLikelihood) -> None:
        """A few rows' worth shrinks an unusual group to the others, far from its own posterior."""
        assert self._draws is not None
        if self._counts.max() * _ROUNDS.most_power > 2 * _ROUNDS.trials_worth:
            self._draws = np.vstack([self._draws, self._sampled(model, SETTINGS.close_power).draws])

    def _has_settled(self, before: Floats) -> bool:
        assert self._draws is not None
        old, new = self._hierarchy.effects(before), self._hierarchy.effects(self._draws)
        sd = new.std(axis=0)
        moved = np.hypot((new.mean(axis=0) - old.mean(axis=0)) / sd, np.log(sd / old.std(axis=0)))
        return bool(np.quantile(moved, 0.9) < SETTINGS.settled)

    def _simulate(self, size: int) -> None:
        """At the groups of the tempered posterior, or at first at new groups from the prior."""
        rng, hierarchy = self._rng, self._hierarchy
        rows, is_new = rng.integers(len(self._x), size=size), np.ones(size, bool)
        values = np.empty((size, len(hierarchy.group_names)))
        if self._draws is None:
            population = hierarchy.population.sample(size, rng)
        else:
            draws, is_new = self._draws, rng.random(size) < SETTINGS.new_groups
            chosen = rng.integers(len(draws), size=(size, 1))
            values = draws[chosen, hierarchy.group_columns[self._groups.index[rows]]]
            population = draws[chosen[is_new, 0], : hierarchy.size]
        values[is_new] = hierarchy.new_groups(population, rng)
        trials = _Trials(values, self._simulated(values, rows), rows)
        self._first, self.rounds = self._first or trials, self.rounds + 1
        self._near.append(trials)

    def _simulated(self, values: Floats, rows: np.ndarray) -> Floats:
        given = None if self._covariates is None else self._covariates[rows]
        return self._context.runner.simulate(values, given).reshape(len(rows), -1)

    def _learned(self, effort: float) -> TrialLikelihood:
        assert self._first is not None
        parts, count = self._near or [self._first], sum(len(each.x) for each in self._near)
        if parts[0] is not self._first:
            kept = slice(int(SETTINGS.from_prior * count))
            parts = [*parts, _Trials(*(each[kept] for each in self._first))]
        theta, x, rows = (
            np.concatenate(each)[-_ROUNDS.most_rows :] for each in zip(*parts, strict=True)
        )
        given = None if self._covariates is None else self._covariates[rows]
        return TrialLikelihood.fit(
            theta, x, given, self._context, self._rng, np.isnan(self._x), effort
        )

    def _by_group(
        self, model: TrialLikelihood, x: Floats, failures: bool = False
    ) -> tuple[Callable[[Floats], Floats], int]:
        """The log likelihood of these rows, as a function of rows of θ, and its cost."""
        known, index = np.unique(self._groups.index, return_inverse=True)
        sums = model.density.sums(x[:, : model.density.width], self._covariates, index, failures)
        columns = self._hierarchy.group_columns[known]

        def by_group(theta: Floats) -> Floats:
            found = np.zeros((len(theta), len(self._groups.labels)))
            found[:, known] = sums(theta[:, columns])
            return found

        return by_group, sums.cost

    def _sampled(self, model: TrialLikelihood, power: Floats | float | None = None) -> HierarchyFit:
        """The posterior, or a few draws of it with each group's likelihood to a `power`."""
        (by_group, cost), is_brief = self._by_group(model, self._x), power is not None
        return sample_hierarchy(
            self._prior,
            by_group if power is None else lambda theta: power * by_group(theta),
            rng=self._rng,
            evaluations=100_000 if is_brief else int(np.clip(SETTINGS.passes / cost, 60_000, 1e6)),
            guesses=self._centres if self.rounds > 2 or np.isscalar(power) else None,
            draws=SETTINGS.draws if is_brief else None,
        )

    def _errors(self, model: TrialLikelihood, found: HierarchyFit, end: int) -> list[Finding]:
        if found.surrogate is None:
            return []
        hierarchy, theta, rows = self._hierarchy, found.heaviest[:DRAWS], np.arange(len(self._x))
        u = hierarchy.population.to_real(theta[:, : hierarchy.size])
        error = PopulationError(
            hierarchy, self._groups, found.surrogate, u, hierarchy.effects(theta)
        )
        lacking = np.isnan(self._x)

        def simulate(theta: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
            x = self._simulated(theta[hierarchy.group_columns[self._groups.index]], rows)
            x[lacking] = np.nan
            return x, self._by_group(model, x, failures=True)[0]

        for _ in range((end - self._context.runner.spent) // len(rows)):
            if error.is_measured or self.is_late:
                break
            error.add(simulate, self._rng)
        return error.findings()

    def _strays(self, model: TrialLikelihood, fit: Fit) -> list[Finding]:
        columns = self._hierarchy.group_columns[self._groups.index]
        theta = fit.distribution.sample(16, self._rng)[:, columns]
        return [*model.stray_rows(theta, self._x, self._present + 1, self._rng)]


def population_fit(context: Context, first: int) -> Fit:
    """Fit with `first` simulations, and double them while the likelihood's error is too large."""
    learner, runner = PopulationLearner(context), context.runner
    fit = learner.fit(first)
    for _ in range(runner.remaining.bit_length()):
        may_help = any(each.is_fault for each in learner.errors)
        if not may_help or runner.remaining < first or learner.is_late:
            break
        learner.refocus()
        fit = learner.fit(min(2 * runner.spent, runner.remaining))
    details = {"method": "snle"} | fit.details | {"rounds": learner.rounds}
    return dataclasses.replace(fit, details=details)
