"""The one path of the amortised methods, for `infer` and `train` alike.

`learn` simulates, masks, holds out, fits and tests. `posteriors` conditions the model on datasets,
and holds each against the training set. A method writes only its `fit`.
"""

import dataclasses
from abc import abstractmethod
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from posterity.arrays import Floats
from posterity.methods.base import Context, Method
from posterity.methods.surrogates import at_dataset, fit_and_test, sample_surrogate
from posterity.methods.training_curves import training_curves, with_training
from posterity.methods.training_set import TrainingSet, examples_for_checks
from posterity.priors import Prior
from posterity.results import Conditioned, Fit, Learning
from posterity.simulation import ProblemSpec
from posterity.simulation.datasets import (
    Datasets,
    Pairs,
    require_successes,
    simulations_per_dataset,
)

_PER_REPLICATE, _MOST_FOR_REPLICATES = 1000, 200_000
"""The default budget of a method that learns from single replicates grows with their number."""


class TrainingResult(NamedTuple):
    """A trained model, and what the checks need of the simulations behind it."""

    model: Any
    training_set: TrainingSet
    examples: Floats
    learning: Learning


class Amortised(Method):
    """A method that learns from the prior's simulations alone, and then serves any dataset.

    It and its model are `@storable`, so that both save whole. A model may carry the `findings` of
    its own tests, which join every verdict.
    """

    is_sequential = False
    surrogate: ClassVar[bool] = False
    """Whether the model is a `Surrogate` of the likelihood, and not a `Conditional` q(θ | x)."""
    single: ClassVar[bool] = False
    """Whether it learns from single simulations, whose log likelihoods add up over replicates."""

    @abstractmethod
    def fit(self, pairs: Pairs, context: Context) -> Any:
        """The model for `pairs.theta` and `pairs.x`, in which a failed dataset is NaN."""

    def default_simulations(self, problem: ProblemSpec) -> int:
        grown = min(_PER_REPLICATE * simulations_per_dataset(problem), _MOST_FOR_REPLICATES)
        return max(super().default_simulations(problem), grown * self.single)

    def simulate(self, datasets: Datasets, rng: np.random.Generator) -> Pairs:
        """The pairs to learn from: by default all that the budget holds, in memory."""
        return datasets.from_prior(rng)

    def extended(self, fit: Fit, model: Any, x: Floats, seed: int) -> Fit:
        """The fit of `condition` with whatever else the method reports, such as an evidence."""
        return fit

    def condition(self, model: Any, x: Floats, seed: int, deadline: float | None = None) -> Fit:
        """The posterior for a dataset shaped as `problem.x_observed`."""
        findings = getattr(model, "findings", ())
        if self.surrogate:
            log_likelihood, terms = at_dataset(model, x), model.terms(x)
            quick = hasattr(model, "given")
            fit = sample_surrogate(
                model.prior, log_likelihood, seed, findings, terms, deadline, quick
            )
        else:
            fit = Fit(Conditioned(model, x), findings=findings, conditional=model)
        return self.extended(fit, model, x, seed)

    def train(self, context: Context) -> Any:
        """The model for any dataset of the problem's design."""
        return self.learn(context).model

    def run(self, context: Context) -> Fit:
        """Train for the size and the missing values of the observation, and condition on it."""
        problem = context.problem
        model, training_set, examples, learning = self.learn(context, for_observation=True)
        x = problem.x_observed[None]
        (fit,) = self.posteriors(
            model, training_set, problem.prior, x, context.seed, context.deadline
        )
        # Single replicates cannot show whether a set is typical, so the checks simulate their own.
        are_datasets = examples.shape[1:] == x.shape[1:]
        summed = model if self.surrogate and self.single and problem.replicates else None
        label = "likelihood" if self.surrogate else "posterior"
        fit = with_training(fit, training_curves(model, f"{label} network"))
        return dataclasses.replace(
            fit, simulated=examples if are_datasets else None, surrogate=summed, learning=learning
        )

    def learn(self, context: Context, for_observation: bool = False) -> TrainingResult:
        """Simulate and fit. The observed values are never looked at."""
        from posterity.methods.rival_emulator import with_rival_emulator  # It needs JAX.

        datasets = Datasets(
            context.runner, self.single, masked=for_observation, any_size=not for_observation
        )
        datasets.require()
        pairs = self._pairs(datasets, context)
        require_successes(pairs.x)
        if self.surrogate:
            model = fit_and_test(partial(self.fit, context=context), pairs, context.rng("held-out"))
        else:
            model = self.fit(pairs, context)
        training_set = TrainingSet.of(pairs.x, context, self.single, self.surrogate)
        learned = model.log_likelihood if self.surrogate else None
        can_refit = not (self.surrogate or self.single or pairs.later)
        without = partial(self._without, pairs, context) if can_refit else None
        count = context.runner.spent // datasets.cost if pairs.later else 0
        learning = Learning((pairs.theta, pairs.x), learned, pairs.missing, without, count=count)
        learning = with_rival_emulator(learning, context)
        return TrainingResult(model, training_set, examples_for_checks(pairs.x), learning)

    def _pairs(self, datasets: Datasets, context: Context) -> Pairs:
        """Sets are not in the runner's table, so those of earlier runs come from the history."""
        simulate, history = partial(self.simulate, datasets, context.rng("sets")), context.history
        if history is None or datasets.cost == 1:
            return simulate()
        earlier = [pairs for _, pairs in history.pairs(datasets, of_prior=True)]
        new = history.recorded(datasets, None, simulate)
        if not earlier:
            return new
        return dataclasses.replace(datasets.joined([*earlier, new]), later=new.later)

    def _without(self, pairs: Pairs, context: Context, rows: np.ndarray, seed: int) -> Any:
        context = dataclasses.replace(context, seed=seed, deadline=None)
        model = self.fit(pairs[np.delete(np.arange(len(pairs)), rows)], context)
        return self.condition(model, context.problem.x_observed, seed).conditional

    def posteriors(
        self,
        model: Any,
        training_set: TrainingSet | None,
        prior: Prior,
        x: Floats,
        seed: int,
        deadline: float | None = None,
    ) -> list[Fit]:
        """`condition` for each of the datasets x, with any doubt that training covered it."""
        fits = [self.condition(model, each, seed, deadline) for each in x]
        return fits if training_set is None else training_set.checked(fits, x, prior, seed)
