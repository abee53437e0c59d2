"""What a method is given, and what it must do."""

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from posterity.arrays import generator
from posterity.results import Fit
from posterity.simulation import ProblemSpec, Runner
from posterity.simulation.history import RunHistory


@dataclass(frozen=True)
class Context:
    """One run of one method. All simulations and likelihoods go through `runner`."""

    runner: Runner
    seed: int = 0
    deadline: float | None = None
    """The `time.monotonic()` at which to wrap up with what there is."""
    missing: bool = False
    """Whether a trained model must also serve datasets in which any value may be missing."""
    stated_budget: bool = True
    """Whether the runner's limit is the user's own, and not `Method.default_simulations`."""
    history: RunHistory | None = None
    """In a folder: the rounds of earlier runs, and the record of this one's."""
    cross_validates: bool = False
    """Whether the checks will have no simulations, and so need a fit that can be repeated."""

    @property
    def problem(self) -> ProblemSpec:
        return self.runner.problem

    @property
    def out_of_time(self) -> bool:
        return self.deadline is not None and time.monotonic() > self.deadline

    @property
    def cut_short(self) -> bool:
        """Whether time has run out, or a step has ended early to leave time for the next."""
        return self.out_of_time or self.runner.cut_short

    def rng(self, *labels: str | int) -> np.random.Generator:
        """A stream that depends only on the seed, the labels and the runs that this builds on."""
        return generator(self.seed, *labels, *(self.history.labels if self.history else ()))


class Method(ABC):
    """A named method: a frozen dataclass of its options.

    One with an `estimator` field also takes `infer`'s `estimator=`.
    """

    name: ClassVar[str]
    uses_prior_simulations: ClassVar[bool] = True
    """Whether it starts from simulations of the prior, which `simulations_from` can then supply."""
    is_sequential: ClassVar[bool] = True
    """Whether it goes on to choose θ of its own, so that those alone are not enough."""

    def default_simulations(self, problem: ProblemSpec) -> int:
        """The budget when the user names none."""
        return 100_000 if problem.compiled else 10_000

    @abstractmethod
    def run(self, context: Context) -> Fit:
        """Infer the posterior of `context.problem`, within `context.runner.remaining`."""
