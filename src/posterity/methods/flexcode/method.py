"""FlexCode (Izbicki and Lee 2017): a density as an orthonormal series, by regression.

With z in [0, 1], q(z | x) = Σ βᵢ(x) φᵢ(z), and βᵢ(x) = E[φᵢ(z) | x] is what a least-squares
regression estimates. Here z is Φ of θ's standardised residual from a linear fit, so the interval
covers the prior's whole support, and is spent where the posterior lies.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, final

import numpy as np
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.estimators import Estimator, Fitted, Scored, Training, train
from posterity.estimators.batches import Rows
from posterity.estimators.densities.series import BASES
from posterity.estimators.estimator import Prepared
from posterity.estimators.mappings import MLP
from posterity.estimators.scores import Quadratic
from posterity.methods.amortised import Amortised
from posterity.methods.base import Context
from posterity.methods.flexcode import regressors
from posterity.methods.flexcode.density import SeriesChain, coefficients, with_series
from posterity.methods.flexcode.mappings import PooledMoments, ScaledColumns
from posterity.methods.flexcode.model import FlexCodeModel, Link, regression_features
from posterity.methods.flexcode.series import FLEXCODE, UnitSeries
from posterity.methods.networks import posterior_estimator
from posterity.methods.options import check_choice, check_count
from posterity.results import Fit
from posterity.simulation import ProblemSpec
from posterity.simulation.datasets import Datasets, Pairs


@final
@storable("method.flexcode")
@dataclass(frozen=True)
class FlexCode(Amortised):
    """A series whose coefficients are regressed on the data, then cut off and repaired.

    It cannot resolve detail finer than about 1 / `terms` of the spread that a linear fit leaves.

    Args:
        basis: "cosine", "fourier" or "wavelet" (Haar).
        regressor: "network", "forest", "neighbours", "boosting", "lasso", "additive", or any
            scikit-learn regressor.
        terms: The most terms along each axis: by default 63, or 15 in a tensor product. Held-out
            loss decides how many stay.
        tensor: For two parameters, whether to use the tensor product of their bases or a chain
            of two series. By default the better on held-out pairs stays.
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
        most = FLEXCODE.most_tensor_terms if self.tensor else FLEXCODE.most_terms
        if (self.terms or 0) > most:
            raise InputError(f"terms must be at most {most} here, not {self.terms}")
        object.__setattr__(self, "regressor", regressors.checked(self.regressor, also="network"))

    def simulate(self, datasets: Datasets, rng: np.random.Generator) -> Pairs:
        if self.tensor and (dim := datasets.runner.problem.prior.dim) != 2:
            raise InputError(f"tensor is for two parameters, and the problem has {dim}")
        return datasets.from_prior(rng)

    def fit(self, pairs: Pairs, context: Context) -> FlexCodeModel:
        prior, rng = context.problem.prior, context.rng(self.name)
        terms = self.terms or FLEXCODE.terms
        estimator = posterior_estimator(context, self._estimator(context.problem, terms))
        prepared = estimator.prepare(pairs.theta, pairs.x, prior, rng)
        along = terms if self.tensor and self.terms else min(terms, FLEXCODE.tensor_terms)
        square = [UnitSeries(self.basis, (along, along), (along, along))]
        if self.tensor:
            return self._regressed(prepared, square, context, rng)
        fit = _trained_chain if self.regressor == "network" else self._regressed
        series = [UnitSeries(self.basis, (terms,), (terms,))] * prior.dim
        chain = fit(prepared, series, context, rng)
        # A tensor product cannot match a chain that needs more than twice its resolution.
        is_sharp = max(link.series.kept[0] for link in chain.links) > 2 * along
        if prior.dim != 2 or self.tensor is False or is_sharp:
            return chain
        x, theta = prepared.held_out["x"], prepared.held_out["theta"][:, None]
        both = chain, self._regressed(prepared, square, context, rng)
        return max(both, key=lambda model: model.scaled.log_prob(x, theta).mean())

    def extended(self, fit: Fit, model: FlexCodeModel, x: Floats, seed: int) -> Fit:
        details = {"series": [dataclasses.asdict(link.series) for link in model.links]}
        return dataclasses.replace(fit, details=details)

    def _estimator(self, problem: ProblemSpec, terms: int) -> Estimator:
        """The chain's own network is the regressor. A chain of one has none, so the mapping is."""
        has_network = self.regressor == "network" and problem.prior.dim == 1
        flat = MLP(FLEXCODE.width, FLEXCODE.depth) if has_network else ScaledColumns()
        density = SeriesChain(self.basis, terms, width=FLEXCODE.width, depth=FLEXCODE.depth)
        return Estimator(density, PooledMoments(has_network) if problem.replicates else flat)

    def _regressed(
        self,
        prepared: Prepared,
        series: list[UnitSeries],
        context: Context,
        rng: np.random.Generator,
    ) -> FlexCodeModel:
        """A regression of its own for each series."""

        def link(series: UnitSeries, rows: Rows, held_out: Rows) -> Link:
            regression: Any
            if self.regressor == "network":
                regression = regressors.network(series, rows, held_out, rng, context.deadline)
            else:
                data, seed = (rows["features"], rows["unit"]), int(rng.integers(2**31))
                regression = regressors.Regression(self.regressor, *data, series, seed)
            found = regression.predict(held_out["features"])
            return Link(series.tuned(found, held_out["unit"]), regression)

        (start, *both), links = prepared, []
        for first, each in enumerate(series):
            rows = [_regression_rows(start, part, first, len(each.terms)) for part in both]
            links.append(link(each, *rows))
            fewer = links[-1].series.shortened()
            if self.regressor == "network" and fewer and not context.out_of_time:
                links[-1] = link(dataclasses.replace(fewer, terms=fewer.kept), *rows)
        return FlexCodeModel(start, tuple(links))


def _trained_chain(
    prepared: Prepared, series: list[UnitSeries], context: Context, rng: np.random.Generator
) -> FlexCodeModel:
    """One network for all the series: the shared chain, trained by the quadratic score."""
    start, rows, held_out = prepared
    unit = _regression_rows(start, held_out, 0, len(series))["unit"]
    steps = max(FLEXCODE.chain_steps // len(series), FLEXCODE.fewest_steps)
    training = Training(max_steps=steps if len(series) > 2 else None)

    def fit(fitted: Fitted, series: list[UnitSeries]) -> tuple[Fitted, list[UnitSeries]]:
        task = with_series(fitted.network, series), Scored(Quadratic()), rows, held_out, training
        fitted = fitted.trained(*train(*task, seed=rng, deadline=context.deadline))
        found = fitted.ask(coefficients, held_out["x"], held_out["theta"][:, None])[:, 0]
        return fitted, [each.tuned(found[:, i], unit[:, [i]]) for i, each in enumerate(series)]

    fitted, tuned = fit(start, series)
    fewer = [each.shortened() for each in tuned]
    if any(fewer) and not context.out_of_time:
        series = [short or whole for short, whole in zip(fewer, series, strict=True)]
        fitted, tuned = fit(fitted, series)
    fitted = fitted.trained(with_series(fitted.network, tuned, regrid=True), fitted.history)
    return FlexCodeModel(fitted, tuple(Link(each, None) for each in tuned))


def _regression_rows(start: Fitted, rows: Rows, first: int, axes: int) -> Rows:
    summaries = start.network.mapping.linear_features(rows["x"])
    z = np.asarray(start.network.whitening.forward(rows["theta"], summaries))
    return {
        "features": regression_features(summaries, z, first),
        "unit": special.ndtr(z[:, first : first + axes]),
    }
