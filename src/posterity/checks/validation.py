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
    case_findings,
    simulate_cases,
    with_gaps,
)
from posterity.checks.features import as_rows
from posterity.checks.neighbours import FEWEST_SIMULATIONS, Neighbours, Typicality
from posterity.checks.predictive import value_names
from posterity.checks.ranks import DRAWS_PER_CASE, rank_cases
from posterity.errors import InputError
from posterity.results import Conditional, Finding, Verdict
from posterity.simulation import Runner

_MOST_NEIGHBOUR_VALUES = 10_000_000
_BATCH = 500
_NO_SIMULATOR = Finding(
    "untested", "note", "No simulator was run for this dataset, so its fit was not checked."
)
NO_EVIDENCE = Finding(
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

    @property
    def verdict(self) -> Verdict:
        """On the model, for datasets like those it was tested on."""
        return Verdict(supported(self.findings))

    def judge(
        self, x: ArrayLike, findings: Sequence[Sequence[Finding]] | None = None
    ) -> list[Verdict]:
        """A verdict for each of the datasets `x`, with the method's own `findings` for each."""
        x = as_floats(x, "x")
        own = [()] * len(x) if findings is None else findings
        return [
            Verdict((*supported((*self.findings, *theirs)), *ours, _NO_SIMULATOR))
            for theirs, ours in zip(own, self.at(x), strict=True)
        ]

    def at(self, x: Floats) -> list[list[Finding]]:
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
                tests.append(self.neighbours.findings(rows))
            found += [
                [*missing_values(each), *rest] for each, *rest in zip(batch, *tests, strict=True)
            ]
        return found


def validate(
    conditional: Conditional | None,
    runner: Runner,
    seed: Seed = 0,
    findings: Sequence[Finding] = (),
    *,
    gaps: bool = False,
) -> Validation:
    """Test a trained model on what is left of `runner`'s budget, with θ from the prior.

    A model that cannot cheaply draw for any x passes None, and brings its own `findings`. With
    `gaps`, some test cases lack values, as the datasets to come may.
    """
    problem, rng = runner.problem, generator(seed, "checks")
    theta, x = simulate_cases(runner, problem.prior, cases_without_observation(runner), rng)
    x = with_gaps(x, problem.replicates, rng) if gaps else x
    tested = validate_on(conditional, theta, x, problem.prior.names, rng, problem.replicates)
    return dataclasses.replace(
        tested,
        findings=(*findings, *tested.findings, *failed_simulations(runner)),
        value_names=() if problem.replicates else value_names(problem),
    )


def validate_on(
    conditional: Conditional | None,
    theta: Floats,
    x: Floats,
    names: Sequence[str],
    rng: np.random.Generator,
    replicates: bool = False,
    draws: int = DRAWS_PER_CASE,
) -> Validation:
    """Calibrate on pairs (θ, x) that the model has not seen."""
    rows = as_rows(x[~failed_rows(x)], replicates)
    typicality = Typicality.of(rows) if len(rows) >= FEWEST_SIMULATIONS else None
    if conditional is None:
        return Validation((), typicality, None, replicates)
    cases = answerable(conditional, x)
    ranks = rank_cases(conditional, theta[cases], x[cases], rng, draws)
    findings, neighbours = case_findings(ranks, names, rng, replicates), None
    if len(ranks) >= FEWEST_CASES and rows.size <= _MOST_NEIGHBOUR_VALUES:
        neighbours = Neighbours.of(as_rows(ranks.x, replicates), ranks.pit, names)
    return Validation(tuple(findings), typicality, neighbours, replicates)


def supported(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """The findings, made doubtful if none of them could have failed a wrong posterior."""
    if any(finding.status != "note" for finding in findings):
        return tuple(findings)
    return (*findings, NO_EVIDENCE)


def missing_values(x: Floats) -> list[Finding]:
    count = int(np.isnan(x).sum())
    message = f"{count:,} of the {x.size:,} observed values are NaN, and were treated as missing."
    return [Finding("missing-values", "note", message, values={"count": count})] if count else []


def failed_simulations(runner: Runner) -> list[Finding]:
    if not runner.failed:
        return []
    message = f"{runner.failed:,} of the checks' {runner.spent:,} simulations failed."
    values = {"failed": runner.failed, "simulations": runner.spent}
    return [Finding("failed-simulations", "note", message, values=values)]
