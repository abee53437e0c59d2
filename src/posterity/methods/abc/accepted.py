"""ABC's accepted particles, with what their regression adjustment needs."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.methods.abc.discrete import adjusted_by_strata
from posterity.methods.abc.runs import FEWEST_IN_RUN, by_run
from posterity.priors import Prior
from posterity.samplers.particles import WeightedParticles


@dataclass(frozen=True, eq=False)
class Accepted:
    """Particles weighted by the kernel. Summaries and covariates are zero at the observation."""

    sample: WeightedParticles
    summaries: Floats
    extra: Floats
    """The adjustment's covariates beside the summaries."""

    @classmethod
    def of(cls, sample: WeightedParticles, summaries: Floats) -> "Accepted":
        return cls(sample, summaries, summaries[:, :0])

    @property
    def covariates(self) -> Floats:
        return np.hstack([self.summaries, self.extra])

    def __getitem__(self, rows: NDArray) -> "Accepted":
        return Accepted(self.sample[rows], self.summaries[rows], self.extra[rows])

    def with_covariates(self, more: Floats) -> "Accepted":
        return replace(self, extra=np.hstack([self.extra, more]))

    def adjusted(
        self, prior: Prior, heteroscedastic: bool = True
    ) -> tuple[WeightedParticles, NDArray[np.intp]]:
        """Those that stay inside the prior, and their rows. If too few do, none is moved."""
        sample = self.sample
        u, log_factors = adjusted_by_strata(
            prior,
            sample.u,
            self.summaries,
            self.extra,
            sample.weights,
            heteroscedastic=heteroscedastic,
        )
        inside = np.flatnonzero(np.isfinite(prior.log_prob_real(u)))
        moved = replace(sample, particles=replace(sample.particles, u=u))
        moved = moved.reweighted(log_factors)[inside]
        if min(map(len, by_run(moved))) < FEWEST_IN_RUN:
            return sample, np.arange(len(sample))
        return moved, inside
