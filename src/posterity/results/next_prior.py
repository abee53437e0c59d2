"""What may stand for a prior: a `Prior`, a dict of distributions, or an earlier posterior."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError, UnsupportedError
from posterity.priors import Normal, Prior, editing
from posterity.priors.fitted import FittedPosterior
from posterity.results.distributions import Pool
from posterity.results.posterior import Posterior
from posterity.text import listed

_DRAWS, _FEWEST_DRAWS = 16_000, 200


def as_prior(value: Any, names: Collection[str] | None = None) -> Prior:
    """Of a posterior's parameters it takes only those among the `names`, if there are any."""
    if isinstance(value, Posterior):
        return _fitted(value, value.names if names is None else names)
    if not isinstance(value, Prior | Mapping):
        raise InputError(
            "prior must be a posterity.Prior, a dict of distributions or a Posterior, not "
            f"{type(value).__name__}"
        )
    return value if isinstance(value, Prior) else Prior(value)


def _fitted(posterior: Posterior, names: Collection[str]) -> Prior:
    shared = [name for name in posterior.names if name in names]
    if not shared:
        raise InputError(
            f"prior: the problem estimates none of the posterior's {listed(posterior.names)}"
        )
    theta = _draws(posterior)[:, [posterior.names.index(name) for name in shared]]
    earlier, verdict = _coordinates(posterior, shared, theta), posterior.verdict
    if earlier.dequantised.any() or earlier.hierarchy:
        raise UnsupportedError(
            "a posterior of discrete, Dirichlet or Varying parameters cannot serve as a prior; "
            "infer from both datasets in one problem"
        )
    is_sound = verdict.is_computation_sound
    doubts = () if is_sound else (f"The earlier posterior's verdict is {verdict.status}.",)
    return Prior.of(shared, FittedPosterior.of(theta, earlier, posterior.observed, doubts))


def _draws(posterior: Posterior) -> Floats:
    """All that a sampler's posterior holds, in their order, so that saving it changes nothing."""
    pool = posterior.distribution
    theta = pool.theta if isinstance(pool, Pool) else posterior.sample(_DRAWS)
    if len(theta) < max(_FEWEST_DRAWS, 10 * theta.shape[1]):
        raise InputError(f"prior: the posterior's {len(theta):,} draws are too few for a density")
    return theta[:: -(-len(theta) // _DRAWS)]


def _coordinates(posterior: Posterior, shared: list[str], theta: Floats) -> Prior:
    """The prior whose map the fit uses. Along a chain of posteriors it stays the first one."""
    if posterior.prior is None:
        moments = zip(shared, theta.mean(axis=0), np.std(theta, axis=0), strict=True)
        return Prior({name: Normal(mean, sd) for name, mean, sd in moments})
    parts = []
    for part in editing.factors(posterior.prior):
        fitted = part.structure if isinstance(part.structure, FittedPosterior) else None
        parts += editing.factors(fitted.earlier) if fitted else [part]
    others = set(posterior.names) - set(shared)
    return editing.product(editing.without(parts, others), shared)
