"""The derivatives of a compiled problem's predictions and likelihood by θ, on one thread."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from posterity.arrays import Floats
from posterity.kinetics.solver import Solver
from posterity.petab.likelihood import Likelihood
from posterity.petab.noise import Noise
from posterity.petab.simulator import HOPELESS, slices

_SLOPES_IN_A_SOLVE = 2**22
_SLOPES_IN_A_BLOCK = 2**15
"""Few, so that the temporary arrays stay in the processor's cache."""
_FEWEST_ROWS = 16
_NOISE_STEP = 1e-5
"""Of σ, for the slopes of the residuals by y and σ. They only guide an optimiser."""
_SOLVE, _ADJOINT, _DIRECTION, _READOUT = 2.0, 2.2, 1.3, 0.1
"""Costs in likelihoods: a solve with its replay; on top of that the adjoint; or else each
colour of parameters that enter the ODE, and each of those that do not."""
_MATRIX_MICROSECONDS = 0.02
"""For each measurement and colour."""


class Differentiated(Likelihood):
    """A simulator's derivatives, for the `measured` values. A failure is NaN, or −∞ and zeros."""

    def cost(self, information: bool) -> float:
        """About how many likelihoods one row takes."""
        forward = max(_forward_cost(each, information) for each in self.simulator.solvers)
        return _SOLVE + (forward if information else min(forward, _ADJOINT))

    @property
    def matrix_microseconds(self) -> float:
        """The nominal time from one row's sensitivities to its Gauss–Newton matrix."""
        return sum(
            _MATRIX_MICROSECONDS * len(p.rows) * (p.solver.sparsity.count + 4) for p in self.parts
        )

    def sensitivities(self, theta: Floats) -> Floats:
        """Of the predictions: (n, measurements, d)."""
        found = np.empty((len(theta), self.simulator.size, theta.shape[1]))
        for solver, rows, *_ in self.parts:
            for chunk in _chunks(len(theta), self.simulator.size * theta.shape[1]):
                slopes = solver.sensitivities(theta[chunk], *self._tolerances)[2]
                found[chunk, rows] = slopes[..., 0].transpose(1, 2, 0)
        found[np.isnan(found).any(axis=(1, 2))] = np.nan
        return found

    def gradient(self, theta: Floats) -> Floats:
        """Rows of the log likelihood and its gradient, by the adjoint if that is cheaper."""
        total = np.zeros((len(theta), 1 + theta.shape[1]))
        for solver, rows, noise, measured, terms in self.parts:
            if _forward_cost(solver, False) < _ADJOINT:
                total += self._by_sensitivities(solver, noise, measured, theta, False)
                continue
            weights = partial(_weights, noise, measured) if terms is None else terms
            for chunk in _chunks(len(theta), len(rows)):
                values, _, gradient = solver.gradient(theta[chunk], weights, *self._tolerances)
                if terms is None:
                    values = noise.log_density(measured, *_arguments(values))
                total[chunk, 0] += values
                total[chunk, 1:] += gradient
        return _with_failures(total)

    def gauss_newton(self, theta: Floats) -> Floats:
        """The same rows, and then the flattened JᵀJ of `Noise.least_squares`."""
        parts = (
            self._by_sensitivities(solver, noise, measured, theta, True)
            for solver, _, noise, measured, _ in self.parts
        )
        return _with_failures(np.sum(list(parts), axis=0))

    @np.errstate(all="ignore")
    def _by_sensitivities(
        self, solver: Solver, noise: Noise, measured: Floats, theta: Floats, information: bool
    ) -> Floats:
        d = theta.shape[1]
        found = np.zeros((len(theta), 1 + d + information * d * d))
        gradient, matrix = found[:, 1 : 1 + d], found[:, 1 + d :]
        sizes = [block.pattern.size for block in solver.sparsity.blocks]
        for chunk in _chunks(len(theta), max([len(measured) * solver.sparsity.count, *sizes])):
            values, status, slopes = solver.compressed_sensitivities(
                theta[chunk], *self._tolerances
            )
            arguments = _arguments(values)
            found[chunk, 0] = np.where(status, np.nan, noise.log_density(measured, *arguments))
            weights = _arguments(_weights(noise, measured, values)).copy()
            residuals = _residual_slopes(noise, measured, arguments) if information else None
            for block in solver.sparsity.blocks:
                own = block.expanded(slopes)
                terms = own @ weights.take(block.readings, axis=2)[..., None]
                gradient[chunk, block.inputs] += terms.sum(axis=0)[..., 0]
                if residuals is not None:
                    pairs = (block.inputs[:, None] * d + block.inputs).ravel()
                    matrix[chunk, pairs] += _information(
                        own, residuals.take(block.readings, axis=3)
                    )
        return found

    @property
    def _tolerances(self) -> tuple[float, float, int | None]:
        return self.simulator.options[1:]


def _information(by_inputs: Floats, by_arguments: Floats) -> Floats:
    """The flattened JᵀJ of each row, by the chain rule over the first axis of both."""
    _, n, k, _ = by_inputs.shape
    found = np.empty((n, k, k))
    for rows in slices(n, _SLOPES_IN_A_BLOCK // by_inputs[:, 0].size):
        inner, outer = by_inputs[:, rows, :, None], by_arguments[:, rows, None]
        jacobian = inner[0] * outer[0]
        for pair in zip(inner[1:], outer[1:], strict=True):
            jacobian += np.multiply(*pair)
        wide = jacobian.reshape(len(jacobian), k, -1)
        found[rows] = wide @ wide.mT
    return found.reshape(n, -1)


def _forward_cost(solver: Solver, information: bool) -> float:
    """For a gradient each input counts, since parting the colours takes as long as the adjoint."""
    sparsity = solver.sparsity
    colours = np.arange(sparsity.count) if information else sparsity.colours
    moving = np.count_nonzero(colours < sparsity.moving)
    return float(_DIRECTION * moving + _READOUT * (len(colours) - moving))


def _chunks(n: int, row_values: int) -> Iterator[slice]:
    return slices(n, max(_SLOPES_IN_A_SOLVE // max(2 * row_values, 1), _FEWEST_ROWS))


def _arguments(values: Floats) -> Floats:
    return values.transpose(2, 0, 1)


def _weights(noise: Noise, measured: Floats, values: Floats) -> Floats:
    return noise.slopes(measured, *_arguments(values))


def _residual_slopes(noise: Noise, measured: Floats, arguments: Floats) -> Floats:
    """Of r and ln σ by each of the noise's arguments: (arguments, n, 2, measurements)."""
    y, sigma, *rest = arguments
    of_y = np.where(noise.is_log, y * np.minimum(sigma, 1), sigma + 1e-6 * np.abs(y))
    found = []
    for k, size in enumerate([np.where(noise.is_count, y, of_y), sigma, *rest]):
        step = _NOISE_STEP * size
        up, down = (
            noise.least_squares(measured, *arguments[:k], moved, *arguments[k + 1 :])
            for moved in (arguments[k] + step, arguments[k] - step)
        )
        slope = (up - down).reshape(len(y), 2, -1) / (2 * step[:, None])
        found.append(np.where(np.isfinite(slope), slope, 0))
    return np.array(found)


def _with_failures(rows: Floats) -> Floats:
    failed = ~(np.abs(rows[:, 0]) < HOPELESS) | ~np.isfinite(rows).all(axis=1)
    if failed.any():
        rows[failed], rows[failed, 0] = 0, -np.inf
    return rows
