"""An earlier posterior as a prior: a normal mixture, fitted to its draws by EM.

The mixture q lies in the coordinates u of the earlier prior's map, so it keeps to that prior's
support, and p(θ) = q(u) |du/dθ|. Two-fold cross-validation chooses the number of components.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import final

import numpy as np
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.mixture import StudentMixture, fit_mixture
from posterity.priors.block import Block, Mask
from posterity.priors.prior import Prior
from posterity.priors.scales import Scale
from posterity.rejection import rejection_sample


@dataclass(frozen=True)
class FittedPriorSettings:
    components: tuple[int, ...] = (1, 2, 3, 5, 8, 12, 18, 27, 40)
    patience: int = 2
    """The search ends after so many counts of components that gain nothing."""
    iterations: int = 40
    tail: float = 0.005
    """The share of the mass that too few draws stand for to give its shape."""
    draws: int = 20_000
    """From the mixture, for that tail and for the share that lies in the support."""


FITTED = FittedPriorSettings()


@final
@storable("prior.fitted")
@dataclass(frozen=True, eq=False, repr=False)
class FittedPosterior(Block):
    """Its map is the earlier prior's, with each column shifted and scaled to the mixture."""

    earlier: Prior
    mixture: StudentMixture
    rivals: tuple[StudentMixture, ...]
    """Fits to each half of the draws. They show how much of the shape the draws determine."""
    observed: Floats | None
    """The data that the earlier posterior holds already."""
    doubts: tuple[str, ...]
    """Why no posterior that rests on it can pass."""

    @classmethod
    def of(
        cls, theta: Floats, earlier: Prior, observed: Floats | None, doubts: tuple[str, ...]
    ) -> "FittedPosterior":
        """Draws of Markov chains must be in their order, so that the halves are independent."""
        u, rng = earlier.to_real(theta), np.random.default_rng(0)
        halves = np.array_split(u, 2)

        def fitted(points: Floats, count: int) -> StudentMixture:
            return fit_mixture(points, rng, components=count, iterations=FITTED.iterations)

        fits, scores = [], []
        for count in FITTED.components:
            fits.append([fitted(half, count) for half in halves])
            held_out = zip(fits[-1], halves[::-1], strict=True)
            scores.append(sum(fit.log_prob(half).mean() for fit, half in held_out))
            if len(scores) > (best := int(np.argmax(scores))) + FITTED.patience:
                break
        rivals = tuple(fit for pair in fits[best : best + 2] for fit in pair)
        return cls(earlier, fitted(u, FITTED.components[best]), rivals, observed, doubts)

    def given(self, earlier: Prior, free: Mask, theta: Floats) -> "FittedPosterior":
        """That of the `free` columns, with their `earlier` prior, if the others are as in θ."""
        u, doubts = self.earlier.to_real(theta), self.doubts
        held = _marginal(self.mixture, ~free)
        is_outside = not np.isfinite(self.earlier.log_prob(theta))
        if is_outside or not held.log_prob(u[None, ~free])[0] > _tail_density(held):
            doubts += ("A parameter is fixed where the earlier posterior has next to no draws.",)
        fitted = self._with(earlier, lambda mixture: _conditional(mixture, free, u[~free]))
        return dataclasses.replace(fitted, doubts=doubts)

    def marginal(self, earlier: Prior, kept: Mask) -> "FittedPosterior":
        """That of some columns, with their `earlier` prior."""
        return self._with(earlier, lambda mixture: _marginal(mixture, kept))

    def is_in_tail(self, theta: Floats) -> Mask:
        """Whether its density there is an extrapolation from the draws."""
        return ~(self.mixture.log_prob(self.earlier.to_real(theta)) > self._tail)

    def rival_log_ratios(self, theta: Floats) -> list[Floats]:
        """For each rival, the log of its density over this one's."""
        own = self.mixture.log_prob(u := self.earlier.to_real(theta))
        return [rival.log_prob(u) - own for rival in self.rivals]

    @property
    def bounds(self) -> Floats:
        return self.earlier.bounds

    @property
    def scales(self) -> tuple[Scale, ...]:
        return self.earlier.scales

    @property
    def map_is_exact(self) -> bool:
        return self.earlier.map_is_exact

    def to_real(self, theta: Floats) -> Floats:
        centre, spread = self._moments
        return (self.earlier.to_real(theta) - centre) / spread

    def from_real(self, u: Floats) -> Floats:
        centre, spread = self._moments
        return self.earlier.from_real(centre + spread * u)

    def log_jacobian(self, theta: Floats) -> Floats:
        return self.earlier.log_jacobian(theta) - np.log(self._moments[1]).sum()

    @np.errstate(all="ignore")
    def log_prob(self, theta: Floats) -> Floats:
        density = self.mixture.log_prob(self.earlier.to_real(theta)) - np.log(self._inside)
        density += self.earlier.log_jacobian(theta)
        return np.where(self._supports(theta) & np.isfinite(density), density, -np.inf)

    def log_prob_real(self, u: Floats) -> Floats:
        centre, spread = self._moments
        density = self.mixture.log_prob(centre + spread * u) + np.log(spread).sum()
        if self.map_is_exact:
            return density
        return np.where(self._supports(self.from_real(u)), density - np.log(self._inside), -np.inf)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        def propose(size: int) -> Floats:
            theta = self.earlier.from_real(self.mixture.sample(size, rng))
            return theta if self.map_is_exact else theta[self._supports(theta)]

        refusal = "the earlier posterior's density lies outside its prior"
        return propose(n) if self.map_is_exact else rejection_sample(propose, n, refusal)

    def _supports(self, theta: Floats) -> Mask:
        return self.earlier.log_prob(theta) > -np.inf

    @cached_property
    def _tail(self) -> float:
        return _tail_density(self.mixture)

    @cached_property
    def _inside(self) -> float:
        if self.map_is_exact:
            return 1.0
        u = self.mixture.sample(FITTED.draws, np.random.default_rng(0))
        return float(self._supports(self.earlier.from_real(u)).mean())

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        weights, means = self.mixture.weights, self.mixture.means
        variances = np.square(self.mixture.factors).sum(axis=2) + (means - weights @ means) ** 2
        return weights @ means, np.sqrt(weights @ variances)

    def _with(
        self, earlier: Prior, change: Callable[[StudentMixture], StudentMixture]
    ) -> "FittedPosterior":
        mixture, rivals = change(self.mixture), tuple(map(change, self.rivals))
        return dataclasses.replace(self, earlier=earlier, mixture=mixture, rivals=rivals)


def _tail_density(mixture: StudentMixture) -> float:
    """The log density below which its tail lies."""
    own = mixture.log_prob(mixture.sample(FITTED.draws, np.random.default_rng(0)))
    return float(np.quantile(own, FITTED.tail))


def _marginal(mixture: StudentMixture, kept: Mask) -> StudentMixture:
    rows = mixture.factors[:, kept]
    return StudentMixture(mixture.weights, mixture.means[:, kept], _triangular(rows))


def _conditional(mixture: StudentMixture, free: Mask, values: Floats) -> StudentMixture:
    """With the fixed columns first, a Cholesky factor holds the regression and what it leaves."""
    held, count = _marginal(mixture, ~free), len(values)
    factors = _triangular(mixture.factors[:, np.argsort(free, kind="stable")])
    white = held.whitened(values[None])
    means = mixture.means[:, free] + (factors[:, count:, :count] @ white)[..., 0]
    volumes = np.log(np.diagonal(held.factors, axis1=1, axis2=2)).sum(axis=1)
    weights = special.softmax(np.log(held.weights) - volumes - (white**2).sum(axis=(1, 2)) / 2)
    return StudentMixture(np.maximum(weights, 1e-300), means, factors[:, count:, count:])


def _triangular(rows: Floats) -> Floats:
    """The Cholesky factor of rows · rowsᵀ, without forming that, which blurs a thin ridge."""
    lower = np.linalg.qr(rows.mT).R.mT
    return lower * np.sign(np.diagonal(lower, axis1=1, axis2=2))[:, None]
