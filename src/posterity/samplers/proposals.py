"""Proposals learned from weighted particles: a heavy-tailed mixture behind a transport."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from posterity.arrays import Floats
from posterity.mixture import StudentMixture, fit_mixture
from posterity.samplers.target import Source
from posterity.samplers.transport_map import TransportMap, fit_transport_map
from posterity.samplers.weights import effective_size, normalised, resample

_MOST_FITTED = 12_000
_WIDE_SHARE, _GUARD_SHARE = 0.2, 0.04
_HEAVY_TAILS = 4.0


@dataclass(frozen=True, eq=False)
class Proposal:
    """A mixture in a transport map's coordinates. Draws that fall off the map are NaN."""

    transport: TransportMap
    mixture: StudentMixture

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self.transport.inverse(self.mixture.sample(n, rng))

    @np.errstate(invalid="ignore")
    def log_prob(self, u: Floats) -> Floats:
        return self.mixture.log_prob(self.transport.forward(u)) + self.transport.log_jacobian(u)


@dataclass(frozen=True, eq=False)
class Blend:
    """Several sources as one. Their shares sum to one."""

    sources: tuple[Source, ...]
    shares: Floats

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        counts = zip(self.sources, rng.multinomial(n, self.shares), strict=True)
        return rng.permutation(np.concatenate([each.sample(k, rng) for each, k in counts if k]))

    @np.errstate(invalid="ignore")
    def log_prob(self, u: Floats) -> Floats:
        densities = np.array([source.log_prob(u) for source in self.sources])
        # A point off one source's map may lie on another's.
        densities = np.fmax(densities, -np.inf)
        return np.logaddexp.reduce(densities + np.log(self.shares)[:, None])


def component_count(effective: float, dim: int, most: int, correlated: bool = False) -> int:
    """As many components as this effective number of points can support.

    Of `correlated` draws, that number is the slowest direction's, and the others have far more.
    """
    return int(np.clip(effective / (dim**2 / 4 + 30 if correlated else 12 * dim + 20), 1, most))


def fit_proposal(
    u: Floats, log_weights: Floats, rng: np.random.Generator, most: int = 12, iterations: int = 10
) -> Proposal:
    """As many components as the points can support, with a transport if that fits better."""
    u, log_weights = _thinned(u, log_weights, rng)
    dim, weights = u.shape[1], normalised(log_weights)
    count = component_count(effective_size(log_weights), dim, most)

    def fitted(transport: TransportMap) -> Proposal:
        mixture = fit_mixture(
            transport.forward(u),
            rng,
            log_weights=log_weights,
            components=count,
            df=4 + dim,
            iterations=iterations,
        )
        return Proposal(transport, mixture)

    plain, transport = fitted(TransportMap.identity(dim)), fit_transport_map(u, weights)
    if transport.is_linear:
        return plain
    return max(plain, fitted(transport), key=lambda proposal: float(weights @ proposal.log_prob(u)))


def refit_proposal(
    proposal: Proposal, u: Floats, count: int, sheared: bool, rng: np.random.Generator
) -> Proposal:
    """A quick update to fit these draws of the target, with about `count` components.

    It may be `sheared` if that fits better.
    """
    old, few = proposal.mixture, u[::4]
    shares = old.memberships(old.squared_distances(proposal.transport.forward(u)))[0]

    def fitted(transport: TransportMap) -> Proposal:
        w, df = transport.forward(u), 12 + old.dim
        mixture = fit_mixture(w, rng, components=count, df=df, iterations=2, start=shares)
        return Proposal(transport, mixture)

    transport = fit_transport_map(few, np.full(len(few), 1 / len(few)), sheared)
    maps = [replace(transport, shears=()), transport] if transport.shears else [transport]
    return max(map(fitted, maps), key=lambda each: each.log_prob(few).mean())


def widened(proposal: Proposal) -> Proposal:
    """With heavy tails, and with more weight on the light components."""
    old, shares = proposal.mixture, np.sqrt(proposal.mixture.weights)
    factors = (1 + 1 / np.sqrt(old.dim)) * old.factors
    mixture = StudentMixture(shares / shares.sum(), old.means, factors, _HEAVY_TAILS)
    return Proposal(proposal.transport, mixture)


def defended(close: Sequence[Proposal], guards: Sequence[Source]) -> Blend:
    """A defensive mixture (Hesterberg 1995), whose weights stay bounded beyond the close fits.

    Beside those and the `guards` it has a wider copy of each.
    """
    wide = [widened(each) for each in close]
    groups = [(close, 1.0), (wide, _WIDE_SHARE), (guards, _GUARD_SHARE)]
    shares = np.array([share / len(group) for group, share in groups for _ in group])
    return Blend((*close, *wide, *guards), shares / shares.sum())


def _thinned(u: Floats, log_weights: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The points that matter, and no more than a fit has use for."""
    if len(u) > _MOST_FITTED:
        chosen, counts = np.unique(resample(log_weights, _MOST_FITTED, rng), return_counts=True)
        return u[chosen], np.log(counts)
    kept = normalised(log_weights) > 1e-4 / len(u)
    return u[kept], log_weights[kept]
