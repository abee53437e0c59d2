"""Order statistics as a prior, mapped to ℝᵈ by their conditional CDFs (Rosenblatt 1952).

With S the survival function of one draw, and r draws still to come after the value a,

    P(the next > b) = c · (S(b) / S(a))ʳ,

where c is the chance that no more of them equal a. For a continuous prior it is one.
"""

from dataclasses import dataclass
from typing import Any, final

import numpy as np
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats, as_count
from posterity.errors import InputError
from posterity.priors.block import Block, Mask
from posterity.priors.dequantisation import within
from posterity.priors.laws import log1mexp
from posterity.priors.scales import Scale
from posterity.priors.scipy_priors import as_marginal
from posterity.priors.vector import MOST_COLUMNS

_LEAST_STEP = 1e-17
"""In ln S. Continuous values that rounding has made equal are taken to lie this far apart."""


@final
@storable("prior.ordered")
@dataclass(frozen=True, repr=False)
class Ordered(Block):
    """`size` independent draws of `marginal`, sorted from the least. Discrete ones may be equal."""

    marginal: Any
    size: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", as_count(self.size, "Ordered: size", 2))
        if self.size > MOST_COLUMNS:
            raise InputError(f"Ordered: size must be at most {MOST_COLUMNS:,}")
        try:
            object.__setattr__(self, "marginal", as_marginal(self.marginal))
        except InputError as error:
            raise InputError(f"Ordered: {error}") from None

    def __repr__(self) -> str:
        return f"Ordered({self.marginal}, {self.size})"

    @property
    def bounds(self) -> Floats:
        return np.tile(self.marginal.support, (self.size, 1))

    @property
    def scales(self) -> tuple[Scale, ...]:
        return (self.marginal.parameter_scale,) * self.size

    @property
    def discrete(self) -> Mask:
        return np.full(self.size, self.marginal.is_discrete)

    def log_prob(self, theta: Floats) -> Floats:
        total = self.marginal.log_prob(theta).sum(axis=1) + special.gammaln(self.size + 1)
        if self.marginal.is_discrete:
            total -= np.log(_repeats(theta)).sum(axis=1)
        return np.where((theta[:, 1:] >= theta[:, :-1]).all(axis=1), total, -np.inf)

    def to_real(self, theta: Floats) -> Floats:
        return within(*self.cells(theta), 0.5)

    @np.errstate(all="ignore")
    def cells(self, theta: Floats) -> tuple[Floats, Floats]:
        tails, left = self._log_tails(theta), np.arange(self.size, 0, -1)
        start = np.zeros((len(theta), 1))
        steps = np.minimum(tails - np.hstack([start, tails[1, :, :-1]]), 0)
        if not self.marginal.is_discrete:
            steps[:, :, 1:] = np.where(steps[:, :, 1:] == 0, -_LEAST_STEP, steps[:, :, 1:])
            return tuple(-special.ndtri_exp(np.minimum(left * steps, -1e-300)))
        log_c = _log_no_more(tails[:, :, :-1], _repeats(theta)[:, :-1], left[1:])
        lower, upper = -special.ndtri_exp(np.hstack([start, log_c]) + left * steps)
        lower[:, 1:][theta[:, 1:] <= theta[:, :-1]] = -np.inf
        upper[tails[1] == -np.inf] = np.inf
        return lower, upper

    @np.errstate(all="ignore")
    def from_real(self, u: Floats) -> Floats:
        steps, left = special.log_ndtr(-u), np.arange(self.size, 0, -1)
        if not self.marginal.is_discrete:
            return np.maximum.accumulate(self._value_at((steps / left).cumsum(axis=1)), axis=1)
        theta, repeats = np.empty(u.shape), np.ones(len(u))
        theta[:, 0] = self._value_at(steps[:, 0] / self.size)
        for i in range(1, self.size):
            tails = self._log_tails(theta[:, i - 1])
            step = (steps[:, i] - _log_no_more(tails, repeats, left[i])) / left[i]
            theta[:, i] = np.where(step >= 0, theta[:, i - 1], self._value_at(tails[1] + step))
            repeats = np.where(theta[:, i] == theta[:, i - 1], repeats + 1, 1)
        return theta

    def _log_tails(self, theta: Floats) -> Floats:
        """ln P(a draw ≥ θ) and ln P(a draw > θ), stacked."""
        return special.log_ndtr(-np.array(self.marginal.cells(theta)))

    def _value_at(self, log_tail: Floats) -> Floats:
        return self.marginal.from_real(-special.ndtri_exp(log_tail))


def _repeats(theta: Floats) -> Floats:
    """How often each value has come in its row so far."""
    places = np.arange(theta.shape[1])
    is_new = np.column_stack([np.ones(len(theta), bool), theta[:, 1:] != theta[:, :-1]])
    return places + 1.0 - np.maximum.accumulate(places * is_new, axis=1)


def _log_no_more(tails: Floats, repeats: Floats, left: Any) -> Floats:
    """ln c = ln P(B = repeats | B ≥ repeats). B counts the ties among the draws at or above."""
    log_above = tails[1] - tails[0]
    log_tie = log1mexp(log_above)
    ways = -np.log(repeats + left + 1) - special.betaln(repeats + 1, left + 1)
    at_least = np.log(special.betainc(repeats, left + 1, np.exp(log_tie)))
    return np.minimum(ways + repeats * log_tie + left * log_above - at_least, 0)
