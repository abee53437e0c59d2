"""FlexCode (Izbicki and Lee 2017): a density as an orthonormal series, by regression.

With z in [0, 1], q(z | x) = Σ βᵢ(x) φᵢ(z), and βᵢ(x) = E[φᵢ(z) | x] is what a least-squares
regression estimates. Here z is Φ of θ's standardised residual from a linear fit, so the interval
covers the prior's whole support, and is spent where the posterior lies.
"""

import dataclasses
import time
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats, Seed
from posterity.errors import InputError, UnsupportedError
from posterity.estimators import Estimator, Fitted, queries
from posterity.estimators.densities.series import BASES
from posterity.estimators.layers import Weights, normal_log_pdf
from posterity.estimators.mappings import Linear
from posterity.estimators.mappings.rows import Pooled
from posterity.estimators.scores import Log
from posterity.estimators.scores.base import as_score
from posterity.estimators.training import Rows
from posterity.methods import pairs, regressors
from posterity.methods.abc.options import check_choice, check_count
from posterity.methods.base import Context
from posterity.methods.flexcode_network import NetworkRegression
from posterity.methods.flexcode_series import UnitSeries
from posterity.methods.from_pairs import FromPairs, fields_of
from posterity.results import Fit

_MOST_TERMS, _MOST_TENSOR_TERMS = 511, 63
_TERMS, _TENSOR_TERMS = 63, 15
_POINTS_AT_ONCE = 2048
_EDGE = 1e-12


@storable("method.flexcode")
@dataclass(frozen=True)
class FlexCode(FromPairs):
    """A series whose coefficients are regressed on the data, then cut off and repaired.

    It cannot resolve detail finer than about 1 / `terms` of the spread that a linear fit leaves.

    Args:
        basis: "cosine", "fourier" or "wavelet" (Haar).
        regressor: "network", "forest", "neighbours", "boosting", "lasso", "additive", or any
            scikit-learn regressor.
        terms: The most terms along each axis: by default 63, or 15 in a tensor product. Held-out
            loss decides how many stay.
        tensor: For two parameters, whether to use the tensor product of their bases or a chain
            of two series. By default both are fitted, and the better on held-out pairs stays.
    """

    basis: str = "cosine"
    regressor: Any = "network"
    terms: int | None = None
    tensor: bool | None = None

    name = "flexcode"

    def __post_init__(self) -> None:
        check_choice(self, "basis", *BASES)
        check_choice(self, "tensor", None, True, False)
        check_count(self, "terms", 1)
        if (self.terms or 0) > (most := _MOST_TENSOR_TERMS if self.tensor else _MOST_TERMS):
            raise InputError(f"terms must be at most {most} here, not {self.terms}")
        object.__setattr__(self, "regressor", regressors.checked(self.regressor, also="network"))

    def train(self, context: Context) -> Any:
        self._check_problem(context)
        return super().train(context)

    def run(self, context: Context) -> Fit:
        self._check_problem(context)
        return super().run(context)

    def fit_pairs(self, context: Context, theta: Floats, x: Floats) -> "FlexCodeModel":
        prior, rng = context.problem.prior, context.rng("flexcode")
        mapping = _Moments() if context.problem.replicates else _Columns()
        estimator = pairs.posterior_estimator(context, Estimator("series", mapping))
        shell, rows, held_out = estimator.prepare(theta, x, prior, rng)
        models = [
            FlexCodeModel(
                **fields_of(shell),
                links=tuple(self._links(shell, layout, rows, held_out, rng, context.deadline)),
            )
            for layout in self._layouts(prior.dim)
        ]
        return max(models, key=lambda model: model.mean_log_prob(held_out))

    def condition(self, model: "FlexCodeModel", x: Floats, seed: int) -> Fit:
        series = [dataclasses.asdict(link.series) for link in model.links]
        return dataclasses.replace(super().condition(model, x, seed), details={"series": series})

    def _check_problem(self, context: Context) -> None:
        if self.tensor and (dim := context.problem.prior.dim) != 2:
            raise InputError(f"tensor is for two parameters, and the problem has {dim}")

    def _layouts(self, dim: int) -> list[list[tuple[int, ...]]]:
        """The ways to try: each lists its series, by the terms along their axes."""
        chain: list[tuple[int, ...]] = [(self.terms or _TERMS,)] * dim
        along = (
            self.terms if self.tensor and self.terms else min(self.terms or _TERMS, _TENSOR_TERMS)
        )
        if dim != 2 or self.tensor is False:
            return [chain]
        return [[(along, along)]] if self.tensor else [chain, [(along, along)]]

    def _links(
        self,
        shell: Fitted,
        layout: list[tuple[int, ...]],
        rows: Rows,
        held_out: Rows,
        rng: np.random.Generator,
        deadline: float | None,
    ) -> list["Link"]:
        links = []
        for first, terms in enumerate(layout):
            series = UnitSeries(self.basis, terms, terms)
            own, held = (
                _regression_rows(shell, each, first, len(terms)) for each in (rows, held_out)
            )
            regression: Any
            if self.regressor == "network":
                now = time.monotonic()
                share = deadline and now + (deadline - now) / (len(layout) - first)
                regression = NetworkRegression.fit(series, own, held, rng, share)
            else:
                seed = int(rng.integers(2**31))
                regression = regressors.Regression(
                    self.regressor, own["features"], own["unit"], series, seed
                )
            tuned = series.tuned(regression.predict(held["features"]), held["unit"])
            links.append(Link(tuned, regression))
        return links


def _regression_rows(shell: Fitted, rows: Rows, first: int, axes: int) -> Rows:
    summaries = shell.network.mapping.linear_features(rows["x"])
    z = np.asarray(shell.network.frame.inside(rows["theta"], summaries))
    return {
        "features": _features(summaries, z, first),
        "unit": special.ndtr(z[:, first : first + axes]),
    }


def _features(summaries: np.ndarray, z: np.ndarray, first: int) -> np.ndarray:
    """The data and the earlier parameters. Zeros for the later keep the shapes all alike."""
    earlier = np.clip(z[:, :-1], -6, 6) * (np.arange(z.shape[1] - 1) < first)
    return np.concatenate([summaries, earlier], axis=1, dtype=np.float32)


@storable("method.flexcode.link")
@dataclass(frozen=True, eq=False)
class Link:
    """The series of one parameter, or of two, given the data and the parameters before it."""

    series: UnitSeries
    regression: NetworkRegression | regressors.Regression

    def densities(self, features: np.ndarray) -> Floats:
        return self.series.densities(self.regression.predict(features))


@storable("method.flexcode.model")
@dataclass(frozen=True, eq=False, repr=False)
class FlexCodeModel(Fitted):
    """A fitted estimator whose density comes from `links`. Its network gives only the linear fit."""

    links: tuple[Link, ...] = ()

    def __repr__(self) -> str:
        return f"<FlexCode estimator of {', '.join(self.names)}>"

    def mean_log_prob(self, rows: Rows) -> float:
        """Of encoded pairs."""
        return float(self._ask(queries.log_prob, rows["x"], rows["theta"][:, None]).mean())

    def scores(self, theta: ArrayLike, x: ArrayLike, score: Any = "log", seed: Seed = 0) -> Floats:
        if not isinstance(as_score(score), Log):
            raise UnsupportedError("flexcode has only the log score here; use posterity.compare")
        return super().scores(theta, x, score, seed)

    def _ask(self, query: Any, x: np.ndarray, values: np.ndarray) -> Floats:
        if query is queries.features:
            return super()._ask(query, x, values)
        summaries, step = self.network.mapping.linear_features(x), _POINTS_AT_ONCE
        down = max(1, min(step // values.shape[1], step * 16 // self.links[0].series.cells))
        return np.concatenate(
            [
                np.concatenate(
                    [
                        self._answer(
                            query, summaries[i : i + down], values[i : i + down, j : j + step]
                        )
                        for j in range(0, values.shape[1], step)
                    ],
                    axis=1,
                )
                for i in range(0, len(x), down)
            ]
        )

    def _answer(self, query: Any, summaries: np.ndarray, values: np.ndarray) -> Floats:
        frame: Any = self.network.frame
        if query in (queries.sample, queries.from_normal):
            z = self._through_links(summaries, special.ndtr(values.astype(float)), inverse=True)[0]
            return frame.outside(z, summaries[:, None])
        z = frame.inside(values.astype(float), summaries[:, None])
        _, levels, log_density = self._through_links(summaries, z, inverse=False)
        if query is queries.to_normal:
            return special.ndtri(np.clip(levels, _EDGE, 1 - _EDGE))
        return log_density + normal_log_pdf(z).sum(axis=-1) + np.log(frame.whiten.diagonal()).sum()

    def _through_links(
        self, summaries: np.ndarray, given: Floats, inverse: bool
    ) -> tuple[Floats, Floats, Floats]:
        """z, its conditional CDFs and the log density of Φ(z), from (m, n, d) z or CDF values."""
        z, levels = (np.zeros_like(given), given) if inverse else (given, np.zeros_like(given))
        (m, n, dim), log_density, cells = given.shape, np.zeros(given.shape[:2]), np.zeros(0, int)
        for index in range(dim):
            if index == 0:
                grids = self.links[0].densities(_features(summaries, z[:, 0], 0))
                heights = (grids if grids.ndim == 2 else grids.mean(axis=2))[:, None]
            elif grids.ndim == 3:
                heights = grids[np.arange(m)[:, None], cells]
            else:
                features = _features(np.repeat(summaries, n, axis=0), z.reshape(m * n, dim), index)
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
class _Columns(Linear):
    """The scaled data themselves."""

    warps: ClassVar[bool] = True


@storable("method.flexcode.moments")
class _Moments(Pooled):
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
