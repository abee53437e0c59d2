"""What `flexcode` learns: a chain of series, with their densities, CDFs and draws."""

import itertools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats, Seed
from posterity.errors import UnsupportedError
from posterity.estimators import Fitted, queries
from posterity.estimators.layers import Weights, normal_log_pdf
from posterity.estimators.mappings import Linear
from posterity.estimators.mappings.rows import Pooled
from posterity.estimators.perceptron import Perceptron
from posterity.estimators.scores import Log
from posterity.estimators.scores.base import as_score
from posterity.estimators.training import Rows
from posterity.methods.models import flexcode_regressors as regressors
from posterity.methods.models.flexcode_series import UnitSeries

_POINTS_AT_ONCE = 2048
_EDGE = 1e-12


def regression_features(summaries: np.ndarray, z: np.ndarray, first: int) -> np.ndarray:
    """The data and the earlier parameters. Zeros for the later keep the shapes all alike."""
    earlier = np.clip(z[:, :-1], -6, 6) * (np.arange(z.shape[1] - 1) < first)
    return np.concatenate([summaries, earlier], axis=1, dtype=np.float32)


@storable("method.flexcode.link")
@dataclass(frozen=True, eq=False)
class Link:
    """The series of one parameter, or of two, given the data and the parameters before it."""

    series: UnitSeries
    regression: Perceptron | regressors.Regression

    def densities(self, features: np.ndarray) -> Floats:
        if not any(self.series.kept):
            return np.ones((len(features), *[self.series.cells] * len(self.series.kept)))
        return self.series.densities(self.regression.predict(features))


@storable("method.flexcode.model")
@dataclass(frozen=True, eq=False, repr=False)
class FlexCodeModel(Fitted):
    """A fitted estimator whose density comes from `links`. Its network is only the linear fit."""

    links: tuple[Link, ...] = ()

    def __repr__(self) -> str:
        return f"<FlexCode estimator of {', '.join(self.names)}>"

    def mean_log_prob(self, rows: Rows) -> float:
        """Of encoded pairs."""
        return float(self.ask(queries.log_prob, rows["x"], rows["theta"][:, None]).mean())

    def scores(self, theta: ArrayLike, x: ArrayLike, score: Any = "log", seed: Seed = 0) -> Floats:
        if not isinstance(as_score(score), Log):
            raise UnsupportedError("flexcode has only the log score here; use posterity.compare")
        return super().scores(theta, x, score, seed)

    def ask(self, query: Any, x: np.ndarray, values: np.ndarray) -> Floats:
        if query is queries.features:
            return super().ask(query, x, values)
        summaries, (m, n) = self.network.mapping.linear_features(x), values.shape[:2]
        down = max(1, _POINTS_AT_ONCE // max(n, self.links[0].series.cells // 16))
        answer = np.empty((m, n) if query is queries.log_prob else values.shape)
        for i, j in itertools.product(range(0, m, down), range(0, n, _POINTS_AT_ONCE)):
            block = np.s_[i : i + down, j : j + _POINTS_AT_ONCE]
            answer[block] = self._answer(query, summaries[block[0]], values[block])
        return answer

    def _answer(self, query: Any, summaries: np.ndarray, values: np.ndarray) -> Floats:
        whitening: Any = self.network.whitening
        if query in (queries.sample, queries.from_normal):
            z = self._through_links(summaries, special.ndtr(values.astype(float)), inverse=True)[0]
            return whitening.inverse(z, summaries[:, None])
        z = whitening.forward(values.astype(float), summaries[:, None])
        _, levels, log_density = self._through_links(summaries, z, inverse=False)
        if query is queries.to_normal:
            return special.ndtri(np.clip(levels, _EDGE, 1 - _EDGE))
        return (
            log_density + normal_log_pdf(z).sum(axis=-1) + np.log(whitening.whiten.diagonal()).sum()
        )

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


@storable("method.flexcode.columns")
class Columns(Linear):
    """The scaled data themselves."""

    warps: ClassVar[bool] = True


@storable("method.flexcode.moments")
class Moments(Pooled):
    """A regressor needs a fixed list of numbers, so replicates are reduced to their moments."""

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        return None

    def apply(self, weights: Weights, x: Array) -> Array:
        return self.linear_features(x[None])[0]

    def linear_features(self, x: Any) -> Any:
        xp, mean = x.__array_namespace__(), super().linear_features(x)
        present, count = x[..., -1:], x[..., -1:].sum(axis=1)
        centred = (x[..., :-1] - mean[:, None]) * present
        sd = xp.sqrt((centred**2).sum(axis=1) / count) + 1e-6
        scores = centred / sd[:, None]
        shapes = [xp.asinh((scores**power).sum(axis=1) / count) for power in (3, 4)]
        ends = mean + centred.min(axis=1), mean + centred.max(axis=1)
        first, second = np.triu_indices(min(mean.shape[1], 8), 1)
        correlations = (scores[..., first] * scores[..., second]).sum(axis=1) / count
        columns = [mean, xp.asinh(10 * sd), *shapes, *ends, correlations, xp.log(count)]
        return xp.concat(columns, axis=1)
