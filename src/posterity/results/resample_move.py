"""From draws of one density to draws of another, by resample–move (Gilks and Berzuini 2001).

The ratio r of the two is applied in powers, each of which leaves half of the particles effective.
Metropolis steps then part the copies: independent ones from a fitted mixture, and in turn with
them steps of differential evolution (ter Braak 2006).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.mixture import fit_mixture
from posterity.weighting import effective_share

TwoDensities = Callable[[Floats], tuple[Floats, Floats]]
"""For points in ℝᵈ: the log density that the particles start from, and ln r."""


@dataclass(frozen=True)
class ResampleMoveSettings:
    most_stages: int = 40
    most_sweeps: int = 30
    moves: float = 4.0
    """For the average particle, in each stage. About 2% then have not moved."""
    least_moved: float = 0.8
    """The share of the particles that the last stage must move."""


SETTINGS = ResampleMoveSettings()


class Transported(NamedTuple):
    u: Floats
    log_mean_ratio: float
    has_arrived: bool


@np.errstate(invalid="ignore")
def transported(u: Floats, densities: TwoDensities, rng: np.random.Generator) -> Transported:
    """Some of the particles must have a positive r."""
    state = np.column_stack([u, *np.fmax(densities(u), -np.inf)])
    power = log_mean = 0.0
    for _ in range(SETTINGS.most_stages):
        log_ratios = state[:, -1]
        wanted, steps = np.mean(log_ratios > -np.inf) / 2, (1 - power) * 0.7 ** np.arange(100)
        step = next((s for s in steps if effective_share(s * log_ratios) >= wanted), steps[-1])
        power = 1.0 if step == steps[0] else power + step
        log_mean += special.logsumexp(step * log_ratios) - np.log(len(u))
        state = state[rng.choice(len(u), len(u), p=special.softmax(step * log_ratios))]
        moved = _move(state, densities, power, rng)
        if power == 1:
            break
    return Transported(state[:, :-2], log_mean, power == 1 and moved >= SETTINGS.least_moved)


def _move(state: Floats, densities: TwoDensities, power: float, rng: np.random.Generator) -> float:
    """In place. Returns the share of the particles that moved."""
    u, moves = state[:, :-2], np.zeros(len(state))
    scale = 1.7 / np.sqrt(u.shape[1])
    for sweep in range(SETTINGS.most_sweeps):
        if sweep % 2:
            proposed = u + scale * (rng.permutation(u) - rng.permutation(u))
            log_hastings = np.zeros(len(u))
        else:
            mixture = fit_mixture(u, rng, components=4, df=10 + u.shape[1], iterations=6)
            proposed = mixture.sample(len(u), rng)
            log_hastings = mixture.log_prob(u) - mixture.log_prob(proposed)
        new = np.column_stack([proposed, *np.fmax(densities(proposed), -np.inf)])
        gain = (new[:, -2:] - state[:, -2:]) @ [1, power] + log_hastings
        accepted = gain > -rng.standard_exponential(len(u))
        state[accepted], moves = new[accepted], moves + accepted
        scale *= np.exp(2 * (accepted.mean() - 0.3)) if sweep % 2 else 1
        if moves.mean() >= SETTINGS.moves:
            break
    return float(np.mean(moves > 0))
