"""Rounds that learn the posterior under a tempered proposal, for `snpe` and `auto`."""

import dataclasses
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.estimators import Estimator, Fitted, Training
from posterity.estimators.densities import Autoregressive
from posterity.estimators.mappings import SumsOfSquares
from posterity.estimators.mappings.structured import Reduced, Reducing
from posterity.methods.base import Context
from posterity.methods.networks import posterior_estimator
from posterity.methods.rival_emulator import with_rival_emulator
from posterity.methods.sequential import mode_weights, search
from posterity.methods.sequential.correction import ProposalCorrected
from posterity.methods.sequential.search import Search, TemperedBatch
from posterity.methods.tempered_proposal import TemperedProposal
from posterity.methods.training_set import with_training_checks
from posterity.results import Conditioned, Fit, Learning
from posterity.simulation.datasets import Pairs, require_successes


@dataclass(frozen=True)
class SnpeSettings:
    most_power: float = 0.3
    power_spread: float = 0.7
    """The last proposal's β is at most this over √d, since ln π/g varies as β√d."""
    reduced_power: float = 0.5
    """Of the search on a few sharp summaries. Their network gains little from narrow rounds, and
    dividing by a narrow proposal doubles its errors and loses the posterior's tails."""
    refining_share: float = 1 / 3
    """Of what the search leaves, for the round of `refine`."""
    components: int = 4
    width: int = 32
    summaries: int = 64
    """The light network: the components and width of its density, and the width of its mapping."""
    pairs_a_step: int = 25
    steps: tuple[int, int] = (600, 16_000)
    batch_size: int = 256
    learning_rate: float = 5e-3
    """Its training is of a set length, about ten passes over the pairs."""


SETTINGS = SnpeSettings()


class PosteriorLearner:
    """The rounds and their fits. `Snpe` explains the options."""

    def __init__(
        self, context: Context, own: Estimator | None, nearest: float, light: bool, refine: bool
    ) -> None:
        self.search = Search(context, nearest=nearest)
        self._context, self._light, self._refine = context, light, refine
        self._rng = context.rng("snpe")
        self._fitted: Fitted | None = None
        density = Autoregressive(SETTINGS.components, width=SETTINGS.width)
        parts = {"density": density, "mapping": SumsOfSquares(SETTINGS.summaries)} if light else {}
        self._estimator = posterior_estimator(context, own, **parts)
        if isinstance(self._estimator.mapping, Reducing):
            self.search.power = SETTINGS.reduced_power

    @property
    def details(self) -> dict[str, Any]:
        nearest = self.search.rounds.nearest
        return self.search.details | {
            "nearest": nearest,
            "light": self._light,
            "refine": self._refine,
        }

    def focus(self, simulations: int, rounds: int | None = None) -> TemperedBatch:
        """Spend `simulations` in `rounds`, and return what the final fit is to learn from."""
        context, runner, prior = self._context, self._context.runner, self._context.problem.prior
        end = runner.spent + simulations
        power = min(SETTINGS.most_power, SETTINGS.power_spread / prior.dim**0.5)
        proposal = self.search.run(self._search_round, power, simulations, rounds)
        if self._refine and not self.search.rounds.is_late:
            size = int(SETTINGS.refining_share * (end - runner.spent))
            batch = self.search.round_from(proposal, size)
            fitted = self._fit(self._fully_trained(len(batch.pairs) // 2), batch.pairs)
            posterior = corrected_fit(context, fitted, batch).distribution
            draws = posterior.sample(2 * search.SETTINGS.draws, self._rng)
            proposal = TemperedProposal.around(prior, draws, power, self._rng)
        return self.search.round_from(proposal, end - runner.spent)

    def final(self, pairs: Pairs) -> Fitted:
        """The network of the answer. Only `light` and `refine` go on from the last round's."""
        if not (self._light or self._refine):
            self._fitted = None
        return self._fit(self._fully_trained(len(pairs)), pairs, rescale=False)

    def fit(self, batch: TemperedBatch) -> Fit:
        """The answer from this batch, with its checks."""
        context, fitted = self._context, self.final(batch.pairs)
        fit = corrected_fit(context, fitted, batch)
        fit = mode_weights.of_posterior(fit, fitted, batch.pairs, context, batch.proposal.log_ratio)
        learning = dataclasses.replace(fit.learning, without=partial(self._without, batch.pairs))
        if batch.near is None:  # An emulator of the nearest datasets alone would be truncated.
            learning = with_rival_emulator(learning, context)
        fit = dataclasses.replace(fit, learning=learning)
        return with_training_checks(fit, batch.pairs.x, context)

    def _without(self, pairs: Pairs, rows: np.ndarray, seed: int) -> Fitted:
        pairs, prior = pairs[np.delete(np.arange(len(pairs)), rows)], self._context.problem.prior
        return self._fully_trained(len(pairs)).fit(pairs.theta, pairs.x, prior, seed)

    def _search_round(self, batch: TemperedBatch) -> Floats:
        fitted = self._fit(search.briefly_trained(self._estimator), batch.pairs)
        observed = self._context.problem.x_observed
        return fitted.sample(observed[None], search.SETTINGS.draws, self._rng)[0]

    def _fully_trained(self, pairs: int) -> Estimator:
        if not self._light:
            return self._estimator
        training = Training(
            learning_rate=SETTINGS.learning_rate,
            batch_size=SETTINGS.batch_size,
            max_steps=int(np.clip(pairs / SETTINGS.pairs_a_step, *SETTINGS.steps)),
        )
        return dataclasses.replace(self._estimator, training=training)

    def _fit(self, estimator: Estimator, pairs: Pairs, rescale: bool = True) -> Fitted:
        """Each fit starts from the one before."""
        require_successes(pairs.x)
        self._fitted = estimator.fit(
            pairs.theta,
            pairs.x,
            self._context.problem.prior,
            self._rng,
            start=self._fitted,
            rescale=rescale and self._fitted is not None,
            deadline=self._context.deadline,
        )
        return self._fitted


def corrected_fit(context: Context, fitted: Fitted, batch: TemperedBatch) -> Fit:
    """The posterior under the prior, from an estimator that was fitted to this batch."""
    uncorrected = Conditioned(fitted, context.problem.x_observed)
    learning = Learning((batch.pairs.theta, batch.pairs.x))
    fit = Fit(uncorrected, conditional=fitted, near=batch.near, learning=learning)
    if batch.proposal.is_prior:
        return fit
    posterior = ProposalCorrected.of(uncorrected, batch.proposal, context.rng("correction"))
    is_reduced = isinstance(fitted.inputs.mapping, Reduced)  # To a few sharp summaries.
    posterior, truncation = posterior.tested(context.rng("widening"), has_sound_tails=is_reduced)
    return dataclasses.replace(
        fit, distribution=posterior, findings=(truncation,), region=batch.proposal
    )
