"""Rounds that learn the likelihood (Papamakarios et al. 2019), for `snle` and `auto`.

An emulator q(x | θ) does not depend on the proposal g, but it is only believed where g simulated.
So the sampler starts from g, and its target π(θ) q(xₒ | θ) is cut off in g's far tails.
"""

import dataclasses
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from posterity.arrays import Floats, generator
from posterity.estimators import Estimator
from posterity.methods.base import Context
from posterity.methods.likelihood import NeuralLikelihood, likelihood_estimator
from posterity.methods.sequential import mode_weights, search
from posterity.methods.sequential.search import Search, TemperedBatch
from posterity.methods.surrogates import LogLikelihood, fit_and_test, sample_surrogate
from posterity.methods.tempered_proposal import TemperedProposal, edge_widening, truncation_finding
from posterity.methods.training_curves import training_curves, with_training
from posterity.methods.training_set import with_training_checks
from posterity.results import Finding, Fit, Learning
from posterity.samplers.particles import Tempered
from posterity.samplers.smc import tempered_smc
from posterity.samplers.target import RealPrior, Target
from posterity.simulation.datasets import Pairs


@dataclass(frozen=True)
class SnleSettings:
    power: float = 0.4
    """The last proposal's β. Nothing is divided out, so it can be closer than `snpe`'s."""
    cut_off: float = 0.001
    edge: float = 0.01
    """The outermost shares of a proposal: where an emulator is not believed, and where barely."""
    most_widening: float = 1.1
    """Of a standard deviation, by the draws between those two."""
    proposal_draws: int = 10_000
    """Ten of them lie beyond the cut."""
    posterior_draws: int = 2000
    """They find the mass at the edge to within half a percent."""
    particles: int = 1500
    sweeps: int = 6
    """Of the short SMC run in a search round, which has only to place the next proposal."""


SETTINGS = SnleSettings()


class LikelihoodLearner:
    """The rounds, with a quick emulator for each that starts from the one before."""

    def __init__(self, context: Context, own: Estimator | None) -> None:
        self.search = Search(context, single=True)
        self._context, self._own, self._rng = context, own, context.rng("search")
        self._model: NeuralLikelihood | None = None

    @property
    def details(self) -> dict[str, Any]:
        return self.search.details

    def focus(self, simulations: int, rounds: int | None = None) -> TemperedBatch:
        """Spend `simulations` in `rounds`, and return what the final fit is to learn from."""
        runner = self._context.runner
        end = runner.spent + simulations
        proposal = self.search.run(self._search_round, SETTINGS.power, simulations, rounds)
        return self.search.round_from(proposal, end - runner.spent)

    def fit(self, batch: TemperedBatch) -> Fit:
        """The answer from a likelihood that is learned afresh from this batch, with its checks."""
        context, observed = self._context, self._context.problem.x_observed
        model = tested_likelihood(context, self._own, batch.pairs)
        at_observed, terms = partial(model.log_likelihood, x=observed), model.terms(observed)
        fit = sample_within(batch.proposal, at_observed, context, model.findings, terms)
        if not context.problem.replicates:
            pairs = batch.pairs
            learning = Learning((pairs.theta, pairs.x), model.log_likelihood, pairs.missing)
            fit = with_learning(fit, learning, batch)
        fit = mode_weights.of_likelihood(fit, model.log_likelihood, batch, context)
        fit = with_training(fit, training_curves(model, "likelihood network"))
        return with_training_checks(fit, batch.pairs.singles[1], context, single=True)

    def _search_round(self, batch: TemperedBatch) -> Floats:
        """Draws, with repeats, of the posterior under the batch's proposal."""
        context, rng = self._context, self._rng
        estimator = search.briefly_trained(likelihood_estimator(self._own, batch.pairs.x[0].size))
        self._model = NeuralLikelihood.fit(estimator, batch.pairs, context, rng, self._model)
        log_likelihood = partial(self._model.log_likelihood, x=context.problem.x_observed)
        count = search.SETTINGS.draws
        draws = rough_draws(batch.proposal, log_likelihood, SETTINGS.particles, count, rng)
        return batch.proposal.sample(count, rng) if draws is None else draws


def rough_draws(
    proposal: TemperedProposal,
    log_likelihood: LogLikelihood,
    particles: int,
    count: int,
    rng: np.random.Generator,
) -> Floats | None:
    """Of the posterior under the proposal, by a short SMC. None if no start has a likelihood."""
    source = RealPrior(prior := proposal.as_prior())
    density = Tempered(Target(prior, log_likelihood), source)
    start = density.at(source.sample(particles, rng))
    if not np.isfinite(start.log_target).any():
        return None
    (sample,) = deque(tempered_smc(start, density, SETTINGS.sweeps, rng), 1)
    return prior.from_real(sample.resampled(count, rng).u)


def with_learning(fit: Fit, learning: Learning, batch: TemperedBatch) -> Fit:
    """A surrogate's fit, with what the checks need to test it on other datasets of the proposal."""
    region = None if batch.proposal.is_prior else batch.proposal
    return dataclasses.replace(fit, region=region, learning=learning)


def tested_likelihood(context: Context, own: Estimator | None, pairs: Pairs) -> NeuralLikelihood:
    """A likelihood from all but the last few pairs, on which it is calibrated."""
    rng, estimator = context.rng("likelihood"), likelihood_estimator(own, pairs.x[0].size)
    return fit_and_test(
        lambda some: NeuralLikelihood.fit(estimator, some, context, rng), pairs, rng
    )


def sample_within(
    proposal: TemperedProposal,
    log_likelihood: LogLikelihood,
    context: Context,
    findings: Sequence[Finding] = (),
    terms: int = 1,
    quick: bool = False,
) -> Fit:
    """`sample_surrogate`, for a surrogate that was learned on draws of this proposal."""
    rng, deadline = generator(context.seed, "surrogate"), context.deadline
    if proposal.is_prior:
        return sample_surrogate(
            proposal.prior, log_likelihood, rng, findings, terms, deadline, quick
        )

    over_proposal, is_at_edge = restricted(proposal, log_likelihood, rng)
    fit = sample_surrogate(
        proposal.as_prior(), over_proposal, rng, findings, terms, deadline, quick
    )
    theta = fit.distribution.sample(SETTINGS.posterior_draws, rng)
    outer, u = is_at_edge(theta), proposal.prior.to_real(theta, rng)
    truncation = truncation_finding(
        float(outer.mean()), edge_widening(u, outer), SETTINGS.most_widening
    )
    return dataclasses.replace(fit, findings=(*fit.findings, truncation))


def restricted(
    proposal: TemperedProposal, log_likelihood: LogLikelihood, rng: np.random.Generator
) -> tuple[LogLikelihood, Callable[[Floats], np.ndarray]]:
    """ln (L π / g), cut off in the proposal's far tails; and whether θ lies next to that cut."""
    if proposal.is_prior:
        return log_likelihood, lambda theta: np.zeros(len(theta), bool)

    def closeness(theta: Floats) -> Floats:
        """ln g on ℝᵈ, which says how densely the simulations lie."""
        return proposal.log_prob(theta) - proposal.prior.log_jacobian(theta)

    levels = closeness(proposal.sample(SETTINGS.proposal_draws, rng))
    cut_off, edge = np.quantile(levels, [SETTINGS.cut_off, SETTINGS.edge])

    def over_proposal(theta: Floats) -> Floats:
        values = log_likelihood(theta) - proposal.log_ratio(theta)
        return np.where(closeness(theta) > cut_off, values, -np.inf)

    return over_proposal, lambda theta: closeness(theta) < edge
