"""Modes and their masses by Laplace's method: π(m) (2π)^(d/2) |H|^(−1/2), for the Hessian H at m.

A narrow mode holds almost no mass at high temperatures, so tempered particles may never enter it,
though it outweighs all else in the end. An optimiser that starts in its basin gets there. The
hill–valley test (Ursem 1999) picks such starts out of many prior draws: from within another basin,
the way to the known posterior first leads downhill.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.mixture import StudentMixture
from posterity.samplers.particles import Tempered
from posterity.samplers.proposals import Proposal
from posterity.samplers.target import Exhausted, RealPrior, Target
from posterity.samplers.transport_map import TransportMap, box_map
from posterity.samplers.trust_region import Objective, minimise
from posterity.samplers.weights import log_mean_exp

LIGHTEST = 15.0
"""In nats below the heaviest mode. A basin can far outweigh its Laplace estimate."""
MOST_KEPT = 24
UNCOVERED = 4.0
"""In nats: a mode whose importance weight is this far above the mean is not yet covered."""
_BLOCK = 2**21


@dataclass(frozen=True)
class ModeSettings:
    apart: float = 10.0
    """The same for a place that chains would not reach either."""
    draws_per_mode: int = 200
    """For the mass of one that is left out, which is needed to a factor of two or so."""
    tolerance: float = 0.01
    """Of a search for a mode, in nats. Laplace's method is rougher than that."""
    towards: float = 0.1
    """The share of the way to the known posterior at which the hill–valley test looks."""
    landmarks: int = 64
    """So many draws stand for the known posterior, enough for each of its modes."""


SETTINGS = ModeSettings()


@dataclass(frozen=True, eq=False)
class Modes:
    """A t distribution on each mode, heaviest first, and its log mass."""

    transport: TransportMap
    shapes: list[StudentMixture]
    log_masses: Floats

    @classmethod
    def ranked(
        cls, transport: TransportMap, shapes: list[StudentMixture], log_masses: Sequence[float]
    ) -> "Modes":
        order = np.argsort(log_masses)[::-1]
        return cls(transport, [shapes[k] for k in order], np.array(log_masses)[order])

    def __len__(self) -> int:
        return len(self.shapes)

    def proposal(self) -> Proposal:
        """Over the weighty ones. The lighter get more than their share."""
        below = self.log_masses[0] - self.log_masses[:MOST_KEPT]
        shares = np.exp(-below[below < LIGHTEST] / 4)
        kept = self.shapes[: len(shares)]
        means = np.concatenate([each.means for each in kept])
        factors = np.concatenate([each.factors for each in kept])
        mixture = StudentMixture(shares / shares.sum(), means, factors, kept[0].df)
        return Proposal(self.transport, mixture)

    def better_of(self, fitted: Proposal, u: Floats) -> Proposal:
        """The proposal that was `fitted` to u, unless these modes' own does better by the AIC.

        With many parameters, no affordable number of draws gives as good a covariance.
        """
        if not len(self):
            return fitted
        own, some = self.proposal(), u[:: 1 + len(u) // 2000]
        penalty = fitted.mixture.factors.size / len(u)
        gain = np.mean(fitted.log_prob(some) - own.log_prob(some))
        return own if gain < penalty else fitted

    def uncovered(self, proposal: Proposal, log_evidence: float, nats: float) -> "Modes":
        """Those whose importance weight under a fitted posterior is so far above the mean."""
        if not len(self):
            return self
        u = self.transport.inverse(np.concatenate([each.means for each in self.shapes]))
        own = [
            Proposal(self.transport, shape).log_prob(at)[0]
            for shape, at in zip(self.shapes, u[:, None], strict=True)
        ]
        excess = self.log_masses + own - proposal.log_prob(u) - log_evidence
        rows = np.flatnonzero(~(excess < nats))
        return Modes(self.transport, [self.shapes[k] for k in rows], self.log_masses[rows])

    @np.errstate(invalid="ignore")
    def share_left_out(
        self, proposal: Proposal, log_evidence: float, target: Target, rng: np.random.Generator
    ) -> float:
        """The mass around the modes that a fitted posterior lacks, as a share of its own.

        It is measured by importance sampling, as Laplace's method far overrates a ridge's bend.
        """
        lost, shares = self.uncovered(proposal, log_evidence, SETTINGS.apart), []
        for shape, log_mass in zip(lost.shapes, lost.log_masses, strict=True):
            with suppress(Exhausted):
                source = Proposal(self.transport, shape)
                drawn = Tempered(target, source).at(source.sample(SETTINGS.draws_per_mode, rng))
                is_lost = (
                    drawn.log_target - proposal.log_prob(drawn.u) - log_evidence > SETTINGS.apart
                )
                log_mass = log_mean_exp(np.where(is_lost, drawn.log_ratio, -np.inf))
            shares.append(np.exp(min(log_mass - log_evidence, 50)))
        return float(sum(shares))


def in_other_basins(target: Target, known: Floats, n: int, rng: np.random.Generator) -> Floats:
    """Those of `n` prior draws that a valley parts from the `known` points, highest first."""
    box, u = box_map(target.prior), RealPrior(target.prior).sample(n, rng)
    w, landmarks = box.forward(u), box.forward(rng.choice(known, SETTINGS.landmarks))
    nearest = (np.square(landmarks).sum(axis=1) - 2 * w @ landmarks.T).argmin(axis=1)
    towards = box.inverse(w + SETTINGS.towards * (landmarks[nearest] - w))
    heights = target(u) - box.log_jacobian(u)
    with np.errstate(invalid="ignore"):
        is_apart = target(towards) - box.log_jacobian(towards) < heights
    return u[is_apart][np.argsort(-heights[is_apart])]


def find_modes(
    target: Target,
    starts: Floats,
    is_covered: Callable[[Floats, Floats], NDArray[np.bool_]],
    log_evidence: float,
) -> Modes:
    """The highest mode that these starts lead to, and any weighty ones that are not covered.

    `is_covered` takes points and their log densities, and `log_evidence` is the mass known so far.
    """
    dim = target.prior.dim
    shapes: list[StudentMixture] = []
    masses: list[float] = []
    with suppress(Exhausted):
        u, heights = _maxima(target, starts)
        for point, height in zip(u[:, None], heights, strict=True):
            # No mode is wider than the prior, a standard normal.
            greatest = height + dim / 2 * np.log(2 * np.pi)
            if greatest < max([log_evidence, *masses]) - LIGHTEST or len(shapes) == 2 * MOST_KEPT:
                break
            is_known = any(each.squared_distances(point).item() < dim for each in shapes)
            if not (is_known or (shapes and is_covered(point, height).item())):
                shapes.append(laplace(target, point[0], height))
                masses.append(height - shapes[-1].log_prob(point)[0])
    return Modes.ranked(TransportMap.identity(dim), shapes, masses)


def _maxima(target: Target, starts: Floats) -> tuple[Floats, Floats]:
    """Where searches from these starts end, highest first. They may spend half of what is left."""
    dim, enough = target.prior.dim, (target.spent + target.limit) / 2
    if not len(starts):
        return starts, np.empty(0)

    def derivatives(u: Floats) -> tuple[Floats, None]:
        return -target.gradient(u, TransportMap.identity(dim)), None

    box = np.tile([-np.inf, np.inf], (dim, 1))
    objective = Objective(lambda u: -target(u), box, derivatives if target.own_gradient else None)
    ends = minimise(
        objective, starts, tolerance=SETTINGS.tolerance, until=lambda: target.spent > enough
    )
    order = np.argsort(ends.values)[: np.isfinite(ends.values).sum()]
    return ends.points[order], -ends.values[order]


def laplace(
    target: Callable[[Floats], Floats], mode: Floats, height: float, refinements: int = 4
) -> StudentMixture:
    """A t distribution with the target's curvature, measured at about its own width."""
    dim = len(mode)
    first, second = np.triu_indices(dim)
    axes = 1e-3 * np.eye(dim)
    for _ in range(refinements):
        drops = []
        for pairs in np.array_split(np.arange(len(first)), 1 + len(first) * dim // _BLOCK):
            steps = (axes[first[pairs]] + axes[second[pairs]]) / 2
            around = target(np.concatenate([mode + steps, mode - steps])).reshape(2, -1)
            drops.append(np.minimum(2 * height - around.sum(axis=0), 1e8))
        drop = np.concatenate(drops)
        own, curvature = drop[first == second], np.empty((dim, dim))
        curvature[first, second] = 2 * drop - (own[first] + own[second]) / 2
        curvature[second, first] = curvature[first, second]
        strengths, directions = np.linalg.eigh(curvature)
        axes = directions.T @ axes / np.sqrt(np.maximum(np.abs(strengths), 1e-3))[:, None]
        _, widths, directions = np.linalg.svd(axes)
        axes = np.clip(widths, 1e-7, 1)[:, None] * directions
        if np.abs(strengths - 1).max() < 0.1:
            break
    factor = np.linalg.cholesky(axes.T @ axes + 1e-14 * np.eye(dim)).astype(np.float64)
    return StudentMixture(np.ones(1), mode[None], factor[None], df=4 + dim)
