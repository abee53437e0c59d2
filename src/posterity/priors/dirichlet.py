"""The Dirichlet prior, mapped to ℝᵈ by stick-breaking (Connor and Mosimann 1969).

The shares bᵢ = θᵢ / (θᵢ + … + θₖ) are independent, and Beta(αᵢ, αᵢ₊₁ + … + αₖ). Their normal scores
are the first k − 1 columns of u. The last column is free: every value of it gives the same θ.
"""

from dataclasses import dataclass
from typing import Any, final

import numpy as np
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats, as_floats
from posterity.errors import InputError
from posterity.priors.block import Block, Mask
from posterity.priors.vector import MOST_COLUMNS

_TINY = 1e-300
"""No draw is smaller, since the density at zero may be infinite."""
_ROUNDED_SUM = 1e-6
"""How far from one a sum may be, as after float32."""
_LEAST_CONCENTRATION = 0.01
"""Below it, more than a thousandth of the mass may lie under `_TINY`."""


@final
@storable("prior.dirichlet")
@dataclass(frozen=True, repr=False)
class Dirichlet(Block):
    """Shares that sum to one, with one of the `concentrations` for each.

    As in SciPy, the density is that of all the shares but the last.
    """

    concentrations: Any

    def __post_init__(self) -> None:
        alpha = as_floats(self.concentrations, "Dirichlet: concentrations")
        if alpha.ndim != 1 or not 2 <= len(alpha) <= MOST_COLUMNS:
            raise InputError(
                f"Dirichlet: concentrations must be a list of 2 to {MOST_COLUMNS:,} numbers"
            )
        if not np.all(np.isfinite(alpha) & (alpha >= _LEAST_CONCENTRATION)):
            raise InputError(
                f"Dirichlet: concentrations must be finite and at least {_LEAST_CONCENTRATION}"
            )
        object.__setattr__(self, "concentrations", tuple(alpha.tolist()))

    def __repr__(self) -> str:
        return f"Dirichlet([{', '.join(map('{:g}'.format, self.concentrations))}])"

    @property
    def bounds(self) -> Floats:
        return np.tile([0.0, 1.0], (len(self.concentrations), 1))

    @property
    def dequantised(self) -> Mask:
        return np.arange(len(self.concentrations)) == len(self.concentrations) - 1

    def log_prob(self, theta: Floats) -> Floats:
        alpha = np.array(self.concentrations)
        inside = (theta >= 0).all(axis=1) & (np.abs(theta.sum(axis=1) - 1) <= _ROUNDED_SUM)
        constant = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
        powers = special.xlogy(alpha - 1, np.clip(theta, _TINY, 1)).sum(axis=1)
        return np.where(inside, constant + powers, -np.inf)

    def to_real(self, theta: Floats) -> Floats:
        own, rest = _own_and_rest(np.clip(theta, _TINY, 1))
        is_small = own < rest
        a, b = self._shapes(is_small)
        share = np.minimum(own, rest) / (own + rest)
        below, above = special.betainc(a, b, share), special.betaincc(a, b, share)
        tail = special.ndtri(np.maximum(np.minimum(below, above), _TINY))
        u = np.where((below < above) == is_small, tail, -tail)
        return np.column_stack([u, np.zeros(len(u))])

    def cells(self, theta: Floats) -> tuple[Floats, Floats]:
        u, free = self.to_real(theta), np.where(self.dequantised, np.inf, 0)
        return u - free, u + free

    def from_real(self, u: Floats) -> Floats:
        # The smaller of b and 1 − b is found from the smaller tail, so that no digit is lost.
        halves = special.betainc(*_own_and_rest(np.array(self.concentrations)), 0.5)
        is_small = u[:, :-1] < special.ndtri(halves)
        (a, b), score = self._shapes(is_small), np.where(is_small, u[:, :-1], -u[:, :-1])
        tail, share, low = special.ndtr(-np.abs(score)), np.empty(score.shape), score < 0
        share[low] = special.betaincinv(a[low], b[low], tail[low])
        share[~low] = special.betainccinv(a[~low], b[~low], tail[~low])
        taken, left = np.where(is_small, [share, 1 - share], [1 - share, share])
        ones = np.ones((len(u), 1))
        return np.maximum(np.hstack([taken, ones]) * np.hstack([ones, left.cumprod(axis=1)]), _TINY)

    def _shapes(self, is_small: Mask) -> tuple[Floats, Floats]:
        """Of the beta distribution of b where that is small, and else of 1 − b."""
        own, rest = _own_and_rest(np.array(self.concentrations))
        return np.where(is_small, own, rest), np.where(is_small, rest, own)


def _own_and_rest(values: Floats) -> tuple[Floats, Floats]:
    """Each value but the last, and the sum of those after it."""
    return values[..., :-1], values[..., :0:-1].cumsum(axis=-1)[..., ::-1]
