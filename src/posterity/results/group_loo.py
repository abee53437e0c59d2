"""Each group's likelihood with its own values integrated out, for leaving that group out.

Given its own values, a group moves the posterior too far for any weights. So p(y_g | population) is
estimated by importance sampling, with the posterior's own draw of the group as one of the sample.
The reciprocal of that estimate is then an unbiased weight (Andrieu, Doucet and Holenstein 2010).
"""

from collections.abc import Callable

import numpy as np

from posterity.arrays import Floats
from posterity.priors.hierarchy import Hierarchy

DRAWS_OF_A_GROUP = 12
_FROM_POPULATION = 0.4
"""The share of them. The others are from a regression of the group on the population."""
_WIDENING = 1.2


@np.errstate(all="ignore")
def integrated_log_likelihoods(
    hierarchy: Hierarchy,
    by_group: Callable[[Floats], Floats],
    theta: Floats,
    rng: np.random.Generator,
) -> Floats:
    """(n, groups), for draws θ of the posterior."""
    population, law, phi = (
        theta[:, : hierarchy.size],
        hierarchy.law(theta),
        hierarchy.effects(theta),
    )
    x = np.column_stack([np.ones(len(theta)), hierarchy.population.to_real(population)])
    centres = (x @ np.linalg.lstsq(x, phi.reshape(len(x), -1))[0]).reshape(phi.shape)
    covariances = np.einsum("nig,njg->gij", *[phi - centres] * 2) / len(x)
    factors = _WIDENING * np.linalg.cholesky(covariances)
    inverses = np.linalg.inv(factors)
    volumes = np.linalg.slogdet(law.factor)[1][:, None] - np.linalg.slogdet(factors)[1]

    def log_weights(own: Floats) -> Floats:
        near = np.einsum("gij,njg->nig", inverses, own - centres)
        ratio = (np.square(law.standardised(own)) - np.square(near)).sum(axis=1) / 2 + volumes
        proposal = np.logaddexp(np.log(_FROM_POPULATION), np.log1p(-_FROM_POPULATION) + ratio)
        return np.fmax(by_group(hierarchy.joined(population, own)) - proposal, -np.inf)

    total = log_weights(phi)
    for _ in range(DRAWS_OF_A_GROUP - 1):
        noise = rng.standard_normal(phi.shape)
        near = centres + np.einsum("gij,njg->nig", factors, noise)
        is_new = rng.random((len(phi), 1, phi.shape[2])) < _FROM_POPULATION
        total = np.logaddexp(total, log_weights(np.where(is_new, law.values(noise), near)))
    return total - np.log(DRAWS_OF_A_GROUP)
