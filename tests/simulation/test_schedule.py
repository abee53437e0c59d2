"""How a request is cut into chunks, on workers whose clocks are made up."""

from collections import deque

import numpy as np
import pytest

from posterity.simulation.jobs.chunks import Chunk, Grid, Outcome
from posterity.simulation.workers.scheduling import Pace, WorkQueue


def played(rows, row_seconds, n_workers, pace):
    """The chunks' sizes, and when each worker is done."""
    request = Chunk((0, 0), Grid(), 0, np.zeros((rows, 1)))
    work = WorkQueue(request, deque([(0, rows)]), pace, lambda outcome: None, n_workers=n_workers)
    clocks, running, sizes = np.zeros(n_workers), {}, []
    while True:
        lane = int(clocks.argmin())
        if lane in running:
            work.finish(running[lane])
        if (chunk := work.take()) is None:
            return sizes, clocks
        sizes.append(len(chunk.theta))
        running[lane] = Outcome(chunk.start, chunk.theta, seconds=sizes[-1] * row_seconds)
        clocks[lane] += running[lane].seconds


@pytest.mark.parametrize("n_workers", [2, 5])
@pytest.mark.parametrize("row_seconds", [3e-6, 5e-5, 2e-3])
@pytest.mark.parametrize("rows", [200, 1000, 3333, 10_000, 60_000])
def test_threads_of_compiled_code_finish_together_on_large_chunks(rows, row_seconds, n_workers):
    pace = Pace(2, compiled=True)
    for _ in range(2):  # Before and after the pace is known.
        sizes, clocks = played(rows, row_seconds, n_workers, pace)
        assert sum(sizes) == rows
        assert clocks.mean() / clocks.max() > 0.98
        assert min(sizes) >= min(rows // n_workers, 120)


def test_a_slow_simulator_is_given_one_row_at_a_time():
    sizes, _ = played(50, 3.0, 4, Pace(2))
    assert sizes == [1] * 50
