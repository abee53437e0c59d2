"""The user's `log_density` of one row, as the likelihood of a population and of each group."""

import contextlib
import dataclasses
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats, failed_rows
from posterity.errors import InputError
from posterity.simulation.density import DatasetLikelihood
from posterity.simulation.groups import Groups

_Given = list[tuple[NDArray[np.intp], list[Floats]]]
_CONFIRMED = 4
"""So many terms of each call along a last axis must equal those of single calls."""


@dataclass(frozen=True, eq=False)
class PopulationLikelihood:
    """A batched log likelihood of θ. It also gives each group's term, and each row's."""

    density: DatasetLikelihood
    groups: Groups
    columns: NDArray[np.intp]
    """Of θ, for each group."""

    def __call__(self, theta: Floats) -> Floats:
        return self.by_group(theta).sum(axis=1)

    def by_group(self, theta: Floats) -> Floats:
        if (terms := self._at_once(theta)) is not None:
            return self.groups.totals(terms)
        given = self._given()
        return np.array([[own.sum() for own in self._terms(row, given, True)] for row in theta])

    def by_row(self, theta: Floats) -> Floats:
        if (terms := self._at_once(theta)) is not None:
            return terms
        terms, given = np.zeros((len(theta), len(self.groups.index))), self._given()
        for found, row in zip(terms, theta, strict=True):
            for (rows, _), own in zip(given, self._terms(row, given, False), strict=True):
                found[rows] = own
        return terms

    def _at_once(self, theta: Floats) -> Floats | None:
        """Each row's term. An unbatched function is tried with θ along a last axis too."""
        columns, density = self.columns[self.groups.index], self.density
        batched = dataclasses.replace(density, batched=True, pointwise=True, columns=columns)
        if density.batched:
            return batched(theta)

        def in_last_axis(values: Floats, *given: Floats) -> Floats:
            terms = density.together(values.T, [*given])
            for k in np.linspace(0, len(values) - 1, _CONFIRMED, dtype=int):
                single = density.row_by_row(values[k], [each[k, None] for each in given])
                if len(terms) != len(values) or not np.allclose(terms[k], single, 1e-9, 1e-9, True):
                    raise ValueError
            return terms

        with contextlib.suppress(Exception):  # Row by row, a true fault raises again.
            return dataclasses.replace(batched, log_density=in_last_axis)(theta)
        return None

    def _given(self) -> _Given:
        """Each group's rows that were observed, with their data and any covariates."""
        density, is_missing = self.density, failed_rows(self.density.rows)
        arrays = [each for each in (density.rows, density.covariates) if each is not None]
        present = (rows[~is_missing[rows]] for rows in self.groups.rows)
        return [(rows, [each[rows] for each in arrays]) for rows in present]

    def _terms(self, theta: Floats, given: _Given, summed: bool) -> list[Floats]:
        """Of each group's rows. An error costs only its own group, unless all of them raise one.

        If they are to be `summed`, and one call for all the rows is right for the largest group, it
        serves the others too.
        """
        density, values = self.density, theta[self.columns]
        terms, errors, is_joined = [], [], False
        largest = int(np.argmax([len(rows) for rows, _ in given]))
        with contextlib.suppress(Exception):
            if summed and len(given[largest][0]) > 2:
                is_joined = density.joined(values[largest], given[largest][1]) is not None
        for own, (rows, arrays) in zip(values, given, strict=True):
            try:
                function = density.together if is_joined else density.row_by_row
                terms.append(function(own, arrays) if len(rows) else np.zeros(0))
            except InputError:
                raise
            except Exception as error:
                terms.append(np.full(len(rows), -np.inf))
                errors.append(error)
        if len(errors) == sum(len(rows) > 0 for rows, _ in given):
            raise errors[0]
        return terms
