"""Summaries learned by a neural estimator: its posterior means (Jiang et al. 2017)."""

import numpy as np

from posterity.arrays import Floats
from posterity.estimators import Estimator
from posterity.methods.abc.datasets import Datasets
from posterity.methods.learning.pairs import posterior_estimator, require_survivors

_TRAINING_SHARE = 0.3
_MOST_PAIRS = 50_000
_FEWEST_DRAWS, _DRAWS_IN_ALL = 32, 8192


def learn_summaries(datasets: Datasets, estimator: Estimator | None) -> None:
    """Spend a part of the budget on training, and make `datasets` give posterior means."""
    context, prior = datasets.context, datasets.prior
    rng = context.rng("summaries")
    estimator = posterior_estimator(context, estimator, density="gaussian")

    def as_observed(data: Floats) -> Floats:
        return data if context.problem.replicates else data[:, 0]

    count = min(round(_TRAINING_SHARE * datasets.remaining), _MOST_PAIRS, 10 * datasets.batch)
    theta, data = datasets.raw_from_prior(count)
    require_survivors(data)
    fitted = estimator.fit(theta, as_observed(data), prior, rng, deadline=context.deadline)

    def posterior_means(data: Floats) -> Floats:
        means, x = np.full((len(data), prior.dim), np.nan), as_observed(data)
        if len(x) and (known := fitted.accepts(x)).any():
            # Noise in a simulation's mean widens the kernel a little; the observation's is a bias.
            draws = max(_FEWEST_DRAWS, _DRAWS_IN_ALL // len(x) ** 2)
            means[known] = prior.to_real(fitted.sample(x[known], draws, rng)).mean(axis=1)
        return means

    datasets.summarise_by(posterior_means)
