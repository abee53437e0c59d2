"""What a trained estimator knows of its problem's trials, and holds each new subject against."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from posterity import checks
from posterity.archive import storable
from posterity.arrays import Floats, failed_rows, generator
from posterity.errors import InputError
from posterity.inference.design import DatasetDesign
from posterity.labels import axes_of
from posterity.priors import Prior
from posterity.results import Finding, Fit
from posterity.simulation import ProblemSpec
from posterity.simulation.covariates import paired_covariates, with_covariates
from posterity.simulation.data_files import read_observations
from posterity.tables.numeric import read_table

_FEW_LEVELS = 12
"""A covariate with no more values, which repeat, was learned at those alone."""
_MARGIN = 0.05
"""Of the range of any other covariate, beyond which it is an extrapolation."""
_DRAWS = 1000


@storable("trained.trials")
@dataclass(frozen=True, eq=False)
class TrainedTrials:
    covariates: Floats | None
    """Those of the problem, which the simulations took in turn."""
    covariate_names: tuple[str, ...] | None
    value_names: tuple[str, ...]
    error: checks.SummedError | None
    """Of a surrogate of single trials, if there was a simulator to measure it with."""

    @classmethod
    def of(cls, problem: ProblemSpec, error: checks.SummedError | None) -> "TrainedTrials":
        return cls(problem.covariates, problem.covariate_names, problem.value_names, error)

    def difference(self, problem: ProblemSpec) -> str | None:
        """How another problem's covariates differ in kind. Their values are free to."""
        count = 0 if self.covariates is None else self.covariates.shape[1]
        if count != problem.covariate_count:
            return f"a trial had {count} covariates, and has {problem.covariate_count}"
        then, now = self.covariate_names, problem.covariate_names
        return (
            f"the covariates were {then}, and are {now}" if then and now and then != now else None
        )

    def separated(self, x: Any, table: Any, design: DatasetDesign) -> tuple[Any, Any]:
        """The trials and their covariates, which may be further columns of x."""
        if self.covariates is None or table is not None:
            return x, table
        names, size = list(self.covariate_names or ()), int(np.prod(design.shape))
        if names and hasattr(x, "iloc") and set(names) <= set(getattr(x, "columns", ())):
            return x.drop(columns=names), x[names]
        is_plain = isinstance(x, np.ndarray) and not axes_of(x, "x") and x.ndim > 1
        if is_plain and x.shape[-1] == size + self.covariates.shape[1]:
            return x[..., :size].reshape(*x.shape[:-1], *design.shape), x[..., size:]
        raise InputError("this estimator was trained with covariates: pass covariates= for x")

    def tables(self, table: Any, x: Any, batch: Floats) -> Floats | None:
        """The covariates of each dataset, from one table for all or an array with one for each."""
        if self.covariates is None:
            if table is not None:
                raise InputError("covariates: this estimator was trained without any")
            return None
        is_many = isinstance(table, np.ndarray | list) and np.ndim(table) == 3
        if is_many and len(table) != len(batch):
            raise InputError(f"covariates has {len(table)} tables, and x {len(batch)} datasets")
        columns = self.covariate_names, self.covariates.shape[1]
        found = [
            paired_covariates(each, x, batch.shape[1], *columns)
            for each in (table if is_many else [table])
        ]
        return np.broadcast_to(found, (len(batch), *found[0].shape))

    def joined(self, summaries: Floats, tables: Floats | None, is_single: bool) -> Floats:
        """The datasets as methods see them. One that learned single trials takes any design."""
        if tables is None or self.covariates is None:
            return summaries
        x = np.array([with_covariates(*each) for each in zip(summaries, tables, strict=True)])
        if is_single:
            return x
        own, orders = np.lexsort(self.covariates.T), np.lexsort(tables.transpose(2, 0, 1))
        ordered = np.take_along_axis(tables, orders[..., None], axis=1)
        if tables.shape[1:] != self.covariates.shape or not np.allclose(
            ordered, self.covariates[own]
        ):
            raise InputError(
                "covariates: this method learned from whole sets with the problem's own "
                "covariates, and these differ. Train 'nle', which takes any"
            )
        return np.take_along_axis(x, orders[:, own.argsort(), None], axis=1)

    def read(self, path: Path, design: DatasetDesign) -> dict[str, Floats]:
        """The datasets of a file, each with its covariates as its last columns."""
        assert self.covariates is not None
        size, given = int(np.prod(design.shape)), self.covariate_names or ()
        names = design.names
        if path.suffix.lower() not in (".npy", ".npz") and (names or given):
            header = read_table(path, (*(names or ()), *given)).names or []
            if absent := [name for name in given if name not in header]:
                raise InputError(
                    f"{path}: the header has no column for the covariate {absent[0]!r}"
                )
            others = tuple(name for name in header if name not in (*(names or ()), *given))
            names = (*(names or others), *(given or others))
        width = size + self.covariates.shape[1]
        return read_observations(path, (width,), names if len(names or ()) == width else None, True)

    def checked(self, fit: Fit, x: Floats, model: Any, prior: Prior, seed: int) -> Fit:
        """A surrogate's posterior for the trials x, with the findings on those in particular."""
        if self.error is None:
            return fit
        rng, rows = generator(seed, "subject"), x[~failed_rows(x)]
        rows, draws = rows.reshape(len(rows), -1), fit.distribution.sample(_DRAWS, rng)
        given = 0 if self.covariates is None else self.covariates.shape[1]
        table = rows[:, rows.shape[1] - given :]
        centre = prior.to_real(draws).mean(axis=0)
        found = [self.error.prior_finding(prior.names, self._effective_trials(table), centre)]
        found += self._new_covariates(table) + checks.mode_doubts(draws, prior, len(rows))
        if hasattr(model, "simulated_sets"):
            sets = model.simulated_sets(draws[: checks.TRIAL_FIT.sets], rows, rng)
            found.append(checks.trial_fit_finding(sets, rows, self.value_names, given, "either"))
        return dataclasses.replace(fit, findings=(*found, *fit.findings))

    def _effective_trials(self, table: Floats) -> float:
        """As many of the problem's own design as have the same error: more, if theirs is uneven."""
        factor = 1.0
        for old, new in zip(
            () if self.covariates is None else self.covariates.T, table.T, strict=True
        ):
            cuts = np.unique(np.quantile(old, np.linspace(0.1, 0.9, 9), method="inverted_cdf"))
            cuts = cuts[cuts < old.max()]
            then, now = (
                np.bincount(np.searchsorted(cuts, each), minlength=len(cuts) + 1)
                for each in (old, new)
            )
            factor = max(factor, float(np.sum(now**2 / then)) * len(old) / len(new) ** 2)
        return factor * len(table)

    def _new_covariates(self, table: Floats) -> list[Finding]:
        """A doubt if a trial's covariates are such as no simulation had."""
        if self.covariates is None:
            return []
        from scipy.spatial import KDTree

        known, span = np.unique(self.covariates, axis=0), np.ptp(self.covariates, axis=0)
        # A column of a few levels has to match, so it is measured in far smaller units.
        levels = np.array([len(np.unique(column)) for column in known.T])
        has_levels = (levels <= _FEW_LEVELS) & (2 * levels <= len(self.covariates))
        unit = np.where(span > 0, span, np.abs(known[0]) + 1e-9) * np.where(
            has_levels | (span == 0), 1e-4, 1
        )
        tree = KDTree(known / unit)
        gaps = tree.query(known / unit, 2)[0][:, 1]
        reach = max(_MARGIN, 1.5 * gaps[gaps <= np.sqrt(len(unit))].max(initial=0))
        is_new = tree.query(table / unit)[0] > reach
        is_new |= (
            np.abs(table - known.min(axis=0) - span / 2) > span / 2 + 2 * _MARGIN * unit
        ).any(axis=1)
        if not is_new.any():
            return []
        names = self.value_names[-len(unit) :]
        example = ", ".join(map("{} = {:g}".format, names, table[is_new][0]))
        message = (
            f"{is_new.sum():,} of the trials have covariates unlike those that it was trained on, "
            f"such as {example}, so their likelihood is a guess."
        )
        advice = "Train on a problem whose covariates include such trials."
        return [Finding("covariates", "doubtful", message, advice)]
