"""The prior truncated softly around a posterior, and the way back to the real prior.

A hard edge bends the posterior of every simulation near it, and in ten dimensions nearly all are
near it. A tapered prior g ≈ π^(1−β) · p^β has no edge: it is a few times as wide as the posterior
p where the data inform, and the prior π itself where they do not. It is also a mixture of normals
on ℝᵈ, so drawing from it is exact and free however little of the prior it holds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, Seed, generator
from posterity.methods.abc.mixtures import joined
from posterity.priors import Prior
from posterity.results import Distribution, Finding
from posterity.samplers.mixture import StudentMixture, fit_mixture
from posterity.samplers.weights import log_mean_exp, normalised

_GUARD_SHARE, _GUARD_POWER = 0.1, 0.35
"""A tenth of a region is wider still, so that a wrong step can be undone."""
_COMPONENTS = (1, 2, 4, 8)
_TRIAL_DRAWS = 4000
_CAPPED_SHARE = 0.002
_LEAST_ACCEPTANCE = 0.02
_MOST_AT_EDGE = 0.05
_MOST_BATCHES, _LARGEST_BATCH = 1000, 200_000


@storable("region")
@dataclass(frozen=True, eq=False)
class Region:
    """A distribution over θ: `prior_share` of the prior, and the rest a mixture on ℝᵈ."""

    prior: Prior
    mixture: StudentMixture | None = None
    prior_share: float = 1.0
    inside: float = 1.0
    """The mixture's mass in the prior's support. It is below one only for some joint priors."""

    @classmethod
    def around(
        cls, prior: Prior, theta: Floats, power: float, seed: Seed, halved: bool = False
    ) -> "Region":
        """The prior tapered towards the distribution of the draws `theta`, with β = `power`.

        `halved` draws count the likelihood twice, as those of a posterior under its own region do.
        """
        rng, u = generator(seed), prior.to_real(theta)
        if not (np.abs(u) < 1e100).all():
            return cls(prior)
        close, normal = _simplest_mixture(u, rng), _nearest_normal(prior, rng)
        if halved:
            close = _tempered(close, *normal, 0.5)
        # Tempering also pulls the means to the prior's, and so off a posterior in its tail.
        parts = [
            replace(_tempered(close, *normal, power * factor), means=close.means)
            for factor in (1, _GUARD_POWER)
        ]
        mixture = joined(parts, [1 - _GUARD_SHARE, _GUARD_SHARE])
        trial = _supported(prior, mixture, 5 * _TRIAL_DRAWS, rng)
        distinct = min(len(np.unique(column)) for column in trial.T)
        if distinct < max(0.99 * len(trial), 20):
            # It lies outside the support, or so close to a bound that its draws coincide.
            return cls(prior)
        return cls(prior, mixture, 0.0, len(trial) / (5 * _TRIAL_DRAWS))

    @classmethod
    def join(cls, regions: Sequence["Region"], counts: Sequence[int]) -> "Region":
        """The distribution of a pool with `counts` draws from each region."""
        shares = np.asarray(counts) / np.sum(counts)
        prior, tapered = regions[0].prior, []
        for share, each in zip(shares, regions, strict=True):
            if each.mixture is not None:
                tapered.append((each.mixture, share * (1 - each.prior_share), each.inside))
        if not tapered:
            return cls(prior)
        mixtures, masses, insides = zip(*tapered, strict=True)
        drawn = np.divide(masses, insides)
        prior_share = float(shares @ [each.prior_share for each in regions])
        mixture = joined(list(mixtures), list(drawn))
        return cls(prior, mixture, prior_share, float(sum(masses) / drawn.sum()))

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        rng, mixture = generator(seed), self.mixture
        if mixture is None:
            return self.prior.sample(n, rng)
        plain = self.prior.sample(rng.binomial(n, self.prior_share), rng)
        tapered = _accepted(
            partial(_supported, self.prior, mixture, rng=rng), n - len(plain), self.inside
        )
        return rng.permutation(np.concatenate([plain, tapered]))

    def log_prob(self, theta: ArrayLike) -> Floats:
        density = self.prior.log_prob(theta)
        return np.where(density > -np.inf, density + self.log_taper(theta), -np.inf)

    def log_taper(self, theta: ArrayLike) -> Floats:
        """ln g/π, for θ in the prior's support; zero for any other."""
        theta = np.asarray(theta, dtype=np.float64)
        if self.mixture is None:
            return np.zeros(theta.shape[:-1])
        u = self.prior.to_real(theta).reshape(-1, self.prior.dim)
        with np.errstate(all="ignore"):
            ratio = self.mixture.log_prob(u) - self.prior.log_prob_real(u) - np.log(self.inside)
            taper = np.logaddexp(np.log(self.prior_share), np.log1p(-self.prior_share) + ratio)
        return np.where(np.isfinite(taper), taper, 0.0).reshape(theta.shape[:-1])

    def overlap(self, other: "Region", seed: Seed) -> float:
        """The mass that two regions have in common, from zero to one."""
        theta = self.sample(_TRIAL_DRAWS // 2, seed)
        return float(np.exp(np.minimum(other.log_taper(theta) - self.log_taper(theta), 0)).mean())

    def log_volume(self, seed: Seed) -> float:
        """The log of the share of the prior that the region amounts to: −KL(g‖π)."""
        return -float(self.log_taper(self.sample(_TRIAL_DRAWS, seed)).mean())


@storable("untapered")
@dataclass(frozen=True, eq=False)
class Untapered:
    """The posterior under the real prior, from the posterior `tapered` under a region.

    The factor π/g is capped, since it would blow up a network's errors far from its simulations.
    That cap is the truncation, and `finding` says whether the posterior reaches it.
    """

    tapered: Distribution
    region: Region
    log_cap: float
    acceptance: float
    at_edge: float
    """The share of the posterior whose factor is capped."""

    @classmethod
    def of(cls, tapered: Distribution, region: Region, seed: Seed) -> "Untapered":
        log_factors = -region.log_taper(tapered.sample(5 * _TRIAL_DRAWS, seed))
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

        return _accepted(kept, n, self.acceptance)

    def log_prob(self, theta: ArrayLike) -> Floats:
        return self.tapered.log_prob(theta) + self._log_kept(theta) - np.log(self.acceptance)

    def _log_kept(self, theta: ArrayLike) -> Floats:
        return np.minimum(-self.region.log_taper(theta) - self.log_cap, 0)


def truncation_finding(at_edge: float) -> Finding:
    """Whether the region that was simulated holds the posterior."""
    message = f"{at_edge:.1%} of the posterior lies at the edge of the region that was simulated."
    if at_edge <= _MOST_AT_EDGE:
        return Finding("truncation", "passed", message, values={"at_edge": at_edge})
    advice = "More may lie beyond it: raise simulations, which allows more rounds."
    return Finding("truncation", "doubtful", message, advice, {"at_edge": at_edge})


def _accepted(draw: Callable[[int], Floats], n: int, acceptance: float) -> Floats:
    """`n` rows, from a function that keeps a known share of those that it is asked for."""
    batches, missing = [], n
    for _ in range(_MOST_BATCHES + int(2 * n / acceptance / _LARGEST_BATCH)):
        batches.append(draw(int(min(1.1 * missing / acceptance + 50, _LARGEST_BATCH))))
        missing -= len(batches[-1])
        if missing <= 0:
            return np.concatenate(batches)[:n]
    raise RuntimeError("rejection sampling kept far fewer draws than its trial did")


def _supported(prior: Prior, mixture: StudentMixture, n: int, rng: np.random.Generator) -> Floats:
    """Those of `n` draws of the mixture that lie in the prior's support."""
    theta = prior.from_real(mixture.sample(n, rng))
    theta = theta[np.isfinite(theta).all(axis=1)]
    return theta if prior.map_is_exact else theta[prior.log_prob(theta) > -np.inf]


def _simplest_mixture(u: Floats, rng: np.random.Generator) -> StudentMixture:
    """By Schwarz's criterion: tempering is exact only for components that do not share a bump."""
    count, dim = u.shape
    price = (dim + 1) * (dim + 2) / 4 * np.log(count)
    fits = [fit_mixture(u, rng, components=each, iterations=25) for each in _COMPONENTS]
    return max(fits, key=lambda fit: fit.log_prob(u).sum() - price * len(fit.weights))


def _nearest_normal(prior: Prior, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The prior's mean on ℝᵈ, and the Cholesky factor of its covariance."""
    if prior.marginals:
        return np.zeros(prior.dim), np.eye(prior.dim)
    u = prior.to_real(prior.sample(_TRIAL_DRAWS, rng))
    return u.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(u.T)))


def _tempered(
    mixture: StudentMixture, centre: Floats, factor: Floats, power: float
) -> StudentMixture:
    """Each weighted component to this power, times the normal prior to the rest."""
    axes, widths, _ = np.linalg.svd(np.linalg.solve(factor, mixture.factors))
    widths = np.maximum(widths, 1e-9)
    wider = (power / widths**2 + 1 - power) ** -0.5
    along = np.einsum("kij,ik->kj", axes, np.linalg.solve(factor, (mixture.means - centre).T))
    pulled = along * power * (wider / widths) ** 2
    log_weights = power * np.log(mixture.weights) + np.sum(
        np.log(wider) - power * np.log(widths) - (1 - power) * along * pulled / 2, axis=1
    )
    # Half of the weight stays as it was, so that no component is starved.
    weights = (normalised(log_weights) + mixture.weights) / 2
    means = centre + np.einsum("kij,kj->ki", factor @ axes, pulled)
    upper = np.linalg.qr(np.swapaxes(factor @ (axes * wider[:, None]), 1, 2), mode="r")
    signs = np.sign(np.diagonal(upper, axis1=1, axis2=2))
    return StudentMixture(weights, means, np.swapaxes(upper, 1, 2) * signs[:, None])
