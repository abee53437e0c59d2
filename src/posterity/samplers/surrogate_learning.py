"""When a surrogate is trained, and on what. All of that work counts against the limit.

Half of its examples are the chains' own draws, since a poor surrogate's trajectories go far from
the posterior. The rest lie on true trajectories, and where its own went and it doubts most.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.metric import Metric
from posterity.samplers.particles import Particles
from posterity.samplers.surrogate import NeuralSurrogate, untrained
from posterity.samplers.target import Target
from posterity.samplers.transport_map import TransportMap, box_map


@dataclass(frozen=True)
class LearningSettings:
    doubted_share: float = 0.01
    """Of the posterior's draws lie where the true gradient takes over."""
    most_doubt: float = 4.0
    """Times the median doubt. Beyond it the true gradient takes over, whatever the share."""
    shares: tuple[float, float] = (0.08, 0.5)
    """The least and the most work on examples and training, for each unit of all else."""
    good_error: float = 0.4
    """In nats, the median. With less, learning gets less."""
    runs: tuple[int, int] = (50, 200)
    """Of steps: in the first training, and the most in any, since a checkpoint waits for it."""
    saved_trainings: int = 2
    """The most that credit is saved up for. A long search is no reason to train for long."""
    fewest_examples: int = 8
    """For each parameter, in one training."""
    most_examples: int = 40_000
    """A training would see each of more only a few times."""
    most_values: int = 2**22
    """In the examples, which bounds the memory. A quarter as many are in the points passed."""
    draws: int = 4000
    """Of the posterior, for the scales and the limit on doubt."""


SETTINGS = LearningSettings()


@dataclass(eq=False)
class SurrogateLearner:
    box: TransportMap
    cost: float
    """That of its surrogates."""
    examples: Floats
    """Rows of a point in the box, the gradient there and the log density. The newest are first."""
    passed: list[list[Floats]] = field(default_factory=lambda: [[], []])
    """The u on its own trajectories since the last training, and on the true ones."""
    surrogate: NeuralSurrogate | None = None
    error: float = np.inf
    """On the last examples, before it had seen them."""
    most_runs: int = SETTINGS.runs[0]
    credit: float = 0.0
    credited: int = 0
    """What the target had spent when that was last counted."""

    @classmethod
    def of(cls, target: Target, cost: float) -> "SurrogateLearner":
        return cls(box_map(target.prior), cost, np.empty((0, 2 * target.prior.dim + 1)))

    def errors(self, particles: Particles) -> Floats:
        """The true log density less the surrogate's."""
        true = particles.log_target - self.box.log_jacobian(particles.u)
        return true - self._values(self.box.forward(particles.u))

    def note(self, path: Floats, is_true: bool, chains: int) -> None:
        """The points on some of so many chains' trajectories."""
        passed = self.passed[is_true]
        passed.append(np.concatenate(path))
        del passed[: -max(SETTINGS.most_values // 4 // (chains * path[0].size), 1)]

    def earn(self, u: Floats, target: Target, is_useful: bool, is_behind: bool) -> None:
        """Its share of what has been spent since the last refit."""
        least, share = SETTINGS.shares
        if self.most_runs == SETTINGS.runs[1] and not is_useful:
            share = least
        elif self.surrogate and not (is_behind or np.greater(*self._limits(u))):
            share = float(np.clip(share * (self.error / SETTINGS.good_error) ** 2, least, share))
        self.credit += share * (target.spent - self.credited)

    def refit(
        self, u: Floats, particles: Particles, target: Target, rng: np.random.Generator
    ) -> bool:
        """Whether the credit paid for a training. Either way it is levelled at the particles."""
        assert target.training is not None
        dim, has_trained = target.prior.dim, False
        # Each run of steps comes with examples that cost as much.
        run_cost = math.ceil((20_000 + 900 * dim) / target.training.likelihood_microseconds)
        runs = min(int(self.credit / (2 * run_cost)), self.most_runs)
        if runs >= self.most_runs / 2:
            count = max(int(runs * run_cost / target.gradient_cost), SETTINGS.fewest_examples * dim)
            most = SETTINGS.saved_trainings * SETTINGS.runs[1] * 2 * run_cost
            self.credit = min(self.credit, most) - (runs * run_cost + count * target.gradient_cost)
            if has_trained := len(new := self._new_examples(u, count, target, rng)) > dim:
                self._train(u, new, _charged(runs, run_cost, target), target, rng)
        if self.surrogate:
            level = float(self.surrogate.level + np.median(self.errors(particles)))
            self.surrogate = replace(self.surrogate, level=level, most_doubt=min(self._limits(u)))
        self.credited = target.spent
        return has_trained

    def _values(self, x: Floats) -> Floats:
        assert self.surrogate is not None
        return replace(self.surrogate, most_doubt=np.inf).with_gradient(x)[0]

    def _limits(self, u: Floats) -> tuple[float, float]:
        """On the doubt: by the share of the draws beyond, and by their median."""
        assert self.surrogate is not None
        doubts = self.surrogate.doubt(self.box.forward(u[: SETTINGS.draws]))
        high, median = np.quantile(doubts, [1 - SETTINGS.doubted_share, 0.5])
        return high, SETTINGS.most_doubt * median

    def _new_examples(
        self, u: Floats, count: int, target: Target, rng: np.random.Generator
    ) -> Floats:
        """Gives those that are draws."""
        passed = np.unique(u, axis=0), *(np.concatenate([u[:0], *each]) for each in self.passed)
        x, own, true = (
            self.box.forward(rng.permutation(v[np.isfinite(v).all(axis=1)])) for v in passed
        )
        self.passed, random = [[], []], min(len(x), count // 2 if self.surrogate else count)
        if self.surrogate:
            doubted = own[np.argsort(-self.surrogate.doubt(own))[: count // 6]]
            x = np.vstack([x[:random], true[: count // 3], doubted, x[random:]])
        values, gradients = target.with_gradient(x[:count], self.box)
        rows = np.column_stack([x[:count], gradients, values])
        is_usable = np.abs(rows).max(axis=1) < 1e15
        most = min(SETTINGS.most_examples, SETTINGS.most_values // rows.shape[1])
        self.examples = np.vstack([rows[is_usable], self.examples])[:most]
        rows = rows[:random][is_usable[:random]]
        if self.surrogate and len(rows):
            errors = rows[:, -1] - self._values(rows[:, : x.shape[1]])
            self.error = float(np.median(np.abs(errors - np.median(errors))))
        return rows

    def _train(
        self,
        u: Floats,
        new: Floats,
        progress: Iterator[float],
        target: Target,
        rng: np.random.Generator,
    ) -> None:
        """From the last weights, though the draws and the `new` examples set the scales anew."""
        assert target.training is not None
        draws, dim = self.box.forward(u[: SETTINGS.draws]), u.shape[1]
        centre, spread = draws.mean(axis=0), np.maximum(draws.std(axis=0), 1e-12)
        metric, level = Metric.of(self.box, draws, new[:, dim:-1])[0], float(np.median(new[:, -1]))
        (x, gradients), values = np.hsplit(self.examples[:, :-1], 2), self.examples[:, -1]
        rows = {"z": (x - centre) / spread, "gradient": gradients * spread, "value": values - level}
        # A point far below the posterior only has to come out far below it.
        rows["trust"] = 1 / (1 + np.maximum(level - values, 0) / (dim / 2 + 5))
        # An error in the slope matters less along an axis on which the posterior is thin.
        axes = metric.axes / spread[:, None] * metric.stiffness**-0.4
        weights = self.surrogate.weights if self.surrogate else untrained(dim, rng)
        snapshots = target.training.train(weights, rows, axes, progress, rng)
        self.surrogate = NeuralSurrogate(*snapshots, centre, spread, level, self.cost)
        self.most_runs = min(2 * self.most_runs, SETTINGS.runs[1])


def _charged(runs: int, cost: int, target: Target) -> Iterator[float]:
    for run in range(runs):
        target.spend(cost)
        yield run / runs
