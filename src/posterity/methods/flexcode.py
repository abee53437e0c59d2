"""FlexCode (Izbicki and Lee 2017): a density as an orthonormal series, by regression.

With z in [0, 1], q(z | x) = Σ βᵢ(x) φᵢ(z), and βᵢ(x) = E[φᵢ(z) | x] is what a least-squares
regression estimates. Here z is Φ of θ's standardised residual from a linear fit, so the interval
covers the prior's whole support, and is spent where the posterior lies.
"""

import dataclasses
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.estimators import Estimator, Fitted
from posterity.estimators.densities.series import BASES
from posterity.estimators.training import Rows
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.from_pairs import FromPairs, fields_of
from posterity.methods.models import flexcode_regressors as regressors
from posterity.methods.models.flexcode_model import (
    Columns,
    FlexCodeModel,
    Link,
    Moments,
    regression_features,
)
from posterity.methods.models.flexcode_series import UnitSeries
from posterity.methods.options import check_choice, check_count
from posterity.results import Fit

_MOST_TERMS, _MOST_TENSOR_TERMS = 511, 63
_TERMS, _TENSOR_TERMS, _FEWEST_TERMS = 63, 15, 7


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

    def fit_pairs(self, context: Context, theta: Floats, x: Floats) -> FlexCodeModel:
        prior, rng = context.problem.prior, context.rng("flexcode")
        mapping = Moments() if context.problem.replicates else Columns()
        estimator = pairs.posterior_estimator(context, Estimator("series", mapping))
        shell, rows, held_out = estimator.prepare(theta, x, prior, rng)
        models = [
            FlexCodeModel(
                **fields_of(shell),
                links=tuple(self._links(shell, layout, rows, held_out, rng, context)),
            )
            for layout in self._layouts(prior.dim)
        ]
        return max(models, key=lambda model: model.mean_log_prob(held_out))

    def condition(
        self, model: FlexCodeModel, x: Floats, seed: int, deadline: float | None = None
    ) -> Fit:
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
        context: Context,
    ) -> list[Link]:
        links, deadline = [], context.deadline
        for first, terms in enumerate(layout):
            own, held = (
                _regression_rows(shell, each, first, len(terms)) for each in (rows, held_out)
            )
            now = time.monotonic()
            share = deadline and now + (deadline - now) / (len(layout) - first)
            link = self._link(terms, own, held, len(layout), rng, share)
            # A network stops early when most of its outputs are noise, so it starts again without.
            fewer = (min(max(2 * max(link.series.kept) + 1, _FEWEST_TERMS), terms[0]),) * len(terms)
            is_late = share is not None and time.monotonic() > (now + share) / 2
            is_network = self.regressor == "network"
            starts_again = is_network and 2 * math.prod(fewer) < math.prod(terms)
            if starts_again and not is_late:
                link = self._link(fewer, own, held, len(layout), rng, share)
            was_stopped = is_network and share is not None and time.monotonic() >= share
            context.runner.cut_short |= was_stopped or (starts_again and is_late)
            links.append(link)
        return links

    def _link(
        self,
        terms: tuple[int, ...],
        own: Rows,
        held: Rows,
        links: int,
        rng: np.random.Generator,
        deadline: float | None,
    ) -> Link:
        series = UnitSeries(self.basis, terms, terms)
        regression: Any
        if self.regressor == "network":
            regression = regressors.network(series, own, held, links, rng, deadline)
        else:
            seed = int(rng.integers(2**31))
            regression = regressors.Regression(
                self.regressor, own["features"], own["unit"], series, seed
            )
        return Link(series.tuned(regression.predict(held["features"]), held["unit"]), regression)


def _regression_rows(shell: Fitted, rows: Rows, first: int, axes: int) -> Rows:
    summaries = shell.network.mapping.linear_features(rows["x"])
    z = np.asarray(shell.network.whitening.forward(rows["theta"], summaries))
    return {
        "features": regression_features(summaries, z, first),
        "unit": special.ndtr(z[:, first : first + axes]),
    }
