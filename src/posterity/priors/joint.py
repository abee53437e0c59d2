"""A user's joint prior, with its own map to ℝᵈ or one made from its bounds."""

import inspect
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats, as_data, as_floats
from posterity.errors import InputError, UnsupportedError
from posterity.labels import Axis, axis_of, names_of
from posterity.priors.block import Block, Mask
from posterity.priors.laws import standard_normal_log_pdf
from posterity.priors.scipy_priors import ScipyJoint

_OWN_MAP = ("to_real", "from_real", "log_jacobian")
_TRIAL_DRAWS = 257
"""A prime that is unlikely to be the number of parameters, so that swapped axes are noticed."""


@dataclass(frozen=True)
class BoxMap:
    """A probit between two bounds, a logarithm beside one, and the identity without any."""

    low: Floats
    high: Floats

    def _choose(self, both: Floats, lower: Floats, upper: Floats, neither: Any) -> Floats:
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        return np.select([has_low & has_high, has_low, has_high], [both, lower, upper], neither)

    @np.errstate(all="ignore")
    def to_real(self, theta: Floats) -> Floats:
        above, below = np.maximum([theta - self.low, self.high - theta], 1e-300)
        share = np.clip(above / (self.high - self.low), 1e-16, 1 - 1e-16)
        return self._choose(special.ndtri(share), np.log(above), -np.log(below), theta)

    @np.errstate(all="ignore")
    def from_real(self, u: Floats) -> Floats:
        inside = np.minimum(self.low + (self.high - self.low) * special.ndtr(u), self.high)
        return self._choose(inside, self.low + np.exp(u), self.high - np.exp(-u), u)

    def log_jacobian(self, theta: Floats) -> Floats:
        u = self.to_real(theta)
        probit = -np.log(self.high - self.low) - standard_normal_log_pdf(u)
        return self._choose(probit, -u, u, 0.0).sum(axis=1)


@storable("prior.joint")
@dataclass(frozen=True)
class Joint(Block):
    source: Any
    bounds: Floats

    @classmethod
    def checked(cls, source: Any, names: tuple[str, ...], bounds: Any) -> "Joint":
        """Wrap `source` after checking a few of its draws against its bounds and density."""
        if hasattr(source, "rvs"):
            source = ScipyJoint(source)
        if not (hasattr(source, "sample") and hasattr(source, "log_prob")):
            raise InputError(
                "a prior is a dict of distributions, a multivariate SciPy distribution, or an "
                f"object with sample(n, seed) and log_prob(theta); got {type(source).__name__}"
            )
        if len(inspect.signature(source.sample).parameters) < 2:
            raise InputError("the prior's sample must take (n, seed), so that runs can repeat")
        bounds = [(-np.inf, np.inf)] * len(names) if bounds is None else bounds
        box = as_data(bounds, "bounds", (axis_of(names), Axis(2)))
        if box.shape != (len(names), 2) or not np.all(box[:, 0] < box[:, 1]):
            raise InputError(f"bounds must hold (lower, upper) for each of {', '.join(names)}")
        joint = cls(source, box)
        joint._check_draws(names)
        return joint

    def _check_draws(self, names: tuple[str, ...]) -> None:
        labels = names_of(self._draw(_TRIAL_DRAWS, np.random.default_rng(0)), "the prior's draws")
        if labels not in (None, names):
            raise InputError(f"the prior's draws are labelled {labels}, so names must be the same")
        theta = self.sample(_TRIAL_DRAWS, np.random.default_rng(0))
        for name, column, (low, high) in zip(names, theta.T, self.bounds, strict=True):
            if len(np.unique(column)) < 0.9 * _TRIAL_DRAWS and not self._has_cells:
                raise UnsupportedError(
                    f"{name}: a joint prior cannot have discrete or fixed parameters; give each "
                    "discrete parameter an entry in a dict"
                )
            if not np.all((low <= column) & (column <= high)):
                raise InputError(f"{name}: the joint prior draws values outside its bounds")
        if not np.isfinite(self.log_prob(theta)).all():
            raise InputError("the joint prior's log_prob is not finite at its own draws")

    @property
    def map_is_exact(self) -> bool:
        return self._map is self.source or isinstance(self.source, ScipyJoint)

    @cached_property
    def _map(self) -> Any:
        if all(hasattr(self.source, name) for name in _OWN_MAP):
            return self.source
        return BoxMap(*self.bounds.T)

    @property
    def _has_cells(self) -> bool:
        """Whether its map is that of another `Prior`, and not one to one."""
        return bool(np.any(getattr(self._map, "dequantised", False)))

    @property
    def discrete(self) -> Mask:
        return self._map.discrete if self._has_cells else super().discrete

    @property
    def dequantised(self) -> Mask:
        return self._map.dequantised if self._has_cells else super().discrete

    def cells(self, theta: Floats) -> tuple[Floats, Floats]:
        return self._map.cells(theta) if self._has_cells else super().cells(theta)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        expected = (n, len(self.bounds))
        if n == 0:
            return np.empty(expected)
        theta = self._draw(n, rng)
        theta = as_data(theta, "the prior's draws")
        if theta.shape != expected:
            raise InputError(f"the prior's sample gave shape {theta.shape}, not {expected}")
        return theta

    def _draw(self, n: int, rng: np.random.Generator) -> Any:
        by_name = "seed" in inspect.signature(self.source.sample).parameters
        return self.source.sample(n, seed=rng) if by_name else self.source.sample(n, rng)

    def log_prob(self, theta: Floats) -> Floats:
        inside = np.all((self.bounds[:, 0] <= theta) & (theta <= self.bounds[:, 1]), axis=1)
        density = np.full(len(theta), -np.inf)
        if inside.any():
            values = as_floats(self.source.log_prob(theta[inside]), "the prior's log_prob")
            if values.shape != (inside.sum(),):
                raise InputError("the prior's log_prob must give one number for each row of theta")
            density[inside] = np.where(np.isnan(values), -np.inf, values)
        return density

    def to_real(self, theta: Floats) -> Floats:
        return self._map.to_real(theta)

    def from_real(self, u: Floats) -> Floats:
        return self._map.from_real(u)

    def log_jacobian(self, theta: Floats) -> Floats:
        return self._map.log_jacobian(theta)

    @np.errstate(invalid="ignore")
    def log_prob_real(self, u: Floats) -> Floats:
        theta = self.from_real(u)
        density = self.log_prob(theta) - self.log_jacobian(theta)
        if self._has_cells:  # That is the density in the cell's middle. Across it, u is normal.
            density -= np.sum((u**2 - self.to_real(theta) ** 2)[:, self.dequantised], axis=1) / 2
        return np.fmax(density, -np.inf)
