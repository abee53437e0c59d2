"""Rejection sampling in batches, with a bound on the number of proposals.

`propose(size)` makes that many proposals and returns the accepted ones. Each batch is sized to
supply what is still missing, so one or two usually do.
"""

from collections.abc import Callable, Iterator, Sized
from typing import TypeVar

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError

Rows = TypeVar("Rows", bound=Sized)

_LEAST_ACCEPTANCE = 1e-4
"""By default, the loop gives up at about half of this rate."""
_LARGEST_BATCH = 200_000
"""Bounds the memory."""


def accepted_batches(
    propose: Callable[[int], Rows],
    n: int,
    *,
    acceptance: float | None = None,
    most: int | None = None,
    largest: int = _LARGEST_BATCH,
) -> Iterator[Rows]:
    """Batches of at most `largest` proposals, until `n` are accepted or `most` have been made.

    Without a known rate of `acceptance`, that of the batches so far is used.
    """
    left = int(2 * (n + 100) / _LEAST_ACCEPTANCE) if most is None else most
    found = tried = 0
    while tried < left:
        rate = (found + 1) / (tried + 1) if acceptance is None else acceptance
        needed = 1.1 * (n - found) / max(rate, _LEAST_ACCEPTANCE) + 50
        batch = propose(size := int(min(needed, largest, left - tried)))
        found, tried = found + len(batch), tried + size
        yield batch
        if found >= n:
            return


def rejection_sample(
    propose: Callable[[int], Floats],
    n: int,
    refusal: str,
    *,
    acceptance: float | None = None,
    most: int | None = None,
) -> Floats:
    """Exactly `n` accepted rows, or an `InputError` with the message `refusal`."""
    rows = np.concatenate([*accepted_batches(propose, n, acceptance=acceptance, most=most)])
    if len(rows) < n:
        raise InputError(refusal)
    return rows[:n]
