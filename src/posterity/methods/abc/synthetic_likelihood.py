"""The synthetic likelihood (Wood 2010; Price et al. 2018): N(sₒ; μ̂, Σ̂).

μ̂ and Σ̂ are the mean and covariance of n summaries that are simulated at θ, and sₒ is the observed
one. Summaries here are measured from sₒ, so it is zero.
"""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity.arrays import Floats, failed_rows
from posterity.methods.abc.acceptance import AcceptanceRegion
from posterity.methods.abc.proposal_table import ProposalTable
from posterity.methods.abc.runs import independent, resampled_by_run
from posterity.methods.abc.simulator import SummarySimulator
from posterity.methods.abc.summaries import Learned, Scaled, Summary
from posterity.samplers.particles import Particles, WeightedParticles


@dataclass(frozen=True)
class SyntheticLikelihoodSettings:
    probes: int = 4
    """The posterior draws at which the tuning and the check of normality simulate: two a run."""
    most_top_ups: int = 4
    """Further sets of n, where failures leave too few summaries for a covariance."""
    least_gain: float = 0.1
    """The share of a variance that refitted summaries must explain beyond the present ones."""
    jitter: float = 1e-5
    """Keeps summaries that are constant or collinear from making a singular fit."""


SETTINGS = SyntheticLikelihoodSettings()


def fewest_simulations(summaries: int, unbiased: bool, shrinkage: float) -> int:
    """How many successful simulations an estimate needs."""
    return 3 if shrinkage else summaries + (4 if unbiased else 2)


@np.errstate(divide="ignore", invalid="ignore")
def synthetic_log_likelihood(s: Floats, *, unbiased: bool, shrinkage: float = 0.0) -> Floats:
    """The log density of zero, estimated from each of m sets of summaries shaped (m, n, k).

    Rows with a NaN are left out. `unbiased` gives Ghurye and Olkin's estimator of the density.
    `shrinkage` pulls the correlations towards zero (Warton 2008).
    """
    k = s.shape[2]
    n, mean, centred = _centred(s)
    scatter = centred.mT @ centred
    sd = np.sqrt(np.maximum(np.diagonal(scatter, axis1=1, axis2=2), 1e-300))
    correlation = scatter / (sd[:, :, None] * sd[:, None, :])
    spectrum, axes = np.linalg.eigh((1 - shrinkage) * correlation + shrinkage * np.eye(k))
    log_scatter = np.log(spectrum).sum(axis=1) + 2 * np.log(sd).sum(axis=1)
    with np.errstate(over="ignore"):
        squared = np.sum(np.einsum("mij,mi->mj", axes, mean / sd) ** 2 / spectrum, axis=1)
    if unbiased:
        value = special.gammaln((n - 1) / 2) - special.gammaln((n - k - 1) / 2)
        value += (n - k - 3) / 2 * np.log1p(-squared / (1 - 1 / n))
        value -= k / 2 * np.log(np.pi * (1 - 1 / n))
    else:
        value = k / 2 * np.log((n - 1) / (2 * np.pi)) - (n - 1) * squared / 2
    value -= log_scatter / 2
    valid = (n >= fewest_simulations(k, unbiased, shrinkage)) & np.isfinite(value)
    return np.where(valid, value, -np.inf)


def complete_rows(s: Floats) -> np.ndarray:
    return np.asarray(~np.isnan(s).any(axis=-1))


def _centred(s: Floats) -> tuple[Floats, Floats, Floats]:
    """Each set's count, mean and residuals, with zeros for the rows that are left out."""
    complete = complete_rows(s)[..., None]
    n = complete.sum(axis=1)
    mean = np.where(complete, s, 0).sum(axis=1) / np.maximum(n, 1)
    return n[:, 0].astype(float), mean, np.where(complete, s - mean[:, None], 0)


@dataclass(frozen=True, eq=False)
class SyntheticLikelihood:
    """The synthetic likelihood from `n` datasets, times the chance that a dataset succeeds."""

    simulator: SummarySimulator
    region: AcceptanceRegion
    """Remembers the simulations, from which learned summaries are refitted."""
    summary: Summary
    dither: Floats
    """The width of the uniform noise on each value: 1 turns a count's mass into a density."""
    unbiased: bool
    shrinkage: float
    rng: np.random.Generator
    n: int = 0
    table: ProposalTable | None = None
    """Gets the first `n` simulations of each estimate."""

    @classmethod
    def of(
        cls,
        simulator: SummarySimulator,
        region: AcceptanceRegion,
        start: Particles,
        unbiased: bool,
        shrinkage: float,
        rng: np.random.Generator,
    ) -> "SyntheticLikelihood":
        summary, x = region.refit(start, all_near=True), start.x
        dither = np.zeros(x.shape[1])
        if isinstance(summary, Scaled):
            summary = summary.complete
            dither = np.all(np.nan_to_num(x + simulator.observed) % 1 == 0, axis=0).astype(float)
        return cls(simulator, region, summary, dither, unbiased, shrinkage, rng)

    @property
    def width(self) -> int:
        return self.summary(np.zeros((1, len(self.dither)))).shape[1]

    @property
    def fewest(self) -> int:
        return fewest_simulations(self.width, self.unbiased, self.shrinkage)

    @property
    def affordable(self) -> int:
        return self.simulator.remaining // self.n

    def __call__(self, u: Floats) -> tuple[Floats, None]:
        s = self._simulate(u, self.n, self.table)
        with np.errstate(divide="ignore"):
            log_success = np.log(complete_rows(s).mean(axis=1))
        # Where failures leave too few for a covariance, more serve for that alone.
        for _ in range(SETTINGS.most_top_ups):
            counts = complete_rows(s).sum(axis=1)
            short = np.flatnonzero((counts > 0) & (counts < self.fewest + 2) & (counts < self.n))
            if not 0 < len(short) <= self.affordable:
                break
            more = np.full((len(u), self.n, s.shape[2]), np.nan)
            more[short] = self._simulate(u[short], self.n)
            s = np.concatenate([s, more], axis=1)
        density = synthetic_log_likelihood(s, unbiased=self.unbiased, shrinkage=self.shrinkage)
        return density + log_success, None

    def relearned(self, start: Particles) -> "SyntheticLikelihood":
        """With any learned summaries refitted to the chains' simulations, if that is a clear gain.

        Those simulations have few distinct θ, so a refit that gains little only adds noise.
        """
        if not isinstance(self.summary, Learned):
            return self
        u, x = self.region.remembered(start)
        summary = Learned.fit(u, x)
        gain = 1 - np.min(summary.errors(u, x) / self.summary.errors(u, x))
        return dataclasses.replace(self, summary=summary) if gain > SETTINGS.least_gain else self

    def probed(self, sample: WeightedParticles, n: int) -> Floats:
        """`n` summaries at each of a few of the particles."""
        return self._simulate(resampled_by_run(sample, SETTINGS.probes, self.rng).u, n)

    def noise(self, pilot: Floats, n: int) -> float:
        """The standard deviation of the plain log estimate from `n`, at the likeliest probe."""
        picks = self.rng.integers(pilot.shape[1], size=(50, n))
        plain = functools.partial(
            synthetic_log_likelihood, unbiased=False, shrinkage=self.shrinkage
        )
        estimates = plain(pilot[plain(pilot).argmax()][picks])
        return float(estimates.std()) if np.isfinite(estimates).all() else np.inf

    def _simulate(self, u: Floats, n: int, table: ProposalTable | None = None) -> Floats:
        repeated = np.repeat(u, n, axis=0)
        x = self.simulator.at(repeated)
        if self.region.learned:
            self.region.remember(independent(repeated, x))
        noise = self.dither * (self.rng.random(x.shape) - 0.5) if self.dither.any() else None
        s = self.summary(x if noise is None else x + noise)
        # Learned summaries flag missing values. Otherwise one is a mismatch, even in a constant.
        s[failed_rows(x) if isinstance(self.summary, Learned) else np.isnan(x).any(axis=1)] = np.nan
        s += SETTINGS.jitter * self.rng.standard_normal(s.shape)
        s = s.reshape(len(u), n, s.shape[1])
        if table is not None:
            table.add(u, x.reshape(len(u), n, x.shape[1]), s)
        return s
