"""The search for the posterior: rounds of short fits, whose tempered proposals settle on it.

A round fits the posterior q under its proposal g, and takes √(π q) as the next proposal. If
g = π Lᵃ then q = π Lᵃ⁺¹, so a goes 0, ½, ¾, … and the proposal settles on the posterior itself.
Nothing is divided out, and a round that cuts too much is undone by the next.

Simulations that are at hand, from a file or an earlier run, join each pool that they overlap. A
round then simulates only what they leave it short of.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.estimators import Estimator
from posterity.methods.base import Context
from posterity.methods.pooled_proposal import is_usable, pooled, under_prior
from posterity.methods.sequential.rounds import Batch, Rounds
from posterity.methods.tempered_proposal import TemperedProposal
from posterity.simulation import ProblemSpec
from posterity.simulation.datasets import FEWEST_PAIRS, Datasets, simulations_per_dataset

TemperedBatch = Batch[TemperedProposal]


@dataclass(frozen=True)
class SearchSettings:
    share: float = 0.5
    """Of the simulations and of the time. The rest is for the fit that gives the answer."""
    most_rounds: int = 30
    round_share: float = 0.1
    """Of the budget, for one round, within the next two bounds."""
    smallest_round: int = 150
    """Datasets. A fit to fewer hardly narrows the proposal."""
    largest_round: int = 5000
    """For each parameter. A short training could not use more."""
    steps: int = 400
    learning_rate: float = 6e-3
    """The most steps and the least rate of a round's training, which has only to find the place."""
    draws: int = 3000
    """Of a round's posterior, to which the next proposal is fitted."""
    pooled_overlap: float = 0.15
    """An earlier round is trained on again if its proposal shares this much mass with the new."""
    settled_overlap: float = 0.3
    settled_change: tuple[float, float] = (0.15, 0.05)
    """Successive proposals have settled if they share that mass, and their log volumes differ by
    less than this constant plus this much for each parameter, as the noise of a short fit does."""
    few_replicates: int = 4
    """Across the posterior of more, single simulations vary too little, so proposals widen."""


SETTINGS = SearchSettings()


def default_simulations(problem: ProblemSpec) -> int:
    """A compiled model gets what a fit in its dimension can use, if a minute simulates that."""
    if not problem.compiled:
        return 10_000
    useful = np.clip(40_000 * problem.prior.dim**2, 640_000, 3_200_000)
    return int(max(min(useful, 60e6 / (problem.work or 1)), 20_000))


def briefly_trained(estimator: Estimator) -> Estimator:
    """The estimator with the short training of a search round."""
    old = estimator.training
    training = dataclasses.replace(
        old,
        max_steps=min(SETTINGS.steps, old.max_steps or SETTINGS.steps),
        learning_rate=max(old.learning_rate, SETTINGS.learning_rate),
    )
    return dataclasses.replace(estimator, training=training)


class Search:
    """The rounds of one fit, each pooled with the earlier ones that overlap it.

    With `single`, a dataset is one simulation even if there are replicates.
    """

    def __init__(self, context: Context, single: bool = False, nearest: float = 1.0) -> None:
        datasets = Datasets(context.runner, single=single)
        datasets.require()
        self.rounds = Rounds(context, datasets, context.rng("rounds"), nearest)
        self._history = context.history if nearest == 1 else None
        self._at_hand: list[TemperedBatch] = []
        self._allowance = 0
        """The datasets that the search may yet add to those."""
        self.power = 1.0
        """Of the rounds' proposals. A half makes them settle on π L^⅓, and not on the posterior."""
        self._log_volumes: list[float] = []
        self._proposal = TemperedProposal(context.problem.prior)
        self._pooled = list[TemperedBatch]()

    @property
    def details(self) -> dict[str, Any]:
        return {"rounds": len(self._log_volumes), "log_volumes": list(self._log_volumes)}

    def run(
        self,
        learn: Callable[[TemperedBatch], Floats],
        power: float,
        simulations: int,
        rounds: int | None = None,
    ) -> TemperedProposal:
        """Find the posterior with a part of `simulations`, and temper it by `power`.

        `learn` gives draws of the posterior under a batch's proposal. The search takes all but one
        of the `rounds`, or by default ends when it has settled. A second one goes on from there.
        """
        draws: Floats | None = None

        def next_proposal(batch: TemperedBatch) -> TemperedProposal:
            nonlocal draws
            draws = learn(self._pool(batch))
            return self._around(draws, self.power)

        runner, cost = self.rounds.context.runner, self.rounds.datasets.cost
        end, (size, most) = runner.spent + simulations, self._plan(simulations // cost, rounds)
        if not self._log_volumes and self.rounds.nearest == 1:
            self._at_hand = self._gathered(size, simulations)
        self._allowance = max(int(SETTINGS.share * (end - runner.spent)) // cost, 0)
        until = None if rounds else self._settled
        self._proposal = self.rounds.run(
            self._proposal,
            next_proposal,
            size,
            most,
            time_share=SETTINGS.share,
            until=until,
            simulate=self._topped_up,
        )
        return self._proposal if draws is None else self._around(draws, power)

    def round_from(self, proposal: TemperedProposal, simulations: int) -> TemperedBatch:
        """One more round, pooled. If it is too late for that, the pool as it is."""
        if self._pooled and self.rounds.is_late:
            return self._joined()
        size = max(simulations // self.rounds.datasets.cost, 0)
        return self._pool(self._simulate(proposal, size))

    def _gathered(self, size: int, simulations: int) -> list[TemperedBatch]:
        """The prior's come first, and are no fewer than a first round's: they find the modes."""
        context, datasets, batches = self.rounds.context, self.rounds.datasets, []
        if datasets.cost == 1 and (at_hand := context.runner.prior_at_hand):
            batches.append(self._simulate(self._proposal, min(max(at_hand, size), simulations)))
        for drawn_from, pairs in self._history.pairs(datasets) if self._history else ():
            if is_usable(proposal := under_prior(drawn_from, context.problem.prior)):
                batches.append(Batch(proposal, pairs))
        return batches

    def _topped_up(self, proposal: TemperedProposal, size: int) -> TemperedBatch:
        if self._at_hand:
            rng = self.rounds.rng
            covered = sum(len(b.pairs) * b.proposal.overlap(proposal, rng) for b in self._at_hand)
            size = min(size - round(covered), self._allowance)
            size *= size >= FEWEST_PAIRS
            self._allowance -= size
        return self._simulate(proposal, size)

    def _simulate(self, proposal: TemperedProposal, size: int) -> TemperedBatch:
        if self._history is None:
            return self.rounds.simulate(proposal, size)
        pairs = self._history.recorded(
            self.rounds.datasets,
            None if proposal.is_prior else proposal,
            lambda: self.rounds.simulate(proposal, size).pairs,
        )
        return Batch(proposal, pairs)

    def _around(self, draws: Floats, power: float) -> TemperedProposal:
        problem, cost = self.rounds.context.problem, self.rounds.datasets.cost
        power *= min(1, SETTINGS.few_replicates * cost / simulations_per_dataset(problem))
        return TemperedProposal.around(problem.prior, draws, power, self.rounds.rng, halved=True)

    def _plan(self, datasets: int, rounds: int | None) -> tuple[int, int]:
        """The size of a search round, and the most of them."""
        if rounds is None:
            size = max(int(SETTINGS.round_share * datasets), SETTINGS.smallest_round)
            size = min(size, SETTINGS.largest_round * self._proposal.prior.dim)
            return size, min(int(SETTINGS.share * datasets / size), SETTINGS.most_rounds)
        size = int(SETTINGS.share * datasets / (rounds - 1))
        if size < FEWEST_PAIRS:
            raise InputError(f"rounds is {rounds}, which leaves a round only {size} datasets")
        return size, rounds - 1

    def _settled(self, before: TemperedProposal, after: TemperedProposal) -> bool:
        rng, (constant, each) = self.rounds.rng, SETTINGS.settled_change
        change = abs(after.log_volume(rng) - self._log_volumes[-1])
        is_small = change < constant + each * after.prior.dim
        return is_small and before.overlap(after, rng) > SETTINGS.settled_overlap

    def _pool(self, new: TemperedBatch) -> TemperedBatch:
        """Rounds that kept only their nearest are not pooled, since each has its own ball."""
        rng, earlier = self.rounds.rng, self._pooled if new.near is None else []
        masses = {
            b: b.proposal.overlap(new.proposal, rng)
            for b in dict.fromkeys([*self._at_hand, *earlier])
        }
        self._pooled = [each for each, mass in masses.items() if mass > SETTINGS.pooled_overlap]
        if masses and not self._pooled and len(new.pairs) < FEWEST_PAIRS:
            self._pooled = [max(masses, key=masses.__getitem__)]
        self._pooled += [new] if len(new.pairs) or not masses else []
        self._log_volumes.append(new.proposal.log_volume(rng))
        return self._joined()

    def _joined(self) -> TemperedBatch:
        """The pool as one batch, shuffled, so that any part of it is a draw from its proposal."""
        if len(self._pooled) == 1:
            return self._pooled[0]
        parts = [each.pairs for each in self._pooled]
        proposal = pooled([each.proposal for each in self._pooled], [*map(len, parts)])
        pairs = self.rounds.datasets.joined(parts)
        return Batch(proposal, pairs[self.rounds.rng.permutation(len(pairs))])
