"""Triangular transport (Ramgraber et al. 2025), conditioned by the composite map.

The map S(x, θ) takes the pairs to a standard normal. Draws for xₒ are S⁻¹(S(xᵢ, θᵢ); xₒ): each
training pair keeps its own latent value, so an error that the map makes for every x cancels.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, as_floats
from posterity.errors import InputError, UnsupportedError
from posterity.estimators import Estimator, Fitted, queries
from posterity.estimators.layers import normal_log_pdf
from posterity.estimators.scores import Log
from posterity.estimators.scores.base import as_score
from posterity.estimators.training import Rows
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.from_pairs import FromPairs, fields_of, fit_keeping_rows
from posterity.methods.options import check_choice
from posterity.samplers.mixture import StudentMixture, fit_mixture

_MOST_LATENTS = 20_000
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
        pairs.check_estimator(self.estimator)
        check_choice(self, "composite", True, False)
        if self.estimator is not None and not self.estimator.density.has_cdf:
            raise InputError(
                f"estimator: the density {self.estimator.density.name!r} is no triangular map; "
                "use 'transport'"
            )

    def fit_pairs(self, context: Context, theta: Floats, x: Floats) -> "TransportModel":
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


@storable("method.transport.model")
@dataclass(frozen=True, eq=False, repr=False)
class TransportModel(Fitted):
    """A fitted map. `to_normal` is S and `from_normal` its inverse.

    With the composite map, `log_prob` is the density of the draws rather than the map's own: it
    takes the latent values to follow `latent_law`, a mixture of normals fitted to them. That law
    also supplies the draws when there are too few pairs for the number asked.
    """

    latents: Floats | None = None
    latent_law: StudentMixture | None = None

    def update(self, theta: ArrayLike, x: ArrayLike, observed: ArrayLike) -> Floats:
        """Move an ensemble of pairs to the posterior at `observed`, each by the composite map.

        For a linear map this is the ensemble Kalman update.
        """
        return self.from_normal(self.to_normal(theta, x), as_floats(observed, "observed"))

    def latents_of(self, rows: Rows, rng: np.random.Generator) -> Floats:
        """S for encoded pairs, in random order."""
        chosen = rng.permutation(len(rows["x"]))[:_MOST_LATENTS]
        return self.ask(queries.to_normal, rows["x"][chosen], rows["theta"][chosen, None])[:, 0]

    def scores(self, theta: ArrayLike, x: ArrayLike, score: Any = "log", seed: Any = 0) -> Floats:
        if self.latents is not None and not isinstance(as_score(score), Log):
            raise UnsupportedError("a composite map has only the log score; use posterity.compare")
        return super().scores(theta, x, score, seed)

    def ask(self, query: Any, x: np.ndarray, values: np.ndarray) -> Floats:
        answer = super().ask(query, x, values)
        if query is not queries.log_prob or self.latent_law is None:
            return answer
        z = super().ask(queries.to_normal, x, values).reshape(-1, values.shape[-1])
        change = self.latent_law.log_prob(z) - normal_log_pdf(z).sum(axis=1)  # type: ignore[arg-type]
        return answer + change.reshape(answer.shape)

    def draw(self, x: np.ndarray, n: int, rng: np.random.Generator) -> Floats:
        if self.latents is None or self.latent_law is None:
            return super().draw(x, n, rng)
        # Rejection asks again and again, and would meet the same pairs twice.
        if n > len(self.latents) or self.leaks:
            z = self.latent_law.sample(len(x) * n, rng).reshape(len(x), n, -1)
        else:
            first = rng.integers(len(self.latents), size=(len(x), 1))
            z = self.latents[(first + np.arange(n)) % len(self.latents)]
        return self.targets.decode(self.ask(queries.from_normal, x, z.astype(np.float32)))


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
