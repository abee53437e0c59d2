"""A prior-data fitted network (Müller et al. 2021) for the posterior of the parameters.

It is neural posterior estimation, min −E ln q(θ | x), with a transformer as the mapping and
histograms of equal prior mass as the density.
"""

from dataclasses import dataclass
from typing import final

import numpy as np

from posterity.archive import storable
from posterity.estimators import Estimator, Fitted
from posterity.estimators.densities import Riemann
from posterity.estimators.mappings import MLP, Transformer
from posterity.methods.amortised import Amortised
from posterity.methods.base import Context
from posterity.methods.networks import fit_posterior, posterior_estimator
from posterity.methods.options import check_estimator
from posterity.simulation.datasets import Pairs

_FEWEST_BINS = 16
"""Fewer could not show the shape of even one mode."""


@final
@storable("method.pfn")
@dataclass(frozen=True)
class Pfn(Amortised):
    """A transformer reads the observations, and gives a Riemann density for each parameter.

    With `replicates`, each observation is a token and their order cannot matter. A dataset that is
    a table has a token for each row, in order. A flat dataset is a single token, for which
    attention has nothing to do, so it passes through the dense layers alone.

    Args:
        estimator: One in place of that.
    """

    estimator: Estimator | None = None

    name = "pfn"

    def __post_init__(self) -> None:
        check_estimator(self)

    def fit(self, pairs: Pairs, context: Context) -> Fitted:
        estimator = posterior_estimator(context, self.estimator or _estimator(pairs))
        return fit_posterior(estimator, pairs, context, context.rng("pfn"))


def _estimator(pairs: Pairs) -> Estimator:
    if pairs.x.ndim == 2:
        return Estimator(Riemann(), MLP())
    # Sets are few for their cost, and the noise of many bins would hide what there is to learn.
    bins = int(np.clip(len(pairs) ** 0.5 / 4, _FEWEST_BINS, Riemann.bins))
    return Estimator(Riemann(bins), Transformer(ordered=not pairs.are_sets))
