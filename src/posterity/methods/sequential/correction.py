"""The proposal correction (Papamakarios and Murray 2016): p(θ | x) ∝ q(θ | x) π(θ) / g(θ).

A network that is trained on draws of a proposal g learns q, the posterior with g as its prior. The
factor π/g is applied by rejection. It is capped, since it would blow up the network's errors far
from its simulations, and the mass that reaches the cap is a check.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, Seed, generator
from posterity.methods.mixtures import THIN_SUPPORT
from posterity.methods.tempered_proposal import TemperedProposal, edge_widening, truncation_finding
from posterity.rejection import rejection_sample
from posterity.results import Distribution, Finding
from posterity.samplers.weights import log_mean_exp, normalised


@dataclass(frozen=True)
class ProposalCorrectionSettings:
    draws: int = 20_000
    """Forty of them lie beyond the first cap."""
    capped_shares: tuple[float, ...] = (0.002, 0.004, 0.008, 0.016, 0.032, 0.064)
    """Of q. The first is taken whose cap leaves the least acceptance."""
    least_acceptance: float = 0.02
    """A draw then costs at most fifty of the network's."""
    far_draws: int = 60_000
    far_shares: tuple[float, ...] = (0.0001, 0.0002, 0.0005, 0.001)
    """The same for `widened`. The usual cap can take a fifth off a skewed posterior's width."""
    most_widening: float = 1.05
    """By the capped draws. A skewed posterior has then lost a tenth of its width or more."""
    tested_draws: int = 4000


SETTINGS = ProposalCorrectionSettings()


@storable("untapered")
@dataclass(frozen=True, eq=False)
class ProposalCorrected:
    """The posterior under the prior, from the one that is `uncorrected` under the proposal."""

    uncorrected: Distribution
    proposal: TemperedProposal
    log_cap: float
    acceptance: float
    at_edge: float
    """The share of the posterior whose factor is capped, before any `widened`."""

    @classmethod
    def of(
        cls, uncorrected: Distribution, proposal: TemperedProposal, seed: Seed
    ) -> "ProposalCorrected":
        log_factors = -proposal.log_ratio(uncorrected.sample(SETTINGS.draws, seed))
        for share in SETTINGS.capped_shares:
            log_cap = float(np.quantile(log_factors, 1 - share))
            capped = np.minimum(log_factors - log_cap, 0)
            if log_mean_exp(capped) > np.log(SETTINGS.least_acceptance):
                break
        at_edge = float(normalised(capped)[log_factors > log_cap].sum())
        return cls(uncorrected, proposal, log_cap, float(np.exp(capped).mean()), at_edge)

    def widened(self, seed: Seed) -> "ProposalCorrected":
        """With a higher cap, for a network whose tails are sound."""
        log_factors = -self.proposal.log_ratio(self.uncorrected.sample(SETTINGS.far_draws, seed))
        for log_cap in np.quantile(log_factors, 1 - np.array(SETTINGS.far_shares)).tolist():
            acceptance = float(np.exp(np.minimum(log_factors - log_cap, 0)).mean())
            if log_cap > self.log_cap and acceptance > SETTINGS.least_acceptance:
                return replace(self, log_cap=log_cap, acceptance=acceptance)
        return self

    def tested(
        self, seed: Seed, has_sound_tails: bool = False
    ) -> tuple["ProposalCorrected", Finding]:
        """With a higher cap if this one cuts a long tail short, and whether enough is kept.

        A real tail ends within the higher cap. What a network scatters goes on, and stays capped.
        """
        rng = generator(seed)
        kept = self.widened(rng) if has_sound_tails else self
        widening = kept._widening(rng)
        if widening > SETTINGS.most_widening and not has_sound_tails:
            wider = self.widened(rng)
            if (left := wider._widening(rng)) <= SETTINGS.most_widening:
                kept, widening = wider, left
        return kept, truncation_finding(self.at_edge, widening, SETTINGS.most_widening)

    def _widening(self, rng: np.random.Generator) -> float:
        theta = self.sample(SETTINGS.tested_draws, rng)
        return edge_widening(self.proposal.prior.to_real(theta, rng), self._log_kept(theta) == 0)

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        rng = generator(seed)

        def kept(size: int) -> Floats:
            theta = self.uncorrected.sample(size, rng)
            return theta[-rng.exponential(size=size) < self._log_kept(theta)]

        return rejection_sample(kept, n, THIN_SUPPORT, acceptance=self.acceptance)

    def log_prob(self, theta: ArrayLike) -> Floats:
        return self.uncorrected.log_prob(theta) + self._log_kept(theta) - np.log(self.acceptance)

    def _log_kept(self, theta: ArrayLike) -> Floats:
        return np.minimum(-self.proposal.log_ratio(theta) - self.log_cap, 0)
