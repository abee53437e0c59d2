"""Precomputed simulations: those of `simulations_from`, in place of a run's own."""

from dataclasses import dataclass
from typing import Any

from posterity.arrays import Floats, failed_rows, generator
from posterity.checks import FEWEST_CASES, Validation
from posterity.errors import InputError
from posterity.methods import Method, method_class
from posterity.methods.auto import Auto, learns_likelihood
from posterity.results import Conditional, Learning
from posterity.simulation import Problem, ProblemSpec
from posterity.simulation.data_files import read_simulations
from posterity.simulation.label_order import LabelOrder
from posterity.simulation.missing import as_observed

_TEST_CASES = 1000
_MOST_TEST_SHARE = 0.2
"""The checks get their usual number of test cases, unless that would starve the fit."""
_CROSS_VALIDATED = range(FEWEST_CASES, 2500)
"""Of so few pairs, that share would make a weak test."""


@dataclass(frozen=True, eq=False)
class Precomputed:
    """The pairs (θ, x) of `simulations_from`. Without a simulator, the checks get some of them."""

    for_fit: tuple[Floats, Floats]
    for_checks: tuple[Floats, Floats]
    order: LabelOrder

    @classmethod
    def read(
        cls,
        source: Any,
        problem: Problem,
        seed: int,
        test_cases: int | None,
        can_refit: bool = False,
    ) -> "Precomputed":
        """A method that `can_refit` keeps all of a small file, and is cross-validated."""
        labels = LabelOrder()
        theta, x = read_simulations(source, problem, labels)
        is_small = int((~failed_rows(x)).sum()) in _CROSS_VALIDATED
        if problem.simulator is not None or (can_refit and is_small and test_cases is None):
            test_cases = 0
        elif test_cases is None:
            test_cases = min(_TEST_CASES, int(_MOST_TEST_SHARE * len(theta)))
        elif test_cases >= len(theta):
            raise InputError(
                f"check_simulations leaves none of the {len(theta):,} in simulations_from"
            )
        # A file may be sorted, and any part of it must be typical of the prior.
        order = generator(seed, "supplied").permutation(len(theta))
        held, used = order[:test_cases], order[test_cases:]
        return cls((theta[used], x[used]), (theta[held], x[held]), labels)

    def __len__(self) -> int:
        return len(self.for_fit[0])

    def method_for(self, method: Method, problem: Problem, simulations: int | None) -> Method:
        """The method, if it can use these simulations. "auto" becomes one that can."""
        adds_more = (simulations or 0) > len(self)
        if isinstance(method, Auto):
            of_likelihood = learns_likelihood(problem, method.estimator)
            amortised, sequential = ("nle", "snle") if of_likelihood else ("npe", "snpe")
            learner: Any = method_class(sequential if adds_more else amortised)
            return learner(estimator=method.estimator)
        if not method.uses_prior_simulations:
            raise InputError(f"simulations_from: the method {method.name!r} has no use for them")
        if method.is_sequential and not adds_more:
            raise InputError(
                f"simulations_from: the method {method.name!r} also chooses θ of its own, so "
                f"simulations must be more than the {len(self):,} given"
            )
        return method

    def validation(
        self,
        conditional: Conditional | None,
        problem: ProblemSpec,
        seed: int,
        observed: Floats | None = None,
        gaps: bool = False,
        learning: Learning | None = None,
    ) -> Validation:
        """Test a model on the held-out pairs, masked as `observed` or, with `gaps`, at random."""
        theta, x = self.for_checks
        # Single replicates make no test case for a whole set of them.
        usable = ~failed_rows(x) & (not problem.replicates)
        x = x[usable].reshape(-1, *problem.x_observed.shape)
        x, rng = as_observed(x, observed), generator(seed, "checks")
        return Validation.of(
            conditional, theta[usable], x, problem, rng, gaps=gaps, learning=learning
        )
