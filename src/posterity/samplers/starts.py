"""Where two independent ensembles of chains start: overdispersed, and in every mode that is found.

Chains drain a tail that has too many of them far sooner than they fill one that has too few, and
two runs that both lack a tail agree. So the starts spread further than the posterior does (Gelman
and Rubin 1992).
"""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.errors import InputError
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

_FEWEST_CHAINS, _USUAL_CHAINS, _MOST_CHAINS = 8, 128, 512
_FEWEST_FOR_LEAST_SQUARES = 100_000
_LEAST_SQUARES_SHARE, _MOST_SEARCH_STEPS = 0.4, 1_000_000
_SHARE_ONCE_LEVEL = 0.08
"""Of the limit: searches that have long had the same best value need not prove it further."""
_WIDTH, _PATIENCE = 32, 64
_LEVEL = 0.5
_FAR_OUT = 5.0
"""In the prior's standard deviations. The box is too coarse for data that pull further."""
_MOST_SCREENED = 20_000
"""Beside a global search, whose limit is far higher than a Python likelihood's."""
_MOST_PRIOR_BATCHES = 50
_MOST_TEMPERED = 60
"""Parameters. With more, SMC's particles are too few for the mixtures that move them."""
_SMC_SHARE, _SMC_SWEEPS, _SEARCH_SHARE = 0.15, 12, 0.55
_COOLEST = 0.02
"""The least β whose particles start any chains."""
_SCREENED_SHARE = 0.01
_MOST_STARTS, _ITERATIONS = 24, 100
_MOST_COORDINATES = 2**14
"""Of an ensemble's chains together, which bounds the memory of its trace."""


def start_ensembles(target: Target, rng: np.random.Generator, saved: Checkpoint) -> list[Ensemble]:
    """Two of them. Raises `Exhausted` if the limit allows no start at all."""
    count = min(max(4 * target.prior.dim**2, _USUAL_CHAINS), _most_chains(target))
    return _from_least_squares(target, count, rng, saved) or _from_tempering(target, count, rng)


def _most_chains(target: Target) -> int:
    """For one ensemble, within the limit."""
    most = np.clip(_MOST_COORDINATES / target.prior.dim, _USUAL_CHAINS / 2, _MOST_CHAINS)
    return int(np.clip(target.limit / 1000, _FEWEST_CHAINS, most))


def _from_least_squares(
    target: Target, count: int, rng: np.random.Generator, saved: Checkpoint
) -> list[Ensemble]:
    """On the ridges through the modes of two global searches; none if those are of no use."""
    if target.gauss_newton is None or target.limit < _FEWEST_FOR_LEAST_SQUARES:
        return []
    fit, pair = GaussNewton(target), []
    found = [each.minima() for each in _search_twice(fit, rng, saved)]
    if not all(len(each.points) for each in found):
        return []
    ends = [fit.to_real(each.points) for each in found]
    if max(np.abs(u[0]).max() for u in ends) > _FAR_OUT:
        return []
    with suppress(Exhausted):
        best = [u[m.values < m.values[0] + LIGHTEST] for u, m in zip(ends, found, strict=True)]
        apart = _in_other_basins(target, np.concatenate(best), rng)[:_MOST_STARTS]
        enough = target.spent + _SCREENED_SHARE * target.limit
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
    return pair if len(pair) == 2 else []


def _search_twice(
    fit: GaussNewton, rng: np.random.Generator, saved: Checkpoint
) -> list[GlobalSearch]:
    """Two independent searches, kept up until both have settled at the same height."""
    target = fit.target

    def draw(n: int, rng: np.random.Generator) -> Floats:
        return fit.from_real(rng.standard_normal((n, target.prior.dim)))

    searches = [
        GlobalSearch(fit.objective(), draw, rng, _WIDTH, _PATIENCE, partners=2) for _ in range(2)
    ]
    level, level_at, enough = np.inf, 0, _SHARE_ONCE_LEVEL * target.limit
    if isinstance(earlier := saved.load(), dict) and earlier["spent"] < target.limit / 2:
        target.spent, (level, level_at) = earlier["spent"], earlier["level"]
        for search, state in zip(searches, earlier["searches"], strict=True):
            search.restore(state)
    with suppress(Exhausted, NoStart), target.within(_LEAST_SQUARES_SHARE):
        for _ in range(_MOST_SEARCH_STEPS):
            best = min(each.best for each in searches)
            left = [each for each in searches if not each.is_settled or each.best > best + _LEVEL]
            is_level = max(each.best for each in searches) <= best + _LEVEL
            if not is_level or best < level - _LEVEL:
                level, level_at = best, target.spent
            if not left or target.spent > max(enough, 1.5 * level_at):
                break
            if saved.is_due:
                states = [each.state() for each in searches]
                saved.save({"spent": target.spent, "level": (level, level_at), "searches": states})
            target.report(f"the highest log density is {-best:,.2f}")
            for search in left:
                search.step()
    return searches


def _in_other_basins(target: Target, known: Floats, rng: np.random.Generator) -> Floats:
    most = _MOST_SCREENED if target.gauss_newton else 2**23 / target.prior.dim
    return in_other_basins(target, known, int(min(_SCREENED_SHARE * target.limit, most)), rng)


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

    with target.within(_SEARCH_SHARE):
        starts = _optimiser_starts(target, runs, rng)
        modes = find_modes(target, starts, is_covered, max(masses))
    return [
        _ensemble(target, stages, fit, modes, count, own)
        for stages, fit, own in zip(runs, fits, streams, strict=True)
    ]


def _temper(target: Target, n: int, rng: np.random.Generator) -> list[WeightedParticles]:
    """The stages from the prior that fit within their share of the limit; at least the first."""
    path, stages = Tempered(target, RealPrior(target.prior)), []
    particles = _living_draws(path, max(n, 25), rng)
    with suppress(Exhausted), target.within(_SMC_SHARE + target.spent / target.limit):
        for stage in tempered_smc(particles, path, _SMC_SWEEPS, rng):
            stages.append(stage)
            if target.prior.dim > _MOST_TEMPERED:
                break
    return stages


def _living_draws(path: Tempered, n: int, rng: np.random.Generator) -> Particles:
    """`n` prior draws, of which some have a likelihood, and most if that is affordable."""
    target, batches, alive = path.target, [], 0
    for _ in range(_MOST_PRIOR_BATCHES * max(1000 // n, 1)):
        batches.append(path.at(RealPrior(target.prior).sample(n, rng)))
        alive += int(np.sum(batches[-1].log_target > -np.inf))
        if alive >= 0.7 * n or target.spent + n > target.limit / (4 if alive else 1):
            break
    drawn = Particles.join(batches)
    if not alive:
        raise InputError(f"the likelihood is zero, or fails, at all {len(drawn):,} prior draws")
    return drawn[drawn.log_target > -np.inf][np.arange(n) % alive]


def _optimiser_starts(
    target: Target, runs: list[list[WeightedParticles]], rng: np.random.Generator
) -> Floats:
    """Particles of all temperatures, and prior draws from basins that the particles have left."""
    count = int(min(_MOST_STARTS, target.limit / 8 / (_ITERATIONS * (2 * target.prior.dim + 1))))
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
    hotter = [stage for stage in stages if stage.beta >= _COOLEST] or [end]
    counts = rng.multinomial(left // 2, np.full(len(hotter), 1 / len(hotter)))
    parts += [stage.resampled(n, rng) for stage, n in zip(hotter, counts, strict=True)]
    parts.append(end.resampled(left - left // 2, rng))
    particles = Particles.join(parts)[rng.permutation(count)]
    first = fit_proposal(particles.u, np.zeros(count), rng)
    return Ensemble.of(particles, first, modes, rng, len(first.mixture.weights))
