"""Many chains of constrained searches, advanced together so that they fill the solver's lanes.

A chain is a generator. It yields a `Trial`, is sent the search once that is over, and goes on. No
chain waits for another.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.global_search import one_blas_thread
from posterity.samplers.trust_region import Objective, Searches

_WIDTH, _NARROWEST = 64, 8
_MATRIX_VALUES = 2**22
"""Fewer searches advance together where their matrices would hold more."""


@dataclass(frozen=True, eq=False)
class Trial:
    """A search from the best of `starts`, with one `column` held."""

    starts: Floats
    column: int
    is_over: Callable[[Floats, int], bool]
    """Of its latest values and its number of steps. Convergence ends it too."""
    parent: Searches | None = None
    """A search nearby, whose curvature it starts with."""


Chain: TypeAlias = Generator[Trial, Searches | None, None]
"""It is sent None if the objective fails at all the starts."""


def run_chains(objective: Objective, chains: Iterable[Chain], tolerance: float) -> Iterator[None]:
    """Run them to their ends, yielding after each step."""
    waiting, d = iter(chains), len(objective.box)
    width = int(np.clip(_MATRIX_VALUES // d**2, _NARROWEST, _WIDTH))
    searches = Searches.at(np.empty((0, d)), np.empty(0), np.empty(0, int))
    running: list[tuple[Chain, Trial]] = []
    answered: list[tuple[Chain, Searches | None]] = []
    while True:
        with one_blas_thread():
            asked = [pair for chain, found in answered for pair in _next_trial(chain, found)]
            while len(running) + len(asked) < width and (chain := next(waiting, None)):
                asked += _next_trial(chain, None)
            if not running and not asked:
                return
            started = list(zip(asked, _started(objective, asked), strict=True))
            answered = [(chain, None) for (chain, _), search in started if search is None]
            running += [pair for pair, search in started if search is not None]
            searches = searches.joined(*(search for _, search in started if search is not None))
            if running:
                held = np.equal.outer([trial.column for _, trial in running], np.arange(d))
                searches = searches.advanced(objective, tolerance, held)
        is_over = searches.converged.copy()
        for row, (chain, trial) in enumerate(running):
            is_over[row] |= trial.is_over(searches.history[row], searches.steps[row])
            if is_over[row]:
                answered.append((chain, searches.take([row])))
        running = [pair for pair, over in zip(running, is_over, strict=True) if not over]
        searches = searches.take(~is_over)
        yield


def _next_trial(chain: Chain, found: Searches | None) -> list[tuple[Chain, Trial]]:
    try:
        return [(chain, chain.send(found))]
    except StopIteration:
        return []


def _started(objective: Objective, asked: list[tuple[Chain, Trial]]) -> Iterator[Searches | None]:
    if not asked:
        return
    trials = [trial for _, trial in asked]
    edges = np.cumsum([len(trial.starts) for trial in trials])[:-1]
    values = np.split(objective(np.concatenate([trial.starts for trial in trials])), edges)
    for trial, found in zip(trials, values, strict=True):
        best = [found.argmin()]
        if found[best] == np.inf:
            yield None
        elif trial.parent is None:
            yield Searches.at(trial.starts[best], found[best], np.zeros(1, int))
        else:
            yield trial.parent.moved(trial.starts[best], found[best])
