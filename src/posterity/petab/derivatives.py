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
parameter that enters the ODE, and each that does not."""


class Differentiated(Likelihood):
    """A simulator's derivatives, for the `measured` values. A failure is NaN, or −∞ and zeros."""

    def cost(self, information: bool) -> float:
        """About how many likelihoods one row takes."""
        forward = max(map(_forward_cost, self.simulator.solvers))
        return _SOLVE + (forward if information else min(forward, _ADJOINT))

    def sensitivities(self, theta: Floats) -> Floats:
        """Of the predictions: (n, measurements, d)."""
        found = np.empty((len(theta), self.simulator.size, theta.shape[1]))
        for solver, rows, *_ in self.parts:
            for chunk, _, slopes in self._forward(solver, theta):
                found[chunk, rows] = slopes[..., 0].transpose(1, 2, 0)
        found[np.isnan(found).any(axis=(1, 2))] = np.nan
        return found

    def gradient(self, theta: Floats) -> Floats:
        """Rows of the log likelihood and its gradient, by the adjoint if that is cheaper."""
        total = np.zeros((len(theta), 1 + theta.shape[1]))
        _, rtol, atol, max_steps = self.simulator.options
        for solver, rows, noise, measured, terms in self.parts:
            if _forward_cost(solver) < _ADJOINT:
                total += self._by_sensitivities(solver, noise, measured, theta, False)
                continue
            weights = partial(_weights, noise, measured) if terms is None else terms
            for chunk in _chunks(len(theta), len(rows)):
                values, _, gradient = solver.gradient(theta[chunk], weights, rtol, atol, max_steps)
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

    def _by_sensitivities(
        self, solver: Solver, noise: Noise, measured: Floats, theta: Floats, information: bool
    ) -> Floats:
        d = theta.shape[1]
        found = np.empty((len(theta), 1 + d + information * d * d))
        for chunk, values, slopes in self._forward(solver, theta):
            n, arguments = len(values), _arguments(values)
            found[chunk, 0] = noise.log_density(measured, *arguments)
            flat = slopes.reshape(d, n, -1).transpose(1, 0, 2)
            with np.errstate(all="ignore"):
                weights = _weights(noise, measured, values).reshape(n, -1, 1)
                found[chunk, 1 : 1 + d] = (flat @ weights)[..., 0]
                if information:
                    by_arguments = _residual_slopes(noise, measured, arguments)
                    for block in slices(n, _SLOPES_IN_A_BLOCK // slopes[:, 0].size):
                        own = slopes[:, block].transpose(3, 1, 0, 2)[:, :, :, None].copy()
                        jacobian = own[0] * by_arguments[0][block, None]
                        for of_theta, by_argument in zip(own[1:], by_arguments[1:], strict=True):
                            jacobian += of_theta * by_argument[block, None]
                        wide = jacobian.reshape(len(jacobian), d, -1)
                        found[chunk][block, 1 + d :] = (wide @ wide.mT).reshape(len(wide), -1)
        return found

    def _forward(self, solver: Solver, theta: Floats) -> Iterator[tuple[slice, Floats, Floats]]:
        _, rtol, atol, max_steps = self.simulator.options
        for chunk in _chunks(len(theta), self.simulator.size * theta.shape[1]):
            values, _, slopes = solver.sensitivities(theta[chunk], rtol, atol, max_steps)
            yield chunk, values, slopes


def _forward_cost(solver: Solver) -> float:
    moving = np.count_nonzero(solver.moving_inputs)
    return float(_DIRECTION * moving + _READOUT * (len(solver.moving_inputs) - moving))


def _chunks(n: int, row_values: int) -> Iterator[slice]:
    return slices(n, max(_SLOPES_IN_A_SOLVE // max(2 * row_values, 1), _FEWEST_ROWS))


def _arguments(values: Floats) -> Floats:
    return values.transpose(2, 0, 1)


def _weights(noise: Noise, measured: Floats, values: Floats) -> Floats:
    return noise.slopes(measured, *_arguments(values))


def _residual_slopes(noise: Noise, measured: Floats, arguments: Floats) -> list[Floats]:
    """Of r and ln σ, (n, 2, measurements), by each of the noise's arguments."""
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
    return found


def _with_failures(rows: Floats) -> Floats:
    failed = ~(np.abs(rows[:, 0]) < HOPELESS) | ~np.isfinite(rows).all(axis=1)
    if failed.any():
        rows[failed], rows[failed, 0] = 0, -np.inf
    return rows
