"""The further modes of single groups, by Newton's method from many starts.

Chains whose groups all sit in the same one of two narrow modes agree with each other, and are
wrong. So each group is searched under a widened population, and gets jumps between what is found.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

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
    depth: float = 2.0
    """Of a valley that parts two modes, in nats."""


SETTINGS = GroupSearchSettings()


@np.errstate(all="ignore")
def find_jumps(
    target: GroupedTarget, population: Floats, phi: Floats, rng: np.random.Generator
) -> Floats:
    """Steps in φ from each group's best mode to its others, or zeros: (starts, varying, groups).

    `population` and `phi` are those of one chain.
    """
    law, groups = target.hierarchy.law(population[None]), np.arange(target.shape[1])
    law = law._replace(sd=SETTINGS.widening * law.sd)

    def height(eta: Floats) -> Floats:
        return target(np.tile(population, (len(eta), 1)), law.values(eta)) - squares(eta) / 2

    eta = rng.standard_normal((SETTINGS.starts, *target.shape))
    eta[0] = law.standardised(phi[None])[0]
    eta, heights = _newton(height, eta)
    best = eta[heights.argmax(axis=0), :, groups].T
    is_other = heights > heights.max(axis=0) - SETTINGS.lightest
    is_other &= height((eta + best) / 2) < heights - SETTINGS.depth
    places = np.arange(len(eta))[:, None] % np.maximum(is_other.sum(axis=0), 1)
    chosen = np.argsort(~is_other, axis=0, kind="stable")[places, groups]
    jumps = np.take_along_axis(law.values(eta) - law.values(best[None]), chosen[:, None], 0)
    return np.where(is_other.any(axis=0), jumps, 0)


def _newton(height: Callable[[Floats], Floats], eta: Floats) -> tuple[Floats, Floats]:
    """Every start of every group in lock step, each with a step limit of its own."""
    heights, radii = height(eta), np.ones((len(eta), 1, eta.shape[2]))
    for _ in range(SETTINGS.steps):
        step = _newton_step(height, eta, heights)
        length = np.sqrt(squares(step))[:, None]
        step, before = step * np.minimum(radii / length, 1), heights
        for trial in (eta + step, eta + step / 4):
            found = height(trial)
            eta, heights = np.where((found > heights)[:, None], trial, eta), np.fmax(found, heights)
        radii = np.where((heights > before)[:, None], radii, np.minimum(radii, length) / 8)
        if not np.any(heights > before + 0.1):
            break
    return eta, heights


def _newton_step(height: Callable[[Floats], Floats], eta: Floats, heights: Floats) -> Floats:
    (n, size, groups), h = eta.shape, SETTINGS.difference
    axes = h * np.eye(size)[..., None]
    up, down = (np.stack([height(eta + sign * a) - heights for a in axes], -1) for sign in (1, -1))
    hessian = np.zeros((n, groups, size, size))
    hessian[..., np.arange(size), np.arange(size)] = up + down
    for i, j in zip(*np.tril_indices(size, -1), strict=True):
        hessian[..., i, j] = height(eta + axes[i] + axes[j]) - heights - up[..., i] - up[..., j]
    hessian, gradient = (np.nan_to_num(each, posinf=0, neginf=0) for each in (hessian, up - down))
    strengths, turn = np.linalg.eigh(hessian / h**2)
    along = turn.mT @ gradient[..., None] / (2 * h * np.maximum(np.abs(strengths), 1)[..., None])
    return (turn @ along)[..., 0].transpose(0, 2, 1)
