"""From the posterior under a region back to that under the real prior."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, Seed, generator
from posterity.methods.mixtures import THIN_SUPPORT
from posterity.methods.tempered_proposal import TemperedProposal
from posterity.rejection import rejection_sample
from posterity.results import Distribution
from posterity.samplers.weights import log_mean_exp, normalised

_TRIAL_DRAWS = 20_000
_CAPPED_SHARE = 0.002
_LEAST_ACCEPTANCE = 0.02


@storable("untapered")
@dataclass(frozen=True, eq=False)
class Untapered:
    """The posterior under the real prior, from the posterior `tapered` under a region.

    The factor π/g is capped, since it would blow up a network's errors far from its simulations.
    That cap is the truncation, and `at_edge` says whether the posterior reaches it.
    """

    tapered: Distribution
    region: TemperedProposal
    log_cap: float
    acceptance: float
    at_edge: float
    """The share of the posterior whose factor is capped."""

    @classmethod
    def of(cls, tapered: Distribution, region: TemperedProposal, seed: Seed) -> "Untapered":
        log_factors = -region.log_ratio(tapered.sample(_TRIAL_DRAWS, seed))
        for share in _CAPPED_SHARE * 2.0 ** np.arange(6):
            log_cap = float(np.quantile(log_factors, 1 - share))
            capped = np.minimum(log_factors - log_cap, 0)
            if log_mean_exp(capped) > np.log(_LEAST_ACCEPTANCE):
                break
        at_edge = float(normalised(capped)[log_factors > log_cap].sum())
        return cls(tapered, region, log_cap, float(np.exp(capped).mean()), at_edge)

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        rng = generator(seed)

        def kept(size: int) -> Floats:
            theta = self.tapered.sample(size, rng)
            return theta[-rng.exponential(size=size) < self._log_kept(theta)]

        return rejection_sample(kept, n, THIN_SUPPORT, acceptance=self.acceptance)

    def log_prob(self, theta: ArrayLike) -> Floats:
        return self.tapered.log_prob(theta) + self._log_kept(theta) - np.log(self.acceptance)

    def _log_kept(self, theta: ArrayLike) -> Floats:
        return np.minimum(-self.region.log_ratio(theta) - self.log_cap, 0)
