"""Held-out model selection among a posterior estimator, a likelihood estimator and their mean.

Each implies a log likelihood ℓ, and is scored by the contrastive log score (Durkan et al. 2020)

    ℓ(θ; x) − ln Σⱼ exp ℓ(θⱼ; x),    over the true θ of a held-out x, and others of the proposal.

Neither estimator is better everywhere: a simple likelihood can have a complicated posterior, and
the other way round. Their errors differ, so their geometric mean often beats both.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.estimators import Fitted
from posterity.methods.base import Context
from posterity.methods.responsive import responsive_values
from posterity.methods.sequential import mode_weights
from posterity.methods.sequential.likelihood_learner import sample_within, with_learning
from posterity.methods.sequential.posterior_learner import PosteriorLearner, corrected_fit
from posterity.methods.sequential.search import TemperedBatch
from posterity.methods.stacked_likelihood import StackedLikelihood, can_emulate
from posterity.methods.surrogates import held_out_count
from posterity.methods.switching import SwitchingLikelihood
from posterity.methods.training_curves import training_curves, with_training
from posterity.methods.training_set import with_training_checks
from posterity.results import Fit, Learning
from posterity.simulation.missing import Mask, has_pattern, masked


@dataclass(frozen=True)
class SelectionSettings:
    costly_share: float = 0.1
    """If more of the simulations were held out, the answer's emulator learns from those too."""
    cases: tuple[int, int] = (100, 400)
    """With fewer, the choice would be chance. More would cost time, and seldom change it."""
    contrasts: int = 511
    """With the true θ, they fill one block of the network."""
    worst_score: float = -15.0
    """One case that an estimator gets badly wrong must not decide alone."""
    head_start: float = 0.05
    """In nats, for a regression whose residuals have passed. Chance gives a rival no more."""


SETTINGS = SelectionSettings()

_NAMES = {0.0: "snpe", 0.5: "snpe+snle", 1.0: "snle"}
"""The candidates, by the emulator's share in their ℓ."""


def selected_fit(context: Context, learner: PosteriorLearner, batch: TemperedBatch) -> Fit:
    """The best candidate's answer. Where an emulator would cost too much, that of `snpe`."""
    pairs, (fewest, most) = batch.pairs, SETTINGS.cases
    cut, alike = len(pairs) - held_out_count(pairs.x), has_pattern(pairs.x, pairs.missing)
    cases = cut + np.flatnonzero(alike[cut:])[:most]
    if batch.near is not None or len(cases) < fewest or context.out_of_time:
        return learner.fit(batch)
    if alike.all() and (switching := SwitchingLikelihood.learned(pairs, cut, context)):
        fitted, none = learner.final(pairs[:cut]), np.zeros(pairs.x.shape[1:], bool)
        fit = Candidates(context, batch, fitted, switching, none, SETTINGS.head_start).best(cases)
        return with_training_checks(fit, pairs.x, context)
    # The posterior estimator sees every value, so it wins if this test drops a useful one.
    ignored = ~responsive_values(pairs.theta[:cut][alike[:cut]], pairs.x[:cut][alike[:cut]])
    if not can_emulate(ignored):
        return learner.fit(batch)
    fitted, x = learner.final(pairs[:cut]), masked(pairs.x, ignored)
    held, lacking = np.arange(len(x)) >= cut, pairs.missing | ignored
    emulator = StackedLikelihood.fit(pairs.theta, x, lacking, held, context)
    emulator = emulator.tested(pairs.theta[cut:], x[cut:], context.rng("likelihood"))
    candidates = Candidates(context, batch, fitted, emulator, ignored)
    if held.mean() > SETTINGS.costly_share:
        repeated = partial(emulator.repeated, pairs.theta, x, context)
        candidates = dataclasses.replace(candidates, repeated=cache(repeated))
    return with_training_checks(candidates.best(cases), pairs.x, context)


@dataclass(frozen=True, eq=False)
class Candidates:
    """The two estimators of one batch. The emulator does not see the `ignored` values."""

    context: Context
    batch: TemperedBatch
    fitted: Fitted
    emulator: StackedLikelihood | SwitchingLikelihood
    ignored: Mask
    head_start: float = 0.0
    repeated: Callable[[], StackedLikelihood] | None = None
    """Gives the emulator for the answer, which has seen the held-out cases and so is not tested."""

    def best(self, cases: np.ndarray) -> Fit:
        """The best on these rows that stays within the proposal, or else the one that leaves least.

        An emulator that wins on typical datasets can still be wild at an unusual observation.
        """
        context, pairs, fits = self.context, self.batch.pairs, {}
        members, logs = self._contrasted(cases)
        scores = {share: _score(_mixed(logs, share)) for share in _NAMES}
        for share in sorted(scores, key=lambda each: -scores[each] - self.head_start * (each == 1)):
            fits[share] = self._fit(share)
            if not _excess_at_edge(fits[share]) or context.out_of_time:
                break
        share = min(fits, key=lambda share: _excess_at_edge(fits[share]))
        if share:
            log_likelihood = partial(self._log_likelihood, share)
            learned, held_out = pairs[: cases[0]], (pairs.x[cases], members, _mixed(logs, share))
            learning = Learning((learned.theta, learned.x), missing=self.ignored, held_out=held_out)
            fit = with_learning(fits[share], learning, self.batch)
            fit = mode_weights.of_likelihood(fit, log_likelihood, self.batch, context)
        else:
            log_ratio = self.batch.proposal.log_ratio
            fit = mode_weights.of_posterior(fits[share], self.fitted, pairs, context, log_ratio)
        named = {_NAMES[each]: score for each, score in scores.items()}
        fit = dataclasses.replace(fit, details={"method": _NAMES[share], "held_out_scores": named})
        return with_training(fit, training_curves(share and self.emulator, "likelihood network"))

    def _implied(self, theta: Floats, x: Floats) -> Floats:
        """The posterior estimator's ℓ, ln q/g."""
        return self.fitted.log_ratio(theta, x[None]) - self.batch.proposal.log_ratio(theta)

    def _log_likelihood(self, share: float, theta: Floats, x: Floats) -> Floats:
        emulated = self.emulator.log_likelihood(theta, masked(x, self.ignored))
        return emulated if share == 1 else share * emulated + (1 - share) * self._implied(theta, x)

    def _contrasted(self, cases: np.ndarray) -> tuple[Floats, Floats]:
        """Each case's θ followed by others, and the ℓ that each estimator gives them."""
        pairs, shape = self.batch.pairs, (len(cases), SETTINGS.contrasts)
        others = np.arange(np.prod(shape)).reshape(shape) % cases[0]
        members = pairs.theta[np.column_stack([cases, others])]
        logs = [
            (self._implied(theta, x), self._log_likelihood(1, theta, x))
            for theta, x in zip(members, pairs.x[cases], strict=True)
        ]
        return members, np.fmax(logs, -1e30)

    def _fit(self, share: float) -> Fit:
        context, proposal = self.context, self.batch.proposal
        if not share:
            return corrected_fit(context, self.fitted, self.batch)
        final = dataclasses.replace(self, emulator=self.repeated()) if self.repeated else self
        log_likelihood = partial(final._log_likelihood, share, x=context.problem.x_observed)
        fit = sample_within(proposal, log_likelihood, context, self.emulator.findings)
        if share == 1:
            return fit
        return dataclasses.replace(fit, conditional=self.fitted, region=proposal)


def _mixed(logs: Floats, share: float) -> Floats:
    return (1 - share) * logs[:, 0] + share * logs[:, 1]


def _score(logs: Floats) -> float:
    return float(np.maximum(special.log_softmax(logs, axis=1)[:, 0], SETTINGS.worst_score).mean())


def _excess_at_edge(fit: Fit) -> float:
    """The posterior's mass at the proposal's edge, where that is too much, and otherwise zero."""
    return sum(each.values.get("at_edge", 0.0) for each in fit.findings if each.is_fault)
