"""How the methods that learn a posterior find the structure of the data, and say what they chose.

In rounds, the choice is made on the first simulations. The rounds then run on a problem whose data
are the features of that structure, and their answer is turned back into one that takes datasets.
"""

import copy
import dataclasses
import itertools
import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.arrays import Floats, failed_rows
from posterity.estimators import Estimator, Fitted
from posterity.estimators.mappings import MLP, Structured
from posterity.estimators.mappings.structured import Reduced, Reducing
from posterity.estimators.reduction import reading
from posterity.estimators.structures.selection import Choice, is_open, pairs_to_compare
from posterity.estimators.structures.vectors import ReadyBank
from posterity.methods.base import Context
from posterity.methods.sequential import search
from posterity.methods.sequential.correction import ProposalCorrected
from posterity.results import Conditioned, Distribution, Finding, Fit, Learning
from posterity.simulation import ProblemSpec
from posterity.simulation.datasets import FEWEST_PAIRS, Pairs
from posterity.simulation.missing import masked, missing_mask
from posterity.simulation.reduced import PilotedRunner, ReducedRunner

log = logging.getLogger("posterity")

_WHOLE_VALUES, _WHOLE_PAIRS = 6_000_000, 1500
"""The checks get as many of the datasets as hold so many values, but at least so many."""
_NOUNS = {
    "flat": "a flat vector",
    "set": "a set of rows",
    "series": "a series",
    "image": "an image",
}


@dataclass(frozen=True, eq=False)
class DataReading:
    """The context and the estimator in which rounds learn the posterior."""

    context: Context
    estimator: Estimator | None
    choice: Choice | None = None

    @classmethod
    def of(cls, context: Context, own: Estimator | None, simulations: int) -> "DataReading":
        """For rounds that will spend so many simulations."""
        problem, runner = context.problem, context.runner
        mapping = _reducing(problem, own)
        if mapping is None or problem.compiled or simulations < FEWEST_PAIRS:
            return cls(context, own)
        # No more than the first round takes, so that the pilot costs no simulations.
        first = max(int(search.SETTINGS.round_share * simulations), search.SETTINGS.smallest_round)
        size = min(first, simulations, _whole_batches(pairs_to_compare(problem.x_shape), problem))
        theta, x = runner.from_prior(size)
        piloted = dataclasses.replace(context, runner=PilotedRunner(runner, theta, x))
        if failed_rows(x).all():
            return cls(piloted, own)
        mask = missing_mask(x, problem.x_observed)
        choice = _chosen(mapping, theta, masked(x, mask), problem)
        if choice.is_flat and not isinstance(getattr(own, "mapping", None), Reducing):
            return cls(piloted, own, choice)
        choice = dataclasses.replace(choice, bank=choice.bank.near(problem.x_observed))
        stride = max(simulations // (2 * _whole_count(problem)), 1)
        features = _of_features(problem, choice)
        reduced = ReducedRunner(runner, theta, x, features, choice.bank, mask, stride)
        ready = Choice("flat", ReadyBank(features.x_shape, choice.bank.widths))
        mapping = Structured(mapping.width, mapping.depth, chosen=ready)
        estimator = dataclasses.replace(own or Estimator(), mapping=mapping)
        return cls(dataclasses.replace(context, runner=reduced), estimator, choice)

    def restored(self, fit: Fit) -> Fit:
        """The rounds' answer, for the user's own problem."""
        runner, fitted = self.context.runner, fit.conditional
        if self.choice is None:
            return fit
        if isinstance(runner, ReducedRunner):
            assert isinstance(fitted, Fitted) and isinstance(fitted.inputs.mapping, Reduced)
            whole = reading(fitted, self.choice, fitted.inputs.mapping.projection)
            answer: Distribution = Conditioned(whole, runner.inner.problem.x_observed)
            if isinstance(fit.distribution, ProposalCorrected):
                answer = dataclasses.replace(fit.distribution, uncorrected=answer)
            assert fit.learning.pairs is not None
            theta, choice, of_features = fit.learning.pairs[0], self.choice, fit.learning.without
            rows, x = runner.whole(theta, _whole_count(runner.inner.problem))

            def without(held: np.ndarray, seed: int) -> Fitted:
                assert of_features is not None
                other: Any = of_features(rows[held], seed)
                return reading(other, choice, other.inputs.mapping.projection)

            fit = dataclasses.replace(
                fit,
                distribution=answer,
                conditional=whole,
                simulated=None,
                learning=Learning(
                    (theta[rows], x), without=of_features and without, count=len(theta)
                ),
            )
        return with_structure(fit, self.choice.structure, self.choice.gains)


def estimator_for(estimator: Estimator, is_own: bool, pairs: Pairs, context: Context) -> Estimator:
    """For pairs from the prior: with the mapping that suits them, unless the user chose one."""
    problem = context.problem
    if (mapping := _reducing(problem, estimator if is_own else None)) is None:
        return estimator
    theta, x = pairs.theta, pairs.x
    for more in itertools.islice(pairs.later() if pairs.later else (), 3):
        if len(theta) >= pairs_to_compare(problem.x_shape):
            break
        theta, x = np.concatenate([theta, more.theta]), np.concatenate([x, more.x])
    choice = _chosen(mapping, theta, x, problem)
    if choice.is_flat and not isinstance(estimator.mapping, Reducing):
        return estimator
    mapping = Structured(mapping.width, mapping.depth, chosen=choice)
    return dataclasses.replace(estimator, mapping=mapping)


def with_structure(fit: Fit, structure: Any, gains: dict[str, Any]) -> Fit:
    """With the choice in its details and, if it was not the user's, in a note."""
    details = {"structure": structure} | ({"structure_gains": gains} if gains else {})
    fit = dataclasses.replace(fit, details=fit.details | details)
    if not gains or structure == "flat":
        return fit
    message = f"The data were read as {_described(structure)}, which did best on held-out "
    message += "simulations. Problem(structure=...) overrules that."
    note = Finding("structure", "note", message, values=details)
    return dataclasses.replace(fit, findings=(*fit.findings, note))


def _reducing(problem: ProblemSpec, own: Estimator | None) -> Reducing | None:
    """The mapping that is to choose a bank, if there is anything to choose."""
    if problem.replicates:
        return None
    if own is not None and isinstance(own.mapping, Reducing):
        return own.mapping
    if problem.structure not in (None, "flat"):
        if isinstance(flat := own.mapping if own else MLP(), MLP):
            return Structured(flat.width, flat.depth, structure=problem.structure)
        return None
    # A table of measurements has no order that filters could use.
    is_table = problem.compiled or problem.layout is not None
    is_settled = own is not None or problem.structure == "flat" or is_table
    return None if is_settled or not is_open(problem.x_shape, problem.parts) else Structured()


def _chosen(mapping: Reducing, theta: Floats, x: Floats, problem: ProblemSpec) -> Choice:
    choice = mapping.choice(theta, x, problem.parts)
    log.info("Reading the data as %s.", _described(choice.structure))
    return choice


def _described(structure: str | dict[str, str]) -> str:
    if isinstance(structure, str):
        return _NOUNS[structure]
    return ", ".join(f"{_NOUNS[name]} for {key!r}" for key, name in structure.items())


def _whole_batches(count: int, problem: ProblemSpec) -> int:
    """A call that is cut short would change the simulations that follow it."""
    step = problem.batch_size // 10 if problem.batch_size % 10 == 0 else problem.batch_size
    step = step if count <= problem.batch_size else problem.batch_size
    return -(-count // step) * step


def _whole_count(problem: ProblemSpec) -> int:
    return max(_WHOLE_VALUES // math.prod(problem.x_shape), _WHOLE_PAIRS)


def _of_features(problem: ProblemSpec, choice: Choice) -> ProblemSpec:
    """The problem as the rounds see it. Each feature is named for its kind."""
    other, widths = copy.copy(problem), choice.bank.widths
    other.observed = other.x_observed = choice.bank(problem.x_observed[None])[0]
    other.data_names = tuple(f"the {kind}" for kind, width in widths.items() for _ in range(width))
    other.summary, other.layout, other.axes, other.structure = None, None, (), "flat"
    return other
