"""Compiled models and their noise, as batched functions of θ on one thread."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posterity.arrays import Floats
from posterity.kinetics.solver import Solver
from posterity.kinetics.status import Status
from posterity.petab.noise import Noise

_READINGS_IN_A_SOLVE = 2**20
"""Many, so that one slow trajectory leaves the other lanes idle only briefly."""
_READINGS_IN_A_BLOCK = 2**15
"""Few, so that the noise model's temporary arrays stay in the processor's cache."""
_MICROSECONDS_OF_NOISE = 0.005
HOPELESS = 1e100
"""A misfit whose slopes could not be squared."""


class SolverOptions(NamedTuple):
    """The options of `load`."""

    dynamics: str
    rtol: float
    atol: float
    max_steps: int | None


@dataclass(frozen=True)
class Simulator:
    """`rows` has, for each of the `solvers`, its readings' places in the measurement table."""

    solvers: Sequence[Solver]
    rows: Sequence[Sequence[int]]
    noise: Noise
    options: SolverOptions

    @property
    def stochastic(self) -> bool:
        return self.options.dynamics == "stochastic"

    @property
    def size(self) -> int:
        """The number of measurements."""
        return len(self.noise.is_log)

    def __call__(self, theta: Floats, rng: np.random.Generator) -> Floats:
        """Noisy measurements. A failed simulation is NaN throughout."""
        seeds = self._seeds(len(theta), rng)
        data = rng.standard_normal((len(theta), self.size))
        for chunk, (y, sigma, *df), _ in self._solved(theta, seeds):
            drawn = self.noise.draw(y, sigma, data[chunk], *df)
            drawn[~np.isfinite(drawn).all(axis=1)] = np.nan
            data[chunk] = drawn
        return data

    def noise_free(self, theta: Floats, rng: np.random.Generator) -> tuple[Floats, ...]:
        """The observables, the scales of their noise, and any degrees of freedom."""
        found = np.empty((self.noise.n_arguments, len(theta), self.size))
        for chunk, arguments, _ in self._solved(theta, self._seeds(len(theta), rng)):
            found[:, chunk] = arguments
        return tuple(found)

    def log_likelihood(self, measured: Floats, theta: Floats) -> Floats:
        """The log density of the measurements that are not NaN. A failure is −∞."""
        noise, total = self._noise_of(measured), np.empty(len(theta))
        for chunk, arguments, _ in self._solved(theta, None):
            total[chunk] = noise.log_density(measured, *arguments)
        return np.where(np.isfinite(total), total, -np.inf)

    def pointwise_log_likelihood(self, measured: Floats, theta: Floats) -> Floats:
        """Each measurement's term of that; 0 for one that is NaN."""
        noise, terms = self._noise_of(measured), np.empty((len(theta), self.size))
        for chunk, arguments, _ in self._solved(theta, None):
            terms[chunk] = noise.pointwise(measured, *arguments)
        terms[~np.isfinite(terms)] = -np.inf
        return terms

    def salvaged_log_likelihood(self, measured: Floats, theta: Floats) -> Floats:
        """The same, in which a solver's failure spares the other experiments."""
        terms = self.pointwise_log_likelihood(measured, theta)
        if len(lost := np.flatnonzero((terms[:, ~np.isnan(measured)] == -np.inf).all(axis=1))):
            values = np.empty((len(lost), self.size, self.noise.n_arguments))
            for solver, rows in zip(self.solvers, self.rows, strict=True):
                values[:, rows] = solver.salvage(theta[lost], *self.options[1:])
            own = self._noise_of(measured).pointwise(measured, *values.transpose(2, 0, 1))
            terms[lost] = np.where(np.isfinite(own), own, -np.inf)
        return terms

    def misfit(self, measured: Floats, theta: Floats) -> Floats:
        """The log likelihood, and then its `Noise.least_squares`. A failure is −∞ and zeros."""
        noise, terms = self._noise_of(measured), np.empty((len(theta), 1 + 2 * self.size))
        for chunk, arguments, _ in self._solved(theta, None):
            terms[chunk, 0] = noise.log_density(measured, *arguments)
            terms[chunk, 1:] = noise.least_squares(measured, *arguments)
        failed = ~(np.abs(terms[:, 0]) < HOPELESS)
        terms[failed], terms[failed, 0] = 0, -np.inf
        return terms

    def failures(self, theta: Floats, rng: np.random.Generator) -> Counter[str]:
        """How many of the simulations fail, for each reason."""
        reasons: Counter[str] = Counter()
        for _, arguments, status in self._solved(theta, self._seeds(len(theta), rng)):
            reasons.update(Status(code).reason for code in status if code)
            left = status == Status.OK
            for reason, bad in self.noise.faults(*arguments, zero_is_exact=self.stochastic).items():
                reasons[reason] += int((left & bad).sum())
                left &= ~bad
        return +reasons

    def unsolved(self, theta: Floats, rng: np.random.Generator) -> np.ndarray:
        """For each θ, why the solver gave up; empty if it did not, or if the model is at fault."""
        reasons = np.array([each.reason if each.is_limit else "" for each in Status])
        solves = self._solved(theta, self._seeds(len(theta), rng))
        return reasons[np.concatenate([np.zeros(0, int), *(status for *_, status in solves)])]

    def cost(self, theta: Floats) -> float:
        """The nominal microseconds for one θ like these."""
        _, rtol, atol, _ = self.options
        solving = sum(solver.cost(theta, rtol, atol) for solver in self.solvers)
        return solving + _MICROSECONDS_OF_NOISE * self.size

    def _noise_of(self, measured: Floats) -> Noise:
        present = np.flatnonzero(~np.isnan(measured))
        return self.noise if len(present) == self.size else self.noise.restricted(present)

    def _seeds(self, n: int, rng: np.random.Generator) -> np.ndarray | None:
        if not self.stochastic:
            return None
        # A stream of their own keeps each row's noise the same however long the batch is.
        stream = np.random.default_rng(rng.integers(2**63))
        return stream.integers(2**64, size=(n, len(self.solvers)), dtype=np.uint64)

    def _solved(
        self, theta: Floats, seeds: np.ndarray | None
    ) -> Iterator[tuple[slice, Floats, np.ndarray]]:
        """The arguments of the noise, and statuses, in chunks so that memory stays bounded."""
        for solve in slices(len(theta), _READINGS_IN_A_SOLVE // self.size):
            values, status = self._run(theta[solve], None if seeds is None else seeds[solve])
            for block in slices(len(values), _READINGS_IN_A_BLOCK // self.size):
                rows = slice(solve.start + block.start, solve.start + block.stop)
                yield rows, values[block].transpose(2, 0, 1), status[block]

    def _run(self, theta: Floats, seeds: np.ndarray | None) -> tuple[Floats, np.ndarray]:
        _, rtol, atol, max_steps = self.options
        runs = [
            solver.run(
                theta,
                rtol,
                atol,
                max_steps=max_steps,
                seeds=None if seeds is None else seeds[:, part],
            )
            for part, solver in enumerate(self.solvers)
        ]
        if len(runs) == 1:
            return runs[0]
        values = np.empty((len(theta), self.size, self.noise.n_arguments))
        for rows, (own, _) in zip(self.rows, runs, strict=True):
            values[:, rows] = own
        status = np.max([own for _, own in runs], axis=0)
        values[status != Status.OK] = np.nan
        return values, status


def slices(n: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(start, min(start + size, n)) for start in range(0, n, size))
