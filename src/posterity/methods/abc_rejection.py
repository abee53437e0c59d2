"""Rejection ABC (Pritchard et al. 1999): draws of the prior whose data have d(x) ≤ ε."""

from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.errors import InputError
from posterity.methods.abc.acceptance import AcceptanceRegion
from posterity.methods.abc.base import FEWEST_PARTICLES, Abc, root_share
from posterity.methods.abc.reference_table import nearest
from posterity.methods.abc.simulator import SummarySimulator
from posterity.methods.options import check_count
from posterity.samplers.particles import WeightedParticles


@storable("method.abc-rejection")
@dataclass(frozen=True, kw_only=True)
class AbcRejection(Abc):
    """Simulate from the prior, and keep the nearest (Pritchard et al. 1999).

    It suits a posterior that fills more than about a thousandth of the prior. `Abc` has the
    other options.

    Args:
        particles: How many to keep; by default, five times the root of the number of datasets.
    """

    name = "abc-rejection"
    is_sequential = False

    particles: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self, "particles", FEWEST_PARTICLES)
        if self.particles is not None and self.tolerance is not None:
            raise InputError("particles and tolerance both say how many to keep; give one")

    def accept(
        self, simulator: SummarySimulator, region: AcceptanceRegion, rng: np.random.Generator
    ) -> tuple[WeightedParticles, float]:
        keep = self.particles or root_share(simulator, 5)
        simulator.datasets.require(2 * keep, f"{self.name} with {keep:,} particles")
        return WeightedParticles.equal(nearest(simulator, region, keep)), 1.0
