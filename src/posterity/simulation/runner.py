"""Runs a problem's simulator and likelihood, seeded and counted."""

import copy
import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity.arrays import Floats, Seed, as_count, as_seconds, generator
from posterity.differences import Derivatives, central_differences, gauss_newton_differences
from posterity.simulation import shards
from posterity.simulation.covariates import in_turn, with_covariates
from posterity.simulation.executor import Executor, Placement
from posterity.simulation.failures import FailureLog
from posterity.simulation.inspection.object_graph import digest
from posterity.simulation.jobs.chunks import Chunk, Grid, Outcome
from posterity.simulation.jobs.job import Job
from posterity.simulation.jobs.streams import Key
from posterity.simulation.shards import Shards
from posterity.simulation.spec import ProblemSpec
from posterity.simulation.store.directories import LIKELIHOODS
from posterity.simulation.store.parquet import short_hash
from posterity.simulation.store.store import Entry, Store

if TYPE_CHECKING:
    from posterity.priors.coordinates import Coordinates

_CENTRAL_STEP, _FORWARD_STEP = 1e-5, 1e-6
"""Of finite differences, in `Coordinates`."""
_PRIOR_BLOCK = 4096
"""Prior draws come in blocks with a stream each. Stored simulations depend on their size."""
_POPULATIONS_IN_A_CALL = 16
_UNLIMITED = 2**62
_EXAMPLES = 100
_WORTH_STORING = 100
"""The nominal microseconds above which a compiled likelihood is stored."""


class Runner:
    """The one way in which methods and checks call the user's code.

    Random streams depend only on the seed, the `stream`, the number of the call and the index.
    With a `store`, what is there already is read rather than run, and still counts as spent.
    `given` pairs (θ, x) from the prior are served before any new ones. `prior_stops` are where an
    earlier run's requests of the prior ended. With `only_stored`, a request of which the store has
    nothing gives no rows.
    """

    def __init__(
        self,
        problem: ProblemSpec,
        *,
        seed: Seed = 0,
        limit: int | None = None,
        stream: str = "fit",
        workers: int | None = None,
        timeout: float | None = None,
        client: Any = None,
        store: Store | None = None,
        deadline: float | None = None,
        given: tuple[Floats, Floats] | None = None,
        stops_early: bool = True,
        isolate: bool = True,
        prior_stops: Sequence[int] = (),
        only_stored: bool = False,
    ) -> None:
        self.problem = problem
        self.limit = limit
        self.workers = None if workers is None else as_count(workers, "workers")
        self.deadline = deadline
        """The `time.monotonic()` after which `from_prior` returns what it has."""
        self.cut_short = False
        """Whether that has happened."""
        self.failures = FailureLog()
        """The simulations that failed, with their θ and reason."""
        self.prior_examples: Floats | None = None
        """The first few datasets that `from_prior` gave."""
        self.likelihood_failures = FailureLog()
        self.gradient_failures = FailureLog()
        self._derivatives: dict[tuple[bool, float], Executor | None] = {}
        self._derivatives_cost = 0.0
        self._placement = Placement(
            self.workers, as_seconds(timeout, "timeout"), client, isolate, watch=store is not None
        )
        self._stops_early, self._only_stored = stops_early, only_stored
        self._store = store
        # The store's directories and the random streams are named by this; both are format.
        self._label = f"{stream}-{'seed' if isinstance(seed, np.random.Generator) else seed}"
        self._given = given or (np.empty((0, problem.prior.dim)), np.empty((0, *problem.x_shape)))
        self._seed = int(generator(seed, stream).integers(2**63))
        self.calls = 0
        """The number of the last request at θ that a method chose."""
        self.requests: list[tuple[int, Floats, Floats | None]] | None = None
        """While it is a list, it gains each such request's number, θ and covariates."""
        self.prior_stops = list(prior_stops)
        self.prior_at_hand = len(self._given[0]) + max(prior_stops, default=0)
        """How many of the first pairs of `from_prior` need no simulation."""
        self._drawn = 0

    @property
    def spent(self) -> int:
        """Simulations so far."""
        return self.failures.calls

    @property
    def failed(self) -> int:
        return self.failures.failed

    @property
    def evaluations(self) -> int:
        """Likelihoods so far, with derivatives at their cost in likelihoods."""
        others = self.gradient_failures.calls + round(self._derivatives_cost)
        return self.likelihood_failures.calls + others

    @property
    def unused(self) -> int:
        """How many of the given pairs have not been served."""
        return len(self._given[0])

    @property
    def remaining(self) -> int:
        """How many more simulations the limit allows. Asking for more is a bug in the caller."""
        return _UNLIMITED if self.limit is None else self.limit - self.spent

    def from_prior(self, n: int) -> tuple[Floats, Floats]:
        """The next `n` pairs (θ, x) from the prior, or fewer if the deadline comes first.

        They are the same for every method, and a larger budget only adds to them.
        """
        self._check_budget(n)
        given = self._take_given(n)
        theta, x = self._simulate_prior(n - len(given[0])) if len(given[0]) < n else given
        if 0 < len(given[0]) < n:
            theta, x = np.concatenate([given[0], theta]), np.concatenate([given[1], x])
        if self.prior_examples is None:
            self.prior_examples = x[:_EXAMPLES].copy()
        return theta, x

    def prior_shards(self, n: int) -> Shards:
        """The pairs of `from_prior(n)`. Past 128 MiB they wait on disk, in parts of 32 MiB."""
        row_bytes = 8 * (self.problem.prior.dim + math.prod(self.problem.x_shape))
        on_disk = n * row_bytes > shards.MEMORY_BYTES
        result = Shards(on_disk, None if self._store is None else self._store.root)
        count = -(-n * row_bytes // shards.SHARD_BYTES) if on_disk else 1
        size, first = -(-n // count), self._drawn
        while result.rows < n:
            stop = self._grid(True).ceil(first + result.rows + size) - first
            wanted = min(stop, n) - result.rows
            theta, x = self.from_prior(wanted)
            result.append(theta, x)
            if len(theta) < wanted:
                break
        return result

    def simulate(self, theta: Floats, covariates: Floats | None = None) -> Floats:
        """Summarised simulations, shaped (n, *problem.x_shape). A failure is NaN throughout.

        `covariates` has a row for each θ. By default they take the problem's trials in turn.
        """
        covariates = self._covariates(0, len(theta)) if covariates is None else covariates
        x = self._propose(self._simulations, theta, covariates)
        if self.requests is not None:
            self.requests.append((self.calls, np.asarray(theta, float), covariates))
        return with_covariates(x, None if covariates is None else covariates[: len(x)])

    def adopt(self, theta: Floats, x: Floats) -> Floats:
        """Count simulations from elsewhere as spent, and give them as `simulate` would."""
        self.failures.add(theta, Outcome(0, x))
        self.failures.reused += len(theta)
        return x

    def simulate_raw(self, theta: Floats, covariates: Floats | None = None) -> Floats:
        """Simulations as the simulator gives them, shaped (n, *problem.data_shape)."""
        has_summary = self.problem.summary is not None
        executor = self._raw_simulations if has_summary else self._simulations
        covariates = self._covariates(0, len(theta)) if covariates is None else covariates
        return self._propose(executor, theta, covariates)

    def log_likelihood(self, theta: Floats) -> Floats:
        """The log likelihood of each row; never NaN."""
        grid = Grid() if self.problem.compiled else self._grid()
        request = Chunk((0, 0), grid, 0, np.asarray(theta, np.float64))
        entry = None
        if self._store is not None and (self.problem.work or math.inf) > _WORTH_STORING:
            name = short_hash(self._likelihood_version, request.theta)
            entry = self._store.entry(LIKELIHOODS, name)
        later = 0 if self.limit is None else max(self.remaining - self.evaluations, 0)
        values = self._likelihoods.run(request, entry, later=later)
        values[np.isnan(values)] = -np.inf
        return values

    def group_log_likelihoods(self, theta: Floats) -> Floats:
        """The rows of `ProblemSpec.group_likelihood_job`. They are never stored."""
        grid = Grid() if self.problem.compiled else Grid(_POPULATIONS_IN_A_CALL)
        return self._group_likelihoods.run(Chunk((0, 0), grid, 0, theta))

    def for_member(self, member: ProblemSpec) -> "Runner":
        """For single rows of a population. They count as this runner's simulations."""
        other = copy.copy(self)
        other.problem, other._label = member, f"{self._label}-member"
        for name in ("_simulations", "_raw_simulations", "_likelihoods"):
            vars(other).pop(name, None)
        return other

    def misfit(self, theta: Floats) -> Floats:
        """The rows of `ProblemSpec.misfit_job`. They count as likelihoods, and are never stored."""
        return self._misfits.run(Chunk((0, 0), Grid(), 0, np.asarray(theta, np.float64)))

    def gradient(self, theta: Floats) -> Floats:
        """The gradient of the log likelihood by θ. A failure is NaN throughout."""
        values, gradient, _ = self._differentiate(np.asarray(theta, np.float64), False)
        gradient[np.isinf(values) | ~np.isfinite(gradient).all(axis=1)] = np.nan
        return gradient

    def derivatives(
        self, theta: Floats, information: bool = False, looser: float = 1.0
    ) -> Derivatives:
        """The log likelihood and its derivatives by θ, which are zero where they fail.

        With `information` they are meant for a search, and may come from a rougher solve.
        Without, `looser` is a factor on the relative tolerance, if the problem has a solver.
        """
        found = self._differentiate(np.asarray(theta, np.float64), information, looser)
        for part in found[1:]:
            if part is not None:
                part[~np.isfinite(part)] = 0
        return found

    def _differentiate(self, theta: Floats, information: bool, looser: float = 1.0) -> Derivatives:
        problem, (n, d) = self.problem, theta.shape
        if (executor := self._derivatives_executor(information, looser)) is not None:
            rows = executor.run(Chunk((0, 0), Grid(), 0, theta))
            self._derivatives_cost += n * (executor.job.cost - 1)
            values = np.where(np.isnan(rows[:, 0]), -np.inf, rows[:, 0])
            matrices = rows[:, 1 + d :].reshape(n, d, d) if information else None
            return Derivatives(values, rows[:, 1 : 1 + d], matrices)
        if self._gradients is not None:
            values, gradient = self.log_likelihood(theta), np.full((n, d), np.nan)
            request = Chunk((0, 0), self._grid(), 0, theta[values > -np.inf])
            gradient[values > -np.inf] = self._gradients.run(request)
            return Derivatives(values, gradient)
        stretch, bounds = self._coordinates.stretch(theta), problem.prior.bounds
        if information and (job := problem.misfit_job()) is not None:
            steps = _FORWARD_STEP * stretch
            return gauss_newton_differences(self.misfit, job.shape[0], theta, steps, bounds)
        steps = _CENTRAL_STEP * stretch
        return Derivatives(*central_differences(self.log_likelihood, theta, steps, bounds))

    def _derivatives_executor(self, information: bool, looser: float) -> Executor | None:
        key = information, looser
        if key not in self._derivatives:
            job, executor = self.problem.derivatives_job(*key), None
            if job is not None:
                job = dataclasses.replace(job, cost=self.problem.derivatives_cost(*key))
                executor = self._executor(job, self.likelihood_failures)
            self._derivatives[key] = executor
        return self._derivatives[key]

    def checkpoint(self, name: str) -> Path | None:
        """Where a sampler of this seed keeps its state, if there is a store.

        It is kept with the stored likelihoods, and is discarded with them once they are outdated.
        """
        if self._store is None:
            return None
        self._store.reuse(is_simulator=False)
        label = short_hash(self._label, self.problem.fingerprint(), self._likelihood_version)
        return self._store.folder / LIKELIHOODS / f"{name}-{label}.checkpoint"

    def _covariates(self, start: int, stop: int) -> Floats | None:
        table = self.problem.covariates
        return None if table is None else in_turn(table, start, stop)

    def _propose(self, executor: Executor, theta: Floats, covariates: Floats | None) -> Floats:
        self._check_budget(len(theta))
        self.calls += 1
        key, theta = self._key("call", self.calls), np.asarray(theta, float)
        request = Chunk(key, self._grid(), 0, theta, covariates=covariates)
        is_raw = executor.job.summary is None
        # Raw and summarised data differ in width, so they cannot share a file.
        directory = "raw" if is_raw and self.problem.summary is not None else "proposed"
        given = () if covariates is None else (covariates,)
        entry = self._entry(directory, key, theta, is_raw, *given)
        return executor.run(request, entry, later=self._later(len(theta)))

    def _take_given(self, n: int) -> tuple[Floats, Floats]:
        theta, x = (array[:n] for array in self._given)
        self._given = self._given[0][n:], self._given[1][n:]
        return theta.copy(), self.adopt(theta, x).copy()

    def _simulate_prior(self, n: int) -> tuple[Floats, Floats]:
        """A batch that an earlier run cut short is cut there again, so that it is reused."""
        start, grid, parts = self._drawn, self._grid(True), []
        cuts = [at for at in self.prior_stops if start < at < start + n and grid.floor(at) < at]
        for stop in (*cuts, start + n):
            parts.append(self._simulate_prior_rows(stop - self._drawn))
            if self._drawn < stop:
                break
        self.prior_stops = sorted({*self.prior_stops, self._drawn} - {0})
        theta, x = map(np.concatenate, zip(*parts, strict=True)) if parts[1:] else parts[0]
        return theta, x

    def _simulate_prior_rows(self, n: int) -> tuple[Floats, Floats]:
        start = self._drawn
        theta, covariates = self._prior(start, start + n), self._covariates(start, start + n)
        request = Chunk(self._key("prior"), self._grid(True), start, theta, covariates=covariates)
        entry = self._entry("prior", request.key)
        x = self._simulations.run(request, entry, self.deadline, self._later(n))
        self._simulations.stop_if_failing(is_last=self.remaining == 0)
        self._drawn += len(x)
        self.cut_short |= len(x) < n
        return theta[: len(x)], with_covariates(x, self._covariates(start, self._drawn))

    def _entry(self, directory: str, *identity: Any) -> Entry | None:
        if self._store is None:
            return None
        return self._store.entry(f"{self._label}-{directory}", short_hash(*identity))

    def _check_budget(self, n: int) -> None:
        if n > self.remaining:
            raise RuntimeError("a method asked for more simulations than its budget")

    def _later(self, n: int) -> int:
        return 0 if self.limit is None else max(self.remaining - n, 0)

    def _key(self, *labels: str | int) -> Key:
        first, second = generator(self._seed, *labels).integers(2**63, size=2).tolist()
        return first, second

    def _grid(self, ramp: bool = False) -> Grid:
        return Grid(self.problem.batch_size, ramp)

    def _prior(self, start: int, stop: int) -> Floats:
        """Draws `start` to `stop` of this seed's sequence of prior draws."""
        theta = np.empty((stop - start, self.problem.prior.dim))
        for first in range(start - start % _PRIOR_BLOCK, stop, _PRIOR_BLOCK):
            block = self.problem.prior.sample(_PRIOR_BLOCK, generator(self._seed, "theta", first))
            low, high = max(first, start), min(first + _PRIOR_BLOCK, stop)
            theta[low - start : high - start] = block[low - first : high - first]
        return theta

    @functools.cached_property
    def _likelihood_version(self) -> str:
        problem = self.problem
        is_known = problem.compiled or problem.version is not None
        return digest(problem.observed, None if is_known else problem.likelihood)

    @functools.cached_property
    def _simulations(self) -> Executor:
        return self._executor(self.problem.simulation_job(summarised=True), self.failures)

    @functools.cached_property
    def _raw_simulations(self) -> Executor:
        return self._executor(self.problem.simulation_job(summarised=False), self.failures)

    @functools.cached_property
    def _likelihoods(self) -> Executor:
        return self._executor(self.problem.likelihood_job(), self.likelihood_failures)

    @functools.cached_property
    def _group_likelihoods(self) -> Executor:
        job = self.problem.group_likelihood_job()
        assert job is not None
        return self._executor(job, self.likelihood_failures)

    @functools.cached_property
    def _misfits(self) -> Executor:
        job = self.problem.misfit_job()
        assert job is not None
        return self._executor(job, self.likelihood_failures)

    @functools.cached_property
    def _gradients(self) -> Executor | None:
        job = self.problem.gradient_job()
        return None if job is None else self._executor(job, self.gradient_failures)

    @functools.cached_property
    def _coordinates(self) -> "Coordinates":
        from posterity.priors.coordinates import Coordinates  # Workers start faster without SciPy.

        return Coordinates.of(self.problem.prior)

    def _executor(self, job: Job, failures: FailureLog) -> Executor:
        return Executor(
            job, self._placement, self.problem, failures, self._stops_early, self._only_stored
        )
