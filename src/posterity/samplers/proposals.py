"""Proposals learned from weighted particles: a heavy-tailed mixture behind a transport."""

from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.chart import Chart, fit_chart
from posterity.samplers.mixture import StudentMixture, fit_mixture
from posterity.samplers.target import Source
from posterity.samplers.weights import effective_size, normalised, resample

_MOST_FITTED = 12_000
_GUARD_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Guide:
    """A mixture in a chart's coordinates. Draws that fall off the chart are NaN."""

    chart: Chart
    mixture: StudentMixture

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self.chart.inverse(self.mixture.sample(n, rng))

    @np.errstate(invalid="ignore")
    def log_prob(self, u: Floats) -> Floats:
        return self.mixture.log_prob(self.chart.forward(u)) + self.chart.log_jacobian(u)


@dataclass(frozen=True, eq=False)
class Blend:
    """Several sources as one. Their shares sum to one."""

    sources: tuple[Source, ...]
    shares: Floats

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        counts = zip(self.sources, rng.multinomial(n, self.shares), strict=True)
        return rng.permutation(np.concatenate([each.sample(k, rng) for each, k in counts]))

    @np.errstate(invalid="ignore")
    def log_prob(self, u: Floats) -> Floats:
        densities = np.array([source.log_prob(u) for source in self.sources])
        return np.logaddexp.reduce(densities + np.log(self.shares)[:, None])


def fit_guide(
    u: Floats, log_weights: Floats, rng: np.random.Generator, most: int = 12, iterations: int = 10
) -> Guide:
    """As many components as the points can support, with a transport if that fits better."""
    u, log_weights = _thinned(u, log_weights, rng)
    dim, weights = u.shape[1], normalised(log_weights)
    count = int(np.clip(effective_size(log_weights) / (12 * dim + 20), 1, most))

    def fitted(chart: Chart) -> Guide:
        mixture = fit_mixture(
            chart.forward(u),
            rng,
            log_weights=log_weights,
            components=count,
            df=4 + dim,
            iterations=iterations,
        )
        return Guide(chart, mixture)

    plain, chart = fitted(Chart.identity(dim)), fit_chart(u, weights)
    if chart.is_linear:
        return plain
    return max(plain, fitted(chart), key=lambda guide: float(weights @ guide.log_prob(u)))


def refit_guide(guide: Guide, u: Floats, count: int, rng: np.random.Generator) -> Guide:
    """A quick update to fit these points, with about `count` components.

    It has no shears: refitted this often, they slowed the chains that it guides.
    """
    old, few = guide.mixture, u[::4]
    shares = old.memberships(old.squared_distances(guide.chart.forward(u)))[0]
    chart = fit_chart(few, np.full(len(few), 1 / len(few)), sheared=False)
    w = chart.forward(u)
    return Guide(
        chart, fit_mixture(w, rng, components=count, df=12 + old.dim, iterations=2, start=shares)
    )


def learn_proposal(
    u: Floats, log_weights: Floats, rng: np.random.Generator, components: int
) -> Blend:
    """A close fit to the draws, with a little weight on one broad component as a guard."""
    u, log_weights = _thinned(u, log_weights, rng)
    close = fit_guide(u, log_weights, rng, components, iterations=20)
    whole = fit_mixture(u, rng, log_weights=log_weights, components=1)
    broad = StudentMixture(whole.weights, whole.means, 1.4 * whole.factors, close.mixture.df)
    return Blend((close, broad), np.array([1 - _GUARD_SHARE, _GUARD_SHARE]))


def _thinned(u: Floats, log_weights: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The points that matter, and no more than a fit has use for."""
    if len(u) > _MOST_FITTED:
        chosen, counts = np.unique(resample(log_weights, _MOST_FITTED, rng), return_counts=True)
        return u[chosen], np.log(counts)
    kept = normalised(log_weights) > 1e-4 / len(u)
    return u[kept], log_weights[kept]
