"""The prior truncated softly around a posterior: where a sequential method simulates.

A hard edge bends the posterior of every simulation near it, and in ten dimensions nearly all are
near it. A tapered prior g ≈ π^(1−β) · p^β has no edge: it is a few times as wide as the posterior
p where the data inform, and the prior π itself where they do not. It is also a mixture of normals
on ℝᵈ, so drawing from it is exact and free however little of the prior it holds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, Seed, generator
from posterity.methods.mixtures import Supported, joined
from posterity.priors import Prior
from posterity.results import Finding
from posterity.samplers.mixture import StudentMixture, fit_mixture
from posterity.samplers.weights import normalised

_GUARD_SHARE, _GUARD_POWER = 0.1, 0.35
"""A tenth of a region is wider still, so that a wrong step can be undone."""
_FAR, _STEEP = 3.0, 1.3
"""A posterior that is merely piled against a bound has a steepness of up to 1.15."""
_CONFLICT_PULL = 0.75
_COMPONENTS = (1, 2, 4, 8)
_TRIAL_DRAWS = 4000
_MOST_AT_EDGE = 0.05


@storable("region")
@dataclass(frozen=True, eq=False)
class TemperedProposal:
    """A distribution over θ: `prior_share` of the prior, and the rest a mixture on ℝᵈ."""

    prior: Prior
    mixture: StudentMixture | None = None
    prior_share: float = 1.0
    inside: float = 1.0
    """The mixture's mass in the prior's support. It is below one only for some joint priors."""

    @classmethod
    def around(
        cls, prior: Prior, theta: Floats, power: float, seed: Seed, halved: bool = False
    ) -> "TemperedProposal":
        """The prior tapered towards the distribution of the draws `theta`, with β = `power`.

        `halved` draws count the likelihood twice, as those of a posterior under its own region do.
        """
        rng, u = generator(seed), prior.to_real(theta)
        if not (np.abs(u) < 1e100).all():
            return cls(prior)
        close, normal = _simplest_mixture(u, rng), nearest_normal(prior, rng)
        pull = 0.0
        if _conflicts(u, *normal):
            # Narrow components are pulled less than the bump that they share, and so overshoot.
            close, pull = fit_mixture(u, rng, components=1), _CONFLICT_PULL
        if halved:
            close = _tempered(close, *normal, 0.5)
        # Tempering pulls the means to the prior's, off the posterior. That is undone, but in a
        # conflict only in part: π/g would otherwise be too steep to multiply a network's tails by.
        parts = [_tempered(close, *normal, power * factor) for factor in (1, _GUARD_POWER)]
        parts = [replace(p, means=close.means + pull * (p.means - close.means)) for p in parts]
        mixture = joined(parts, [1 - _GUARD_SHARE, _GUARD_SHARE])
        trial = Supported(prior, mixture).trial(5 * _TRIAL_DRAWS, rng)
        distinct = min(len(np.unique(column)) for column in trial.T)
        if distinct < max(0.99 * len(trial), 20):
            # It lies outside the support, or so close to a bound that its draws coincide.
            return cls(prior)
        return cls(prior, mixture, 0.0, len(trial) / (5 * _TRIAL_DRAWS))

    @classmethod
    def join(
        cls, regions: Sequence["TemperedProposal"], counts: Sequence[int]
    ) -> "TemperedProposal":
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

    @property
    def is_prior(self) -> bool:
        return self.mixture is None

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        rng, mixture = generator(seed), self.mixture
        if mixture is None:
            return self.prior.sample(n, rng)
        plain = self.prior.sample(rng.binomial(n, self.prior_share), rng)
        tapered = Supported(self.prior, mixture, self.inside).sample(n - len(plain), rng)
        return rng.permutation(np.concatenate([plain, tapered]))

    def log_prob(self, theta: ArrayLike) -> Floats:
        density = self.prior.log_prob(theta)
        return np.where(density > -np.inf, density + self.log_ratio(theta), -np.inf)

    def log_ratio(self, theta: ArrayLike) -> Floats:
        """ln g/π, for θ in the prior's support; zero for any other."""
        theta = np.asarray(theta, dtype=np.float64)
        if self.mixture is None:
            return np.zeros(theta.shape[:-1])
        u = self.prior.to_real(theta).reshape(-1, self.prior.dim)
        with np.errstate(all="ignore"):
            ratio = self.mixture.log_prob(u) - self.prior.log_prob_real(u) - np.log(self.inside)
            taper = np.logaddexp(np.log(self.prior_share), np.log1p(-self.prior_share) + ratio)
        return np.where(np.isfinite(taper), taper, 0.0).reshape(theta.shape[:-1])

    log_taper = log_ratio

    def overlap(self, other: "TemperedProposal", seed: Seed) -> float:
        """The mass that two regions have in common, from zero to one."""
        theta = self.sample(_TRIAL_DRAWS // 2, seed)
        return float(np.exp(np.minimum(other.log_ratio(theta) - self.log_ratio(theta), 0)).mean())

    def log_volume(self, seed: Seed) -> float:
        """The log of the share of the prior that the region amounts to: −KL(g‖π)."""
        return -float(self.log_ratio(self.sample(_TRIAL_DRAWS, seed)).mean())


def truncation_finding(at_edge: float) -> Finding:
    """Whether the region that was simulated holds the posterior."""
    message = f"{at_edge:.1%} of the posterior lies at the edge of the region that was simulated."
    if at_edge <= _MOST_AT_EDGE:
        return Finding("truncation", "passed", message, values={"at_edge": at_edge})
    advice = "More may lie beyond it: raise simulations, which allows more rounds."
    return Finding("truncation", "doubtful", message, advice, {"at_edge": at_edge})


def _conflicts(u: Floats, centre: Floats, factor: Floats) -> bool:
    """Whether a parameter lies far out in its prior, which falls steeply across its draws."""
    z = (u - centre) / np.linalg.norm(factor, axis=1)
    distance = np.abs(z.mean(axis=0))
    return bool(np.any((distance > _FAR) & (distance * z.std(axis=0) > _STEEP)))


def _simplest_mixture(u: Floats, rng: np.random.Generator) -> StudentMixture:
    """By Schwarz's criterion: tempering is exact only for components that do not share a bump."""
    count, dim = u.shape
    price = (dim + 1) * (dim + 2) / 4 * np.log(count)
    fits = [fit_mixture(u, rng, components=each, iterations=25) for each in _COMPONENTS]
    return max(fits, key=lambda fit: fit.log_prob(u).sum() - price * len(fit.weights))


def nearest_normal(prior: Prior, rng: np.random.Generator) -> tuple[Floats, Floats]:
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
