"""Whether chains have converged, by R-hat and the effective sizes.

They are computed on a few superchains, each of which is many short chains laid end to end. R-hat
between superchains is the nested R-hat of Margossian et al. (2024), and the autocorrelation along
them gives effective sizes that short chains alone would overstate.
"""

from collections.abc import Sequence

import numpy as np

from posterity.arrays import Floats
from posterity.results import Finding
from posterity.results.distributions import superchains
from posterity.samplers.chain_statistics import bulk_size, rank_rhat, tail_size

ADVICE = "Raise simulations, the limit on likelihood evaluations, or narrow the prior."
MOST_RHAT, FEWEST_EFFECTIVE = 1.01, 400


def between_chains(trace: Floats) -> Floats:
    """Of (chains, draws, columns), each variance's share between the chains: 1 − 1 / R-hat²."""
    between = trace.mean(axis=1).var(axis=0)
    return np.maximum(between / np.maximum(trace.var(axis=(0, 1)), 1e-300), 1e-12)


def convergence(
    draws: Floats,
    names: Sequence[str],
    most_rhat: float = MOST_RHAT,
    fewest: int = FEWEST_EFFECTIVE,
) -> Finding:
    """Of draws in their order, chain after chain."""
    if len(draws) < 40:
        return Finding("convergence", "doubtful", f"There are only {len(draws)} draws.", ADVICE)
    chains = np.moveaxis(superchains(draws), 2, 0)
    rhat = np.nan_to_num([rank_rhat(each) for each in chains], nan=np.inf)
    bulk = np.array([bulk_size(each) for each in chains])
    tail = np.array([tail_size(each) for each in chains])
    values = {
        "rhat": float(rhat.max()),
        "ess_bulk": float(bulk.min()),
        "ess_tail": float(tail.min()),
    }
    facts = (
        f"R-hat is at most {rhat.max():.3f}, with at least {bulk.min():,.0f} effective draws in "
        f"the bulk and {tail.min():,.0f} in the tails"
    )
    sizes = np.minimum(bulk, tail)
    if rhat.max() < most_rhat and sizes.min() >= fewest:
        return Finding("convergence", "passed", f"{facts}.", values=values)
    worst = names[int(rhat.argmax() if rhat.max() >= most_rhat else sizes.argmin())]
    message = f"The draws of {worst} have not converged: {facts}."
    return Finding("convergence", "doubtful", message, ADVICE, values)
