"""How far a likelihood's errors move a posterior, measured on datasets that are simulated from it.

A case pools J draws θ₁, …, θ_J of the posterior, and simulates a dataset X at one of them. If ℓ is
the simulator's log likelihood, the chance that it was θⱼ is wⱼ ∝ exp ℓ(θⱼ; X), whatever the draws
are. So the residual r = θ_true − Σ wⱼ θⱼ has the mean zero, the covariance C of the pool under w,
and no feature of X predicts it. With Σ for the posterior's covariance, e = Σ C̄⁻¹ r is the step
that the case asks of the posterior's mean. Over many cases:

    the mean of e                      is how far the posterior is shifted;
    its variance beyond Σ C̄⁻¹ Σ        is the variance that the posterior lacks;
    the part that features predict     is information that ℓ has lost.

All are in the posterior's standard deviations, and need no gradient and no second posterior.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import special

from posterity.arrays import Floats, quiet_nan
from posterity.priors import Prior
from posterity.regression import fit_ridge
from posterity.robust import column_quantiles

SetsLikelihood: TypeAlias = Callable[[Floats], Callable[[Floats], Floats]]
"""Given K datasets, the function from θ (J, K, d) to ℓ (J, K). NaN leaves a dataset out."""


@dataclass(frozen=True)
class ContrastSettings:
    members: int = 24
    full_spread: int = 6
    """With more parameters the pool is drawn closer together, or the truth would always win."""
    values_at_once: int = 2**20
    """Of simulated data. It bounds the memory."""
    least_variance: float = 1e-3
    """Of a direction under w, relative to the posterior's. Below it, the pool says nothing."""
    levels: tuple[float, ...] = (0, 0.02, 0.1, 0.5, 0.9, 0.98, 1)
    most_columns: int = 6
    """The quantiles of a set that may predict e, and the columns whose products may."""


CONTRASTS = ContrastSettings()


@dataclass(frozen=True, eq=False)
class Contrasts:
    """K cases around one posterior. The first member of each pool is the true one."""

    log_likelihoods: Floats
    """(K, J)."""
    members: Floats
    """(K, J, p): the quantities to be tested, which are usually the parameters on ℝᵈ."""
    covariance: Floats
    """Of those p quantities under the posterior."""
    features: Floats
    """(K, f), of the datasets."""

    @classmethod
    def around(
        cls,
        draws: Floats,
        prior: Prior,
        simulate: Callable[[Floats], Floats],
        likelihood: SetsLikelihood,
        count: int,
        rng: np.random.Generator,
        members: int = CONTRASTS.members,
    ) -> "Contrasts":
        """`count` cases from the posterior's `draws`. `simulate` gives a dataset for each θ."""
        u = prior.to_real(draws)
        chosen = rng.integers(len(u), size=(count, members))
        theta = draws[chosen]
        if prior.dim > CONTRASTS.full_spread:
            centres = u[rng.integers(len(u), size=(count, 1))]
            closer = centres + (CONTRASTS.full_spread / prior.dim) ** 0.5 * (u[chosen] - centres)
            closer = np.where(prior.discrete, u[chosen], closer)
            moved = prior.from_real(closer.reshape(-1, prior.dim)).reshape(theta.shape)
            is_inside = np.min(prior.log_prob(moved), axis=1) > -np.inf
            theta = np.where(is_inside[:, None, None], moved, theta)
        covariance = np.atleast_2d(np.cov(u.T))
        return cls.of(theta, prior.to_real(theta), covariance, simulate, likelihood)

    @classmethod
    def of(
        cls,
        theta: Floats,
        members: Floats,
        covariance: Floats,
        simulate: Callable[[Floats], Floats],
        likelihood: SetsLikelihood,
    ) -> "Contrasts":
        """For the pools θ, (K, J, d), whose members are in a random order."""
        values, features, start, size = [], [], 0, 32
        while start < len(theta):
            pools = theta[start : start + size]
            sets = simulate(pools[:, 0])
            values.append(likelihood(sets)(pools.swapaxes(0, 1)).T)
            features.append(set_features(sets))
            start, size = start + size, max(CONTRASTS.values_at_once // sets[0].size, 1)
        found = np.concatenate(values)
        kept = ~np.isnan(found).any(axis=1)
        return cls(found[kept], members[kept], covariance, np.concatenate(features)[kept])

    def __len__(self) -> int:
        return len(self.members)

    def tilted(self, slopes: Floats) -> "Contrasts":
        """The same cases, for ℓ plus a linear function of the p quantities."""
        values = self.log_likelihoods + self.members @ slopes
        return Contrasts(values, self.members, self.covariance, self.features)

    @cached_property
    def weights(self) -> Floats:
        return special.softmax(np.clip(self.log_likelihoods, -1e30, 1e30), axis=1)

    @property
    def means(self) -> Floats:
        """Each pool's, under w."""
        return np.einsum("kj,kjp->kp", self.weights, self.members)

    @property
    def filling(self) -> float:
        """C̄ over what it would be for a pool without end: 1 − Σ w²."""
        return float(1 - np.square(self.weights).sum(axis=1).mean())

    @property
    def slopes(self) -> Floats:
        """The Newton step towards the `tilted` likelihood under which the mean of r is zero."""
        residuals, precision = self._residuals
        return precision @ residuals.mean(axis=0)

    @property
    def steps(self) -> tuple[Floats, Floats]:
        """Each case's e, (K, p), and the variance that e would have if ℓ were right."""
        residuals, precision = self._residuals
        sds = np.sqrt(np.diag(self.covariance))
        scaled = self.covariance / np.where(sds > 0, sds, np.inf)
        return residuals @ precision @ scaled, np.diag(scaled.T @ precision @ scaled)

    @cached_property
    def _residuals(self) -> tuple[Floats, Floats]:
        """r, and C̄⁻¹."""
        offsets = self.members - self.means[:, None]
        flat = offsets.reshape(-1, offsets.shape[-1])
        spread = (self.weights.reshape(-1, 1) * flat).T @ flat / len(self)
        spread += CONTRASTS.least_variance * self.covariance
        sds = np.sqrt(np.diag(spread))
        scales = np.outer(*[np.where(sds > 0, sds, np.inf)] * 2)
        return offsets[:, 0], np.linalg.pinv(spread / scales, 1e-10, hermitian=True) / scales


def lost_information(cases: Sequence[Contrasts]) -> Floats:
    """For each quantity, the precision that features of the data would add to the posterior's 1."""
    steps, expected = zip(*(each.steps for each in cases), strict=True)
    targets = np.concatenate([_standardised(each) for each in steps])
    # What is lost is the difference between a better estimate and ℓ's own, which is a feature.
    features = np.concatenate([_standardised(np.hstack([c.features, c.means])) for c in cases])
    left = fit_ridge(np.clip(features, -4, 4), targets).errors
    explained = np.clip(np.where(targets.any(axis=0), 1 - left, 0), 0, 0.99)
    return np.median(expected, axis=0) * explained / (1 - explained)


def _standardised(values: Floats) -> Floats:
    with quiet_nan():
        scaled = (values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0)
    return np.where(np.isfinite(scaled), scaled, 0)


def set_features(sets: Floats) -> Floats:
    """The quantiles of the first columns over a set's rows, and their means and mean products."""
    rows = sets.reshape(*sets.shape[:2], -1)
    few = rows[..., np.unique(np.linspace(0, rows.shape[2] - 1, CONTRASTS.most_columns, dtype=int))]
    quantiles = column_quantiles(few.swapaxes(0, 1), np.array(CONTRASTS.levels))
    filled = np.concatenate(
        [np.clip(np.nan_to_num(few), -1e50, 1e50), 1 + np.zeros_like(few[..., :1])], 2
    )
    products = (filled.swapaxes(1, 2) @ filled)[:, *np.triu_indices(filled.shape[2])]
    return np.hstack([quantiles.swapaxes(0, 1).reshape(len(sets), -1), products])
