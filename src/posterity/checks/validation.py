"""Tests of a trained model on held-out pairs (θ, x), the test cases.

They are kept with the model, so that each new dataset is judged without a simulator.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from posterity.archive import storable
from posterity.arrays import Floats, Seed, as_floats, failed_rows, generator, taken
from posterity.checks.budget import cases_without_observation
from posterity.checks.features import as_rows
from posterity.checks.information import InformationSearch
from posterity.checks.local_coverage import COVERAGE, data_use_finding
from posterity.checks.local_sbc import LocalSBC
from posterity.checks.masses import mass_calibration
from posterity.checks.misspecification import TYPICALITY, Typicality
from posterity.checks.ranks import RANKS, Moments, Ranks, normal_scores, rank_cases
from posterity.checks.sbc import SBC, calibration_finding
from posterity.checks.searching import (
    parameter_scale,
    search_findings,
    search_information,
    with_one_advice,
)
from posterity.errors import InputError
from posterity.results import Conditional, Distribution, Finding, Learning, Verdict
from posterity.simulation import ProblemSpec, Runner
from posterity.simulation.datasets import Datasets
from posterity.simulation.missing import masked, missing_counts, missing_mask


@dataclass(frozen=True)
class ValidationSettings:
    most_kept_values: int = 10_000_000
    """Bounds the size of a saved estimator. Beyond it, local SBC is left out."""
    masked_share: float = 1 / 3
    """Of the cases, if datasets may lack values. The others still suffice to test whole ones."""
    most_masked: float = 0.5
    """The largest share of a case's values that is hidden."""
    masked_draws: int = 39
    """For ranking again under one dataset's mask. Few, as this is paid for each such dataset."""
    datasets_at_once: int = 500
    """Bounds the memory of their distances to the cases."""


VALIDATION = ValidationSettings()
NO_SIMULATOR = Finding(
    "untested", "note", "No simulator was run for this dataset, so its fit was not checked."
)
_NO_EVIDENCE = Finding(
    "power",
    "doubtful",
    "No check that could show this posterior to be wrong was available.",
    "Compare it with another method's.",
    basis="none",
)


@storable("checks.validation")
@dataclass(frozen=True, eq=False)
class Validation:
    """What test cases showed of a model, and what is needed to hold new datasets against them."""

    findings: tuple[Finding, ...]
    typicality: Typicality | None = None
    neighbours: LocalSBC | None = None
    replicates: bool = False
    value_names: tuple[str, ...] = ()
    cases: tuple[Floats, Floats] | None = None
    """The test cases (θ, x), whole, to be ranked again without the values that a dataset lacks."""
    search: InformationSearch | None = None

    @classmethod
    def of(
        cls,
        conditional: Conditional | None,
        theta: Floats,
        x: Floats,
        problem: ProblemSpec,
        rng: np.random.Generator,
        *,
        draws: int = RANKS.draws,
        gaps: bool = False,
        learning: Learning | None = None,
        source: Distribution | None = None,
    ) -> "Validation":
        """Test a model on pairs (θ, x) of the problem that it has not seen.

        With its `learning`, which may be empty, also search for information that it has lost.
        `source` is what θ was drawn from, by default the prior.
        """
        names, replicates = problem.prior.names, problem.replicates
        whole, x = x, _randomly_masked(x, replicates, rng) if gaps else x
        rows = as_rows(taken(x, ~failed_rows(x)), replicates)
        typicality = Typicality.of(rows) if len(rows) >= TYPICALITY.fewest_simulations else None
        labels = () if replicates else problem.value_names
        scale = None if learning is None else parameter_scale(theta, learning)

        def searched(rows: NDArray[np.intp], moments: Moments | None) -> InformationSearch | None:
            if learning is None or scale is None:
                return None
            pairs, drawn = (theta[rows], taken(whole, rows)), source or problem.prior
            return search_information(
                pairs, moments, scale, names, rng, learning, conditional, drawn, problem
            )

        if conditional is None:
            search = searched(np.flatnonzero(~failed_rows(whole)), None)
            return cls((), typicality, None, replicates, labels, None, search)
        cases = answerable(conditional, x)
        ranks = rank_cases(conditional, theta[cases], taken(x, cases), rng, draws, scale)
        findings, neighbours = case_findings(ranks, names, rng, replicates), None
        findings += mass_calibration(conditional, ranks.theta, ranks.x, problem.prior, rng)
        if len(ranks) >= SBC.fewest_cases and rows.size <= VALIDATION.most_kept_values:
            neighbours = LocalSBC.of(as_rows(ranks.x, replicates), ranks.pit, names)
        kept = (theta, whole) if whole.size <= VALIDATION.most_kept_values else None
        search = None
        if ranks.moments is not None and not ranks.unusable:
            unmasked = missing_counts(x)[cases] == missing_counts(whole)[cases]
            search = searched(cases[unmasked], ranks.moments[unmasked])
        return cls(tuple(findings), typicality, neighbours, replicates, labels, kept, search)

    def verdict(self, findings: Sequence[Finding] = ()) -> Verdict:
        """On the model as a whole, with the method's own `findings`."""
        overall = filter(None, [self.search.overall() if self.search else None])
        return Verdict(tuple(with_one_advice([*supported((*findings, *self.findings)), *overall])))

    def judge(
        self,
        x: ArrayLike,
        findings: Sequence[Sequence[Finding]],
        conditional: Conditional | None = None,
        seed: int = 0,
        posteriors: Sequence[Distribution] = (),
    ) -> list[Verdict]:
        """A verdict for each of the datasets `x`, with the method's own `findings` for each.

        With the `conditional` that was tested, a dataset that lacks values is judged by test cases
        that lack the same ones. Without one, the search for lost information needs `posteriors`.
        """
        x = as_floats(x, "x")
        found = self.at(x, conditional, seed)
        if self.search is not None:
            lost = search_findings(self.search, x, conditional, posteriors, generator(seed, "lost"))
            found = [[*ours, *filter(None, [each])] for ours, each in zip(found, lost, strict=True)]
        return [
            Verdict(
                (
                    *with_one_advice([*supported((*self.findings, *theirs)), *ours]),
                    *_unfitted(theirs),
                )
            )
            for theirs, ours in zip(findings, found, strict=True)
        ]

    def at(
        self, x: Floats, conditional: Conditional | None = None, seed: int = 0
    ) -> list[list[Finding]]:
        """The findings that are particular to each dataset."""
        found: list[list[Finding]] = []
        for start in range(0, len(x), VALIDATION.datasets_at_once):
            batch = x[start : start + VALIDATION.datasets_at_once]
            rows, tests = as_rows(batch, self.replicates), []
            if self.typicality is not None:
                if rows.shape[1] != self.typicality.points.shape[1]:
                    raise InputError(f"x has shape {x.shape}, unlike the datasets of the checks")
                tests.append(self.typicality.findings(rows, self.value_names))
            if self.neighbours is not None:
                usual = zip(batch, self.neighbours.findings(rows), strict=True)
                tests.append([self._under_mask_of(one, conditional, seed) or f for one, f in usual])
            found += [
                [*_missing_values(each), *rest] for each, *rest in zip(batch, *tests, strict=True)
            ]
        return found

    def _under_mask_of(
        self, x: Floats, conditional: Conditional | None, seed: int
    ) -> Finding | None:
        """Local SBC with x's missing values. A network can serve most masks well, and not this."""
        if conditional is None or self.cases is None or self.neighbours is None:
            return None
        theta, cases = self.cases
        # A shorter set of replicates lacks the last ones.
        mask, rows = np.ones(cases.shape[1:], bool), min(len(x), cases.shape[1])
        mask[:rows] = missing_mask(cases[:, :rows], x[:rows])
        if not mask.any():
            return None
        cases = masked(cases, mask)
        kept = answerable(conditional, cases)
        if len(kept) < SBC.fewest_cases:
            return None
        points = self.neighbours.scale(as_rows(cases[kept], self.replicates))
        near = kept[self.neighbours.nearest(as_rows(x[None], self.replicates), points)[0]]
        rng = generator(seed, "gaps")
        ranks = rank_cases(conditional, theta[near], cases[near], rng, VALIDATION.masked_draws)
        if ranks.unusable:
            return broken_draws("for test cases that lack the same values")
        return self.neighbours.finding(normal_scores(ranks.pit))


def validate(
    conditional: Conditional | None,
    runner: Runner,
    seed: Seed = 0,
    *,
    gaps: bool = False,
    learning: Learning | None = None,
) -> Validation:
    """Test a trained model on what is left of `runner`'s budget, with θ from the prior.

    A model that cannot cheaply draw for any x passes None. With `gaps`, some test cases lack
    values, as the datasets to come may. `learning` strengthens the search for lost information.
    """
    problem, rng = runner.problem, generator(seed, "checks")
    datasets = Datasets(runner, masked=False)
    cases = simulate_cases(datasets, problem.prior, cases_without_observation(runner), rng)
    # Rivals that learned from one design of trials say nothing of the next subject's.
    learning = (learning or Learning()) if problem.covariates is None else None
    tested = Validation.of(conditional, *cases, problem, rng, gaps=gaps, learning=learning)
    return dataclasses.replace(tested, findings=(*tested.findings, *failed_simulations(runner)))


def simulate_cases(
    datasets: Datasets, source: Distribution, n: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """θ from `source`, and x. Leaving out failures selects on x alone, so ranks stay uniform."""
    theta = source.sample(n, seed=rng) if n else np.empty((0, datasets.runner.problem.prior.dim))
    pairs = datasets.at(theta).successful
    return pairs.theta, pairs.x


def _randomly_masked(x: Floats, replicates: bool, rng: np.random.Generator) -> Floats:
    """Some of the datasets lose some of their values, or of their replicates, but never all."""
    rates = rng.uniform(0, VALIDATION.most_masked, len(x))
    rates *= rng.random(len(x)) < VALIDATION.masked_share
    shape = x.shape[:2] + (1,) * (x.ndim - 2) if replicates else x.shape
    partial = np.where(rng.random(shape) < rates.reshape(-1, *[1] * (x.ndim - 1)), np.nan, x)
    partial[failed_rows(partial)] = x[failed_rows(partial)]
    return partial


def answerable(conditional: Conditional, x: Floats) -> NDArray[np.intp]:
    """The cases that did not fail, and that the estimator does not refuse for missing values."""
    accepts = getattr(conditional, "accepts", None)
    return np.flatnonzero(accepts(x) if accepts and len(x) else ~failed_rows(x))


def case_findings(
    ranks: Ranks, names: Sequence[str], rng: np.random.Generator, replicates: bool = False
) -> list[Finding]:
    """SBC and the global coverage test, or why they could not be run."""
    findings = []
    if len(ranks) > 1:
        findings.append(calibration_finding(ranks, names))
    if len(ranks) >= COVERAGE.fewest_global_cases:
        data_use = data_use_finding(ranks, as_rows(ranks.x, replicates), names, rng)
        if data_use.is_fault or len(ranks) >= SBC.fewest_cases:
            findings.append(data_use)
    findings = [dataclasses.replace(each, basis="cases") for each in findings]
    if ranks.unusable:
        total = len(ranks) + ranks.unusable
        findings.append(broken_draws(f"for {ranks.unusable:,} of {total:,} test cases"))
    elif len(ranks) < SBC.fewest_cases:
        message = f"Calibration needs {SBC.fewest_cases} usable test cases, and had {len(ranks)}."
        advice = "Raise check_simulations, or give more held-out pairs."
        values = {"cases": len(ranks)}
        findings.append(Finding("power", "doubtful", message, advice, values, basis="none"))
    return findings


def broken_draws(where: str) -> Finding:
    message = f"The posterior gave draws that are not finite {where}."
    return Finding("draws", "failed", message, "Look for extreme or missing values in the data.")


def supported(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """The findings, made doubtful if none of them could have failed a wrong posterior."""
    if any(finding.status != "note" for finding in findings):
        return tuple(findings)
    return (*findings, _NO_EVIDENCE)


def _unfitted(findings: Sequence[Finding]) -> list[Finding]:
    """The method may have held the data against simulations of its own model."""
    if not any(each.subject == "either" for each in findings):
        return [NO_SIMULATOR]
    message = "No simulator was run for this dataset: the learned likelihood stood in for it."
    return [Finding("untested", "note", message)]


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
