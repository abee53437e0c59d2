"""Rejection ABC."""

from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.errors import InputError
from posterity.methods.abc.base import FEWEST_PARTICLES, Abc, root_share
from posterity.methods.abc.datasets import Datasets
from posterity.methods.abc.region import Region
from posterity.methods.abc.search import Accepted, nearest
from posterity.methods.options import check_count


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

    particles: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self, "particles", FEWEST_PARTICLES)
        if self.particles is not None and self.tolerance is not None:
            raise InputError("particles and tolerance both say how many to keep; give one")

    def accept(self, datasets: Datasets, region: Region, rng: np.random.Generator) -> Accepted:
        keep = self.particles or root_share(datasets, 5)
        datasets.require(2 * keep, f"{self.name} with {keep:,} particles")
        return Accepted(nearest(datasets, region, keep))
