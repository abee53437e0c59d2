"""ABC-MCMC (Marjoram et al. 2003).

A proposal θ′ is accepted if its data have d(x′) ≤ ε, and then with probability
min(1, π(θ′) k(θ | θ′) / π(θ) k(θ′ | θ)).
"""

from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.methods.abc.acceptance import AcceptanceRegion
from posterity.methods.abc.base import FEWEST_PARTICLES, Abc, root_share
from posterity.methods.abc.simulator import SummarySimulator
from posterity.methods.abc.tolerances import ResampleMove, Tolerances
from posterity.methods.options import check_count, check_number
from posterity.samplers.particles import WeightedParticles

_WARM_UP_JUMPS = 0.9
"""As `abc-smc` has: fresh draws part the copies of resampling soonest."""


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

    def accept(
        self, simulator: SummarySimulator, region: AcceptanceRegion, rng: np.random.Generator
    ) -> tuple[WeightedParticles, float]:
        size = self.chains or root_share(simulator, 1.5)
        simulator.datasets.require(3 * size, f"{self.name} with {size:,} chains")
        move = ResampleMove(simulator, region, size, _WARM_UP_JUMPS, self.jumps, rng)
        path = Tolerances(simulator, region, move, share=0.5, wanted=root_share(simulator, 6))
        return path.descend(size)
