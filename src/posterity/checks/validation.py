"""The checks of a trained model, kept so that each new dataset is judged without a simulator."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, Seed, as_floats, failed_rows, generator
from posterity.checks.budget import cases_without_observation
from posterity.checks.calibration import FEWEST_CASES
from posterity.checks.cases import (
    answerable,
    broken_draws,
    case_findings,
    simulate_cases,
    with_gaps,
)
from posterity.checks.features import as_rows
from posterity.checks.neighbours import FEWEST_SIMULATIONS, Neighbours, Typicality
from posterity.checks.predictive import value_names
from posterity.checks.ranks import DRAWS_PER_CASE, normal_scores, rank_cases
from posterity.errors import InputError
from posterity.results import Conditional, Finding, Verdict
from posterity.simulation import Problem, Runner
from posterity.simulation.gaps import hidden_values, without

_MOST_KEPT_VALUES = 10_000_000
_DRAWS_WITH_GAPS = 39
_BATCH = 500
_NO_SIMULATOR = Finding(
    "untested", "note", "No simulator was run for this dataset, so its fit was not checked."
)
_NO_EVIDENCE = Finding(
    "power",
    "doubtful",
    "No check that could show this posterior to be wrong was available.",
    "Compare it with another method's.",
)


@storable("checks.validation")
@dataclass(frozen=True, eq=False)
class Validation:
    """What test cases showed of a model, and what is needed to hold new datasets against them."""

    findings: tuple[Finding, ...]
    typicality: Typicality | None = None
    neighbours: Neighbours | None = None
    replicates: bool = False
    value_names: tuple[str, ...] = ()
    cases: tuple[Floats, Floats] | None = None
    """The test cases (θ, x), whole, to be ranked again with the gaps of a dataset."""

    @classmethod
    def of(
        cls,
        conditional: Conditional | None,
        theta: Floats,
        x: Floats,
        problem: Problem,
        rng: np.random.Generator,
        *,
        draws: int = DRAWS_PER_CASE,
        gaps: bool = False,
    ) -> "Validation":
        return validate_on(conditional, theta, x, problem, rng, draws=draws, gaps=gaps)

    def verdict(self, findings: Sequence[Finding] = ()) -> Verdict:
        """On the model as a whole, with the method's own `findings`."""
        return Verdict(supported((*findings, *self.findings)))

    def judge(
        self,
        x: ArrayLike,
        findings: Sequence[Sequence[Finding]],
        conditional: Conditional | None = None,
        seed: int = 0,
    ) -> list[Verdict]:
        """A verdict for each of the datasets `x`, with the method's own `findings` for each.

        With the `conditional` that was tested, a dataset that lacks values is judged by test cases
        that lack the same ones.
        """
        found = self.at(as_floats(x, "x"), conditional, seed)
        return [
            Verdict((*supported((*self.findings, *theirs)), *ours, _NO_SIMULATOR))
            for theirs, ours in zip(findings, found, strict=True)
        ]

    def at(
        self, x: Floats, conditional: Conditional | None = None, seed: int = 0
    ) -> list[list[Finding]]:
        """The findings that are particular to each dataset."""
        found: list[list[Finding]] = []
        for start in range(0, len(x), _BATCH):
            batch = x[start : start + _BATCH]
            rows, tests = as_rows(batch, self.replicates), []
            if self.typicality is not None:
                if rows.shape[1] != self.typicality.points.shape[1]:
                    raise InputError(f"x has shape {x.shape}, unlike the datasets of the checks")
                tests.append(self.typicality.findings(rows, self.value_names))
            if self.neighbours is not None:
                usual = zip(batch, self.neighbours.findings(rows), strict=True)
                tests.append([self._with_gaps_of(one, conditional, seed) or f for one, f in usual])
            found += [
                [*_missing_values(each), *rest] for each, *rest in zip(batch, *tests, strict=True)
            ]
        return found

    def _with_gaps_of(
        self, x: Floats, conditional: Conditional | None, seed: int
    ) -> Finding | None:
        """A network can serve random gaps well on average, and yet miss one pattern of them."""
        if conditional is None or self.cases is None or self.neighbours is None:
            return None
        theta, cases = self.cases
        # A shorter set of replicates lacks the last ones.
        hidden, rows = np.ones(cases.shape[1:], bool), min(len(x), cases.shape[1])
        hidden[:rows] = hidden_values(cases[:, :rows], x[:rows])
        if not hidden.any():
            return None
        cases = without(cases, hidden)
        kept = answerable(conditional, cases)
        if len(kept) < FEWEST_CASES:
            return None
        points = self.neighbours.scale(as_rows(cases[kept], self.replicates))
        near = kept[self.neighbours.nearest(as_rows(x[None], self.replicates), points)[0]]
        rng = generator(seed, "gaps")
        ranks = rank_cases(conditional, theta[near], cases[near], rng, _DRAWS_WITH_GAPS)
        if ranks.unusable:
            return broken_draws("for test cases that lack the same values")
        return self.neighbours.finding(normal_scores(ranks.pit))


def validate(
    conditional: Conditional | None, runner: Runner, seed: Seed = 0, *, gaps: bool = False
) -> Validation:
    """Test a trained model on what is left of `runner`'s budget, with θ from the prior.

    A model that cannot cheaply draw for any x passes None. With `gaps`, some test cases lack
    values, as the datasets to come may.
    """
    problem, rng = runner.problem, generator(seed, "checks")
    theta, x = simulate_cases(runner, problem.prior, cases_without_observation(runner), rng)
    tested = validate_on(conditional, theta, x, problem, rng, gaps=gaps)
    return dataclasses.replace(tested, findings=(*tested.findings, *failed_simulations(runner)))


def validate_on(
    conditional: Conditional | None,
    theta: Floats,
    x: Floats,
    problem: Problem,
    rng: np.random.Generator,
    *,
    draws: int = DRAWS_PER_CASE,
    gaps: bool = False,
) -> Validation:
    """Calibrate on pairs (θ, x) of the problem that the model has not seen."""
    names, replicates = problem.prior.names, problem.replicates
    whole, x = x, with_gaps(x, replicates, rng) if gaps else x
    rows = as_rows(x[~failed_rows(x)], replicates)
    typicality = Typicality.of(rows) if len(rows) >= FEWEST_SIMULATIONS else None
    labels = () if replicates else value_names(problem)
    if conditional is None:
        return Validation((), typicality, None, replicates, labels)
    cases = answerable(conditional, x)
    ranks = rank_cases(conditional, theta[cases], x[cases], rng, draws)
    findings, neighbours = case_findings(ranks, names, rng, replicates), None
    if len(ranks) >= FEWEST_CASES and rows.size <= _MOST_KEPT_VALUES:
        neighbours = Neighbours.of(as_rows(ranks.x, replicates), ranks.pit, names)
    kept = (theta, whole) if whole.size <= _MOST_KEPT_VALUES else None
    return Validation(tuple(findings), typicality, neighbours, replicates, labels, kept)


def supported(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """The findings, made doubtful if none of them could have failed a wrong posterior."""
    if any(finding.status != "note" for finding in findings):
        return tuple(findings)
    return (*findings, _NO_EVIDENCE)


def _missing_values(x: Floats) -> list[Finding]:
    count = int(np.isnan(x).sum())
    message = f"{count:,} of the {x.size:,} observed values are NaN, and were treated as missing."
    return [Finding("missing-values", "note", message, values={"count": count})] if count else []


def failed_simulations(runner: Runner) -> list[Finding]:
    if not runner.failed:
        return []
    message = f"{runner.failed:,} of the checks' {runner.spent:,} simulations failed."
    values = {"failed": runner.failed, "simulations": runner.spent}
    return [Finding("failed-simulations", "note", message, values=values)]
