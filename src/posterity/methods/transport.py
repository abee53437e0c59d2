"""Triangular transport (Ramgraber et al. 2025), conditioned by the composite map.

The map S(x, θ) takes the pairs to a standard normal. Draws for xₒ are S⁻¹(S(xᵢ, θᵢ); xₒ): each
training pair keeps its own latent value, so an error that the map makes for every x cancels.
"""

from dataclasses import dataclass, replace

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.estimators import Estimator
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.from_pairs import FromPairs, fields_of, fit_keeping_rows
from posterity.methods.models.transport_model import TransportModel
from posterity.methods.options import check_choice, check_estimator
from posterity.samplers.mixture import StudentMixture, fit_mixture

_COMPONENTS = (1, 2, 4, 8)


@storable("method.transport")
@dataclass(frozen=True)
class Transport(FromPairs):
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

    def fit_pairs(self, context: Context, theta: Floats, x: Floats) -> TransportModel:
        estimator = pairs.posterior_estimator(context, self.estimator, density="transport")
        rng = context.rng("transport")
        fitted, rows, held_out = fit_keeping_rows(context, estimator, theta, x, rng)
        plain = TransportModel(**fields_of(fitted))
        if not self.composite:
            return plain
        latents, fresh = (plain.latents_of(each, rng) for each in (rows, held_out))
        # A map fits its own pairs a little too well, which would narrow the draws.
        latents *= max(1.0, np.abs(fresh).mean() / np.abs(latents).mean())
        return replace(plain, latents=latents, latent_law=_latent_law(latents, fresh, rng))


def _latent_law(latents: Floats, fresh: Floats, rng: np.random.Generator) -> StudentMixture:
    """The standard normal, or the mixture that does better on `fresh` latent values."""
    dim = latents.shape[1]
    laws = [StudentMixture(np.ones(1), np.zeros((1, dim)), np.eye(dim)[None])]
    laws += [
        fit_mixture(latents, rng, components=count, iterations=40)
        for count in _COMPONENTS
        if len(latents) > 20 * dim * count
    ]
    return max(laws, key=lambda law: law.log_prob(fresh).mean())
