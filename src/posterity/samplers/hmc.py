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

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.mcmc import Travel
from posterity.samplers.particles import Particles, Tempered
from posterity.samplers.target import Target
from posterity.samplers.transport_map import TransportMap

ACCEPTANCE = 0.7
_MOST_STEPS = 64
"""Longer trajectories only diffuse along a curved ridge, and diverge more often."""
_MOST_BOUNCES = 24
_DIVERGENT = 1000.0
"""An error in the energy this large marks a divergence, as in Stan."""
_SHORT_SHARE, _SHORT_RANGE = 0.1, 3.0
"""This share of the step sizes is up to so many e-folds shorter, to enter a funnel's neck."""


@dataclass(frozen=True, eq=False)
class Metric:
    """Axes along which the draws have unit variance, and the gradients the variance `stiffness`."""

    box: TransportMap
    axes: Floats
    stiffness: Floats

    @classmethod
    def fit(
        cls, u: Floats, box: TransportMap, target: Target, count: int, rng: np.random.Generator
    ) -> "Metric":
        """To these draws, and to the gradients at `count` of them."""
        w = box.forward(u)
        covariance = np.atleast_2d(np.cov(w.T))
        doubt = 1e-9 + (w.shape[1] / len(w)) ** 4
        root = np.linalg.cholesky(covariance + np.diag(doubt * np.diag(covariance) + 1e-30))
        white = target.gradient(w[rng.permutation(len(w))[:count]], box) @ root
        # A few gradients from a funnel's neck would set the metric for all.
        lengths = np.linalg.norm(white, axis=1, keepdims=True) + 1e-300
        white *= np.minimum(np.quantile(lengths, 0.8) / lengths, 1)
        stiffness, axes = np.linalg.eigh(white.T @ white / len(white))
        # The one stands for the walls, which confine without a gradient.
        return cls(box, root @ axes, np.maximum(stiffness, 1))

    @np.errstate(invalid="ignore", over="ignore")
    def leapfrog(
        self,
        w: Floats,
        gradient: Floats,
        gradient_at: Callable[[Floats], Floats],
        sizes: Floats,
        steps: int,
        rng: np.random.Generator,
    ) -> tuple[Floats, Floats]:
        """The ends of trajectories with fresh momenta, and the kinetic energy that they have lost.

        `sizes` has the step size of each row along each axis.
        """
        w, momentum = w.copy(), rng.standard_normal(w.shape)
        before, kick = np.square(momentum).sum(axis=1), sizes / 2 * (gradient @ self.axes)
        for _ in range(steps):
            momentum += kick
            self._drift(w, momentum, sizes)
            kick = sizes / 2 * (gradient_at(w) @ self.axes)
            momentum += kick
            # One that has diverged costs nothing further.
            w[np.square(momentum).sum(axis=1) > before + 2 * _DIVERGENT**2] = np.nan
        return w, (before - np.square(momentum).sum(axis=1)) / 2

    @np.errstate(divide="ignore", invalid="ignore")
    def _drift(self, w: Floats, momentum: Floats, sizes: Floats) -> None:
        """Straight flight, with elastic bounces. A chain that bounces too often becomes NaN."""
        (low, high), rows, times = self.box.walls, np.arange(len(w)), np.ones(len(w))
        for _ in range(_MOST_BOUNCES):
            at, velocity = w[rows], (momentum[rows] * sizes[rows]) @ self.axes.T
            until = np.abs((np.where(velocity > 0, high, low) - at) / velocity)
            wall, flown = until.argmin(axis=1), np.fmin(until.min(axis=1), times)
            w[rows] = at + flown[:, None] * velocity
            hit = flown < times
            if not hit.any():
                return
            rows, times = rows[hit], (times - flown)[hit]
            normals, own = self.axes[wall[hit]] * sizes[rows], momentum[rows]
            along = (own * normals).sum(axis=1) / np.square(normals).sum(axis=1)
            momentum[rows] = own - 2 * along[:, None] * normals
        w[rows] = np.nan


def jitter(n: int, rng: np.random.Generator) -> Floats:
    """A column of factors on the step size, since no one size suits all of a posterior."""
    shorter = (rng.random((n, 1)) < _SHORT_SHARE) * rng.uniform(0, _SHORT_RANGE, (n, 1))
    return np.exp(rng.uniform(-0.6, 0.3, (n, 1)) - shorter)


@dataclass(eq=False)
class Hamiltonian:
    """The kernel, for the target itself."""

    metric: Metric
    step: float = 0.4
    """As a share of the shortest period over 2π."""
    gain: float = 1.0
    """How far the step size follows one batch's acceptance rate."""
    trajectories: float = 0.0
    divergences: float = 0.0
    travel: Travel = field(default_factory=Travel)

    @property
    def steps(self) -> int:
        """The most leapfrog steps: half a turn in the slowest direction, if that is affordable."""
        turn = np.pi * np.sqrt(self.metric.stiffness.max()) / self.step
        return int(np.clip(np.ceil(turn), 2, _MOST_STEPS))

    @np.errstate(invalid="ignore", over="ignore")
    def __call__(self, particles: Particles, density: Tempered, rng: np.random.Generator) -> None:
        target, metric, before = density.target, self.metric, particles.u.copy()
        n, spent, box, start = len(particles), target.spent, metric.box, metric.box.forward(before)
        sizes = self.step * jitter(n, rng) * (metric.stiffness * metric.stiffness.max()) ** -0.25
        steps = int(rng.integers(self.steps // 3, self.steps)) + 1
        w, log_hastings = metric.leapfrog(
            start, target.gradient(start, box), lambda w: target.gradient(w, box), sizes, steps, rng
        )
        proposed = density.at(box.inverse(w))
        log_hastings += box.log_jacobian(before) - box.log_jacobian(proposed.u)
        log_odds = np.fmax(proposed.log_target - particles.log_target + log_hastings, -np.inf)
        density.accept(particles, proposed, log_hastings, rng)
        self.trajectories += n
        self.divergences += float(np.sum(log_odds < -_DIVERGENT))
        self.travel.add(before, particles.u, target.spent - spent)
        rate = np.exp(np.minimum(log_odds, 0)).mean()
        self.step *= float(np.exp(self.gain * (rate - ACCEPTANCE)))
