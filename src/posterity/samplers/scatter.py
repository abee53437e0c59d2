"""Start points all over the ridges that run through some peaks.

Chains that start on a peak fill a straight arm quickly, but hardly enter the bend at its end. So
each point climbs once more, under a prior moved to a random centre (Oliver, He and Reynolds 1996).
That pulls it along the ridge and round the bends, to about where the prior has its mass.
"""

import numpy as np

from posterity.samplers.least_squares import STIFFNESS, LeastSquares
from posterity.samplers.mixture import StudentMixture
from posterity.samplers.moves import Population
from posterity.samplers.target import Exhausted, RealPrior
from posterity.samplers.weights import next_power, resample

_CHAINS_PER_CLIMB = 3
_STEPS = 12
_KEPT_SHARE = 0.25
_LOCAL = 1000.0
"""A stiffness that keeps a draw so close that the ridge is straight."""


def scattered(
    climber: LeastSquares, peaks: StudentMixture, count: int, rng: np.random.Generator
) -> Population:
    """`count` points that have a likelihood. They are closest where the ridge is widest."""
    chart, target, source = climber.chart, climber.target, RealPrior(climber.target.prior)
    starts = peaks.means[resample(np.log(peaks.weights), count // _CHAINS_PER_CLIMB, rng)]
    w, _ = climber.climb(starts, anchors=rng.standard_normal(starts.shape), steps=_STEPS)
    ends = Population.at(chart.inverse(w), source, target)
    if ends.log_target.max() == -np.inf:
        raise Exhausted
    strengths, axes = climber.curvature(w)
    log_masses = ends.log_ratio - np.log(strengths + STIFFNESS).sum(axis=1) / 2
    chosen = resample(next_power(log_masses, 1, _KEPT_SHARE) * log_masses, count, rng)
    steps = rng.standard_normal((count, w.shape[1])) / np.sqrt(strengths[chosen] + _LOCAL)
    near = w[chosen] + np.einsum("nij,nj->ni", axes[chosen], steps)
    particles, drawn = ends.take(chosen), Population.at(chart.inverse(near), source, target)
    particles.adopt(drawn, drawn.log_target > particles.log_target - 2 * w.shape[1])
    return particles
