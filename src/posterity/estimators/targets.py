"""From θ in the user's units to the scaled point in ℝᵈ that the network models, and back."""

from dataclasses import dataclass
from typing import final

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.estimators.scaling import Scaling
from posterity.priors import Prior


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
    """A point of that lattice."""

    @classmethod
    def fit(
        cls, theta: Floats, prior: Prior | None, names: tuple[str, ...], rng: np.random.Generator
    ) -> "Targets":
        for name, column in zip(names, theta.T, strict=True):
            if column.min() == column.max():
                raise InputError(f"{name} is the same in every pair, so it has no density")
        if prior is not None:
            return cls(prior, names, Scaling.fit(prior.to_real(theta)), *np.zeros((2, len(names))))
        steps = np.array([_lattice_step(column) for column in theta.T])
        return cls(None, names, Scaling.fit(_jittered(theta, steps, rng)), steps, theta.min(axis=0))

    def to_real(self, theta: Floats) -> Floats:
        return theta if self.prior is None else self.prior.to_real(theta)

    def encode(self, theta: Floats) -> np.ndarray:
        return self._scaled(self.to_real(theta))

    def encode_for_training(self, theta: Floats, rng: np.random.Generator) -> np.ndarray:
        """As `encode`, with lattice values spread over their cells: a density cannot have atoms."""
        return self.encode(_jittered(theta, self.steps, rng))

    def decode(self, scaled: Floats) -> Floats:
        real = self.scaling.inverse(scaled)
        return real if self.prior is None else self.prior.from_real(real)

    def supports(self, theta: Floats) -> np.ndarray:
        finite = np.asarray(np.isfinite(theta).all(axis=-1))
        return finite if self.prior is None else finite & (self.prior.log_prob(theta) > -np.inf)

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


def _lattice_step(column: Floats) -> float:
    distinct = np.unique(column)
    gaps = np.diff(distinct)
    if len(distinct) < len(column) / 2:
        multiples = gaps / gaps.min()
        if multiples.max() < 1e6 and np.allclose(multiples, multiples.round(), atol=1e-3, rtol=0):
            return float(gaps.min())
    return 1.0 if np.array_equal(distinct, distinct.round()) else 0.0
