"""Where two independent ensembles of chains start: overdispersed, and in every mode that is found.

Chains drain a tail that has too many of them far sooner than they fill one that has too few, and
two runs that both lack a tail agree. So the starts spread further than the posterior does (Gelman
and Rubin 1992).
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.errors import NoLikelihoodError
from posterity.samplers.checkpoint import Checkpoint
from posterity.samplers.ensemble import Ensemble
from posterity.samplers.gauss_newton import GaussNewton
from posterity.samplers.global_search import GlobalSearch, NoStart
from posterity.samplers.modes import (
    LIGHTEST,
    UNCOVERED,
    Modes,
    find_modes,
    in_other_basins,
)
from posterity.samplers.particles import Particles, Tempered, WeightedParticles
from posterity.samplers.proposals import Proposal, fit_proposal
from posterity.samplers.smc import tempered_smc
from posterity.samplers.target import Exhausted, RealPrior, Target
from posterity.samplers.trust_region import minimise

_MOST_SEARCH_STEPS = 1_000_000


@dataclass(frozen=True)
class StartSettings:
    fewest_chains: int = 8
    """In an ensemble, under the lowest limit."""
    usual_chains: int = 128
    """The fewest where the limit allows. With more parameters there are 4 d², to fit a mixture
    to."""
    most_chains: int = 512
    """More would each get too few sweeps."""
    fewest_for_least_squares: int = 100_000
    """Likelihoods. A lower limit would not pay for two global searches."""
    least_squares_share: float = 0.3
    """The most of the limit that those may take."""
    share_once_level: float = 0.02
    """Of the limit: searches that have long had the same best value need not prove it further."""
    widths: tuple[int, int] = (8, 32)
    """The fewest and the most local searches in lock step, to fill a compiled model's lanes."""
    step_share: float = 1e-4
    """Of the limit, for one step of those. More would leave a costly model too few steps."""
    patience: int = 64
    """The fewest of them that must fail to beat the best."""
    level: float = 0.5
    """In nats. Optima this close have about the same weight."""
    far_out: float = 5.0
    """In the prior's standard deviations. The box is too coarse for data that pull further."""
    most_screened: int = 20_000
    """Prior draws for the hill–valley test, where a global search has already looked for modes."""
    most_prior_batches: int = 50
    """Thousands of prior draws, after which a likelihood that always fails is refused."""
    most_tempered: int = 60
    """Parameters. With more, SMC's particles are too few for the mixtures that move them."""
    smc_share: float = 0.15
    """Of the limit, for each SMC run. They only give starts."""
    smc_sweeps: int = 12
    """The most at each temperature, for the same reason."""
    search_share: float = 0.55
    """Of the limit, for those runs and the search for further modes together."""
    least_beta: float = 0.02
    """Particles from below it are too near the prior to start chains."""
    screened_share: float = 0.01
    """Of the limit, for the hill–valley test, and again for the searches that it starts."""
    most_starts: int = 24
    """Of those searches. No more modes than that are kept."""
    iterations: int = 100
    """About what one takes, to say how many the limit pays for."""
    most_coordinates: int = 2**14
    """Of an ensemble's chains together, which bounds the memory of its trace."""


SETTINGS = StartSettings()


def start_ensembles(
    target: Target, rng: np.random.Generator, saved: Checkpoint
) -> tuple[list[Ensemble], float]:
    """Two of them, and by how many nats the best fits of their global searches differ, if any.

    Raises `Exhausted` if the limit allows no start at all.
    """
    count = min(max(4 * target.prior.dim**2, SETTINGS.usual_chains), _most_chains(target))
    found = _from_least_squares(target, count, rng, saved)
    return found or (_from_tempering(target, count, rng), 0.0)


def _most_chains(target: Target) -> int:
    """For one ensemble, within the limit."""
    most = np.clip(
        SETTINGS.most_coordinates / target.prior.dim,
        SETTINGS.usual_chains / 2,
        SETTINGS.most_chains,
    )
    return int(np.clip(target.limit / 1000, SETTINGS.fewest_chains, most))


def _from_least_squares(
    target: Target, count: int, rng: np.random.Generator, saved: Checkpoint
) -> tuple[list[Ensemble], float] | None:
    """On the ridges through the modes of two global searches; None if those are of no use."""
    if target.gauss_newton is None or target.limit < SETTINGS.fewest_for_least_squares:
        return None
    fit, pair = GaussNewton(target), []
    found = [each.minima() for each in _search_twice(fit, rng, saved)]
    if not all(len(each.points) for each in found):
        return None
    ends = [fit.to_real(each.points) for each in found]
    if max(np.abs(u[0]).max() for u in ends) > SETTINGS.far_out:
        return None
    with suppress(Exhausted):
        best = [u[m.values < m.values[0] + LIGHTEST] for u, m in zip(ends, found, strict=True)]
        apart = _in_other_basins(target, np.concatenate(best), rng)[: SETTINGS.most_starts]
        enough = target.spent + SETTINGS.screened_share * target.limit
        others = minimise(
            fit.objective(),
            fit.from_real(apart),
            tolerance=0.01,
            until=lambda: target.spent > enough,
        )
        for u, own, stream in zip(ends, found, rng.spawn(2), strict=True):
            heights = -np.append(own.values, others.values)
            modes = fit.modes(np.vstack([u, fit.to_real(others.points)]), heights)
            particles = fit.along_ridges(modes, count, stream)
            pair.append(Ensemble.of(particles, modes.proposal(), modes, stream, components=1))
    return (pair, float(np.ptp([each.values[0] for each in found]))) if len(pair) == 2 else None


def _search_twice(
    fit: GaussNewton, rng: np.random.Generator, saved: Checkpoint
) -> list[GlobalSearch]:
    """Two independent searches, kept up until both have settled at the same height."""
    target = fit.target

    def draw(n: int, rng: np.random.Generator) -> Floats:
        return fit.from_real(rng.standard_normal((n, target.prior.dim)))

    assert target.gauss_newton is not None
    affordable = SETTINGS.step_share * target.limit / target.gauss_newton.cost
    width = int(np.clip(affordable, *SETTINGS.widths)) // 8 * 8
    searches = [
        GlobalSearch(fit.objective(), draw, rng, width, SETTINGS.patience, partners=2)
        for _ in range(2)
    ]
    level, level_at, enough = np.inf, 0, SETTINGS.share_once_level * target.limit
    if isinstance(earlier := saved.load(), dict) and earlier["spent"] < target.limit / 2:
        target.spent, (level, level_at) = earlier["spent"], earlier["level"]
        for search, state in zip(searches, earlier["searches"], strict=True):
            search.restore(state)
    with suppress(Exhausted, NoStart), target.within(SETTINGS.least_squares_share):
        for _ in range(_MOST_SEARCH_STEPS):
            best = min(each.best for each in searches)
            left = [
                each
                for each in searches
                if not each.is_settled or each.best > best + SETTINGS.level
            ]
            is_level = max(each.best for each in searches) <= best + SETTINGS.level
            if not is_level or best < level - SETTINGS.level:
                level, level_at = best, target.spent
            if not left or target.spent > max(enough, 1.5 * level_at):
                break
            if saved.is_due:
                states = [each.state() for each in searches]
                saved.save({"spent": target.spent, "level": (level, level_at), "searches": states})
            target.report(f"the highest log density is {-best:,.2f}")
            GlobalSearch.step(*left)
    return searches


def _in_other_basins(target: Target, known: Floats, rng: np.random.Generator) -> Floats:
    most = SETTINGS.most_screened if target.gauss_newton else 2**23 / target.prior.dim
    return in_other_basins(
        target, known, int(min(SETTINGS.screened_share * target.limit, most)), rng
    )


def _from_tempering(target: Target, count: int, rng: np.random.Generator) -> list[Ensemble]:
    """From the stages of an SMC run each, and from any modes that either passed by."""
    streams = rng.spawn(2)
    runs = [_temper(target, 2 * count, own) for own in streams]
    ends = [stages[-1] for stages in runs]
    fits = [fit_proposal(end.particles.u, end.log_weights, rng) for end in ends]
    masses = [end.log_evidence if end.beta == 1 else -np.inf for end in ends]

    def is_covered(u: Floats, heights: Floats) -> NDArray[np.bool_]:
        levels = [fit.log_prob(u) + mass for fit, mass in zip(fits, masses, strict=True)]
        return heights - np.min(levels, axis=0) < UNCOVERED

    with target.within(SETTINGS.search_share):
        starts = _optimiser_starts(target, runs, rng)
        modes = find_modes(target, starts, is_covered, max(masses))
    return [
        _ensemble(target, stages, fit, modes, count, own)
        for stages, fit, own in zip(runs, fits, streams, strict=True)
    ]


def _temper(target: Target, n: int, rng: np.random.Generator) -> list[WeightedParticles]:
    """The stages from the prior that fit within their share of the limit; at least the first."""
    path, stages = Tempered(target, RealPrior(target.prior)), []
    particles = _possible_draws(path, max(n, 25), rng)
    with suppress(Exhausted), target.within(SETTINGS.smc_share + target.spent / target.limit):
        for stage in tempered_smc(particles, path, SETTINGS.smc_sweeps, rng):
            stages.append(stage)
            if target.prior.dim > SETTINGS.most_tempered:
                break
    return stages


def _possible_draws(path: Tempered, n: int, rng: np.random.Generator) -> Particles:
    """`n` prior draws, of which some have a likelihood, and most if that is affordable."""
    target, batches, alive = path.target, [], 0
    for _ in range(SETTINGS.most_prior_batches * max(1000 // n, 1)):
        batches.append(path.at(RealPrior(target.prior).sample(n, rng)))
        alive += int(np.sum(batches[-1].log_target > -np.inf))
        if alive >= 0.7 * n or target.spent + n > target.limit / (4 if alive else 1):
            break
    drawn = Particles.join(batches)
    if not alive:
        raise NoLikelihoodError(
            f"the likelihood is zero, or fails, at all {len(drawn):,} prior draws"
        )
    return drawn[drawn.log_target > -np.inf][np.arange(n) % alive]


def _optimiser_starts(
    target: Target, runs: list[list[WeightedParticles]], rng: np.random.Generator
) -> Floats:
    """Particles of all temperatures, and prior draws from basins that the particles have left."""
    count = int(
        min(
            SETTINGS.most_starts,
            target.limit / 8 / (SETTINGS.iterations * (2 * target.prior.dim + 1)),
        )
    )
    seen = np.concatenate([stage.particles.u[:count] for stages in runs for stage in stages])
    known = np.concatenate([stages[-1].resampled(64, rng).u for stages in runs])
    starts = [rng.permutation(seen)[: count // 2], known[:: len(known) // 4][: min(count, 4)]]
    if count and all(stages[-1].beta == 1 for stages in runs):
        with suppress(Exhausted):
            starts.append(_in_other_basins(target, known, rng)[:count])
    return np.concatenate(starts)


def _ensemble(
    target: Target,
    stages: list[WeightedParticles],
    fit: Proposal,
    modes: Modes,
    count: int,
    rng: np.random.Generator,
) -> Ensemble:
    """Half of the SMC run's chains are from its end, and half from hotter stages."""
    end = stages[-1]
    mass = end.log_evidence if end.beta == 1 else -np.inf
    parts = []
    if len(modes):
        new = modes.uncovered(fit, max(mass, modes.log_masses[0] - 50), UNCOVERED)
        is_new = np.any(new.log_masses > mass - LIGHTEST)
        lead = np.clip(mass - modes.log_masses[0], -200, 200)
        share = 1 / (1 + np.exp(lead / 4)) if is_new or mass == -np.inf else 0
        with suppress(Exhausted):
            drawn = Tempered(target).at(modes.proposal().sample(round(share * count), rng))
            parts.append(drawn[drawn.log_target > -np.inf])
    left = count - sum(map(len, parts))
    hotter = [stage for stage in stages if stage.beta >= SETTINGS.least_beta] or [end]
    counts = rng.multinomial(left // 2, np.full(len(hotter), 1 / len(hotter)))
    parts += [stage.resampled(n, rng) for stage, n in zip(hotter, counts, strict=True)]
    parts.append(end.resampled(left - left // 2, rng))
    particles = Particles.join(parts)[rng.permutation(count)]
    first = fit_proposal(particles.u, np.zeros(count), rng)
    return Ensemble.of(particles, first, modes, rng, len(first.mixture.weights))
