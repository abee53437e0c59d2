"""The log likelihood of one dataset, as a batched function of θ on one thread."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from posterity.arrays import Floats
from posterity.kinetics.design import Term
from posterity.kinetics.solver import Solver
from posterity.petab.noise import Noise
from posterity.petab.simulator import Simulator


class ModelShare(NamedTuple):
    """One model's share of the measurements."""

    solver: Solver
    rows: list[int]
    noise: Noise
    measured: Floats
    terms: list[Term] | None
    """Their log density as a sum that the solver can take, if it is one."""


@dataclass(frozen=True)
class Likelihood:
    """The log density of the `measured` values that are not NaN. A failure is −∞."""

    simulator: Simulator
    measured: Floats

    def __call__(self, theta: Floats) -> Floats:
        if any(part.terms is None for part in self.parts):
            return self.simulator.log_likelihood(self.measured, theta)
        total = np.zeros(len(theta))
        for part in self.parts:
            total += part.solver.total(theta, part.terms or [], *self.simulator.options[1:])[0]
        total[~np.isfinite(total)] = -np.inf
        return total

    @cached_property
    def parts(self) -> list[ModelShare]:
        simulator, parts = self.simulator, []
        for solver, rows in zip(simulator.solvers, simulator.rows, strict=True):
            measured = self.measured[list(rows)]
            models = [simulator.noise.models[row] for row in rows]
            noise = Noise(models, np.flatnonzero(~np.isnan(measured)).tolist())
            parts.append(ModelShare(solver, list(rows), noise, measured, noise.terms(measured)))
        return parts

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the `parts`, whose formulas belong to this process."""
        return type(self), (self.simulator, self.measured)
