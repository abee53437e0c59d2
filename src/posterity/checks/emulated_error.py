"""The error of a posterior's means, as far as an emulator of the likelihood predicts it.

Each test case has a pool of θ: its own, and others from the posterior or from the prior. The fit
and the emulator each give the members the chance of being the true one, and so a mean. If the fit
is right, the difference of those means does not predict its error, however poor the emulator is.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.checks.encompassing import predictable_error
from posterity.checks.features import LogScale
from posterity.checks.ranks import Moments
from posterity.errors import UnsupportedError
from posterity.priors import Prior
from posterity.results import Conditional, Distribution

_DRAWS, _VALUES_AT_ONCE = 63, 4_000_000


@dataclass(frozen=True, eq=False)
class Pools:
    """A row for each test case."""

    members: Floats
    """The true θ comes first."""
    fit_log_weights: Floats
    """The log weights that the fit gives them."""
    log_prior_ratios: Floats | float = 0.0
    """Of the prior, over the density that the others were drawn from."""

    @classmethod
    def from_posterior(
        cls,
        conditional: Conditional,
        theta: Floats,
        x: Floats,
        prior: Distribution,
        rng: np.random.Generator,
    ) -> "Pools | None":
        """None if it has no density. If it is right, each member is equally likely the truth."""
        members = np.concatenate([theta[:, None], conditional.sample(x, _DRAWS, seed=rng)], axis=1)
        try:
            return cls(
                members, np.zeros(members.shape[:2]), -log_ratios(conditional, members, x, prior)
            )
        except UnsupportedError:
            return None

    def log_weights(self, log_likelihood: Callable[[Floats, Floats], Floats], x: Floats) -> Floats:
        """Those of the members under a likelihood that takes paired rows of θ and x."""
        size = self.members.shape[1]
        parts = 1 + size * x.size // _VALUES_AT_ONCE
        logs = [
            log_likelihood(np.concatenate(self.members[rows]), x[rows].repeat(size, axis=0))
            for rows in np.array_split(np.arange(len(x)), parts)
        ]
        return np.fmax(np.concatenate(logs), -1e30).reshape(-1, size) + self.log_prior_ratios

    def moments(self, log_weights: Floats, scale: LogScale) -> Moments:
        return Moments.of(scale(self.members), special.softmax(np.fmax(log_weights, -1e30), axis=1))


def log_ratios(conditional: Conditional, pools: Floats, x: Floats, prior: Distribution) -> Floats:
    """ln q(θ | x) − ln π(θ), for a pool of θ beside each dataset."""
    if isinstance(prior, Prior):
        pools = _off_the_bounds(pools, prior)
    if hasattr(conditional, "paired"):  # Our own networks read each dataset only once.
        logs = conditional.log_prob(pools, x)
    else:
        logs = np.array(
            [conditional.log_prob(*each) for each in zip(pools, x[:, None], strict=True)]
        )
    return np.fmax(logs, -1e30) - prior.log_prob(np.concatenate(pools)).reshape(logs.shape)


def _off_the_bounds(theta: Floats, prior: Prior) -> Floats:
    """A draw can round onto a bound at which both densities are infinite, as a beta's may be."""
    low, high = prior.bounds.T
    inside = np.clip(theta, np.nextafter(low, high), np.nextafter(high, low))
    return np.where(prior.discrete, theta, inside)


def emulated_error(
    pools: Pools, emulator: Callable[[Floats, Floats], Floats], x: Floats, scale: LogScale
) -> Floats:
    """Its root mean square for each parameter, in the posterior's standard deviations."""
    rival = pools.moments(pools.log_weights(emulator, x), scale)
    claimed = pools.moments(pools.fit_log_weights, scale)
    return predictable_error(scale(pools.members[:, 0]), claimed, rival.mean)
