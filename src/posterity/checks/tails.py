"""Whether a sequential fit has simulated the tails of its own answer.

A proposal is meant to be wider than the posterior. Where noisy rounds have left it narrower, the
answer's width rests on a network's extrapolation. Test cases come from that same proposal, so
neither calibration nor a rival sees the error.
"""

from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.priors import Prior
from posterity.results import Finding, Fit


@dataclass(frozen=True)
class TailSettings:
    tail: float = 0.05
    """Of each marginal, at each end."""
    least_ratio: float = 0.6
    """Of the proposal's mass there to the posterior's, or to the prior's if that is less."""
    enough_pairs: int = 30
    """So many in a tail suffice, whatever their share."""
    draws: int = 4000


TAILS = TailSettings()


def tail_findings(theta: Floats, fit: Fit, prior: Prior, rng: np.random.Generator) -> list[Finding]:
    """A doubt, or nothing, for the fit's draws θ."""
    if fit.region is None or not (pairs := fit.learning.size):
        return []
    low, high = np.quantile(theta, [TAILS.tail, 1 - TAILS.tail], axis=0)
    draws = theta, prior.sample(TAILS.draws, rng), fit.region.sample(TAILS.draws, seed=rng)
    own, before, simulated = (np.mean([each < low, each > high], axis=1) for each in draws)
    needed = np.minimum(TAILS.least_ratio * np.minimum(own, before), TAILS.enough_pairs / pairs)
    # Less than one pair is lacking where the prior itself has next to no mass.
    lacking = (needed - simulated) * pairs
    if lacking.max() < 1:
        return []
    side, index = np.unravel_index(lacking.argmax(), lacking.shape)
    count = round(pairs * simulated[side, index])
    message = (
        f"Only about {count} simulations lie in the {('lower', 'upper')[side]} tail of "
        f"{prior.names[index]}, so the posterior may be cut short there."
    )
    advice = "Raise simulations, which allows more rounds."
    return [Finding("tails", "doubtful", message, advice, {"simulations": count})]
