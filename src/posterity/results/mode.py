"""The maximum a posteriori estimate, by multi-start L-BFGS (Byrd et al. 1995) from the best draws.

Discrete parameters are searched by steps to neighbouring values. The search keeps within the range
of the draws, since beyond it a learned density is an extrapolation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.mixture import StudentMixture, fit_mixture
from posterity.priors import Prior, scales
from posterity.priors.discretised import Discretised, stratified_mixture

LogDensity = Callable[[Floats], Floats]


@dataclass(frozen=True)
class ModeSearchSettings:
    starts: int = 6
    iterations: int = 200
    step: float = 2e-3
    """Of the central differences, in standard deviations. It suits a float32 network."""
    most_jumps: int = 200
    components: tuple[int, ...] = (1, 2, 3, 5, 8)
    """Of the mixture that stands in for a density, chosen by Schwarz's criterion."""


SETTINGS = ModeSearchSettings()


def highest_point(
    draws: Floats, log_prob: LogDensity | None, prior: Prior, scale: str, rng: np.random.Generator
) -> Floats:
    """The θ at which the density on this `scale` is highest."""
    if scale not in ("linear", "parameter"):
        raise InputError(f"scale must be 'linear' or 'parameter', not {scale!r}")
    density = log_prob or _fitted_density(draws, prior, rng)

    def height(theta: Floats) -> Floats:
        values = np.fmax(density(theta), -np.inf)
        if scale == "parameter":
            values += sum(map(scales.log_stretch, prior.to_scale(theta).T, prior.scales))
        return values

    u = prior.to_real(draws)
    order = np.argsort(-height(draws))
    # The best draws, and the best with each set of discrete values.
    firsts = np.sort(np.unique(draws[order][:, prior.discrete], axis=0, return_index=True)[1])
    starts = np.union1d(firsts[: SETTINGS.starts], np.arange(min(SETTINGS.starts, len(u))))
    search = _ModeSearch(height, prior, u.min(axis=0), u.max(axis=0), u.std(axis=0))
    best = max(map(search.climbed, u[order[starts]]), key=search.height_at)
    for _ in range(SETTINGS.most_jumps if prior.discrete.any() else 0):
        neighbours = search.neighbours(best)
        rival = search.climbed(neighbours[np.argmax(height(prior.from_real(neighbours)))])
        if not search.height_at(rival) > search.height_at(best):
            break
        best = rival
    return prior.from_real(best)


@dataclass(frozen=True, eq=False)
class _ModeSearch:
    """In the prior's coordinates u, within a box."""

    height: LogDensity
    prior: Prior
    low: Floats
    high: Floats
    spread: Floats

    def height_at(self, u: Floats) -> float:
        return float(self.height(self.prior.from_real(u[None]))[0])

    def climbed(self, start: Floats) -> Floats:
        """The local maximum over the continuous columns."""
        from scipy import optimize

        free = ~self.prior.dequantised & (self.spread > 0)
        axes, worst = np.diag(self.spread)[free], self.height_at(start) - 1e3
        if not free.any() or not np.isfinite(worst):
            return start
        steps = SETTINGS.step * np.vstack([0 * axes[0], axes, -axes])

        def objective(z: Floats) -> tuple[float, Floats]:
            values = np.maximum(self.height(self.prior.from_real(start + z @ axes + steps)), worst)
            above, below = np.split(values[1:], 2)
            return worst - values[0], (below - above) / (2 * SETTINGS.step)

        box = np.column_stack([self.low - start, self.high - start])[free] / self.spread[free, None]
        options = {"maxiter": SETTINGS.iterations, "ftol": 1e-11, "gtol": 1e-4}
        found = optimize.minimize(
            objective, np.zeros(len(axes)), method="L-BFGS-B", jac=True, bounds=box, options=options
        )
        return max(start, start + found.x @ axes, key=self.height_at)

    def neighbours(self, u: Floats) -> Floats:
        """With one discrete column moved just beyond either end of its cell."""
        rows = []
        for side, ends in zip((-1, 1), self.prior.cells(self.prior.from_real(u)), strict=True):
            moved = np.flatnonzero(self.prior.discrete & np.isfinite(ends))
            rows.append(np.where(np.eye(len(u), dtype=bool)[moved], ends + side * 1e-12, u))
        return self.prior.to_real(self.prior.from_real(np.vstack(rows)))


def _fitted_density(draws: Floats, prior: Prior, rng: np.random.Generator) -> LogDensity:
    u = prior.to_real(draws, rng)
    mixture = stratified_mixture(prior, u, np.ones(len(u)), partial(_simplest_fit, u, rng))
    return lambda theta: Discretised(prior, mixture).log_ratio(theta) + prior.log_prob(theta)


def _simplest_fit(
    u: Floats, rng: np.random.Generator, rows: np.ndarray, columns: np.ndarray
) -> StudentMixture:
    points = u[rows][:, columns]
    price = (points.shape[1] + 1) * (points.shape[1] + 2) / 4 * np.log(len(points))
    fits = [fit_mixture(points, rng, components=k, iterations=40) for k in SETTINGS.components]
    return max(fits, key=lambda fit: fit.log_prob(points).sum() - price * len(fit.weights))
