"""Hamiltonian Monte Carlo (Neal 2011) with a dense metric, for chains in lock step.

Leapfrog steps follow H(w, p) = −ln π(w) + pᵀ Σ p / 2, and the end is accepted with probability
exp(−ΔH). All chains take the same number of steps, so that each gradient is one batch; the number
is drawn anew each time, and each chain draws its own step size. Only that last test needs the true
density, so a rough gradient lowers the acceptance rate and biases nothing.

The chains move in the prior's box, where a sloppy model's ridges are straight, and reflect at its
walls. Σ is the geometric mean of the draws' covariance C and the inverse of the gradients'
covariance F, which solves Σ F Σ = C. For a normal posterior it is C. For any other it weighs how
far the chains must go against how stiff the way is.
"""

from dataclasses import dataclass, field

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.mcmc import Travel
from posterity.samplers.particles import Particles, Tempered
from posterity.samplers.transport_map import TransportMap

_ACCEPTANCE = 0.7
_MOST_STEPS = 128
_MOST_BOUNCES = 24
_DIVERGENT = 1000.0
"""An error in the energy this large marks a divergence, as in Stan."""
_GRADIENTS_KEPT = 8
"""For each parameter."""


@dataclass(eq=False)
class Hamiltonian:
    """The kernel, for the target itself. `fit_metric` must come first."""

    box: TransportMap
    factor: Floats
    """Σ = factor · factorᵀ."""
    gradients: Floats
    """At the latest starts of trajectories."""
    shortest: float = 1.0
    longest: float = 1.0
    """The posterior's least and greatest scale, in the metric's units."""
    step: float = 0.4
    """As a share of the `shortest` scale."""
    is_tuning: bool = True
    trajectories: float = 0.0
    divergences: float = 0.0
    travel: Travel = field(default_factory=Travel)

    @classmethod
    def at(cls, u: Floats, box: TransportMap, density: Tempered) -> "Hamiltonian":
        """A kernel that has seen the gradients at these points."""
        return cls(box, np.eye(u.shape[1]), density.target.gradient(box.forward(u), box))

    @property
    def steps(self) -> int:
        """The most leapfrog steps: half a turn in the slowest direction, if that is affordable."""
        turn = np.pi * self.longest / (self.step * self.shortest)
        return int(np.clip(np.ceil(turn), 2, _MOST_STEPS))

    def fit_metric(self, u: Floats) -> None:
        """To these draws, and to the gradients seen lately."""
        w = self.box.forward(u)
        covariance = np.atleast_2d(np.cov(w.T))
        root = np.linalg.cholesky(covariance + np.diag(1e-9 * np.diag(covariance) + 1e-30))
        white = self.gradients @ root
        # A few gradients from a funnel's neck would set the metric for all.
        lengths = np.linalg.norm(white, axis=1, keepdims=True) + 1e-300
        white *= np.minimum(np.quantile(lengths, 0.8) / lengths, 1)
        # The one stands for the walls, which confine without a gradient.
        strengths, axes = np.linalg.eigh(white.T @ white / len(white))
        strengths = np.maximum(strengths, 1)
        self.factor = root @ axes * strengths**-0.25
        self.shortest, self.longest = strengths.max() ** -0.25, strengths.max() ** 0.25

    @np.errstate(invalid="ignore", over="ignore")
    def __call__(self, particles: Particles, density: Tempered, rng: np.random.Generator) -> None:
        target, box, before = density.target, self.box, particles.u.copy()
        n, spent = len(particles), target.spent
        sizes = self.step * self.shortest * np.exp(rng.uniform(-1, 0.4, (n, 1)))
        momentum = rng.standard_normal(before.shape)
        w = box.forward(before)
        gradient = target.gradient(w, box)
        self.gradients = np.vstack([gradient, self.gradients])[: n + _GRADIENTS_KEPT * w.shape[1]]
        log_hastings = np.square(momentum).sum(axis=1) / 2 + box.log_jacobian(before)
        for _ in range(rng.integers(self.steps // 4, self.steps) + 1):
            momentum += sizes / 2 * gradient @ self.factor
            self._drift(w, momentum, sizes[:, 0].copy())
            gradient = target.gradient(w, box)
            momentum += sizes / 2 * gradient @ self.factor
        proposed = density.at(box.inverse(w))
        log_hastings -= np.square(momentum).sum(axis=1) / 2 + box.log_jacobian(proposed.u)
        gain = np.fmax(proposed.log_target - particles.log_target + log_hastings, -np.inf)
        density.accept(particles, proposed, log_hastings, rng)
        self.trajectories += n
        self.divergences += float(np.sum(gain < -_DIVERGENT))
        self.travel.add(before, particles.u, target.spent - spent)
        if self.is_tuning:
            self.step *= float(np.exp(np.exp(np.minimum(gain, 0)).mean() - _ACCEPTANCE))

    @np.errstate(divide="ignore", invalid="ignore")
    def _drift(self, w: Floats, momentum: Floats, times: Floats) -> None:
        """Straight flight, with elastic bounces. A chain that bounces too often becomes NaN."""
        (low, high), rows = self.box.walls, np.arange(len(w))
        for _ in range(_MOST_BOUNCES):
            velocity = momentum[rows] @ self.factor.T
            until = (np.where(velocity > 0, high, low) - w[rows]) / velocity
            until = np.where(np.isfinite(until), np.maximum(until, 0), np.inf)
            wall, flown = until.argmin(axis=1), np.minimum(until.min(axis=1), times[rows])
            w[rows] += flown[:, None] * velocity
            times[rows] -= flown
            hit = times[rows] > 0
            rows, normals = rows[hit], self.factor[wall[hit]]
            if not len(rows):
                return
            along = (momentum[rows] * normals).sum(axis=1) / np.square(normals).sum(axis=1)
            momentum[rows] -= 2 * along[:, None] * normals
        w[rows] = np.nan
