"""Rounds that learn the likelihood of one trial, for `snle` and `auto` with replicates.

A network learns little from θ that differ by less than a trial can tell, so the proposal is the
posterior of only a few trials' worth of the data, π · L^(m/n). The last simulations are whole sets
at the posterior. They measure the error of the summed likelihood (`checks/contrasts.py`), and its
shift is taken out by a term that is linear in the parameters.
"""

import dataclasses
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity import checks
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.estimators import Estimator
from posterity.methods import trial_likelihood
from posterity.methods.base import Context
from posterity.methods.likelihood import NeuralLikelihood, likelihood_estimator
from posterity.methods.pooled_proposal import is_usable, pooled, under_prior
from posterity.methods.sequential import search
from posterity.methods.sequential.likelihood_learner import restricted, rough_draws, sample_within
from posterity.methods.surrogates import LogLikelihood, at_dataset
from posterity.methods.tempered_proposal import TemperedProposal
from posterity.methods.training_curves import training_curves, with_training
from posterity.methods.training_set import with_training_checks
from posterity.methods.trial_likelihood import TrialLikelihood, sets_likelihood
from posterity.results import Finding, Fit
from posterity.simulation import ProblemSpec
from posterity.simulation.covariates import in_turn
from posterity.simulation.datasets import FEWEST_PAIRS, Datasets, Pairs, simulations_per_dataset
from posterity.simulation.history import SINGLE


@dataclass(frozen=True)
class TrialRoundSettings:
    least: int = 10_000
    per_value: int = 200
    most: int = 4_000_000
    """The first fit's budget: the least, so many for each observed value, and the sets."""
    most_for_wide_trials: int = 200_000
    most_rows: int = 2_000_000
    """That a network is trained on, which bounds the memory."""
    measuring_share: float = 0.6
    most_sets: int = 1000
    """The most that goes to sets. Where they are cheap there are more, up to a fifth of it all."""
    round_share: float = 0.1
    smallest_round: int = 1000
    most_rounds: int = 6
    round_effort: float = 0.6
    """A search round's share of the simulations for training, and of the usual steps."""
    trials_worth: float = 8.0
    most_power: float = 0.4
    """m, and the most for m/n."""
    pooled_overlap: float = 0.1
    """A round is trained on again if its proposal shares this much with the last."""
    settled_overlap: float = 0.15
    particles: int = 1000
    draws: int = 4000


SETTINGS = TrialRoundSettings()


def has_trials(problem: ProblemSpec) -> bool:
    return simulations_per_dataset(problem) > 1


def default_simulations(problem: ProblemSpec) -> int:
    """For a first fit, with the sets that measure its error."""
    trials = simulations_per_dataset(problem)
    training = SETTINGS.least + SETTINGS.per_value * trials * trial_likelihood.trial_width(problem)
    if not trial_likelihood.suits(problem, None):
        training = min(training, SETTINGS.most_for_wide_trials)
    return min(training + checks.SUMMED.sets * trials, SETTINGS.most)


@dataclass(frozen=True, eq=False)
class _Round:
    proposal: TemperedProposal
    theta: Floats
    x: Floats
    covariates: Floats | None


class TrialLearner:
    """Each `fit` spends more simulations, and learns afresh from all that are near."""

    def __init__(self, context: Context, own: Estimator | None) -> None:
        Datasets(context.runner, single=True).require()
        self._context, self._own, self._rng = context, own, context.rng("trials")
        self._trials = simulations_per_dataset(context.problem)
        self._proposal, self._rounds = TemperedProposal(context.problem.prior), list[_Round]()
        self._log_volumes: list[float] = []
        self._last: LogLikelihood | None = None

    @property
    def details(self) -> dict[str, Any]:
        return {"rounds": len(self._log_volumes), "log_volumes": list(self._log_volumes)}

    @property
    def is_late(self) -> bool:
        return Datasets(self._context.runner).out_of_time or self._context.out_of_time

    def fit(self, simulations: int, rounds: int | None = None) -> Fit:
        """Spend `simulations`, in so many `rounds` or by default until the proposal settles."""
        context, runner = self._context, self._context.runner
        if not self._log_volumes:
            simulations -= self._gather(simulations)
        affordable = int(SETTINGS.measuring_share * simulations) // self._trials
        sets = min(max(checks.SUMMED.sets, min(affordable // 3, SETTINGS.most_sets)), affordable)
        sets *= sets >= checks.SUMMED.fewest_sets and context.problem.simulator is not None
        end = runner.spent + simulations - sets * self._trials
        self._search(end - runner.spent, rounds)
        if end > runner.spent and not (self._rounds and self.is_late):
            self._simulate(min(end - runner.spent, SETTINGS.most_rows))
        pool = self._pooled()
        model = self._learned(pool, 1.0)
        observed = context.problem.x_observed
        self._last = log_likelihood = at_dataset(model, observed)
        fit = sample_within(pool.proposal, log_likelihood, context, (), model.terms(observed), True)
        if sets and not self.is_late:
            fit = self._measured(fit, model, pool.proposal, sets)
        else:
            fit = dataclasses.replace(fit, surrogate=model)
        if isinstance(model, TrialLikelihood):
            fit = _with(fit, *model.stray_findings(fit.distribution, observed, self._rng))
        fit = with_training(fit, training_curves(model, "likelihood network"))
        return with_training_checks(fit, pool.x, context, single=True, measured=True)

    def _gather(self, most: int) -> int:
        """Begin where an earlier run's rounds ended. Returns how many simulations are at hand."""
        context, runner, before = self._context, self._context.runner, self._context.runner.spent
        if runner.prior_at_hand:
            self._simulate(min(runner.prior_at_hand, most))
        for each in context.history.rounds(SINGLE, runner) if context.history else ():
            if is_usable(proposal := under_prior(each.proposal, context.problem.prior)):
                self._rounds.append(_Round(proposal, each.theta, each.x, each.covariates))
                self._log_volumes.append(proposal.log_volume(self._rng))
        if self._rounds:
            self._proposal = self._next_proposal()
        return min(runner.spent - before, most)

    def _search(self, simulations: int, rounds: int | None) -> None:
        if self._last is not None:
            self._proposal = self._tempered(self._last, self._pooled().proposal)
            return
        size = max(int(SETTINGS.round_share * simulations), SETTINGS.smallest_round)
        most = min(SETTINGS.most_rounds, int(0.6 * simulations / size))
        if rounds is not None:
            size, most = simulations // (2 * (rounds - 1)), rounds - 1
            if size < FEWEST_PAIRS:
                raise InputError(f"rounds is {rounds}, which leaves a round only {size} trials")
        for _ in range(most):
            self._simulate(size)
            before, self._proposal = self._proposal, self._next_proposal()
            overlap = self._proposal.overlap(before, self._rng)
            if self.is_late or (rounds is None and overlap > SETTINGS.settled_overlap):
                break

    def _next_proposal(self) -> TemperedProposal:
        """From a short fit to the rounds so far."""
        pool = self._pooled()
        model = self._learned(pool, SETTINGS.round_effort)
        return self._tempered(at_dataset(model, self._context.problem.x_observed), pool.proposal)

    def _simulate(self, size: int) -> None:
        """The first round is from the runner's table of the prior, which other methods share."""
        runner, table = self._context.runner, self._context.problem.covariates
        if not self._log_volumes:
            theta, x = runner.from_prior(size)
            covariates = None if table is None else in_turn(table, 0, len(x))
        else:
            theta, parts = self._proposal.sample(size, self._rng), list[Floats]()
            given = None if table is None else table[self._rng.integers(len(table), size=size)]
            history = self._context.history
            source = None if self._proposal.is_prior else self._proposal
            with history.recording(SINGLE, source) if history else nullcontext():
                for rows in np.array_split(
                    np.arange(size), min(10, -(-size // SETTINGS.smallest_round))
                ):
                    if not (parts and self.is_late):
                        parts.append(
                            runner.simulate(theta[rows], None if given is None else given[rows])
                        )
            x = np.concatenate(parts)
            covariates = None if given is None else given[: len(x)]
        self._rounds.append(_Round(self._proposal, theta[: len(x)], x, covariates))
        self._log_volumes.append(self._proposal.log_volume(self._rng))

    def _pooled(self) -> _Round:
        """The last round with those that overlap it. The others are dropped for good."""
        *earlier, last = self._rounds
        overlaps = (last.proposal.overlap(each.proposal, self._rng) for each in earlier)
        kept = [
            r for r, mass in zip(earlier, overlaps, strict=True) if mass > SETTINGS.pooled_overlap
        ]
        self._rounds = parts = [*kept, last]
        while len(parts) > 1 and sum(len(each.x) for each in parts) > SETTINGS.most_rows:
            del parts[0]
        return _Round(
            pooled([each.proposal for each in parts], [len(each.x) for each in parts]),
            np.concatenate([each.theta for each in parts]),
            np.concatenate([each.x for each in parts]),
            None
            if last.covariates is None
            else np.concatenate([each.covariates for each in parts]),
        )

    def _learned(self, pool: _Round, effort: float) -> TrialLikelihood | NeuralLikelihood:
        context, rng, (theta, x) = self._context, self._rng, (pool.theta, pool.x)
        missing = np.isnan(context.problem.x_observed)
        if trial_likelihood.suits(context.problem, self._own):
            return TrialLikelihood.fit(theta, x, pool.covariates, context, rng, missing, effort)
        estimator = likelihood_estimator(self._own, x[0].size)
        estimator = search.briefly_trained(estimator) if effort < 1 else estimator
        unmasked = np.zeros((1, *x.shape[1:]), bool)
        pairs = Pairs(theta, x, x[:, None], np.ones((len(x), 1), bool), missing, unmasked)
        return NeuralLikelihood.fit(estimator, pairs, context, rng)

    def _tempered(
        self, log_likelihood: LogLikelihood, region: TemperedProposal
    ) -> TemperedProposal:
        """The next proposal, from a likelihood that is believed within `region`."""
        power, rng = min(SETTINGS.trials_worth / self._trials, SETTINGS.most_power), self._rng
        within, _ = restricted(region, lambda theta: power * log_likelihood(theta), rng)
        draws = rough_draws(region, within, SETTINGS.particles, SETTINGS.particles, rng)
        return region if draws is None else TemperedProposal.around(region.prior, draws, 0.8, rng)

    def _measured(self, fit: Fit, model: Any, region: TemperedProposal, sets: int) -> Fit:
        """With the finding on its summed error, and without its shift if that can be taken out."""
        context, problem, rng = self._context, self._context.problem, self._rng
        prior, draws = problem.prior, fit.distribution.sample(SETTINGS.draws, rng)
        likelihood = sets_likelihood(model, problem)
        cases = checks.cases_at_posterior(context.runner, draws, likelihood, sets, rng)
        error = checks.SummedError.of([cases], self._trials, prior.dim)
        doubts = checks.mode_doubts(draws, prior, self._trials)
        if (
            doubts
            or not isinstance(model, TrialLikelihood)
            or (slopes := error.correction(cases)) is None
        ):
            return _with(fit, error.finding(prior.names), *doubts)
        learned = model.given(problem.x_observed)

        def tilted(theta: Floats) -> Floats:
            return learned(theta) + (prior.to_real(theta) - error.centres[0]) @ slopes

        fit = sample_within(region, tilted, context, (), model.terms(problem.x_observed), True)
        left = checks.SummedError.of([cases.tilted(slopes)], self._trials, prior.dim)
        return _with(fit, left.finding(prior.names, float(np.abs(error.shifts).max())))


def _with(fit: Fit, *findings: Finding) -> Fit:
    return dataclasses.replace(fit, findings=(*findings, *fit.findings))


def trial_fit(context: Context, first: int, own: Estimator | None) -> Fit:
    """What `auto` does: fit with `first` simulations, and double them while that may help."""
    learner, runner, statuses = TrialLearner(context, own), context.runner, list[str]()
    fit = learner.fit(first)
    for _ in range(runner.remaining.bit_length()):
        faults = [each for each in fit.findings if each.is_fault and each.basis != "none"]
        is_atypical = any(each.subject == "both" for each in faults)
        if not faults or is_atypical or runner.remaining < first or learner.is_late:
            break
        statuses.append("doubtful")
        fit = learner.fit(runner.spent if runner.remaining > 2 * runner.spent else runner.remaining)
    details = {"method": "snle"} | fit.details | learner.details | {"interim_verdicts": statuses}
    return dataclasses.replace(fit, details=details)
