"""A method that was trained once, and serves any dataset of the same design."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity import archive
from posterity.arrays import (
    Floats,
    Seed,
    as_count,
    as_data,
    failed_rows,
    generator,
    paired_parameters,
)
from posterity.checks import Validation, importance_correct, with_notes
from posterity.errors import InputError, UnsupportedError
from posterity.inference.compatibility import problem_difference
from posterity.inference.design import DatasetDesign
from posterity.inference.trained_trials import TrainedTrials
from posterity.methods import Amortised
from posterity.methods.training_set import TrainingSet
from posterity.priors import Prior
from posterity.results import DRAWS, Conditional, Finding, Fit, Posterior, Verdict
from posterity.simulation import Problem
from posterity.simulation.data_files import read_observations

_ON_TRUST = Finding(
    "summary",
    "note",
    "This estimator was saved by Posterity 0.1.0, which kept no record of its summary. It is taken "
    "on trust that the summary has not changed since.",
)


@archive.storable("trained")
@dataclass(frozen=True, eq=False, repr=False)
class Trained:
    """What `posterity.train` returns.

    Datasets are given as the problem's `observed` was: before any summary, and with NaN for a
    missing value. If the problem had `covariates`, each dataset needs its own: a table with a row
    for each trial. `model` is the method's own, with whatever else that offers.
    """

    method: Amortised
    model: Any
    prior: Prior
    design: DatasetDesign
    validation: Validation
    conditional: Conditional | None
    """q(θ | x) for summarised datasets. Methods that need a sampler for each one have none."""
    findings: tuple[Finding, ...] = ()
    """The method's own checks of its model."""
    run: dict[str, Any] = field(default_factory=dict)
    """The seed, counts and timings."""
    training_set: TrainingSet | None = None
    """What each dataset is held against, for a conflict with the prior. Files of 0.1.0 lack it."""
    source: Problem | None = field(default=None, metadata=archive.TRANSIENT)
    trials: TrainedTrials | None = None
    """With replicates: their covariates, and the measured error of a sum over them."""

    def __repr__(self) -> str:
        names, status = ", ".join(self.names), self.verdict.status
        return f"<Trained {self.method.name} estimator of {names}: {status}>"

    @property
    def names(self) -> tuple[str, ...]:
        return self.prior.names

    @property
    def verdict(self) -> Verdict:
        """On the estimator as a whole. Each of its posteriors has a verdict of its own."""
        summed = self.training_set.replicate_findings() if self.training_set else ()
        if self.trials is not None and self.trials.error is not None:
            summed = (self.trials.error.prior_finding(self.names),)
        return self.validation.verdict((*self.findings, *summed))

    @cached_property
    def problem(self) -> Problem | None:
        """The problem that it was trained on. A file holds only a PEtab problem."""
        if self.source is not None or self.design.bundle is None:
            return self.source
        from posterity.petab import unbundle

        return unbundle(self.design.bundle)

    @property
    def can_correct(self) -> bool:
        """Whether there is a likelihood for new datasets too, as with a PEtab problem."""
        problem = self.problem
        return problem is not None and problem.observing(problem.observed).has_likelihood

    def as_data(self, x: Any) -> Floats:
        """Datasets as an array. Any labels are matched to those of the problem's observation."""
        return as_data(x, "x", self.design.axes, self.design.names)

    def posterior(
        self, x: ArrayLike, seed: int = 0, correct: bool = False, *, covariates: Any = None
    ) -> Posterior:
        """The posterior for one dataset, with its verdict.

        With `correct`, the problem's likelihood makes it the exact posterior; see
        `posterity.checks.importance_correct`.
        """
        batch, tables, _ = self._datasets(x, covariates)
        if len(batch) > 1:
            raise InputError(f"x holds {len(batch)} datasets; a posterior is for one")
        (posterior,) = self.posteriors(batch, seed, covariates=tables)
        if correct:
            return self.corrected(posterior, seed)
        return with_notes(posterior, posterior.sample(DRAWS, seed))

    def posteriors(self, x: ArrayLike, seed: int = 0, *, covariates: Any = None) -> list[Posterior]:
        """A posterior for each of several datasets. They are judged together, which is quicker."""
        batch, tables, _ = self._datasets(x, covariates, many=True)
        summaries = self._summaries(batch, tables)
        fits = self.method.posteriors(
            self.model, self.training_set, self.prior, _with_values(summaries), seed
        )
        if self.trials is not None:
            pairs = zip(fits, summaries, strict=True)
            fits = [self.trials.checked(*pair, self.model, self.prior, seed) for pair in pairs]
        problems: Sequence[Problem | None] = [None] * len(batch)
        if tables is not None and self.source is not None:
            problems = list(map(self.source.observing, batch, tables))
        findings = [self._all_findings(fit) for fit in fits]
        answers = [fit.distribution for fit in fits]
        verdicts = self.validation.judge(summaries, findings, self.conditional, seed, answers)
        return [
            Posterior(
                fit.distribution,
                self.names,
                self.prior,
                observed,
                verdict,
                self.method.name,
                fit.log_evidence,
                fit.log_evidence_error,
                {**self.run, "seed": seed},
                None if self.source is None else (problem or self.source).simulate,
                dataclasses.replace(fit, findings=tuple(own)).scope,
                fit.chains,
                problem,
            )
            for fit, own, observed, verdict, problem in zip(
                fits, findings, batch, verdicts, problems, strict=True
            )
        ]

    def corrected(
        self, posterior: Posterior, seed: Seed = 0, workers: int | None = None
    ) -> Posterior:
        """One of this estimator's posteriors, made exact by the likelihood."""
        assert posterior.observed is not None
        problem: Any = posterior.problem
        if problem is None and self.problem is not None and self.problem.covariates is None:
            problem = self.problem.observing(posterior.observed)
        if problem is None or not problem.has_likelihood:
            raise InputError(
                "the correction needs a likelihood for these data. A PEtab problem has one; give "
                "another a log_density, and a loaded estimator that problem by with_problem; or "
                "call posterity.checks.importance_correct with a Problem of these data"
            )
        return importance_correct(posterior, problem, seed=seed, workers=workers)

    def sample(self, x: ArrayLike, n: int, seed: Seed = 0, *, covariates: Any = None) -> Floats:
        """(m, n, d) draws for m datasets, or (n, d) for one without a leading axis."""
        batch, tables, is_single = self._datasets(x, covariates)
        summaries, n, rng = self._summaries(batch, tables), as_count(n, "n"), generator(seed)
        if self.conditional is not None:
            theta = self.conditional.sample(summaries, n, seed=rng)
        else:
            fits = (
                self.method.condition(self.model, each, int(rng.integers(2**32)))
                for each in _with_values(summaries)
            )
            theta = np.stack([fit.distribution.sample(n, seed=rng) for fit in fits])
        return theta[0] if is_single else theta

    def log_prob(self, theta: ArrayLike, x: ArrayLike, *, covariates: Any = None) -> Floats:
        """ln q(θ | x) in the user's units, for paired rows or for many θ and one dataset."""
        theta = paired_parameters(theta, x, self.names)
        batch, tables, _ = self._datasets(x, covariates)
        if self.conditional is not None:
            return self.conditional.log_prob(theta, self._summaries(batch, tables))
        if len(batch) > 1:
            raise UnsupportedError(f"{self.method.name} gives a density for one dataset at a time")
        return self.posterior(x, covariates=covariates).log_prob(theta)

    def read(self, path: str | Path) -> dict[str, Floats]:
        """The named datasets in a measurement table, or in a file with a row for each."""
        design, problem = self.design, self.problem
        if self.trials is not None and self.trials.covariates is not None:
            return self.trials.read(Path(path), design)
        # A Python problem may have lost the labels that the design still knows.
        if problem is not None and (design.bundle or not (design.names or design.axes)):
            return problem.read_observations(Path(path))
        return read_observations(
            Path(path), design.shape, design.names, design.replicates, design.axes
        )

    def save(self, path: str | Path) -> None:
        """Write a file for `posterity.load_estimator` and `posterity apply`."""
        archive.save(path, "estimator", self)

    def with_problem(self, problem: Problem) -> "Trained":
        """A loaded estimator with its problem at hand again, for predictive draws.

        The problem may have other observed values. Another prior, summary or design is refused.
        """
        known = self.design, self.prior, self.validation.cases
        change = self.trials and self.trials.difference(problem)
        if problem is not self.source and (change := change or problem_difference(*known, problem)):
            raise InputError(f"the estimator was trained for another problem: {change}")
        return dataclasses.replace(self, source=problem)

    def _datasets(
        self, x: Any, covariates: Any, many: bool = False
    ) -> tuple[Floats, Floats | None, bool]:
        """x with a leading axis of datasets, their covariates, and whether x came without it."""
        trials = self.trials or TrainedTrials(None, None, (), None)
        x, covariates = trials.separated(x, covariates, self.design)
        batch, is_single = self.design.datasets(x, many)
        return batch, trials.tables(covariates, x, batch), is_single

    def _summaries(self, batch: Floats, tables: Floats | None) -> Floats:
        x = self.design.summaries(batch)
        return x if self.trials is None else self.trials.joined(x, tables, self.method.single)

    def _all_findings(self, fit: Fit) -> Sequence[Finding]:
        """Those of the model are the fit's too, and are given once."""
        findings = [*fit.findings, *self.findings, *[_ON_TRUST] * self.design.trusts_summary]
        return list({str(each): each for each in findings}.values())


def _with_values(x: Floats) -> Floats:
    if failed_rows(x).any():
        raise InputError("every value of the dataset is missing")
    return x
