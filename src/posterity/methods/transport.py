"""Triangular transport (Ramgraber et al. 2025), conditioned by the composite map.

The Knothe–Rosenblatt map S(x, θ) takes the pairs to a standard normal. Draws for xₒ are
S⁻¹(S(xᵢ, θᵢ); xₒ): each training pair keeps its own latent value, so an error that the map makes
for every x cancels.
"""

from dataclasses import dataclass
from typing import final

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.estimators import Estimator, Fitted, ScaledDensity, Wrapper
from posterity.estimators.batches import Rows
from posterity.methods.amortised import Amortised
from posterity.methods.base import Context
from posterity.methods.networks import fit_with_rows, posterior_estimator
from posterity.methods.options import check_choice, check_estimator
from posterity.mixture import StudentMixture, fit_mixture
from posterity.simulation.datasets import Pairs


@dataclass(frozen=True)
class CompositeMapSettings:
    """The latent values that are kept, and the mixture of normals that is fitted to them."""

    most_latents: int = 20_000
    """Several times the draws that are usually asked for, and still a small file."""
    components: tuple[int, ...] = (1, 2, 4, 8)
    """The sizes to try. A good map leaves one normal, and held-out values tell if it has."""
    points_per_coordinate: int = 20
    """For each component. A mixture with fewer would only be overfitted."""
    iterations: int = 40
    """Of EM: more than for a proposal, since this mixture's density is the answer."""


SETTINGS = CompositeMapSettings()


@final
@storable("method.transport")
@dataclass(frozen=True)
class Transport(Amortised):
    """A monotone triangular map from the pairs to a standard normal, with the data first.

    Args:
        estimator: One whose density has conditional CDFs. `densities.Transport` has the options
            for separable and sparse maps.
        composite: Whether draws reuse the training pairs' latent values, or take fresh normal ones.
    """

    estimator: Estimator | None = None
    composite: bool = True

    name = "transport"

    def __post_init__(self) -> None:
        check_estimator(self)
        check_choice(self, "composite", True, False)
        if self.estimator is not None and not self.estimator.density.has_cdf:
            raise InputError(
                f"estimator: the density {self.estimator.density.name!r} is no triangular map; "
                "use 'transport'"
            )

    def fit(self, pairs: Pairs, context: Context) -> "TransportModel":
        estimator = posterior_estimator(context, self.estimator, density="transport")
        rng = context.rng("transport")
        fitted, rows, held_out = fit_with_rows(estimator, pairs, context, rng, with_cdf=True)
        if not self.composite:
            return TransportModel(fitted)
        latents, fresh = (_latents(fitted, each, rng) for each in (rows, held_out))
        # A map fits its own pairs a little too well, which would narrow the draws.
        latents *= max(1.0, np.abs(fresh).mean() / np.abs(latents).mean())
        return TransportModel(fitted, latents, _latent_law(latents, fresh, rng))


@final
@storable("method.transport.model")
@dataclass(frozen=True, eq=False, repr=False)
class TransportModel(Wrapper):
    """A fitted map. `to_normal` is S and `from_normal` its inverse.

    With the composite map, `log_prob` is the density of the draws rather than the map's own: it
    takes the latent values to follow `latent_law`, a mixture of normals fitted to them. That law
    also supplies the draws when there are too few pairs for the number asked.
    """

    latents: Floats | None = None
    latent_law: StudentMixture | None = None

    @property
    def scaled(self) -> ScaledDensity:
        if self.latents is None or self.latent_law is None:
            return self.fitted.scaled
        # Rejection asks again and again, and would meet the same pairs twice.
        latents = self.latents[:0] if self.leaks else self.latents
        return _CompositeMap(self.fitted.scaled, latents, self.latent_law)

    def update(self, theta: ArrayLike, x: ArrayLike, observed: ArrayLike) -> Floats:
        """Move an ensemble of pairs to the posterior at `observed`, each by the composite map.

        For a linear map this is the ensemble Kalman update.
        """
        return self.from_normal(self.to_normal(theta, x), observed)


@final
@dataclass(frozen=True, eq=False)
class _CompositeMap(ScaledDensity):
    """The map, with the pairs' own latent values in place of standard normal ones."""

    map: ScaledDensity
    latents: Floats
    law: StudentMixture

    def log_prob(self, x: np.ndarray, theta: np.ndarray) -> Floats:
        z = self.to_normal(x, theta).reshape(-1, self.law.dim)
        change = self.law.log_prob(z) - _standard_normal(self.law.dim).log_prob(z)
        return self.map.log_prob(x, theta) + change.reshape(len(x), -1)

    def sample(self, x: np.ndarray, n: int, rng: np.random.Generator) -> Floats:
        if n > len(self.latents):
            z = self.law.sample(len(x) * n, rng).reshape(len(x), n, -1)
        else:
            first = rng.integers(len(self.latents), size=(len(x), 1))
            z = self.latents[(first + np.arange(n)) % len(self.latents)]
        return self.from_normal(x, z.astype(np.float32))

    def to_normal(self, x: np.ndarray, theta: np.ndarray) -> Floats:
        return self.map.to_normal(x, theta)

    def from_normal(self, x: np.ndarray, scores: np.ndarray) -> Floats:
        return self.map.from_normal(x, scores)


def _latents(fitted: Fitted, rows: Rows, rng: np.random.Generator) -> Floats:
    """S for encoded pairs, in random order."""
    chosen = rng.permutation(len(rows["x"]))[: SETTINGS.most_latents]
    return fitted.scaled.to_normal(rows["x"][chosen], rows["theta"][chosen, None])[:, 0]


def _latent_law(latents: Floats, fresh: Floats, rng: np.random.Generator) -> StudentMixture:
    """The standard normal, or the mixture that does better on `fresh` latent values."""
    dim = latents.shape[1]
    laws = [_standard_normal(dim)] + [
        fit_mixture(latents, rng, components=count, iterations=SETTINGS.iterations)
        for count in SETTINGS.components
        if len(latents) > SETTINGS.points_per_coordinate * dim * count
    ]
    return max(laws, key=lambda law: law.log_prob(fresh).mean())


def _standard_normal(dim: int) -> StudentMixture:
    return StudentMixture(np.ones(1), np.zeros((1, dim)), np.eye(dim)[None])
