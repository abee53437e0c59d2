"""Several parameters with a joint prior and a joint map to ℝᵈ."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.priors.laws import standard_normal_log_pdf
from posterity.priors.scales import Scale
from posterity.priors.vector import element_names

Mask = NDArray[np.bool_]


class Block(ABC):
    """An entry of a prior's dict that takes k columns. Its methods take (n, k) arrays.

    By default its map makes it a standard normal, and is one to one. Where many u give one θ, as
    for a discrete value, it says so in `dequantised` and `cells`. Those columns of u must be
    independent standard normals.
    """

    @property
    def map_is_exact(self) -> bool:
        """Whether all of ℝᵏ maps into the support."""
        return True

    if TYPE_CHECKING:  # A dataclass would take a real property for the default of its field.

        @property
        def bounds(self) -> Floats:
            """The (k, 2) box that holds the support. Every block has it."""

    @abstractmethod
    def log_prob(self, theta: Floats) -> Floats: ...

    @abstractmethod
    def to_real(self, theta: Floats) -> Floats: ...

    @abstractmethod
    def from_real(self, u: Floats) -> Floats: ...

    def names(self, key: str) -> tuple[str, ...]:
        """Of its columns, if it stands under this key."""
        return element_names(key, (len(self.bounds),))

    @property
    def scales(self) -> tuple[Scale, ...]:
        linear: Scale = "lin"
        return (linear,) * len(self.bounds)

    @property
    def discrete(self) -> Mask:
        return np.zeros(len(self.bounds), bool)

    @property
    def dequantised(self) -> Mask:
        """The columns of u that θ confines only to an interval."""
        return self.discrete

    def cells(self, theta: Floats) -> tuple[Floats, Floats]:
        """The lower and upper corners of the box of all u that map to θ."""
        u = self.to_real(theta)
        return u, u

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self.from_real(rng.standard_normal((n, len(self.bounds))))

    def log_prob_real(self, u: Floats) -> Floats:
        return standard_normal_log_pdf(u).sum(axis=1)

    def log_jacobian(self, theta: Floats) -> Floats:
        return self.log_prob(theta) - self.log_prob_real(self.to_real(theta))
