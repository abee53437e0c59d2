"""The further modes of single groups, by Newton's method from many starts.

Chains whose groups all sit in the same one of two narrow modes agree with each other, and are
wrong. So each group is searched under a widened population, and one that has several modes gets
proposals from a mixture of their Laplace approximations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.samplers.hierarchical.target import GroupedTarget
from posterity.samplers.hierarchical.transport import squares


@dataclass(frozen=True)
class GroupSearchSettings:
    starts: int = 12
    widening: float = 2.0
    """Of the population's sds, which were fitted to the groups' known modes alone."""
    steps: int = 10
    difference: float = 3e-3
    """In those sds. A shorter one would see the errors of an ODE solver."""
    lightest: float = 12.0
    """In nats below a group's best mode."""
    most_modes: int = 4
    degrees: float = 6.0
    """Of their t distributions, which must hold while the population moves."""
    depth: float = 2.0
    """Of a valley that parts two modes, in nats."""


SETTINGS = GroupSearchSettings()


@dataclass(frozen=True, eq=False)
class GroupModes:
    """Equally weighted t distributions of φ, for those `groups` that have several modes."""

    groups: NDArray[np.intp]
    means: Floats
    """(groups, modes, varying)."""
    factors: Floats

    @classmethod
    def none(cls, varying: int) -> "GroupModes":
        return cls(
            np.zeros(0, np.intp), np.zeros((0, 1, varying)), np.zeros((0, 1, varying, varying))
        )

    def propose(self, n: int, rng: np.random.Generator) -> Floats:
        count, modes, varying = self.means.shape
        chosen = np.arange(count), rng.integers(modes, size=(n, count))
        noise = rng.standard_normal((n, count, varying, 1))
        noise *= np.sqrt(SETTINGS.degrees / rng.chisquare(SETTINGS.degrees, (n, count, 1, 1)))
        return (self.means[chosen] + (self.factors[chosen] @ noise)[..., 0]).mT

    def log_prob(self, phi: Floats) -> Floats:
        """Up to a constant: (n, groups)."""
        offsets = phi.mT[:, :, None] - self.means
        distances = np.square(np.einsum("gkij,ngkj->ngki", self._inverses, offsets)).sum(axis=3)
        power = (SETTINGS.degrees + self.means.shape[2]) / 2
        heights = self._log_heights - power * np.log1p(distances / SETTINGS.degrees)
        return np.logaddexp.reduce(heights, axis=2)

    @cached_property
    def _inverses(self) -> Floats:
        return np.linalg.inv(self.factors).astype(np.float64)

    @cached_property
    def _log_heights(self) -> Floats:
        return -np.linalg.slogdet(self.factors)[1]


@np.errstate(all="ignore")
def find_group_modes(
    target: GroupedTarget, population: Floats, phi: Floats, rng: np.random.Generator
) -> GroupModes:
    """`population` and `phi` are those of one chain."""
    law, groups = target.hierarchy.law(population[None]), np.arange(target.shape[1])
    law = law._replace(sd=SETTINGS.widening * law.sd)

    def height(eta: Floats) -> Floats:
        return target(np.tile(population, (len(eta), 1)), law.values(eta)) - squares(eta) / 2

    eta = rng.standard_normal((SETTINGS.starts, *target.shape))
    eta[0] = law.standardised(phi[None])[0]
    eta, heights = _newton(height, eta)
    is_left, found = heights > heights.max(axis=0) - SETTINGS.lightest, list[Floats]()
    has_several = np.zeros(len(groups), bool)
    while is_left.any() and len(found) < SETTINGS.most_modes:
        best = eta[np.where(is_left, heights, -np.inf).argmax(axis=0), :, groups].T
        has_several |= is_left.any(axis=0) & bool(found)
        found.append(np.where(is_left.any(axis=0), best, found[-1] if found else best))
        is_left &= height((eta + best) / 2) < heights - SETTINGS.depth
    if not has_several.any():
        return GroupModes.none(target.shape[0])
    modes = np.array(found)
    _, strengths, axes = _curvature(height, modes, height(modes))
    factors = law.factor @ (axes / np.sqrt(strengths)[..., None, :]).swapaxes(0, 1)
    means = law.values(modes).transpose(2, 0, 1)
    return GroupModes(groups[has_several], means[has_several], factors[has_several])


def _newton(height: Callable[[Floats], Floats], eta: Floats) -> tuple[Floats, Floats]:
    """Every start of every group in lock step, each with a step limit of its own."""
    heights, radii = height(eta), np.ones((len(eta), 1, eta.shape[2]))
    for _ in range(SETTINGS.steps):
        gradient, strengths, axes = _curvature(height, eta, heights)
        step = (axes @ (axes.mT @ gradient[..., None] / strengths[..., None]))[..., 0].mT
        length = np.sqrt(squares(step))[:, None]
        step, before = step * np.minimum(radii / length, 1), heights
        for trial in (eta + step, eta + step / 4):
            found = height(trial)
            eta, heights = np.where((found > heights)[:, None], trial, eta), np.fmax(found, heights)
        radii = np.where((heights > before)[:, None], radii, np.minimum(radii, length) / 8)
        if not np.any(heights > before + 0.1):
            break
    return eta, heights


def _curvature(
    height: Callable[[Floats], Floats], eta: Floats, heights: Floats
) -> tuple[Floats, Floats, Floats]:
    """The gradients, and the Hessians' sizes along their axes, with the groups second."""
    (n, size, groups), h = eta.shape, SETTINGS.difference
    axes = h * np.eye(size)[..., None]
    up, down = (np.stack([height(eta + sign * a) - heights for a in axes], -1) for sign in (1, -1))
    hessian = np.zeros((n, groups, size, size))
    hessian[..., np.arange(size), np.arange(size)] = up + down
    for i, j in zip(*np.tril_indices(size, -1), strict=True):
        hessian[..., i, j] = height(eta + axes[i] + axes[j]) - heights - up[..., i] - up[..., j]
    hessian, gradient = (np.nan_to_num(each, posinf=0, neginf=0) for each in (hessian, up - down))
    strengths, turn = np.linalg.eigh(hessian / h**2)
    return gradient / (2 * h), np.maximum(np.abs(strengths), 1), turn
