"""Annealed importance sampling (Neal 2001) in both directions, as a kernel and for the evidence.

With many parameters no mixture q fits the posterior π well enough to propose draws. So a draw of q
is carried through q^(1−β) π^β by short Hamiltonian trajectories, and gains the log weight

    W = Σₜ (βₜ₊₁ − βₜ) ln(π / q)(wₜ).

A chain's own state is carried the opposite way, and gets its W′ by the same formula. It yields to
the fresh draw with probability exp(W − W′), as in tempered transitions (Neal 1996). That moves
chains between modes by their masses. Bridge sampling on W and W′ (Bennett 1976) is the evidence.

All densities on the way may be rough, since W is corrected at the end where β is one.
"""

from dataclasses import dataclass, field

import numpy as np

from posterity.arrays import Floats
from posterity.mixture import StudentMixture
from posterity.samplers.hmc import ACCEPTANCE, jitter
from posterity.samplers.metric import Metric
from posterity.samplers.particles import Particles, Tempered, metropolis
from posterity.samplers.target import Target

LEAPFROG_STEPS = 3
"""About a quarter of an oscillation, after which ln(π / q) has forgotten its start."""


@dataclass(frozen=True)
class AnnealingSettings:
    dissipation: float = 6.0
    """The usual W′ − W to aim for. Halving it doubles the cost, and no more than doubles the
    jumps."""
    first_temperatures: int = 16
    """Before any dissipation has been measured. It can double at each refit."""
    fewest_temperatures: int = 2
    """Even a mixture that fits is annealed a little, so that the step sizes stay tuned."""
    batch: int = 2000
    """Draws of the mixture. A quarter as many within the walls measure its share there to 4%."""
    most_batches: int = 100
    """If these are not enough, the mixture is left whole, and its draws outside are wasted."""


SETTINGS = AnnealingSettings()


@dataclass(eq=False)
class Annealing:
    """The kernel. It takes an even number of chains."""

    mixtures: list[StudentMixture]
    """For the even chains and for the odd ones, in the coordinates of the metric's box."""
    metric: Metric
    betas: Floats
    """From 0 to 1. Trajectories run at all but those two."""
    steps: Floats
    """The step size at each β."""
    dissipation: list[Floats] = field(default_factory=list)
    """Between each two β, in each call since the last refit."""

    @classmethod
    def of(cls, mixtures: list[StudentMixture], metric: Metric) -> "Annealing":
        least = 0.1 / metric.stiffness.max()
        betas = np.geomspace(least, 1 + least, SETTINGS.first_temperatures + 2) - least
        betas[-1] = 1
        return cls(mixtures, metric, betas, np.full(len(betas), 0.4))

    def refit(self, mixtures: list[StudentMixture], metric: Metric, most: int) -> None:
        """Also space up to `most` β so that each interval dissipates as much as the others."""
        self.mixtures, self.metric = mixtures, metric
        if not self.dissipation and len(self.betas) <= most + 2:
            return
        local = np.maximum(np.mean(self.dissipation or [np.ones(len(self.betas) - 1)], axis=0), 0)
        length = np.sqrt(local) + 0.3 * np.sqrt(local).mean() + 1e-12
        wanted = len(local) * np.clip(local.sum() / SETTINGS.dissipation, 0.5, 2) ** 0.7
        count = int(
            np.clip(wanted, SETTINGS.fewest_temperatures, max(most, SETTINGS.fewest_temperatures))
        )
        least, along = 0.1 / metric.stiffness.max(), np.cumsum([0, *length])
        places = np.linspace(0, along[-1], count + 2)
        self.betas = np.exp(np.interp(places, along, np.log(self.betas + least))) - least
        self.betas[[0, -1]] = 0, 1
        self.steps, self.dissipation = np.interp(places, along[1:-1], self.steps[1:-1]), []

    @np.errstate(invalid="ignore", over="ignore")
    def __call__(self, particles: Particles, density: Tempered, rng: np.random.Generator) -> Floats:
        """Gives each chain's W and W′."""
        target, box, n, last = density.target, self.metric.box, len(particles), len(self.betas) - 2
        drawn, log_shares = np.empty(particles.u.shape), np.empty(n)
        for fold, mixture in enumerate(self.mixtures):
            drawn[fold::2], log_shares[fold::2] = _within(box.walls, mixture, n // 2, rng)
        w = np.vstack([drawn, box.forward(particles.u)])
        state = self._state(w, target)
        w[state[:, 0] == -np.inf] = np.nan
        own = particles.log_target - box.log_jacobian(particles.u) - state[n:, 0]
        ratios, rates = np.empty((last + 1, 2 * n)), np.zeros(len(self.betas))
        for t in range(last + 1):
            ratios[t] = state[:, 0] - state[:, 1]
            if t < last:
                index = np.repeat([t + 1, last - t], n)
                rate = self._move(w, state, index, target, rng)
                np.add.at(rates, index, np.nan_to_num(rate - ACCEPTANCE) / (2 * n))
        self.steps *= np.exp(rates)
        ends, rises = density.at(box.inverse(w[:n])), np.diff(self.betas)
        there, back = ratios[:, :n], ratios[::-1, n:]
        fresh = ends.log_target - box.log_jacobian(ends.u) - state[:n, 0]
        forward, backward = np.fmax(rises @ there + fresh, -np.inf), rises @ back + own
        metropolis(particles, ends, forward - backward, -rng.exponential(size=n))
        there, back = there[:, np.isfinite(forward)], back[:, np.isfinite(backward)]
        if there.size and back.size:
            self.dissipation.append(rises * (np.median(back, axis=1) - np.median(there, axis=1)))
        return np.array([forward, np.fmin(backward, np.inf)]) + log_shares

    def _state(self, w: Floats, target: Target) -> Floats:
        """Rows of ln π and ln q, and then the gradient of each."""
        log_target, of_target = target.with_gradient(w, self.metric.box)
        log_source, of_source = np.empty(len(w)), np.empty(w.shape)
        for fold, mixture in enumerate(self.mixtures):
            log_source[fold::2], of_source[fold::2] = mixture.with_gradient(w[fold::2])
        return np.column_stack([log_target, log_source, of_target, of_source])

    def _move(
        self, w: Floats, state: Floats, index: np.ndarray, target: Target, rng: np.random.Generator
    ) -> Floats:
        """One trajectory for each row at its own β, in place. Gives its chance of success."""
        beta, ended = self.betas[index, None], state.copy()

        def blend(pairs: Floats) -> Floats:
            of_target, of_source = np.hsplit(pairs, 2)
            return beta * of_target + (1 - beta) * of_source

        def gradient_at(w: Floats) -> Floats:
            ended[:] = self._state(w, target)
            return blend(ended[:, 2:])

        sizes = self.steps[index, None] * jitter(len(w), rng)
        sizes = sizes / np.sqrt(1 - beta + beta * self.metric.stiffness)
        end, log_odds = self.metric.leapfrog(
            w, blend(state[:, 2:]), gradient_at, sizes, LEAPFROG_STEPS, rng
        )
        log_odds += blend(ended[:, :2] - state[:, :2])[:, 0]
        accepted = -rng.exponential(size=len(w)) < log_odds
        w[accepted], state[accepted] = end[accepted], ended[accepted]
        return np.where(np.isnan(w[:, 0]), np.nan, np.exp(np.minimum(np.fmax(log_odds, -50), 0)))


def _within(
    walls: Floats, mixture: StudentMixture, n: int, rng: np.random.Generator
) -> tuple[Floats, float]:
    """n draws between the walls, and the log of the mixture's share there."""
    kept, count = [], 0
    for _ in range(SETTINGS.most_batches):
        w = mixture.sample(SETTINGS.batch, rng)
        kept.append(w[((walls[0] < w) & (w < walls[1])).all(axis=1)])
        if (count := count + len(kept[-1])) >= max(n, SETTINGS.batch / 4):
            return np.concatenate(kept)[:n], np.log(count / (len(kept) * SETTINGS.batch))
    return mixture.sample(n, rng), 0.0
