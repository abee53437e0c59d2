"""What `jana` learns: a posterior and a likelihood, and what the two give together."""

from dataclasses import dataclass
from typing import NamedTuple, final

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import (
    Floats,
    Seed,
    as_count,
    as_parameters,
    as_unlabelled,
    generator,
)
from posterity.errors import InputError
from posterity.estimators import Emulator, ScaledDensity, Wrapper
from posterity.methods.jana.networks import SETTINGS, kernel, summaries_of
from posterity.methods.likelihood import NeuralLikelihood
from posterity.results import Finding
from posterity.samplers.weights import log_mean_exp


class Evidence(NamedTuple):
    """ln p(x), and the spread of its estimates over posterior draws: zero for perfect networks."""

    value: float
    error: float


class Misspecification(NamedTuple):
    """The MMD² between observed and simulated summaries, and the chance of one as large."""

    mmd: float
    p_value: float


@final
@storable("method.jana.model")
@dataclass(frozen=True, eq=False, repr=False)
class JanaModel(Wrapper):
    """A fitted posterior estimator with a likelihood beside it. Data x are summarised ones."""

    likelihood: NeuralLikelihood
    reference: Floats
    """The summaries of held-out simulations."""
    findings: tuple[Finding, ...] = ()
    """The calibration of the emulator, and of both networks together."""

    @property
    def scaled(self) -> ScaledDensity:
        return self.fitted.scaled

    @property
    def emulator(self) -> Emulator:
        """The likelihood network alone: p(x | θ), given that the simulation succeeds."""
        return self.likelihood.parts[0].emulator

    def simulate(self, theta: ArrayLike, seed: Seed = 0) -> Floats:
        """One emulated simulation for each θ. It fails, as NaN, as often as the simulator would.

        So `posterity.Problem(prior, model.simulate, observed, batched=True)` is a problem.
        """
        theta, rng = as_parameters(theta, self.names), generator(seed, "emulator")
        rows = theta.reshape(-1, len(self.names))
        x = self.emulator.simulate(rows, rng)
        x[rng.random(len(x)) >= np.exp(self.likelihood.parts[0].success.log_prob(rows))] = np.nan
        return x.reshape(theta.shape[:-1] + x.shape[1:])

    def log_likelihood(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """ln p(x | θ) for each row of θ, where x is one simulation or rows of independent ones."""
        rows = as_parameters(theta, self.names).reshape(-1, len(self.names))
        return self.likelihood.log_likelihood(rows, x)

    def log_evidence_at(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """ln l(x | θ) + ln π(θ) − ln q(θ | x) for each row of θ. All should be ln p(x)."""
        assert self.prior is not None
        rows, x = as_parameters(theta, self.names).reshape(-1, len(self.names)), self._one(x)
        return self.log_likelihood(rows, x[0]) + self.prior.log_prob(rows) - self.log_prob(rows, x)

    def log_evidence(self, x: ArrayLike, draws: int = 1000, seed: Seed = 0) -> Evidence:
        """The log marginal likelihood of one dataset, from `draws` of its posterior.

        The estimates are averaged before the logarithm, which cancels the posterior network's
        error. An error of the likelihood network that is the same for every θ stays unseen.
        """
        values = self.log_evidence_at(self._draws(x, draws, seed), x)
        values = values[np.isfinite(values)]
        if len(values) < 2:
            return Evidence(-np.inf, np.inf)
        return Evidence(log_mean_exp(values), float(values.std(ddof=1)))

    def log_predictive(
        self, new: ArrayLike, x: ArrayLike, draws: int = 1000, seed: Seed = 0
    ) -> Floats:
        """ln p(new | x), the posterior predictive density, for each simulation in `new`."""
        theta = self._draws(x, draws, seed)
        new = as_unlabelled(new, "new")
        shape = self.emulator.columns.shape
        rows = new[None] if new.shape == shape or new.ndim == 0 else new
        return np.array([log_mean_exp(self.log_likelihood(theta, row)) for row in rows])

    def summaries(self, x: ArrayLike) -> Floats:
        """h(x) for each dataset. Training pulls them towards a standard normal."""
        encoded, _ = self.inputs.checked(x)
        return self.ask(summaries_of, encoded, np.zeros((len(encoded), 1, 1), np.float32))[:, 0]

    def misspecification(self, x: ArrayLike, seed: Seed = 0) -> Misspecification:
        """Test whether the simulator could have made one dataset, or a batch (Schmitt et al. 2023).

        The null is simulated, with as many held-out datasets as x has.
        """
        observed, rng = self.summaries(x), generator(seed, "misspecification")
        if len(observed) > len(self.reference):
            raise InputError(
                f"x holds {len(observed):,} datasets; the test takes {len(self.reference):,}"
            )
        pooled = np.concatenate([observed, self.reference])
        in_sample = np.arange(len(pooled)) < len(observed)
        signs = np.where(in_sample, 1 / len(observed), -1 / len(self.reference))
        splits = np.array([signs, *(rng.permutation(signs) for _ in range(SETTINGS.permutations))])
        values = ((splits @ kernel(pooled, pooled)) * splits).sum(axis=1)
        return Misspecification(float(values[0]), float(np.mean(values >= values[0] - 1e-12)))

    def _one(self, x: ArrayLike) -> Floats:
        """One dataset, with a leading axis."""
        if len(self.inputs.checked(x)[0]) > 1:
            raise InputError("x holds several datasets; this is for one")
        free = int(self.network.mapping.rows)
        shape = (-1, *self.inputs.shape[1:]) if free else self.inputs.shape
        return as_unlabelled(x, "x").reshape(1, *shape)

    def _draws(self, x: ArrayLike, draws: int, seed: Seed) -> Floats:
        return self.sample(self._one(x), as_count(draws, "draws", 2), generator(seed, "jana"))[0]
