"""Hamiltonian trajectories on a surrogate, and the true ones that guard against its errors.

Where the surrogate is too low, it walls off whatever lies beyond, and its snapshots may agree on
the wall. But its error at each chain's state is known. So the greater that is, the likelier the
chain's next trajectory takes the true gradient, and the Hastings ratio allows for that choice.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from posterity.arrays import Floats
from posterity.samplers import hmc, surrogate_learning
from posterity.samplers.hmc import Hamiltonian
from posterity.samplers.metric import Metric
from posterity.samplers.particles import Particles, Tempered
from posterity.samplers.surrogate_learning import SurrogateLearner
from posterity.samplers.target import IDLE_LANES, Target


@dataclass(frozen=True)
class SurrogateHamiltonianSettings:
    least_saving: float = 8.0
    """A true gradient must cost so many of the surrogate's."""
    least_chances: tuple[float, float] = (0.02, 0.15)
    """Of a true trajectory: usually, and while there is a part that the surrogate has to learn."""
    most_chance: float = 0.5
    chance_slope: float = 2.0
    """The rise of that chance's logarithm, for each nat by which the surrogate is too low."""
    unlearned_error: float = 6.0
    """In nats. Chains enter a part with a greater error too seldom to give it its weight."""
    most_unlearned: float = 0.005
    """The share of the trace that may lie there."""
    least_accepted: float = 0.1
    """With fewer of its trajectories, it is set aside until the next training."""


SETTINGS = SurrogateHamiltonianSettings()


def surrogate_cost(target: Target, chains: int) -> float | None:
    """Of one chain's leapfrog step, in likelihoods. None unless a surrogate is known to pay."""
    if target.training is None:
        return None
    # Timed on published models, in the nominal microseconds of `ProblemSpec.work`.
    cost = (4 + 0.24 * target.prior.dim + 350 / chains) / target.training.likelihood_microseconds
    return cost if SETTINGS.least_saving * cost <= target.gradient_cost else None


@dataclass(eq=False)
class SurrogateHamiltonian:
    """The kernel."""

    hmc: Hamiltonian
    learner: SurrogateLearner
    is_useful: bool = False
    """Each training gives it another trial."""
    least_chance: float = SETTINGS.least_chances[1]
    accepted: list[float] = field(default_factory=list)
    """The share of the chains that it moved, in each sweep since the last refit."""
    unlearned: list[float] = field(default_factory=list)
    """The share of them at which the surrogate was far too low, in each sweep of the trace."""

    @classmethod
    def of(cls, metric: Metric, chains: int, target: Target) -> "SurrogateHamiltonian | None":
        if (cost := surrogate_cost(target, chains)) is None:
            return None
        return cls(Hamiltonian(metric), SurrogateLearner.of(target, cost))

    @property
    def is_learning(self) -> bool:
        """Whether too much of the trace lies in parts that the surrogate had yet to learn."""
        return sum(self.unlearned) > SETTINGS.most_unlearned * len(self.unlearned)

    def mean_cost(self, target: Target) -> float:
        """Of one chain's step, with the true gradients that it usually takes."""
        share = surrogate_learning.SETTINGS.doubted_share + self.least_chance
        return self.learner.cost + share * (target.gradient_cost + IDLE_LANES)

    def __call__(
        self, particles: Particles, true: Hamiltonian, density: Tempered, rng: np.random.Generator
    ) -> Floats:
        """A trajectory for each chain, its own or the `true` kernel's. Gives their waypoints."""
        learner, n, before = self.learner, len(particles), particles.u.copy()
        picks = rng.random(n) < self._chance(True, particles)
        waypoints = np.empty((n, hmc.SETTINGS.waypoints, before.shape[1]))
        for is_true, kernel in ((False, self.hmc), (True, true)):
            if not (rows := picks == is_true).any():
                continue
            own = particles[rows]
            with density.target.guided_by(None if is_true else learner.surrogate):
                kernel(own, density, rng, partial(self._chance, is_true), n)
            particles[rows], waypoints[rows] = own, kernel.waypoints
            learner.note(kernel.path, is_true, n)
        self.accepted.append(float(((particles.u != before).any(axis=1) & ~picks).mean()))
        self.unlearned.append(float(np.mean(learner.errors(particles) > SETTINGS.unlearned_error)))
        return waypoints

    def refit(
        self, u: Floats, particles: Particles, target: Target, rng: np.random.Generator
    ) -> None:
        """To shuffled draws, and the chains' states."""
        if self.accepted:
            least = max(SETTINGS.least_accepted, self.learner.cost / target.gradient_cost)
            self.is_useful = bool(np.mean(self.accepted) > least)
            if not self.is_useful:  # The chains hardly moved, and true trajectories take over.
                self.unlearned = [0.0] * len(self.unlearned)
            self.least_chance, self.accepted = SETTINGS.least_chances[self.is_learning], []
        self.learner.earn(u, target, self.is_useful, self.is_learning)
        if self.learner.refit(u, particles, target, rng):
            self.is_useful = True
            self.hmc.travel.fade(0.1)

    def _chance(self, is_true: bool, particles: Particles) -> Floats:
        """That each is picked for a trajectory of this kind."""
        errors = np.fmin(np.fmax(self.learner.errors(particles), 0), 100)
        chance = np.minimum(
            self.least_chance * np.exp(SETTINGS.chance_slope * errors), SETTINGS.most_chance
        )
        return chance if is_true else 1 - chance
