"""Rank statistics: where each test case's true θ falls among the posterior's draws.

Under a right posterior the truth is one draw among the others (Talts et al. 2018). So any statistic
that treats the pool of truth and draws symmetrically gives the truth a uniform rank, with ties
broken at random. The statistics here are each parameter, its residual given the others, the
Mahalanobis distance, the density (HPD) and the distance to a random point (TARP). The second and
third use normal scores within the pool, and so ignore units and scales.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from posterity.arrays import Floats, taken
from posterity.checks.features import LogScale, Scale
from posterity.errors import InputError, UnsupportedError
from posterity.results import Conditional


@dataclass(frozen=True)
class RankSettings:
    draws: int = 127
    """With the truth they make a pool of 128, whose ranks resolve 1% of probability."""
    density_draws: int = 15
    """The draws that the truth's density is ranked among. Few, as each needs the network again."""
    values_at_once: int = 1_000_000
    """Bounds the memory of one batch of test cases."""


RANKS = RankSettings()
_ONE_SIGMA = (0.16, 0.5, 0.84)


@dataclass(frozen=True, eq=False)
class Moments:
    """A posterior's means and sds, with a row for each dataset, on a `LogScale`."""

    mean: Floats
    sd: Floats

    @classmethod
    def of(cls, draws: Floats, weights: Floats | None = None) -> "Moments":
        """Of (datasets, draws, parameters), with a weight for each dataset and draw."""
        weights = np.ones(draws.shape[:2]) if weights is None else weights
        weights = weights / weights.sum(axis=1, keepdims=True)
        mean = np.einsum("mn,mnd->md", weights, draws)
        variance = np.einsum("mn,mnd->md", weights, np.square(draws - mean[:, None]))
        return cls(mean, np.sqrt(variance))

    def __getitem__(self, rows: slice | NDArray) -> "Moments":
        return Moments(self.mean[rows], self.sd[rows])


@dataclass(frozen=True, eq=False)
class Ranks:
    """Ranks as probabilities, uniform on (0, 1) under a right posterior, for m test cases."""

    theta: Floats
    x: Floats
    pit: Floats
    """(m, d): of each parameter."""
    residual: Floats
    """(m, d): of each parameter's residual from a regression on the others; (m, 0) without."""
    joint: dict[str, Floats]
    """The credible level of the smallest region that holds the truth, for each kind of region."""
    quantiles: Floats
    """(m, d, 3): the pool's 16%, 50% and 84% points."""
    correlation_error: Floats
    """(d, d): the mean of the truth's products of normal scores, less that of the draws."""
    correlation_noise: Floats
    """The standard error of `correlation_error`."""
    unusable: int = 0
    """Cases left out because some of their draws were not finite."""
    moments: Moments | None = None

    def __len__(self) -> int:
        return len(self.pit)


def rank_cases(
    conditional: Conditional,
    theta: Floats,
    x: Floats,
    rng: np.random.Generator,
    draws: int = RANKS.draws,
    moment_scale: LogScale | None = None,
) -> Ranks:
    """Rank each θ among `draws` draws for its x. With a scale, keep their moments on it too."""
    m, d = theta.shape
    per_case = max(draws * d, RANKS.density_draws * int(np.prod(x.shape[1:])) // 8)
    size = max(-(-m // (1 + m * per_case // RANKS.values_at_once)), 1)
    scale = Scale.of(theta if m else np.zeros((1, d)))
    parts: list[dict[str, Floats]] = []
    sums, usable = np.zeros((2, d, d)), np.zeros(m, bool)
    for start in range(0, m, size):
        rows = slice(start, start + size)
        sample = _checked_draws(conditional, x[rows], draws, d, rng)
        usable[rows] = fine = np.asarray(np.isfinite(sample).all(axis=(1, 2)))
        if not fine.any():
            continue
        pool = _RankPool(theta[rows][fine], sample if fine.all() else sample[fine], rng)
        part, products = pool.ranks(scale)
        sums += products.sum(axis=0), np.square(products).sum(axis=0)
        if moment_scale is not None:
            part |= vars(Moments.of(moment_scale(pool.sample)))
        parts.append(part | _density_rank(conditional, pool, taken(x[rows], fine)))
    if not parts:
        none = np.empty((0, d))
        return Ranks(theta[:0], x[:0], none, none, {}, np.empty((0, d, 3)), sums[0], sums[1], m)
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    pit, residual, quantiles = (joined.pop(name) for name in ("pit", "residual", "quantiles"))
    mean, square = sums / len(pit)
    noise = np.sqrt(np.maximum(square - mean**2, 1e-12) / len(pit))
    moments = Moments(joined.pop("mean"), joined.pop("sd")) if moment_scale else None
    cases = theta[usable], taken(x, usable)
    return Ranks(*cases, pit, residual, joined, quantiles, mean, noise, m - len(pit), moments)


def normal_scores(ranks: Floats) -> Floats:
    """Uniform ranks as standard normal values."""
    return special.ndtri(np.clip(ranks, 1e-9, 1 - 1e-9))


def _checked_draws(
    conditional: Conditional, x: Floats, n: int, dim: int, rng: np.random.Generator
) -> Floats:
    sample = np.asarray(conditional.sample(x, n, seed=rng), dtype=np.float64)
    if sample.shape != (len(x), n, dim):
        raise InputError(
            f"asked for {n} draws of {dim} parameters, the posterior gave shape {sample.shape[1:]}"
        )
    return sample


class _RankPool:
    """(cases, parameters, members), with the truth at a random place among the members."""

    def __init__(self, theta: Floats, sample: Floats, rng: np.random.Generator) -> None:
        (cases, n, dim), self.rng = sample.shape, rng
        self.theta, self.sample = theta, sample
        self.cases, self.place = np.arange(cases), rng.integers(n + 1, size=cases)
        self.values = np.empty((cases, dim, n + 1))
        self.values[:, :, :n] = sample.transpose(0, 2, 1)
        self.values[:, :, n] = self._of_truth(self.values)
        self.values[self.cases, :, self.place] = theta

    def _of_truth(self, values: NDArray[np.floating]) -> Floats:
        return values[self.cases, ..., self.place].astype(np.float64)

    def _rank(self, values: NDArray[np.floating]) -> Floats:
        return _rank_among(values, values[self.cases, ..., self.place], self.rng)

    def ranks(self, scale: Scale) -> tuple[dict[str, Floats], Floats]:
        """The cases' ranks, and their products of scores less the pool's mean products."""
        _, dim, size = self.values.shape
        order = np.argsort(self.values, axis=2)
        table = special.ndtri((np.arange(size) + 0.5) / size)
        scores = np.empty(order.shape, np.float32)
        np.put_along_axis(scores, order, table / table.std(), axis=2)
        middle = order[:, :, [round(level * (size - 1)) for level in _ONE_SIGMA]]
        ranks = {
            "pit": self._rank(self.values),
            "residual": np.empty((len(order), 0)),
            "quantiles": np.take_along_axis(self.values, middle, axis=2),
            "TARP": self._tarp(scale),
        }
        correlation, truth = scores @ scores.transpose(0, 2, 1) / size, self._of_truth(scores)
        if 1 < dim < size / 2:
            residuals = np.linalg.inv(correlation + 1e-4 * np.eye(dim, dtype=np.float32)) @ scores
            ranks["residual"] = self._rank(residuals)
            ranks["ellipsoid"] = self._rank(np.einsum("cdn,cdn->cn", scores, residuals))
        return ranks, truth[:, :, None] * truth[:, None, :] - correlation

    def _tarp(self, scale: Scale) -> Floats:
        """The rank of the distance to a random point (Lemos et al. 2023)."""
        points = scale.centre + scale.width * self.rng.standard_normal(self.theta.shape)
        offsets = (self.values - points[:, :, None]) / scale.width[:, None]
        return self._rank(np.einsum("cdn,cdn->cn", offsets, offsets))


def _rank_among(
    members: NDArray[np.floating], truth: NDArray[np.floating], rng: np.random.Generator
) -> Floats:
    """The truth's randomised rank in (0, 1) along the last axis of `members`, which include it."""
    below = np.count_nonzero(members < truth[..., None], axis=-1)
    tied = np.count_nonzero(members == truth[..., None], axis=-1)
    return (below + tied * rng.random(below.shape)) / members.shape[-1]


def _density_rank(conditional: Conditional, pool: _RankPool, x: Floats) -> dict[str, Floats]:
    """The HPD value, where the posterior has a density."""
    points = np.concatenate([pool.theta[:, None], pool.sample[:, : RANKS.density_draws]], axis=1)
    cases, size, dim = points.shape
    try:
        log_prob = conditional.log_prob(points.reshape(-1, dim), np.repeat(x, size, axis=0))
    except UnsupportedError:
        return {}
    negative = np.nan_to_num(-np.reshape(log_prob, (cases, size)), nan=np.inf)
    return {"highest-density": _rank_among(negative, negative[:, 0], pool.rng)}
