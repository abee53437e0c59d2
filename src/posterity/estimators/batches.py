"""Shuffled minibatches from a table or a stream of rows, stacked into runs of steps."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

Rows: TypeAlias = dict[str, Any]
"""Arrays with one row for each case. The entry "weight", if present, weights the cases."""

RUN = 20
"""Steps in one call of the compiled loop, which spreads the cost of the call."""


def row_count(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def key_bits(rng: np.random.Generator) -> np.ndarray:
    """The data of a JAX key. Making the key itself outside a compiled function would compile."""
    return rng.integers(2**32, size=2, dtype=np.uint32)


def taken(rows: Rows, index: np.ndarray) -> Rows:
    """The rows at `index` in single precision, with weights."""
    chosen = {name: values[index] for name, values in rows.items()}
    chosen.setdefault("weight", np.ones(index.shape))
    return {
        name: values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values
        for name, values in chosen.items()
    }


def epochs(rows: Rows, batch: int, rng: np.random.Generator) -> Iterator[tuple[Rows, int]]:
    """Runs of batches and their numbers of steps, for as long as they are asked for."""
    count, size = row_count(rows), RUN * batch
    order = np.empty(0, np.intp)
    while True:
        while len(order) < size:
            order = np.concatenate([order, rng.permutation(count)])
        yield taken(rows, order[:size].reshape(RUN, batch)), RUN
        order = order[size:]


def one_pass(
    blocks: Iterable[Rows], batch: int, rng: np.random.Generator
) -> Iterator[tuple[Rows, int]]:
    """As `epochs`, with each row used once. The last run is filled up with repeats."""
    size, waiting = RUN * batch, []
    for block in blocks:
        waiting.append(block)
        if sum(map(row_count, waiting)) < size:
            continue
        rows = _joined(waiting)
        count = row_count(rows)
        *full, left = np.split(rng.permutation(count), range(size, count + 1, size))
        waiting = [{name: values[left] for name, values in rows.items()}]
        for index in full:
            yield taken(rows, index.reshape(RUN, batch)), RUN
    if left_over := sum(map(row_count, waiting)):
        index = np.resize(rng.permutation(left_over), (RUN, batch))
        yield taken(_joined(waiting), index), math.ceil(left_over / batch)


def _joined(blocks: list[Rows]) -> Rows:
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
