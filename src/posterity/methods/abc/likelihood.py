"""A problem's synthetic likelihood, estimated by simulating."""

import dataclasses
import functools
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats, failed_rows
from posterity.methods.abc import synthetic
from posterity.methods.abc.datasets import Datasets
from posterity.methods.abc.region import Region
from posterity.methods.abc.summaries import Learned, Scaled, Summary
from posterity.samplers.pseudo_marginal import Particles

PROBES = 4
"""How many posterior draws the tuning and the normality check each simulate at."""
_MOST_TOP_UPS = 4
_JITTER = 1e-5


@dataclass(frozen=True, eq=False)
class SyntheticLikelihood:
    """The synthetic likelihood from `n` datasets, times the chance that a dataset succeeds."""

    datasets: Datasets
    region: Region
    """Remembers the simulations, from which learned summaries are refitted."""
    summary: Summary
    blur: Floats
    """The width of the uniform noise on each value: 1 turns a count's mass into a density."""
    unbiased: bool
    shrinkage: float
    rng: np.random.Generator
    n: int = 0

    @classmethod
    def of(
        cls,
        datasets: Datasets,
        region: Region,
        start: Particles,
        unbiased: bool,
        shrinkage: float,
        rng: np.random.Generator,
    ) -> "SyntheticLikelihood":
        summary, x = region.refit(start), start.x
        blur = np.zeros(x.shape[1])
        if isinstance(summary, Scaled):
            summary = summary.complete
            blur = np.all(np.nan_to_num(x + datasets.observed) % 1 == 0, axis=0).astype(float)
        return cls(datasets, region, summary, blur, unbiased, shrinkage, rng)

    @property
    def width(self) -> int:
        return self.summary(np.zeros((1, len(self.blur)))).shape[1]

    @property
    def fewest(self) -> int:
        return synthetic.fewest_simulations(self.width, self.unbiased, self.shrinkage)

    @property
    def affordable(self) -> int:
        return self.datasets.remaining // self.n

    def __call__(self, u: Floats) -> tuple[Floats, Floats]:
        s = self._simulate(u, self.n)
        with np.errstate(divide="ignore"):
            log_success = np.log(synthetic.complete_rows(s).mean(axis=1))
        # Where failures leave too few for a covariance, more serve for that alone.
        for _ in range(_MOST_TOP_UPS):
            counts = synthetic.complete_rows(s).sum(axis=1)
            short = np.flatnonzero((counts > 0) & (counts < self.fewest + 2) & (counts < self.n))
            if not 0 < len(short) <= self.affordable:
                break
            more = np.full((len(u), self.n, s.shape[2]), np.nan)
            more[short] = self._simulate(u[short], self.n)
            s = np.concatenate([s, more], axis=1)
        density = synthetic.synthetic_log_likelihood(
            s, unbiased=self.unbiased, shrinkage=self.shrinkage
        )
        return density + log_success, np.empty((len(u), 0))

    def relearned(self, start: Particles) -> "SyntheticLikelihood":
        """With any learned summaries refitted to the chains' simulations."""
        if not isinstance(self.summary, Learned):
            return self
        return dataclasses.replace(self, summary=self.region.refit(start))

    def probed(self, particles: Particles, n: int) -> Floats:
        """`n` summaries at each of a few of the particles."""
        return self._simulate(particles.resampled(PROBES, self.rng).u, n)

    def noise(self, pilot: Floats, n: int) -> float:
        """The standard deviation of the plain log estimate from `n`, at the likeliest probe."""
        picks = self.rng.integers(pilot.shape[1], size=(50, n))
        plain = functools.partial(
            synthetic.synthetic_log_likelihood, unbiased=False, shrinkage=self.shrinkage
        )
        estimates = plain(pilot[plain(pilot).argmax()][picks])
        return float(estimates.std()) if np.isfinite(estimates).all() else np.inf

    def _simulate(self, u: Floats, n: int) -> Floats:
        repeated = np.repeat(u, n, axis=0)
        x = self.datasets.simulate(repeated)
        if self.region.learned:
            self.region.remember(Particles.independent(repeated, x))
        if self.blur.any():
            x += self.blur * (self.rng.random(x.shape) - 0.5)
        s = self.summary(x)
        # Learned summaries have flags for gaps. Otherwise a gap is a mismatch, even in a constant.
        s[failed_rows(x) if isinstance(self.summary, Learned) else np.isnan(x).any(axis=1)] = np.nan
        # The jitter keeps summaries that are constant or collinear from making a singular fit.
        return (s + _JITTER * self.rng.standard_normal(s.shape)).reshape(len(u), n, s.shape[1])
