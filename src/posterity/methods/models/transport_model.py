"""What `transport` learns: a map, and the latent values that its draws start from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.errors import UnsupportedError
from posterity.estimators import Fitted, queries
from posterity.estimators.layers import normal_log_pdf
from posterity.estimators.scores import Log
from posterity.estimators.scores.base import as_score
from posterity.estimators.training import Rows
from posterity.samplers.mixture import StudentMixture

_MOST_LATENTS = 20_000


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
        return self.from_normal(self.to_normal(theta, x), observed)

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
