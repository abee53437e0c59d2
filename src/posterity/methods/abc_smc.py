"""ABC-SMC (Del Moral, Doucet and Jasra 2012). `abc/tolerances.py` has its path and its move."""

from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.methods.abc.acceptance import AcceptanceRegion
from posterity.methods.abc.base import FEWEST_PARTICLES, Abc, root_share
from posterity.methods.abc.simulator import SummarySimulator
from posterity.methods.abc.tolerances import ResampleMove, Tolerances
from posterity.methods.options import check_count, check_number
from posterity.samplers.particles import WeightedParticles


@storable("method.abc-smc")
@dataclass(frozen=True, kw_only=True)
class AbcSmc(Abc):
    """Lower the tolerance, resample, and move by ABC-MCMC (Del Moral, Doucet and Jasra 2012).

    The last generation moves for as long as the budget lasts, and keeps every state. `Abc` has
    the other options.

    Args:
        particles: The population; by default, three times the root of the number of datasets.
        survival: The share of the effective sample size that each new tolerance leaves.
        jumps: The share of moves drawn from a mixture fitted to the particles. The rest are
            random-walk steps.
    """

    name = "abc-smc"

    particles: int | None = None
    survival: float = 0.5
    jumps: float = 0.9

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self, "particles", FEWEST_PARTICLES)
        check_number(self, "survival", 0.05, 0.95)
        check_number(self, "jumps", 0, 1)

    def accept(
        self, simulator: SummarySimulator, region: AcceptanceRegion, rng: np.random.Generator
    ) -> tuple[WeightedParticles, float]:
        size = self.particles or root_share(simulator, 3)
        simulator.datasets.require(3 * size, f"{self.name} with {size:,} particles")
        move = ResampleMove(simulator, region, size, self.jumps, self.jumps, rng)
        return Tolerances(simulator, region, move, self.survival, wanted=2 * size).descend(size)
