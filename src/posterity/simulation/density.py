"""The user's `log_density`, ln p(x | θ) of one simulation, as the likelihood of any dataset."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.arrays import Floats, as_data, failed_rows
from posterity.errors import InputError

_MOST_ROWS, _MOST_VALUES = 2**15, 2**22
"""For one batched call, unless the user states a `batch_size`."""
_WORTH_JOINING = 12
"""With more replicates than this, a function of one is tried on all of them at once."""


def rows_per_call(batch_size: int | None, shape: tuple[int, ...]) -> int:
    return batch_size or max(min(_MOST_ROWS, _MOST_VALUES // math.prod(shape)), 1)


@dataclass(frozen=True, eq=False)
class DatasetLikelihood:
    """A function of θ, called as `log_likelihood` is. Replicates that are missing count as 0."""

    log_density: Callable[..., Any]
    rows: Floats
    """The replicates, or the one dataset, along the first axis."""
    covariates: Floats | None
    batched: bool
    most_rows: int
    pointwise: bool = False
    """Whether to give each row's term, and not their sum."""
    columns: np.ndarray | None = None
    """If batched, those of θ that each row sees, unless it sees all."""

    def __call__(self, theta: Floats) -> Floats:
        present = ~failed_rows(self.rows)
        given = [each[present] for each in (self.rows, self.covariates) if each is not None]
        columns = None if self.columns is None else self.columns[present]
        terms = self._batch(theta, given, columns) if self.batched else self._one(theta, given)
        if not self.pointwise:
            return terms.sum(axis=-1)
        every = np.zeros((*terms.shape[:-1], len(present)))
        every[..., present] = terms
        return every

    def _batch(self, theta: Floats, given: list[Floats], columns: np.ndarray | None) -> Floats:
        count = len(given[0])
        terms = np.empty(len(theta) * count)
        for start in range(0, len(terms), self.most_rows):
            stop = min(start + self.most_rows, len(terms))
            which, row = np.divmod(np.arange(start, stop), count)
            if columns is None:
                own = theta.take(which, 0)
            else:
                own = theta.take(which[:, None] * theta.shape[1] + columns.take(row, 0))
            arguments = (own, *(each.take(row, 0) for each in given))
            terms[start:stop] = self._values(arguments, stop - start)
        return terms.reshape(len(theta), count)

    def _one(self, theta: Floats, given: list[Floats]) -> Floats:
        for axis in (-1, 0) if len(given[0]) > _WORTH_JOINING else ():
            with contextlib.suppress(Exception):  # Row by row, a true fault raises again.
                if (terms := self.joined(theta, given, axis)) is not None:
                    return terms
        return self.row_by_row(theta, given)

    def row_by_row(self, theta: Floats, given: list[Floats]) -> Floats:
        rows = zip(*(each.copy() for each in given), strict=True)
        return np.concatenate([self._values((theta.copy(), *row), 1) for row in rows])

    def together(self, theta: Floats, given: list[Floats], axis: int = -1) -> Floats:
        moved = (np.moveaxis(each, 0, axis).copy() for each in given)
        return np.ravel(self.log_density(theta.copy(), *moved)).astype(np.float64)

    def joined(self, theta: Floats, given: list[Floats], axis: int = -1) -> Floats | None:
        """One call with the replicates along a last or a first axis, as most NumPy code accepts.

        It is believed only if, at this θ, it gives for three of them what single calls do.
        """
        together = functools.partial(self.together, theta, axis=axis)
        count, terms = len(given[0]), together(given)
        some = [0, count // 2, count - 1]
        single = self.row_by_row(theta, few := [each[some] for each in given])
        if len(terms) == count:
            return terms if _agree(terms[some].tolist(), single.tolist()) else None
        if len(terms) == 1 and not self.pointwise and np.isneginf(single).any():
            return np.array([-np.inf])
        if len(terms) > 1 or self.pointwise or not np.isfinite(single).all():
            return None
        # A sum over the replicates. A mean, a maximum or an early return would not add up so.
        halves = [[each[part] for each in given] for part in np.array_split(np.arange(count), 2)]
        found = (together(few).sum(), sum(together(half).sum() for half in halves))
        return terms if _agree(found, (single.sum(), terms[0])) else None

    def _values(self, arguments: tuple[Floats, ...], count: int) -> Floats:
        value = self.log_density(*arguments)
        if isinstance(value, float) and count == 1:
            return np.array([value])
        values = as_data(np.nan if value is None else value, "what log_density returns")
        if values.size != count:
            wanted = f"a value for each of its {count:,} rows" if self.batched else "one number"
            raise InputError(f"log_density returned shape {values.shape}, but must return {wanted}")
        return values.ravel()


def _agree(first: Iterable[float], second: Iterable[float]) -> bool:
    """Up to rounding. For so few values, `np.allclose` would take longer than the density."""
    return all(
        math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) or (math.isnan(a) and math.isnan(b))
        for a, b in zip(first, second, strict=True)
    )
