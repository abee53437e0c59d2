"""Calls the user's simulator or likelihood for the rows of a chunk, wherever that chunk is."""

import errno
import functools
import traceback
from collections.abc import Callable, MutableSequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.arrays import Floats, parameter_values
from posterity.errors import InputError
from posterity.labels import Axes
from posterity.simulation.inspection import object_graph
from posterity.simulation.jobs.chunks import Chunk, Outcome
from posterity.simulation.jobs.ragged import Lengths, RaggedError
from posterity.simulation.jobs.shapes import Expected
from posterity.simulation.jobs.streams import OtherGenerators, Streams

INFINITE = "returned an infinite value"
_MANY_CALLS = 64
"""In a chunk of so many calls, comparing the generators' states is quicker than seeding them."""
_LONGEST_REASON = 300


@dataclass(eq=False)
class Job:
    """A user's function, and all that a worker must know to call it."""

    function: Callable[..., Any]
    shape: tuple[int, ...]
    batched: bool
    compiled: bool
    is_simulator: bool = True
    whole_set: int = 0
    summary: Callable[[Floats], Any] | None = None
    summary_shape: tuple[int, ...] = ()
    parameters: tuple[str, ...] = ()
    axes: Axes = ()
    data_names: tuple[str, ...] | None = None
    summary_axes: Axes = ()
    label: str = "log_likelihood"
    """What messages call a function that is no simulator."""
    cost: float = 1.0
    """Of one row, in likelihoods."""
    pads_sets: bool = False
    """Whether `shape` is a whole set of replicates, of which a single row may be returned."""
    may_vary: bool = False
    """Whether the problem has a summary, so that simulations may differ in length."""

    @property
    def name(self) -> str:
        return "the simulator" if self.is_simulator else self.label

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.shape if self.summary is None else self.summary_shape

    def run(self, chunk: Chunk, status: MutableSequence[int] | None = None) -> Outcome:
        """The outcome of a chunk. `status` always holds the rows of the call in progress."""
        status = [0, 0] if status is None else status
        if self.compiled or not self.is_simulator:
            return _Calls(self, chunk, status).run()
        return self._seeding.run(self, chunk, status)

    @functools.cached_property
    def expected(self) -> Expected:
        if self.pads_sets:
            return Expected(self.shape[1:], self.axes, self.data_names, self.shape[0], pads=True)
        return Expected(self.shape, self.axes, self.data_names, self.whole_set)

    @functools.cached_property
    def expected_summary(self) -> Expected:
        return Expected(self.summary_shape, self.summary_axes)

    @functools.cached_property
    def lengths(self) -> Lengths:
        return Lengths(self.shape)

    @functools.cached_property
    def _seeding(self) -> "_Seeding":
        leaves = object_graph.leaves(self.function, self.summary)
        own = [leaf for leaf in leaves if isinstance(leaf, object_graph.GENERATORS)]
        return _Seeding(OtherGenerators(own))


@dataclass
class _Seeding:
    """Seeds the global generators and the simulator's own, if it turns out to draw from them.

    Seeding takes longer than a fast simulator. A chunk that drew from one unseeded is run again.
    """

    others: OtherGenerators
    needed: bool | None = None

    def run(self, job: Job, chunk: Chunk, status: MutableSequence[int]) -> Outcome:
        with self.others.restored() as states:
            if self.needed is False and len(chunk.theta) >= _MANY_CALLS * chunk.grid.size:
                outcome = _Calls(job, chunk, status).run()
                if not self.others.have_moved(states):
                    return outcome
                self.needed = True
            outcome = _Calls(job, chunk, status, self.others).run()
            if not self.needed:
                states = self.others.states()
                self.others.seed(chunk.key, status[0], status[1])
                self.needed = self.others.have_moved(states)
            return outcome


class _Calls:
    """The calls for one chunk."""

    def __init__(
        self,
        job: Job,
        chunk: Chunk,
        status: MutableSequence[int],
        others: OtherGenerators | None = None,
    ) -> None:
        self.job, self.chunk, self.status, self.others = job, chunk, status, others
        self.streams = Streams(chunk.key) if job.is_simulator else None
        self.outcome = Outcome(chunk.start, np.full((len(chunk.theta), *job.value_shape), np.nan))

    def run(self) -> Outcome:
        chunk, values = self.chunk, self.outcome.values
        if not self.job.batched:
            self._one_by_one()
        elif self.job.compiled and not self.job.is_simulator:
            self._batch(chunk.start, chunk.stop)
        else:
            start = chunk.start
            while start < chunk.stop:
                stop = min(chunk.grid.after(start), chunk.stop)
                self._batch(start, stop)
                start = stop
        infinite = np.isinf(values) if self.job.is_simulator else values == np.inf
        if infinite.any():
            rows = np.flatnonzero(infinite.reshape(len(values), -1).any(axis=1))
            values[rows] = np.nan
            self.outcome.reasons |= dict.fromkeys((rows + chunk.start).tolist(), INFINITE)
        self.outcome.axes = self.job.expected.order.axes
        return self.outcome

    def _one_by_one(self) -> None:
        values, first = self.outcome.values, self.chunk.start
        for row, theta in enumerate(self.chunk.theta.copy(), first):
            try:
                value = self._call(theta, row, row + 1)
            except InputError as error:
                raise self._located(error, row) from None
            if value is not None:
                values[row - first] = value

    def _batch(self, start: int, stop: int) -> None:
        """A batch that fails as a whole is halved, until only the rows at fault are left."""
        rows = slice(start - self.chunk.start, stop - self.chunk.start)
        try:
            value = self._call(self.chunk.theta[rows].copy(), start, stop)
        except InputError as error:
            if self.job.compiled:
                raise
            raise self._located(error, self._row_at_fault(start, stop)) from None
        if value is not None:
            self.outcome.values[rows] = value
        elif stop - start > 1:
            self._batch(start, (start + stop) // 2)
            self._batch((start + stop) // 2, stop)

    def _row_at_fault(self, start: int, stop: int) -> int | None:
        """A row of a batch that gives a bad return on its own, found by halving."""
        while stop - start > 1:
            middle = (start + stop) // 2
            if self._is_bad(start, middle):
                stop = middle
            elif self._is_bad(middle, stop):
                start = middle
            else:
                return None
        return start

    def _is_bad(self, start: int, stop: int) -> bool:
        try:
            self._call(self.chunk.part(start, stop).theta.copy(), start, stop)
        except InputError:
            return True
        return False

    def _located(self, error: InputError, row: int | None) -> InputError:
        """A wrong shape is an error. Counted as a failure, it would silently cut the posterior."""
        if row is None or not self.job.parameters or isinstance(error, RaggedError):
            return error
        values = parameter_values(self.job.parameters, self.chunk.theta[row - self.chunk.start])
        return InputError(
            f"{error}. This was at {values}; if the model fails there, return "
            f"{'NaN for that row' if self.job.batched else 'None'}"
        )

    def _call(self, theta: Floats, start: int, stop: int) -> Any:
        """The value of one call, or None if it failed."""
        job, fatal = self.job, self.chunk.fatal
        self.status[0] = start
        self.status[1] = stop
        if self.others is not None:
            self.others.seed(self.chunk.key, start, stop)
        if fatal and (start, stop) in fatal:
            return self._fail(start, stop, fatal[start, stop])
        try:
            if self.streams is None:
                value = job.function(theta)
            elif (given := self.chunk.covariates) is None:
                value = job.function(theta, self.streams.at(start, stop))
            else:
                first = start - self.chunk.start
                given = given[first : first + stop - start] if job.batched else given[first]
                value = job.function(theta, self.streams.at(start, stop), given.copy())
        except (Exception, SystemExit) as error:
            return self._raised(start, stop, error)
        if job.batched or type(value) is not np.ndarray or not _fits(value, job.shape):
            if value is None:
                return self._fail(start, stop, "returned None")
            rows = stop - start if job.batched else None
            try:
                value = job.expected.conform(value, job.name, rows)
            except InputError:
                if not job.may_vary or not job.lengths.admit(value, rows):
                    raise
                return self._of_another_length(value, start, stop)
        if job.summary is None:
            return value
        job.lengths.note(job.shape[0])
        return self._summarised(job.summary, value, start, stop)

    def _of_another_length(self, value: Any, start: int, stop: int) -> Any:
        job = self.job
        if job.summary is None:
            raise RaggedError(
                "the simulations differ in length from the observation, so no array holds them; "
                "call the simulator itself for the datasets before their summary"
            )
        axes = job.axes[1:]
        each = [job.lengths.as_array(one, axes) for one in (value if job.batched else [value])]
        try:
            x = job.summary(each if job.batched else each[0])  # type: ignore[arg-type]
        except Exception as error:
            return self._raised(start, stop, error)
        return job.expected_summary.conform(x, "the summary", len(each) if job.batched else None)

    def _summarised(self, summary: Callable[..., Any], data: Any, start: int, stop: int) -> Any:
        job = self.job
        data = np.asarray(data, dtype=np.float64)
        succeeded = ~np.isnan(data).reshape(stop - start, -1).all(axis=1)
        if not succeeded.any():
            return np.nan
        try:
            x = summary(data[succeeded] if job.batched else data)
        except Exception as error:
            return self._raised(start, stop, error)
        if not job.batched:
            is_plain = type(x) is np.ndarray and _fits(x, job.summary_shape)
            return x if is_plain else job.expected_summary.conform(x, "the summary")
        values = np.full((stop - start, *job.summary_shape), np.nan)
        values[succeeded] = job.expected_summary.conform(x, "the summary", int(succeeded.sum()))
        return values

    def _raised(self, start: int, stop: int, error: BaseException) -> None:
        # Neither a full disk nor a fault in compiled code says anything about θ.
        disk_is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        if disk_is_full or self.job.compiled:
            raise error
        if not self.outcome.traceback:
            users_frames = error.__traceback__.tb_next if error.__traceback__ else None
            lines = traceback.format_exception(type(error), error, users_frames)
            self.outcome.traceback = "".join(lines)
        message = " ".join(f"raised {type(error).__name__}: {error}".split())
        self._fail(start, stop, message.removesuffix(":")[:_LONGEST_REASON])

    def _fail(self, start: int, stop: int, reason: str) -> None:
        if stop - start == 1:
            self.outcome.reasons[start] = reason


def _fits(value: np.ndarray, shape: tuple[int, ...]) -> bool:
    return value.shape == shape and value.dtype.kind in "fiu"
