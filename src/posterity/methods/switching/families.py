"""The noise and the link of a generalised linear model (McCullagh and Nelder 1989).

Counts have the variance μ + α μ² (Katz 1965). That is Poisson for α = 0, negative binomial above,
and binomial with −1/α trials below. A gamma has the variance α μ².
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from posterity.arrays import Floats

_LEAST_MEAN = 1e-9
_LEAST_VARIANCE = 1e-3
"""Of a count. It bounds the weight of a row."""


class Family(NamedTuple):
    noise: Literal["normal", "count", "gamma"]
    is_linear: bool
    """If not, the link is the logarithm or the logit; and a normal is that of ln y."""
    alpha: float = 0.0

    @property
    def _is_identity(self) -> bool:
        return self.is_linear or self.noise == "normal"

    @property
    def _most(self) -> float:
        return -1 / self.alpha if self.alpha < 0 else np.inf

    def modelled(self, y: Floats) -> Floats:
        is_logged = self.noise == "normal" and not self.is_linear
        return np.log(np.maximum(y, 1e-300)) if is_logged else y

    def link(self, mean: float) -> float:
        return mean if self._is_identity else float(np.log(mean / (1 - mean / self._most)))

    def mean(self, eta: Floats) -> Floats:
        if self.noise == "normal":
            return eta
        if not self.is_linear:
            eta = 1 / (np.exp(-np.clip(eta, -300, 300)) + 1 / self._most)
        least = _LEAST_MEAN if self.noise == "count" else 1e-140
        return np.clip(eta, least, self._most * (1 - _LEAST_MEAN))

    def slope(self, mean: Floats) -> Floats | float:
        """d mean / dη."""
        return 1.0 if self._is_identity else mean * (1 - mean / self._most)

    def variance(self, mean: Floats) -> Floats | float:
        if self.noise == "count":
            return np.maximum(mean + self.alpha * mean**2, _LEAST_VARIANCE)
        return 1.0 if self.noise == "normal" else self.alpha * mean**2

    def deviance(self, y: Floats, mean: Floats) -> Floats:
        """−2 ln p of each row, but for a term in y alone. A normal's variance is taken as one."""
        if self.noise == "normal":
            return (y - mean) ** 2
        if self.noise == "gamma":
            return 2 / self.alpha * (y / mean + np.log(mean))
        rest = (y + 1 / self.alpha) * np.log1p(self.alpha * mean) if self.alpha else mean
        return 2 * (rest - y * np.log(mean))

    def cdf(self, y: Floats, mean: Floats) -> Floats:
        """Of a count or a gamma."""
        if self.noise == "gamma":
            return special.gammainc(1 / self.alpha, y / (self.alpha * mean))
        if self.alpha > 0:
            below = special.betainc(1 / self.alpha, y + 1, 1 / (1 + self.alpha * mean))
        elif self.alpha < 0:
            failures = np.maximum(self._most - y, 1e-300)
            below = special.betainc(failures, y + 1, 1 - mean / self._most)
        else:
            below = special.pdtr(y, mean)
        return np.where(y < 0, 0, below)
