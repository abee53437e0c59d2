"""The distribution of pooled rounds, some of which were drawn under a wider prior."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats, Seed, generator
from posterity.methods.mixtures import THIN_SUPPORT
from posterity.methods.tempered_proposal import TemperedProposal
from posterity.priors import Prior, comparison
from posterity.rejection import rejection_sample

_DRAWS = 20_000
"""They give a proposal's mass within the prior to about 1% of itself."""
_LEAST_INSIDE = 0.02


@storable("pooled-region")
@dataclass(frozen=True, eq=False)
class PooledProposal(TemperedProposal):
    """A mixture of `parts`. Each has its own prior, and is cut to the support of this one."""

    parts: tuple[TemperedProposal, ...] = ()
    shares: tuple[float, ...] = ()
    insides: tuple[float, ...] = ()
    """The mass of each part within that support."""

    @property
    def is_prior(self) -> bool:
        return False

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        rng, drawn = generator(seed), [np.empty((0, self.prior.dim))]
        counts = rng.multinomial(n, self.shares).tolist()
        for part, count, inside in zip(self.parts, counts, self.insides, strict=True):
            propose = partial(_within, self.prior, part, rng)
            drawn += (
                [rejection_sample(propose, count, THIN_SUPPORT, acceptance=inside)] if count else []
            )
        return rng.permutation(np.concatenate(drawn))

    def log_ratio(self, theta: ArrayLike) -> Floats:
        theta, weights = np.asarray(theta, np.float64), np.divide(self.shares, self.insides)
        logs = np.stack([part.log_prob(theta) for part in self.parts], axis=-1)
        with np.errstate(all="ignore"):
            ratio = special.logsumexp(logs, axis=-1, b=weights) - self.prior.log_prob(theta)
        return np.where(np.isfinite(ratio), ratio, 0.0)


def under_prior(proposal: TemperedProposal | None, prior: Prior) -> TemperedProposal:
    """The distribution of those draws of an earlier run's proposal that this prior allows."""
    if proposal is None:
        return TemperedProposal(prior)
    if comparison.difference(proposal.prior, prior) is None:
        return dataclasses.replace(proposal, prior=prior)
    inside = len(_within(prior, proposal, generator(0, "inside"), _DRAWS)) / _DRAWS
    return PooledProposal(prior, parts=(proposal,), shares=(1.0,), insides=(inside,))


def is_usable(proposal: TemperedProposal) -> bool:
    """Whether enough of it lies within the prior to draw from by rejection."""
    return not isinstance(proposal, PooledProposal) or min(proposal.insides) >= _LEAST_INSIDE


def pooled(proposals: Sequence[TemperedProposal], counts: Sequence[int]) -> TemperedProposal:
    """The distribution of a pool with `counts` draws from each proposal."""
    if not any(isinstance(each, PooledProposal) for each in proposals):
        return TemperedProposal.join(proposals, counts)
    shares, insides = tuple((np.array(counts) / sum(counts)).tolist()), (1.0,) * len(counts)
    return PooledProposal(
        proposals[0].prior, parts=tuple(proposals), shares=shares, insides=insides
    )


def _within(prior: Prior, proposal: TemperedProposal, rng: np.random.Generator, n: int) -> Floats:
    theta = proposal.sample(n, rng)
    return theta[prior.log_prob(theta) > -np.inf]
