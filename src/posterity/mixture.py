"""Heavy-tailed mixtures fitted to weighted points: the proposals that samplers learn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats

_BLOCK = 65_536
"""Values handled at a time, so that the work stays in the cache."""


@storable("student-mixture")
@dataclass(frozen=True, eq=False)
class StudentMixture:
    """Multivariate t components with lower-triangular scale `factors`; normal ones if df is ∞."""

    weights: Floats
    means: Floats
    factors: Floats
    df: float = np.inf

    @property
    def dim(self) -> int:
        return self.means.shape[1]

    @cached_property
    def _whitening(self) -> tuple[Floats, Floats, Floats]:
        """One matrix and offset that whiten a point for all components, and their log heights."""
        inverse = np.linalg.inv(self.factors).astype(np.float64)
        offset = np.einsum("kij,kj->ki", inverse, self.means)
        constant = -self.dim / 2 * np.log(2 * np.pi)
        if np.isfinite(self.df):
            ratio = special.gammaln((self.df + self.dim) / 2) - special.gammaln(self.df / 2)
            constant = ratio - self.dim / 2 * np.log(self.df * np.pi)
        volume = np.log(np.diagonal(self.factors, axis1=1, axis2=2)).sum(axis=1)
        heights = np.log(self.weights) + constant - volume
        return inverse.reshape(-1, self.dim), offset.reshape(-1, 1), heights[:, None]

    def squared_distances(self, u: Floats) -> Floats:
        """Mahalanobis distances, shaped (components, points)."""
        distances = np.empty((len(self.weights), len(u)))
        rows = max(64, _BLOCK // self.means.size)
        for start in range(0, len(u), rows):
            white = self.whitened(u[start : start + rows])
            distances[:, start : start + rows] = np.einsum("kin,kin->kn", white, white)
        return distances

    def whitened(self, u: Floats) -> Floats:
        """The points in each component's own units, shaped (components, dimensions, points)."""
        matrix, offset, _ = self._whitening
        return (matrix @ u.T - offset).reshape(len(self.weights), self.dim, -1)

    def with_gradient(self, u: Floats) -> tuple[Floats, Floats]:
        """The log density and its gradient, for a finite df."""
        white = self.whitened(u)
        distances = np.square(white).sum(axis=1)
        shares, density = self.memberships(distances)
        pulls = white * (shares * (self.df + self.dim) / (self.df + distances))[:, None]
        return density, -pulls.reshape(-1, len(u)).T @ self._whitening[0]

    def memberships(self, distances: Floats) -> tuple[Floats, Floats]:
        """The components' shares of each point, and the points' log density."""
        if np.isfinite(self.df):
            terms = np.log(1 + distances / self.df) * (-(self.df + self.dim) / 2)
        else:
            terms = distances * -0.5
        terms += self._whitening[2]
        top = terms.max(axis=0)
        shares = np.exp(np.maximum(terms - top, -300))
        total = shares.sum(axis=0)
        return shares / total, top + np.log(total)

    def log_prob(self, u: Floats) -> Floats:
        blocks = np.array_split(u, 1 + len(u) * len(self.weights) // (4 * _BLOCK))
        return np.concatenate([self.memberships(self.squared_distances(b))[1] for b in blocks])

    def noise(self, components: NDArray[np.intp], rng: np.random.Generator) -> Floats:
        """A centred normal draw with each given component's scale matrix."""
        noise = rng.standard_normal((len(components), self.dim))
        if noise.size * self.dim <= _BLOCK:
            return np.einsum("nij,nj->ni", self.factors[components], noise)
        for k, factor in enumerate(self.factors):
            members = np.flatnonzero(components == k)
            noise[members] = noise[members] @ factor.T
        return noise

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        components = rng.choice(len(self.weights), n, p=self.weights)
        noise = self.noise(components, rng)
        if np.isfinite(self.df):
            noise *= np.sqrt(self.df / rng.chisquare(self.df, (n, 1)))
        return self.means[components] + noise


def joined(mixtures: list[StudentMixture], shares: list[float]) -> StudentMixture:
    """One mixture of all the components."""
    weights = [share * each.weights for share, each in zip(shares, mixtures, strict=True)]
    return StudentMixture(
        np.concatenate(weights) / sum(shares),
        np.concatenate([each.means for each in mixtures]),
        np.concatenate([each.factors for each in mixtures]),
    )


def fit_mixture(
    u: Floats,
    rng: np.random.Generator,
    *,
    log_weights: Floats | None = None,
    components: int = 8,
    df: float = np.inf,
    iterations: int = 12,
    start: Floats | None = None,
) -> StudentMixture:
    """Fit up to `components` normals by weighted EM, and give them tails with `df`.

    It can `start` from an earlier fit's shares of the points, whose number it changes gradually.
    """
    log_weights = np.zeros(len(u)) if log_weights is None else log_weights
    weights = special.softmax(log_weights)
    kept = weights > 1e-4 / len(weights)
    u, weights = u[kept], weights[kept] / weights[kept].sum()
    # EM runs on whitened points, so that regularising does not blur a thin, straight ridge.
    whole = _maximise(u, weights[None], enough=2 * u.shape[1])
    centre, factor = whole.means[0], whole.factors[0]
    white = (u - centre) @ np.linalg.inv(factor).T
    if start is None:
        shares, enough = _seed_clusters(white, weights, components, rng), np.inf
    else:
        shares = _regrouped(start[:, kept], white, weights, components, rng)
        enough = 2 * u.shape[1]
    for _ in range(iterations if len(shares) > 1 else 0):
        fitted = _maximise(white, shares * weights, enough)
        shares = fitted.memberships(fitted.squared_distances(white))[0]
    fitted = _maximise(white, shares * weights, enough)
    means = centre + fitted.means @ factor.T
    return StudentMixture(fitted.weights, means, factor @ fitted.factors, df)


def _seed_clusters(u: Floats, weights: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Hard memberships from k-means++ seeding."""
    distances = [np.square(u - u[rng.choice(len(u), p=weights)]).sum(axis=1)]
    nearest = distances[0]
    for _ in range(count - 1):
        odds = weights * nearest
        if not odds.sum() > 0:
            break
        distances.append(np.square(u - u[rng.choice(len(u), p=odds / odds.sum())]).sum(axis=1))
        nearest = np.minimum(nearest, distances[-1])
    return np.equal.outer(np.arange(len(distances)), np.argmin(distances, axis=0)).astype(float)


def _regrouped(
    shares: Floats, u: Floats, weights: Floats, count: int, rng: np.random.Generator
) -> Floats:
    """Drop the component that the others best stand in for, and split the heaviest, up to `count`.

    A light one that stands alone is kept, or its points would blur a thin neighbour.
    """
    losses = -np.log(np.maximum(1 - shares, 1e-16)) @ weights
    if len(shares) >= max(count, 2) and losses.min() < 2 * shares[losses.argmin()] @ weights:
        shares = np.delete(shares, losses.argmin(), axis=0)
        shares /= shares.sum(axis=0)
    for _ in range(min(count - len(shares), max(2, len(shares) // 3))):
        heaviest = shares[(shares @ weights).argmax()]
        odds = heaviest * weights / (heaviest @ weights)
        centred = u - odds @ u
        half = heaviest * (centred @ rng.choice(centred, p=odds) > 0)
        heaviest -= half
        shares = np.vstack([shares, half])
    return shares


def _maximise(u: Floats, weights: Floats, enough: float) -> StudentMixture:
    """The normals that fit each row of weights. Those left with too few points are dropped."""
    dim = u.shape[1]
    masses = weights.sum(axis=1)
    sizes = (masses > 1e-100) * masses**2 / np.maximum(np.square(weights).sum(axis=1), 1e-300)
    kept = np.flatnonzero(sizes >= min(dim / 2 + 3, sizes.max()))
    means = weights[kept] @ u / masses[kept, None]
    covariances = np.empty((len(kept), dim, dim))
    for index, k in enumerate(kept):
        members = np.flatnonzero(weights[k] > 1e-5 * weights[k].max())
        centred = u[members] - means[index]
        covariances[index] = (centred.T * weights[k, members]) @ centred / masses[k]
    # The fewer points a component has, short of `enough`, the less its correlations are believed.
    doubt = np.clip((dim / sizes[kept]) ** 3 * (sizes[kept] < enough), 1e-12, 1)
    variances = np.maximum(np.diagonal(covariances, axis1=1, axis2=2), 1e-20)
    covariances *= 1 - doubt[:, None, None]
    covariances[:, np.arange(dim), np.arange(dim)] = variances
    factors = np.linalg.cholesky(covariances).astype(np.float64)
    return StudentMixture(masses[kept] / masses[kept].sum(), means, factors)
