"""Where the chains of a hierarchy start: in each mode that stochastic EM finds from a pooled fit.

The pooled model gives every group the typical values. It has few parameters, so a search from many
prior draws finds its optima. From each, stochastic EM (Celeux and Diebolt 1985) takes turns to move
the groups and to maximise over the population, with one draw of their z held.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.mixture import StudentMixture
from posterity.samplers.hierarchical.evidence import log_density
from posterity.samplers.hierarchical.group_modes import GroupModes
from posterity.samplers.hierarchical.kernels import GivenResiduals, GroupChains
from posterity.samplers.hierarchical.surrogate import GroupSurrogate
from posterity.samplers.hierarchical.target import GroupedTarget
from posterity.samplers.modes import LIGHTEST, laplace
from posterity.samplers.trust_region import Minima, Objective, minimise

_DIFFERENCE = 1e-5


@dataclass(frozen=True)
class EmSettings:
    screened: int = 64
    """Prior draws for each parameter of the pooled model."""
    most_screenings: int = 20
    """After so many, a likelihood that always fails is refused."""
    searches: int = 12
    """Half from the best of those draws, and half from others, for the sake of other basins."""
    search_steps: int = 30
    """They only have to find their basins."""
    most_optima: int = 4
    """Each costs a run of stochastic EM."""
    first_sweeps: int = 12
    """Of the groups, so that the first surrogate is fitted near their posteriors."""
    most_rounds: int = 30
    steps_in_a_round: int = 10
    """Of the optimiser. The draw of z makes its optimum rough anyway."""
    long_step: float = 10.0
    """For the optimiser, in the last round's standard deviations."""
    hopeless: float = 10.0
    """A start is given up if so many of its last gains would not bring it level with the best."""
    mass_draws: int = 32
    """Of each group, to compare modes."""


SETTINGS = EmSettings()


@dataclass(frozen=True, eq=False)
class Start:
    """Chains in one mode, with Laplace's approximation of its population."""

    chains: GroupChains
    shape: StudentMixture
    log_mass: float

    def holds(self, u: Floats) -> bool:
        return bool(self.shape.squared_distances(u[None]).item() < 3 * len(u) + 10)


def find_starts(
    target: GroupedTarget, count: int, rng: np.random.Generator, guesses: Floats | None = None
) -> list[Start]:
    """The weighty modes, heaviest first. `guesses` are populations in ℝᵈ, in place of a search."""
    found: list[Start] = []
    for u in _pooled_optima(target, rng) if guesses is None else guesses:
        if start := _stochastic_em(target, _chains_at(target, u, count), found, rng):
            found = sorted([*found, start], key=lambda each: -each.log_mass)
    return [each for each in found if each.log_mass >= found[0].log_mass - _margin(target)]


def _pooled_optima(target: GroupedTarget, rng: np.random.Generator) -> Floats:
    """Those that a valley parts from each other, highest first, with each sd at its median."""
    hierarchy, columns = target.hierarchy, target.hierarchy.pooled_columns

    def whole(w: Floats) -> Floats:
        u = np.zeros((len(w), hierarchy.size))
        u[:, columns] = w
        return u

    def by_group(w: Floats) -> Floats:
        population = hierarchy.population.from_real(whole(w))
        return target(population, np.repeat(hierarchy.law(population).mean, target.shape[1], 2))

    # A group may rule out the values that another needs, so a failure only costs dearly here.
    w, screened = _screened(by_group, len(columns), hierarchy.labels, rng)
    failure = 10 * np.median(np.abs(screened[screened > -np.inf])) + 1000

    def height(w: Floats, found: Floats | None = None) -> Floats:
        found = by_group(w) if found is None else found
        prior = hierarchy.population.log_prob_real(whole(w))
        return np.where(found > -np.inf, found, -failure).sum(axis=1) + prior

    order, half = np.argsort(-height(w, screened)), SETTINGS.searches // 2
    chosen = [*order[:half], *rng.permutation(order[half : len(order) // 3])[:half]]
    ends = _maximise(height, w[chosen], SETTINGS.search_steps)
    points, heights = ends.points[np.argsort(ends.values)], -np.sort(ends.values)
    kept = [0]
    for k in range(1, np.isfinite(heights).sum()):
        if len(kept) < SETTINGS.most_optima:
            between = height((points[kept] + points[k]) / 2)
            kept += [k] * bool(np.all(between < heights[k] - 1))
    return whole(points[kept])


def _screened(
    by_group: Callable[[Floats], Floats],
    dim: int,
    labels: tuple[str, ...],
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Prior draws and their groups' log likelihoods, of which each group has a finite one."""
    w, found = np.empty((0, dim)), np.empty((0, len(labels)))
    for _ in range(SETTINGS.most_screenings):
        w = np.vstack([w, more := rng.standard_normal((SETTINGS.screened * dim, dim))])
        found = np.vstack([found, by_group(more)])
        if (is_possible := found.max(axis=0) > -np.inf).all():
            return w, found
    whose = f" of group {labels[is_possible.argmin()]}" * bool(is_possible.any())
    raise InputError(f"the likelihood{whose} is zero, or fails, at all {len(w):,} prior draws")


def _chains_at(target: GroupedTarget, u: Floats, count: int) -> GroupChains:
    """With every group at the typical values."""
    hierarchy, (varying, groups) = target.hierarchy, target.shape
    population = hierarchy.population.from_real(u[None])
    phi = np.repeat(hierarchy.law(population).mean, groups, axis=2)
    own = (u[None], population, phi, target(population, phi))
    u, population, phi, log_likelihood = (np.repeat(each, count, axis=0) for each in own)
    flat = GroupSurrogate.flat(varying, groups, len(hierarchy.shared))
    tuning = np.ones(groups), np.full(groups, 0.5)
    return GroupChains(u, population, phi, log_likelihood, flat, *tuning, GroupModes.none(varying))


def _stochastic_em(
    target: GroupedTarget, chains: GroupChains, known: list[Start], rng: np.random.Generator
) -> Start | None:
    """None if it leads into a known mode, or to nothing that could rival one."""
    for _ in range(SETTINGS.first_sweeps):
        chains.move_groups(target, 1.0, rng)
    start, settled = None, 0
    for _ in range(SETTINGS.most_rounds):
        for _ in range(2):
            chains.pairs = []
            for _ in range(chains.sweeps_per_fit + 1):
                chains.move_groups(target, 1.0, rng)
            chains.refit()
        last, (start, rise) = start, _maximisation(target, chains, start, rng)
        if start is None or last is None:
            continue
        if any(each.holds(start.shape.means[0]) for each in known):
            return None
        hope = SETTINGS.hopeless * abs(start.log_mass - last.log_mass) + _margin(target)
        if known and start.log_mass + hope < known[0].log_mass:
            return None
        # Another draw of z moves the optimum by about this much.
        settled = (settled + 1) * (rise < 2 + target.hierarchy.size)
        if settled == 2:
            return replace(start, log_mass=max(start.log_mass, last.log_mass))
    return start


def _margin(target: GroupedTarget) -> float:
    """Below the heaviest mode. The more groups there are, the rougher the masses."""
    return LIGHTEST + 2 * np.sqrt(target.shape[1])


def _maximisation(
    target: GroupedTarget, chains: GroupChains, last: Start | None, rng: np.random.Generator
) -> tuple[Start | None, float]:
    """Spread the chains around the new optimum, and say how much higher that is.

    There is none while a group has no likelihood.
    """
    density, (n, groups) = GivenResiduals.of(chains, target), chains.log_likelihood.shape
    # Of each group, the chain in the middle: the worst ones may be far from its mode.
    middle = np.argsort(chains.log_likelihood, axis=0)[n // 2]
    z = density.z[middle, :, np.arange(groups)].T[None]
    origin, size = np.median(chains.u, axis=0), target.hierarchy.size
    axes = np.eye(size) if last is None else SETTINGS.long_step * last.shape.factors[0].T

    def height(u: Floats) -> Floats:
        return density.at(u, z).log_target

    before = height(origin[None]).item()
    end = _maximise(
        lambda w: height(origin + w @ axes), np.zeros((1, size)), SETTINGS.steps_in_a_round
    )
    if (peak := -end.values[0]) == -np.inf:
        return None, np.inf
    u = origin + end.points @ axes
    shape = laplace(height, u[0], peak, refinements=3)
    # A chain's own z may not suit the new optimum, and a ridge may bend within Laplace's width.
    particles = density.at(np.repeat(u, n, axis=0))
    particles[particles.log_target < peak - 10 * z.size - 20] = density.at(u, z)
    least = particles.log_target - 3 * size - 10
    for width in (0.2, 1.0):
        moved = density.at(u + width * shape.noise(np.zeros(n, np.intp), rng))
        particles[moved.log_target > least] = moved[moved.log_target > least]
    chains.take(particles)
    found = log_density(target, chains.surrogate, u, SETTINGS.mass_draws, rng)
    return Start(chains, shape, (found - shape.log_prob(u)).item()), peak - before


def _maximise(height: Callable[[Floats], Floats], starts: Floats, steps: int) -> Minima:
    dim = starts.shape[1]

    @np.errstate(invalid="ignore")
    def derivatives(u: Floats) -> tuple[Floats, None]:
        around = u[:, None] + _DIFFERENCE * np.eye(dim + 1, dim, -1)
        values = height(around.reshape(-1, dim)).reshape(len(u), -1)
        return (values[:, :1] - values[:, 1:]) / _DIFFERENCE, None

    objective = Objective(lambda u: -height(u), np.tile([-np.inf, np.inf], (dim, 1)), derivatives)
    return minimise(objective, starts, iterations=steps, tolerance=0.1)
