"""What `flexcode` learns, and how it answers where the shared chain cannot.

A scikit-learn regressor cannot be called from compiled code, and a tensor product is no chain. For
those, `RegressedDensity` takes the parameters in turn with NumPy.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Network, ScaledDensity, Wrapper
from posterity.estimators.layers import normal_log_pdf
from posterity.estimators.perceptron import Perceptron
from posterity.methods.flexcode.regressors import Regression
from posterity.methods.flexcode.series import UnitSeries

_POINTS_AT_ONCE = 2048
"""Bounds the memory of their grids."""
_EDGE = 1e-12
"""Keeps a normal score finite."""


def regression_features(summaries: np.ndarray, z: np.ndarray, first: int) -> np.ndarray:
    """The data and the earlier parameters. Zeros for the later keep the shapes all alike."""
    earlier = np.clip(z[:, :-1], -6, 6) * (np.arange(z.shape[1] - 1) < first)
    return np.concatenate([summaries, earlier], axis=1, dtype=np.float32)


@final
@storable("method.flexcode.link")
@dataclass(frozen=True, eq=False)
class Link:
    """The series of one parameter, or of two, given the data and the parameters before it."""

    series: UnitSeries
    regression: Perceptron | Regression | None
    """None where the chain's own network gives the coefficients."""

    def densities(self, features: np.ndarray) -> Floats:
        if self.regression is None or not any(self.series.kept):
            return np.ones((len(features), *[self.series.cells] * len(self.series.kept)))
        return self.series.densities(self.regression.predict(features))


@final
@storable("method.flexcode.model")
@dataclass(frozen=True, eq=False, repr=False)
class FlexCodeModel(Wrapper):
    """What `flexcode` learns. Where the links have regressions, `fitted` is only the linear fit."""

    links: tuple[Link, ...]

    @property
    def scaled(self) -> ScaledDensity:
        if self.links[0].regression is None:
            return self.fitted.scaled
        return RegressedDensity(self.network, self.links)


@final
@dataclass(frozen=True, eq=False)
class RegressedDensity(ScaledDensity):
    """The links' series, in Φ of the network's whitened θ."""

    network: Network
    links: tuple[Link, ...]

    def log_prob(self, x: np.ndarray, theta: np.ndarray) -> Floats:
        def answer(summaries: np.ndarray, theta: Floats) -> Floats:
            z = self._whitening.forward(theta, summaries[:, None])
            of_unit = self._through_links(summaries, z, inverse=False)[2]
            return of_unit + normal_log_pdf(z).sum(axis=-1)

        log_jacobian = np.log(self._whitening.whiten.diagonal()).sum()
        return self._in_blocks(answer, x, theta, theta.shape[:2]) + log_jacobian

    def sample(self, x: np.ndarray, n: int, rng: np.random.Generator) -> Floats:
        return self.from_normal(x, rng.standard_normal((len(x), n, self.network.dim), np.float32))

    def to_normal(self, x: np.ndarray, theta: np.ndarray) -> Floats:
        def answer(summaries: np.ndarray, theta: Floats) -> Floats:
            z = self._whitening.forward(theta, summaries[:, None])
            levels = self._through_links(summaries, z, inverse=False)[1]
            return special.ndtri(np.clip(levels, _EDGE, 1 - _EDGE))

        return self._in_blocks(answer, x, theta, theta.shape)

    def from_normal(self, x: np.ndarray, scores: np.ndarray) -> Floats:
        def answer(summaries: np.ndarray, scores: Floats) -> Floats:
            z = self._through_links(summaries, special.ndtr(scores), inverse=True)[0]
            return self._whitening.inverse(z, summaries[:, None])

        return self._in_blocks(answer, x, scores, scores.shape)

    @property
    def _whitening(self) -> Any:
        return self.network.whitening

    def _in_blocks(
        self,
        answer: Callable[[np.ndarray, Floats], Floats],
        x: np.ndarray,
        values: np.ndarray,
        shape: tuple[int, ...],
    ) -> Floats:
        summaries, (m, n) = self.network.mapping.linear_features(x), values.shape[:2]
        down = max(1, _POINTS_AT_ONCE // max(n, self.links[0].series.cells // 16))
        found = np.empty(shape)
        for i, j in itertools.product(range(0, m, down), range(0, n, _POINTS_AT_ONCE)):
            block = np.s_[i : i + down, j : j + _POINTS_AT_ONCE]
            found[block] = answer(summaries[block[0]], values[block].astype(float))
        return found

    def _through_links(
        self, summaries: np.ndarray, given: Floats, inverse: bool
    ) -> tuple[Floats, Floats, Floats]:
        """z, its conditional CDFs and the log density of Φ(z), from (m, n, d) z or CDF values."""
        z, levels = (np.zeros_like(given), given) if inverse else (given, np.zeros_like(given))
        (m, n, dim), log_density, cells = given.shape, np.zeros(given.shape[:2]), np.zeros(0, int)
        for index in range(dim):
            if index == 0:
                grids = self.links[0].densities(regression_features(summaries, z[:, 0], 0))
                heights = (grids if grids.ndim == 2 else grids.mean(axis=2))[:, None]
            elif grids.ndim == 3:
                heights = grids[np.arange(m)[:, None], cells]
            else:
                features = regression_features(
                    np.repeat(summaries, n, axis=0), z.reshape(m * n, dim), index
                )
                heights = self.links[index].densities(features).reshape(m, n, -1)
            histogram = _Histograms(heights)
            if inverse:
                cells, unit = histogram.quantile(levels[..., index])
                z[..., index] = special.ndtri(np.clip(unit, _EDGE, 1 - _EDGE))
            else:
                cells, levels[..., index] = histogram.cdf(special.ndtr(z[..., index]))
            log_density += np.log(histogram.mass(cells) * heights.shape[-1])
        return z, levels, log_density


@final
class _Histograms:
    """Even cells on [0, 1], with heights shaped (m, n, cells), or (m, 1, cells) for all n."""

    def __init__(self, heights: Floats) -> None:
        self.heights, self.totals = heights, heights.cumsum(axis=-1, dtype=np.float64)
        self.count = heights.shape[-1]

    def mass(self, cells: np.ndarray) -> Floats:
        return self._share(self.heights, cells)

    def cdf(self, unit: Floats) -> tuple[np.ndarray, Floats]:
        cells = np.minimum(unit * self.count, self.count - 1).astype(np.intp)
        beyond = cells + 1 - unit * self.count
        return cells, self._share(self.totals, cells) - beyond * self.mass(cells)

    def quantile(self, levels: Floats) -> tuple[np.ndarray, Floats]:
        cells = (self.totals[..., :-1] < (levels * self.totals[..., -1])[..., None]).sum(axis=-1)
        beyond = (self._share(self.totals, cells) - levels) / self.mass(cells)
        return cells, (cells + 1 - beyond) / self.count

    def _share(self, values: Floats, cells: np.ndarray) -> Floats:
        return np.take_along_axis(values, cells[..., None], axis=-1)[..., 0] / self.totals[..., -1]
