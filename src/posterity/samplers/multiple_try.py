"""Multiple-try Metropolis (Liu, Liang and Wong 2000), with independent draws of a mixture q.

A chain is offered m draws, picks one in proportion to its weight π / q, and moves to it with
probability S / S′. Here S is the sum of the draws' weights, and S′ has the chain's own in place of
the one picked. So a chain can leave wherever its own weight is under about m times the evidence,
and a q that is a thousand times too thin still serves.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.samplers.particles import Particles, Tempered, metropolis
from posterity.samplers.proposals import Proposal


class Tries(NamedTuple):
    works: Floats
    """Two rows for bridge sampling: each chain's log mean weight of the draws, and the same with
    its own in place of the first."""
    moved: float
    """The expected number of chains that did."""
    drawn: Particles


@np.errstate(invalid="ignore", divide="ignore")
def multiple_try(
    particles: Particles,
    density: Tempered,
    proposals: list[Proposal],
    tries: int,
    rng: np.random.Generator,
) -> Tries:
    """Move the chains, which take the proposals in turn. Draws beyond the walls cost nothing."""
    n, folds = len(particles), len(proposals)
    u, log_q = np.empty((n, tries, particles.u.shape[1])), np.zeros((n, tries))
    own = particles.log_target.copy()
    for fold, proposal in enumerate(proposals):
        drawn = proposal.sample(n // folds * tries, rng).reshape(n // folds, tries, -1)
        inside = np.isfinite(drawn).all(axis=2)
        u[fold::folds], log_q[fold::folds][inside] = drawn, proposal.log_prob(drawn[inside])
        own[fold::folds] -= proposal.log_prob(particles.u[fold::folds])
    inside, heights = np.isfinite(u).all(axis=2), np.full((n, tries), -np.inf)
    heights[inside] = density.target(u[inside])
    log_weights = np.fmax(heights - log_q, -np.inf)
    picked = np.arange(n), (log_weights + rng.gumbel(size=(n, tries))).argmax(axis=1)
    total = special.logsumexp(log_weights, axis=1)
    backward = special.logsumexp(np.column_stack([own, log_weights[:, 1:]]), axis=1)
    log_weights[picked] = own
    log_odds = np.fmax(total - special.logsumexp(log_weights, axis=1), -np.inf)
    proposed = Particles(u[picked], heights[picked], np.zeros(n))
    metropolis(particles, proposed, log_odds, -rng.exponential(size=n))
    works = np.array([total, np.fmin(backward, np.inf)]) - np.log(tries)
    moved = float(np.exp(np.minimum(log_odds, 0)).sum())
    return Tries(works, moved, Particles(u[inside], heights[inside], log_q[inside]))
