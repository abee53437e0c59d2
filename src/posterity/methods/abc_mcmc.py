"""ABC by Markov chain Monte Carlo."""

from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.methods.abc.base import FEWEST_PARTICLES, Abc, root_share
from posterity.methods.abc.datasets import Datasets
from posterity.methods.abc.region import Region
from posterity.methods.abc.search import Accepted, ResampleMove, descend
from posterity.methods.options import check_count, check_number

_WARM_UP_JUMPS = 0.9
_PER_WEIGHT = 10
"""The chains are few, and a proposal that fits their own starts closely narrows the result."""


@storable("method.abc-mcmc")
@dataclass(frozen=True, kw_only=True)
class AbcMcmc(Abc):
    """Metropolis–Hastings that moves only to simulations within the tolerance.

    The method of Marjoram et al. (2003), with many chains as one batch. A short SMC warm-up finds
    the tolerance and the accepted draws that they start from. `Abc` has the other options.

    Args:
        chains: How many; by default, 1.5 times the root of the number of datasets.
        jumps: The share of proposals drawn from a mixture fitted in the warm-up. The rest are
            random-walk steps, and 0 gives the classic chain.
    """

    name = "abc-mcmc"
    keeps_chains = True

    chains: int | None = None
    jumps: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self, "chains", FEWEST_PARTICLES)
        check_number(self, "jumps", 0, 1)

    def accept(self, datasets: Datasets, region: Region, rng: np.random.Generator) -> Accepted:
        size = self.chains or root_share(datasets, 1.5)
        datasets.require(3 * size, f"{self.name} with {size:,} chains")
        refill = ResampleMove(datasets, region, size, _WARM_UP_JUMPS, rng, self.jumps, _PER_WEIGHT)
        wanted = root_share(datasets, 6)
        return descend(datasets, region, refill, size=size, share=0.5, wanted=wanted)
