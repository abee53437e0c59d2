"""From θ in the user's units to the scaled point in ℝᵈ that the network models, and back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.estimators.numbering import Numbering
from posterity.estimators.scaling import Scaling
from posterity.priors import Prior
from posterity.priors.dequantisation import log_cell_masses, quadrature_levels, within

_MOST_POINTS = 32
"""At which a density is integrated over a cell that is as wide as the training values' spread."""


@final
@storable("estimator.targets")
@dataclass(frozen=True, eq=False)
class Targets:
    """The prior's map to ℝᵈ, if there is a prior, followed by a scaling."""

    prior: Prior | None
    names: tuple[str, ...]
    scaling: Scaling
    steps: Floats
    """The spacing of each column that lies on a lattice, as counts do; otherwise zero."""
    origin: Floats
    """A point of that lattice. With a prior, these two are the arrays of its `Numbering`."""

    @classmethod
    def fit(
        cls,
        theta: Floats,
        prior: Prior | None,
        names: tuple[str, ...],
        rng: np.random.Generator,
        numbered: bool = False,
        scaling: Scaling | None = None,
    ) -> "Targets":
        """Discrete values are spread over their cells, unless the density takes them `numbered`."""
        for place, (name, column) in enumerate(zip(names, theta.T, strict=True)):
            if column.min() == column.max() and not (prior and prior.discrete[place]):
                raise InputError(f"{name} is the same in every pair, so it has no density")
        if prior is not None:
            steps, origin = np.zeros((2, len(names)))
            if numbered:
                numbering = Numbering.fit(prior, theta)
                steps, origin = numbering.chosen.astype(float), numbering.first
            real = np.where(steps > 0, 0, prior.to_real(theta, rng))
            return cls(prior, names, scaling or Scaling.fit(real), steps, origin)
        steps = np.array([lattice_step(column) for column in theta.T])
        scaling = scaling or Scaling.fit(_jittered(theta, steps, rng))
        return cls(None, names, scaling, steps, theta.min(axis=0))

    @cached_property
    def numbering(self) -> Numbering | None:
        if self.prior is None or not self.steps.any():
            return None
        return Numbering(self.prior, self.steps > 0, self.origin)

    def to_real(self, theta: Floats, rng: np.random.Generator | None = None) -> Floats:
        real = theta if self.prior is None else self.prior.to_real(theta, rng)
        return real if self.numbering is None else self.numbering.numbered(real, theta)

    def encode(self, theta: Floats) -> np.ndarray:
        return self._scaled(self.to_real(theta))

    def encode_for_training(self, theta: Floats, rng: np.random.Generator) -> np.ndarray:
        """As `encode`, with lattice values spread over their cells: a density cannot have atoms."""
        if self.prior is not None:
            return self._scaled(self.to_real(theta, rng))
        return self.encode(_jittered(theta, self.steps, rng))

    def decode(self, scaled: Floats) -> Floats:
        real = self.scaling.inverse(scaled)
        if self.numbering is not None:
            return self.numbering.from_numbered(real)
        return real if self.prior is None else self.prior.from_real(real)

    def supports(self, theta: Floats) -> np.ndarray:
        finite = np.asarray(np.isfinite(theta).all(axis=-1))
        if self.numbering is not None:
            finite = finite & self.numbering.covers(theta)
        return finite if self.prior is None else finite & (self.prior.log_prob(theta) > -np.inf)

    def log_prob(self, of_encoded: Callable[[np.ndarray], Floats], theta: Floats) -> Floats:
        """The log density of θ, from that of encoded points. Discrete values get their mass."""
        prior, numbering = self.prior, self.numbering
        if prior is None or not prior.dequantised.any():
            scaled, log_jacobian = self.encode_with_jacobian(theta)
            return of_encoded(scaled) + log_jacobian
        (lower, upper), points = prior.cells(theta), quadrature_levels(self._points, prior.dim)
        total = np.full(theta.shape[:-1], -np.inf)
        for levels in points:  # The mean of q(u) / π(u) over the cell, which is q(θ) / π(θ).
            u = within(lower, upper, levels)
            real = u if numbering is None else numbering.numbered(u, theta)
            own = prior.log_prob_real(u) + log_cell_masses(lower, upper, u, self.steps > 0)
            ratio = of_encoded(self._scaled(real)) + self.scaling.log_jacobian(real) - own
            total = np.logaddexp(total, ratio)
        return total - np.log(len(points)) + prior.log_prob(theta)

    @cached_property
    def _points(self) -> int:
        """Of the quadrature over a cell: at least two for each column that is not numbered."""
        assert self.prior is not None
        if not (spread := self.prior.dequantised & (self.steps == 0)).any():
            return 1
        cell = self.prior.cells(self.decode(np.zeros(self.prior.dim)))
        width = np.ptp(self.scaling.forward(np.clip(cell, -9, 9)), axis=0)[spread].max()
        return int(min(max(np.ceil(_MOST_POINTS * width), 2 * spread.sum()), _MOST_POINTS))

    def encode_with_jacobian(self, theta: Floats) -> tuple[np.ndarray, Floats]:
        """`encode`, and ln |d encoded / dθ|."""
        real = self.to_real(theta)
        change = 0 if self.prior is None else self.prior.log_jacobian(theta)
        return self._scaled(real), self.scaling.log_jacobian(real) + change

    def on_lattice(self, theta: Floats) -> Floats:
        """Draws rounded to the lattice, in the columns that have one."""
        cells = np.round((theta - self.origin) / np.where(self.steps > 0, self.steps, 1))
        return np.where(self.steps > 0, self.origin + cells * self.steps, theta)

    def _scaled(self, real: Floats) -> np.ndarray:
        return np.clip(self.scaling.forward(real), -1e9, 1e9).astype(np.float32)


def _jittered(theta: Floats, steps: Floats, rng: np.random.Generator) -> Floats:
    return theta + steps * rng.uniform(-0.5, 0.5, theta.shape) if steps.any() else theta


def lattice_step(column: Floats) -> float:
    """The spacing of values that lie on a lattice, as counts do; otherwise zero."""
    distinct = np.unique(column)
    gaps = np.diff(distinct)
    if len(distinct) < len(column) / 2:
        multiples = gaps / gaps.min()
        if multiples.max() < 1e6 and np.allclose(multiples, multiples.round(), atol=1e-3, rtol=0):
            return float(gaps.min())
    return 1.0 if np.array_equal(distinct, distinct.round()) else 0.0
