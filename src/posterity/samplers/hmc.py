"""Hamiltonian Monte Carlo (Neal 2011) with a dense metric, for chains in lock step.

Leapfrog steps follow H(w, p) = −ln π(w) + pᵀ Σ p / 2, and the end is accepted with probability
exp(−ΔH). All chains take the same number of steps, so that each gradient is one batch; the number
is drawn anew each time, and each chain draws its own step size. Only that last test needs the true
density, so a rough gradient lowers the acceptance rate and biases nothing.

The chains move in the prior's box, warped so that a sloppy model's ridges are straighter, and
reflect at its walls. Σ is a weighted geometric mean of the draws' covariance C and the inverse of
the gradients' covariance F. For a normal posterior it is C. For any other it weighs how far the
chains must go against how stiff the way is.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from posterity.archive import TRANSIENT
from posterity.arrays import Floats
from posterity.samplers.mcmc import Travel
from posterity.samplers.metric import Metric
from posterity.samplers.particles import Particles, Tempered

ACCEPTANCE = 0.7


@dataclass(frozen=True)
class HamiltonianSettings:
    most_steps: int = 150
    """Longer trajectories only diffuse along a curved ridge, and diverge more often."""
    stiffness_power: float = 0.3
    """The step along an axis falls with this power of its stiffness. A half would follow the
    gradients alone, which say nothing of the edges of a flat direction."""
    doubling_gain: float = 1.35
    """The factor by which a trajectory's second half should raise its squared distance. That is
    less than its cost, since the long ones are those that reach a posterior's far arms."""
    least_length: float = 0.15
    waypoints: int = 6
    """Of each trajectory. More would be too alike."""
    divergent: float = 1000.0
    """An error in the energy this large marks a divergence, as in Stan."""
    short_share: float = 0.1
    """Of the step sizes are far shorter than usual, so as to enter a funnel's neck."""
    short_range: float = 3.0
    """By up to so many factors of e."""


SETTINGS = HamiltonianSettings()


def jitter(n: int, rng: np.random.Generator) -> Floats:
    """A column of factors on the step size, since no one size suits all of a posterior."""
    shorter = (rng.random((n, 1)) < SETTINGS.short_share) * rng.uniform(
        0, SETTINGS.short_range, (n, 1)
    )
    return np.exp(rng.uniform(-0.6, 0.3, (n, 1)) - shorter)


@dataclass(eq=False)
class Hamiltonian:
    """The kernel, for the target itself."""

    metric: Metric
    step: float = 0.4
    """As a share of the shortest period over 2π."""
    length: float = 1.0
    distances: Floats = field(default_factory=lambda: np.zeros((2, 1)))
    """The squared jumps in each coordinate since `adapt_length`: halfway, and at the end."""
    trajectories: float = 0.0
    divergences: float = 0.0
    travel: Travel = field(default_factory=Travel)
    path: Floats = field(default_factory=lambda: np.empty(0), metadata=TRANSIENT)
    """(chains, points, d) along the last trajectories."""
    waypoints: Floats = field(default_factory=lambda: np.empty(0), metadata=TRANSIENT)
    """The same, with its start for one that was rejected. They are nearly draws of the target, and
    good enough to fit kernels to."""

    @property
    def steps(self) -> int:
        """The most leapfrog steps: a share of what the stiffest direction's step would need for
        half a turn in the slowest."""
        turn = np.pi * np.sqrt(self.metric.stiffness.max()) / self.step
        return int(max(np.ceil(self.length * min(turn, SETTINGS.most_steps)), 2))

    @property
    def mean_steps(self) -> float:
        return (self.steps // 3 + self.steps + 1) / 2

    def adapt_length(self, weights: Floats) -> None:
        """Shorten trajectories whose second half adds little to the weighted squared distance."""
        half, whole = (self.distances * weights).sum(axis=1)
        if half > 0:
            change = np.clip(whole / half / SETTINGS.doubling_gain, 0.6, 1.5) ** 1.5
            self.length = float(np.clip(self.length * change, SETTINGS.least_length, 1))
        self.distances = 0 * self.distances

    @np.errstate(invalid="ignore", over="ignore")
    def __call__(
        self,
        particles: Particles,
        density: Tempered,
        rng: np.random.Generator,
        chance: Callable[[Particles], Floats] | None = None,
        among: int | None = None,
    ) -> None:
        """The particles may have been picked from `among` so many, each with its `chance`."""
        target, metric, before = density.target, self.metric, particles.u.copy()
        n, spent, box, start = len(particles), target.spent, metric.box, metric.box.forward(before)
        stiffest = metric.stiffness[-1]
        shape = (metric.stiffness / stiffest) ** -SETTINGS.stiffness_power / np.sqrt(stiffest)
        sizes = self.step * jitter(n, rng) * shape
        steps = int(rng.integers(self.steps // 3, self.steps)) + 1
        path = [start]

        def gradient_at(w: Floats) -> Floats:
            path.append(w.copy())
            heights[1], gradient = target.with_gradient(w, box)
            return gradient

        height, gradient = target.with_gradient(start, box)
        heights = np.array([height, height])
        w, kinetic_loss = metric.leapfrog(start, gradient, gradient_at, sizes, steps, rng)
        proposed = density.at(box.inverse(w))
        log_hastings = kinetic_loss + box.log_jacobian(before) - box.log_jacobian(proposed.u)
        if chance:
            log_hastings += np.log(chance(proposed) / chance(particles))
        moved = density.accept(particles, proposed, log_hastings, rng)
        places = np.linspace(0, steps, SETTINGS.waypoints + 1)[1:].round().astype(int)
        self.path = np.stack([box.inverse(path[k]) for k in places], axis=1)
        self.waypoints = np.where(moved[:, None, None], self.path, before[:, None])
        reached = self.waypoints[:, [SETTINGS.waypoints // 2 - 1, -1]]
        self.distances = self.distances + np.square(reached - before[:, None]).sum(axis=0)
        # No step size would mend the rough density's own error, so that is left out.
        log_odds = np.fmax(heights[1] - heights[0] + kinetic_loss, -np.inf)
        self.trajectories += n
        self.divergences += float(np.sum(log_odds < -SETTINGS.divergent))
        self.travel.add(before, particles.u, target.spent - spent)
        rate = np.exp(np.minimum(log_odds, 0)).mean()
        gain = min(1, 5 / np.sqrt(self.trajectories / (among or n))) * n / (among or n)
        self.step *= float(np.exp(gain * (rate - ACCEPTANCE)))
