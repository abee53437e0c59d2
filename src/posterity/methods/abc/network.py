"""Summaries learned by a neural estimator: its posterior means E[u | x] (Jiang et al. 2017)."""

from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.estimators import Estimator
from posterity.methods.abc.simulator import SummarySimulator
from posterity.methods.networks import posterior_estimator
from posterity.simulation.datasets import require_successes


@dataclass(frozen=True)
class NetworkSummarySettings:
    training_share: float = 0.3
    """Of the budget. Most is left for lowering the tolerance."""
    most_pairs: int = 50_000
    """Bounds the time of training."""
    draws: int = 32
    """For a simulation's mean, whose noise then widens the kernel by a sixth of a deviation."""
    observed_draws: int = 8192
    """For the observation's mean, whose noise is a bias."""


SETTINGS = NetworkSummarySettings()


def learn_summaries(simulator: SummarySimulator, estimator: Estimator | None) -> None:
    """Spend a part of the budget on training, and make `simulator` give posterior means."""
    context, prior = simulator.context, simulator.prior
    rng = context.rng("summaries")
    estimator = posterior_estimator(context, estimator, density="gaussian")

    def as_observed(data: Floats) -> Floats:
        return data if simulator.datasets.are_sets else data[:, 0]

    most = min(SETTINGS.most_pairs, 10 * simulator.batch)
    count = min(round(SETTINGS.training_share * simulator.remaining), most)
    theta, data = simulator.raw_from_prior(count)
    require_successes(data)
    fitted = estimator.fit(theta, as_observed(data), prior, rng, deadline=context.deadline)

    def posterior_means(data: Floats) -> Floats:
        means, x = np.full((len(data), prior.dim), np.nan), as_observed(data)
        if len(x) and (known := fitted.accepts(x)).any():
            draws = max(SETTINGS.draws, SETTINGS.observed_draws // len(x) ** 2)
            means[known] = prior.to_real(fitted.sample(x[known], draws, rng)).mean(axis=1)
        return means

    simulator.summarise_by(posterior_means)
