"""Sparse LDU factorisation with diagonal pivots, in a fixed order, so that it has no branches.

The order is Markowitz's (1957): each next pivot has the least (r − 1)(c − 1), for the r entries of
its row and the c of its column in what is left of the matrix.

A small solve takes as long as its longest chain of operations that wait for each other. So L and U
both have unit diagonals, and each sum takes its latest term last.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from posterity.formulas.expressions import Expr
from posterity.kinetics import limits

Entry = tuple[int, int]
_MOST_COMPILED_TERMS = 32_000


class Step(NamedTuple):
    """target ← (target − Σ a·b)·scale. A scale of -1 is none; the target itself means 1/(…)."""

    target: int
    scale: int
    terms: Sequence[int]  # a, b, a, b, …


class Elimination:
    """The factors of an n by n matrix, whose `entries` include the diagonal and the fill."""

    def __init__(self, n: int, nonzero: Iterable[Entry]) -> None:
        self._rows: list[set[int]] = [set() for _ in range(n)]
        self._columns: list[set[int]] = [set() for _ in range(n)]
        for i, j in nonzero:
            if i != j:
                self._rows[i].add(j)
                self._columns[j].add(i)
        self._order = self._markowitz_order()
        rank = {pivot: position for position, pivot in enumerate(self._order)}
        self._upper = [sorted(row, key=rank.__getitem__) for row in self._rows]
        self._lower: list[list[int]] = [[] for _ in range(n)]
        for pivot in self._order:
            for i in self._columns[pivot]:
                self._lower[i].append(pivot)
        self.entries = [(i, j) for i in self._order for j in (*self._lower[i], i, *self._upper[i])]

    def _markowitz_order(self) -> list[int]:
        """Take the pivot that costs least, each time. Leaves the pattern of the factors behind."""
        rows, columns = self._rows, self._columns

        def cost(pivot: int) -> tuple[int, int]:
            return len(rows[pivot]) * len(columns[pivot]), pivot

        queue = sorted(map(cost, range(len(rows))))
        order: dict[int, None] = {}
        work = 0
        while queue:
            price, pivot = heapq.heappop(queue)
            if pivot in order or price != cost(pivot)[0]:
                continue
            order[pivot] = None
            work += price
            limits.require_at_most(work, limits.ELIMINATION_TERMS, "terms in its factorisation")
            for lines, crossing in ((rows, columns), (columns, rows)):
                for i in crossing[pivot]:
                    lines[i] |= lines[pivot]
                    lines[i] -= {i, pivot}
            for touched in rows[pivot] | columns[pivot]:
                heapq.heappush(queue, cost(touched))
        return list(order)

    def factor_steps(self, slots: Mapping[Entry, int]) -> list[Step]:
        """Turn the matrix into its factors in place, with inverse pivots on the diagonal."""
        steps = []
        for i in self._order:
            terms: dict[int, list[int]] = defaultdict(list)
            for k in self._lower[i]:
                steps += [Step(slots[i, k], -1, terms[k])] if terms[k] else []
                for j in self._upper[k]:
                    terms[j] += slots[i, k], slots[k, j]
            steps += [Step(slots[i, j], slots[i, i], terms[j]) for j in (i, *self._upper[i])]
            steps += [Step(slots[i, k], slots[k, k], []) for k in self._lower[i]]
        return steps

    def solve_steps(
        self, slots: Mapping[Entry, int], vector: Sequence[int], *, transposed: bool = False
    ) -> list[Step]:
        """Turn a right-hand side into the solution in place."""
        rank = {pivot: position for position, pivot in enumerate(self._order)}
        before: list[dict[int, int]] = [{} for _ in vector]
        after: list[dict[int, int]] = [{} for _ in vector]
        for entry in self.entries:
            i, j = entry[::-1] if transposed else entry
            if i != j:
                (before if rank[j] < rank[i] else after)[i][j] = slots[entry]
        ready = [0] * len(vector)

        def substitute(i: int, factors: Mapping[int, int]) -> Step:
            columns = sorted(factors, key=ready.__getitem__)
            for j in columns:
                ready[i] = max(ready[i], ready[j]) + 1
            return Step(vector[i], -1, [slot for j in columns for slot in (factors[j], vector[j])])

        steps = [substitute(i, before[i]) for i in self._order if before[i]]
        for i in reversed(self._order):
            steps.append(Step(vector[i], slots[i, i], []))
            steps += [substitute(i, after[i])] if after[i] else []
        return steps


def compiled_or_tabled(
    steps: Sequence[Step], contents: Mapping[int, Expr]
) -> tuple[Mapping[int, Expr], np.ndarray]:
    """The slots' formulas after the steps; or, if those are too many, before them and a table."""
    if sum(len(step.terms) for step in steps) > 2 * _MOST_COMPILED_TERMS:
        return contents, as_table(steps)
    return written_out(steps, contents), as_table([])


def as_table(steps: Iterable[Step]) -> np.ndarray:
    """The steps as numbers for a loop: target, scale, the count of terms, and their slots."""
    words: list[int] = []
    for target, scale, terms in steps:
        words += (target, scale, len(terms) // 2, *terms)
    return np.array(words, np.int32)


def written_out(steps: Iterable[Step], contents: Mapping[int, Expr]) -> dict[int, Expr]:
    """The formula in each slot after the steps, given those before them."""
    values = dict(contents)
    for target, scale, terms in steps:
        value = values[target]
        for a, b in zip(terms[::2], terms[1::2], strict=True):
            value = value - values[a] * values[b]
        values[target] = (
            value if scale < 0 else 1 / value if scale == target else value * values[scale]
        )
    return values
