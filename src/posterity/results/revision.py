"""A posterior given some of its parameters, or under another prior, without new simulations.

    p(θ | k, x) ∝ p(θ, k | x),        p′(θ | x) ∝ p(θ | x) π′(θ) / π(θ).

Where the posterior has a density, `resample_move.py` draws from these. Otherwise its draws are
reweighted, and for `given` the nearest are adjusted by local regression (Beaumont et al. 2002).
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from posterity.arrays import Floats, as_floats, parameter_values
from posterity.errors import InputError, UnsupportedError
from posterity.mixture import fit_mixture
from posterity.priors import Normal, Prior, editing
from posterity.regression import fit_ridge
from posterity.results.distributions import Distribution, Pool
from posterity.results.resample_move import TwoDensities, transported
from posterity.results.verdict import Finding
from posterity.text import listed
from posterity.weighting import effective_share


@dataclass(frozen=True)
class RevisionSettings:
    particles: int = 5000
    draws: int = 40_000
    """Of a posterior that can give any number."""
    fewest_effective: int = 400
    """They give a mean to 0.05 standard deviations."""
    nearest_share: float = 0.1
    widest_window: float = 0.35
    """In standard deviations of the given values. A local regression is not believed further."""
    tail: float = 0.01
    """The share of an approximate posterior, at either end, that its checks say nothing of."""
    least_efficiency: float = 0.05
    """Of the weights. Below it, the answer rests on that tail."""
    most_uncovered: float = 0.01
    """The share of a new prior that may lie outside the old one."""


SETTINGS = RevisionSettings()


class Revised(NamedTuple):
    pool: Pool
    prior: Prior
    finding: Finding
    log_mean_ratio: float = 0.0
    error: float = 0.0


@dataclass(frozen=True, eq=False)
class Revision:
    """Of a `distribution`, which is `exact` if it comes from the true likelihood."""

    distribution: Distribution
    own_prior: Prior | None
    names: tuple[str, ...]
    exact: bool
    rng: np.random.Generator

    @cached_property
    def draws(self) -> Floats:
        own = self.distribution
        return own.theta if isinstance(own, Pool) else own.sample(SETTINGS.draws, self.rng)

    @cached_property
    def log_prob(self) -> Callable[[Floats], Floats] | None:
        try:
            self.distribution.log_prob(self.draws[:1])
        except UnsupportedError:
            return None
        return self.distribution.log_prob

    @cached_property
    def prior(self) -> Prior:
        """Without one of its own, any will do for its map."""
        moments = zip(self.names, self.draws.mean(axis=0), self.draws.std(axis=0), strict=True)
        return self.own_prior or Prior({name: Normal(mean, sd) for name, mean, sd in moments})

    def template(self, values: Mapping[str, Any]) -> Floats:
        """A θ with these values, of parameters or of whole blocks, and NaN for the others."""
        theta = np.full(len(self.names), np.nan)
        places = self.prior.blocks | {name: slice(i, i + 1) for i, name in enumerate(self.names)}
        for name, value in values.items():
            if name not in places:
                raise InputError(f"given: no parameter is named {name!r}")
            numbers, own = as_floats(value, f"given: {name}").ravel(), theta[places[name]]
            if numbers.size != own.size or not np.isfinite(numbers).all():
                count = "one finite number" if own.size == 1 else f"{own.size} finite numbers"
                raise InputError(f"given: {name} must be {count}")
            own[:] = numbers
        if np.isnan(theta).all() or not np.isnan(theta).any():
            raise InputError("given: give values to some of the parameters, and not to all")
        return theta

    def given(self, template: Floats) -> Revised:
        free, names = np.isnan(template), np.array(self.names)
        place = parameter_values(names[~free].tolist(), template[~free])
        values = dict(zip(names[~free].tolist(), template[~free], strict=True))
        try:
            parts = editing.given(editing.factors(self.prior), values)
        except (InputError, UnsupportedError) as error:
            raise type(error)(f"given: {str(error).removeprefix('fix: ')}") from None
        prior = editing.product(parts, names[free].tolist())
        if not (self.prior.log_prob(filled(template, prior.sample(32))) > -np.inf).any():
            raise InputError(f"given: the prior rules out {place}")
        u, window, share = self._nearest(template, prior)
        doubt = None
        if share < (0.5 / len(self.draws) if self.exact else SETTINGS.tail):
            doubt = f"The posterior has too little mass at {place} to be believed there."
        if (log_prob := self.log_prob) is None:
            if not share:
                raise InputError(f"given: the posterior has no density, and no draws near {place}")
            if window > SETTINGS.widest_window or len(u) < SETTINGS.fewest_effective:
                doubt = f"The posterior has no density, and too few draws near {place}."
            pool, log_mean = _resampled(prior.from_real(u), np.zeros(len(u)), self.rng), 0.0
        else:
            source = fit_mixture(u, self.rng, components=4, df=5)

            def densities(u: Floats) -> tuple[Floats, Floats]:
                theta, start = prior.from_real(u), source.log_prob(u)
                return start, _in_real_space(
                    log_prob(filled(template, theta)), theta, u, prior
                ) - start

            def density(theta: Floats) -> Floats:
                return log_prob(filled(template, theta))

            pool, log_mean, stuck = self._moved(source.sample, densities, density, prior, place)
            doubt = doubt or stuck
        advice = "Fix the values with problem.fix, and infer again."
        finding = _finding("given", doubt, advice, f"It is the posterior given {place}.")
        return Revised(pool, prior, finding, log_mean)

    def _nearest(self, template: Floats, prior: Prior) -> tuple[Floats, float, float]:
        """The others' u at the nearest draws, the window's radius, and how much lies as far out."""
        free, discrete = np.isnan(template), self.prior.discrete
        draws = self.draws[(self.draws == template)[:, ~free & discrete].all(axis=1)]
        share, measured = len(draws) / len(self.draws), ~free & ~discrete
        if len(draws) <= 10 * prior.dim and self.log_prob is not None:
            draws = self.draws
        if not len(draws):
            return draws, np.inf, 0.0
        offsets = (self.prior.to_scale(draws) - self.prior.to_scale(template))[:, measured]
        window, placed = 0.0, self.prior.to_real(draws, self.rng)[:, free]
        if measured.any():
            share *= min((offsets <= 0).mean(axis=0).min(), (offsets >= 0).mean(axis=0).min())
            offsets /= np.maximum(offsets.std(axis=0), 1e-300)
            distances = np.linalg.norm(offsets, axis=1)
            count = max(int(SETTINGS.nearest_share * len(draws)), SETTINGS.fewest_effective)
            rows = np.argsort(distances)[:count]
            draws, offsets, window = draws[rows], offsets[rows], float(distances[rows[-1]])
            placed = placed[rows]
        # A joint prior's draws may lie outside its support at the given values.
        inside = prior.log_prob(draws[:, free]) > -np.inf
        u = np.where(inside[:, None], prior.to_real(draws[:, free], self.rng), placed)
        if measured.any() and window <= 1:
            terms = np.hstack([offsets, offsets**2])
            u -= terms @ fit_ridge(terms, u).slopes * ~prior.dequantised
        return u if self.log_prob else u[inside], window, share

    def with_prior(self, other: Any) -> Revised:
        old, new = self.prior, self._replacing(other)

        @np.errstate(invalid="ignore")
        def log_ratio(theta: Floats) -> Floats:
            return np.nan_to_num(new.log_prob(theta) - old.log_prob(theta), True, *[-np.inf] * 3)

        log_weights = log_ratio(self.draws)
        if not (efficiency := effective_share(log_weights)):
            raise InputError("with_prior: the new prior rules out all of the posterior's draws")
        effective = efficiency * len(log_weights)
        facts, stuck = f"{effective:,.0f} of {len(log_weights):,} draws are effective", None
        if (log_prob := self.log_prob) is None:
            pool = _resampled(self.draws, log_weights, self.rng)
            log_mean = float(special.logsumexp(log_weights) - np.log(len(log_weights)))
            is_thin = effective < SETTINGS.fewest_effective
        else:
            allowed = self.draws[log_weights > -np.inf]

            def start(n: int, rng: np.random.Generator) -> Floats:
                return old.to_real(rng.choice(allowed, n, n > len(allowed)), rng)

            def densities(u: Floats) -> tuple[Floats, Floats]:
                theta = old.from_real(u)
                return _in_real_space(log_prob(theta), theta, u, old), log_ratio(theta)

            def density(theta: Floats) -> Floats:
                return log_prob(theta) + log_ratio(theta)

            kept = len(allowed) / len(self.draws)
            pool, log_mean, stuck = self._moved(start, densities, density, old, "it", kept)
            is_thin = effective < SETTINGS.fewest_effective / 20
        doubt = self._uncovered(new, pool.theta) or stuck
        if is_thin or (not self.exact and efficiency < SETTINGS.least_efficiency):
            doubt = f"The new prior moves the posterior into its far tail: only {facts}."
        advice = "Infer again under the new prior."
        finding = _finding("new prior", doubt, advice, f"It is reweighted to a new prior: {facts}.")
        error = np.sqrt((1 / efficiency - 1) / min(len(log_weights), SETTINGS.particles))
        return Revised(pool, new, finding, log_mean, float(error))

    def _replacing(self, other: Any) -> Prior:
        if self.own_prior is None:
            raise InputError("with_prior: this posterior does not know its own prior")
        if not isinstance(other, Prior | Mapping):
            raise InputError("with_prior: give a posterity.Prior, or a dict of distributions")
        other = other if isinstance(other, Prior) else Prior(other)
        if other.hierarchy and self.prior.hierarchy:
            other = other.for_groups(self.prior.hierarchy.labels)
        if unknown := set(other.names) - set(self.names):
            raise InputError(f"with_prior: no parameter is named {min(unknown)!r}")
        new = other if other.names == self.names else editing.replaced(self.prior, other)
        if new.names != self.names:
            raise InputError("with_prior: each parameter must keep its shape, and stay Varying")
        unlike = (new.discrete != self.prior.discrete) | (new.dequantised != self.prior.dequantised)
        if unlike.any():
            raise InputError(
                f"with_prior: {listed(np.array(self.names)[unlike].tolist())} must stay "
                "continuous, discrete or on a simplex, as before"
            )
        return new

    def _uncovered(self, new: Prior, theta: Floats) -> str | None:
        """A doubt if the new prior reaches where the old posterior can say nothing."""
        centre = np.median(theta, axis=0)
        wider = np.where(new.discrete, theta, centre + 1.5 * (theta - centre))
        for points in (new.sample(len(theta), self.rng), wider):
            is_new = (new.log_prob(points) > -np.inf) & (self.prior.log_prob(points) == -np.inf)
            if is_new.mean() > SETTINGS.most_uncovered:
                return "The new prior allows values that the old ruled out, and they get no mass."
        return None

    def _moved(
        self,
        start: Callable[[int, np.random.Generator], Floats],
        densities: TwoDensities,
        density: Callable[[Floats], Floats],
        prior: Prior,
        goal: str,
        share: float = 1.0,
    ) -> tuple[Pool, float, str | None]:
        """The draws, the log of the `density`'s integral, and any doubt. `start` has this share."""
        first = start(SETTINGS.particles, self.rng)
        if not np.isfinite(densities(first)[1]).any():
            raise InputError(f"the posterior has no mass at {goal}")
        u, log_mean, has_arrived = transported(first, densities, self.rng)
        log_mean += np.log(share)

        def draw_more(n: int, rng: np.random.Generator) -> Floats:
            more = transported(start(max(n, SETTINGS.particles), rng), densities, rng).u
            return prior.from_real(more[:n])

        pool = Pool(prior.from_real(u), draw_more, lambda theta: density(theta) - log_mean)
        return (
            pool,
            log_mean,
            None if has_arrived else "The sampler could not move its draws there.",
        )


def filled(template: Floats, theta: Floats) -> Floats:
    """Whole rows, with θ in the columns where the template is NaN."""
    whole = np.tile(template, (len(theta), 1))
    whole[:, np.isnan(template)] = theta
    return whole


@np.errstate(invalid="ignore")
def _in_real_space(log_density: Floats, theta: Floats, u: Floats, prior: Prior) -> Floats:
    values = log_density - prior.log_prob(theta) + prior.log_prob_real(u)
    return np.where(np.isfinite(values), values, -np.inf)


def _resampled(theta: Floats, log_weights: Floats, rng: np.random.Generator) -> Pool:
    def draw(n: int, rng: np.random.Generator) -> Floats:
        return rng.choice(theta, n, p=special.softmax(log_weights))

    return Pool(draw(2 * SETTINGS.particles, rng), draw)


def _finding(check: str, doubt: str | None, advice: str, otherwise: str) -> Finding:
    """Without a doubt it is only a note, so that an unchecked posterior stays unchecked."""
    return Finding(check, "doubtful", doubt, advice) if doubt else Finding(check, "note", otherwise)
