"""Sequential neural posterior estimation, on a softly truncated prior."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators import Estimator, Fitted, Training
from posterity.estimators.densities import Autoregressive
from posterity.estimators.layers import Weights
from posterity.estimators.mappings import MLP
from posterity.methods.base import Context, Method
from posterity.methods.learning import pairs
from posterity.methods.sequential import rounds
from posterity.methods.sequential.regions import Region, Untapered, truncation_finding
from posterity.methods.sequential.rounds import Batch, Rounds
from posterity.results import Conditioned, Fit
from posterity.simulation import Problem
from posterity.simulation.gaps import as_observed

_PLENTY = 200_000
_NEAREST = 0.25
_SUMS, _MOST_RESIDUALS = 8, 128


@storable("method.snpe")
@dataclass(frozen=True)
class Snpe(Method):
    """`npe` in rounds that close in on the observation, after Deistler et al. (2022).

    Each round draws from the prior truncated softly around the last posterior, and trains with
    the plain score. The fit is valid near the observation only, and a mode that the first rounds
    miss stays lost. `rounds` counts the last one too; by default they end when the region has
    settled.
    """

    estimator: Estimator | None = None
    rounds: int | None = None

    name = "snpe"

    def __post_init__(self) -> None:
        pairs.check_estimator(self.estimator)
        rounds.check_rounds(self.rounds)

    def default_simulations(self, problem: Problem) -> int:
        return rounds.default_simulations(problem)

    def run(self, context: Context) -> Fit:
        simulations = context.runner.remaining
        learner = PosteriorLearner(context, self.estimator, simulations)
        batch = learner.focus(simulations, self.rounds)
        fit = posterior_fit(context, learner.final(batch.theta, batch.x), batch)
        return dataclasses.replace(fit, details=learner.rounds.details)


@storable("mapping.mlp-with-sizes")
class _WithSizes(MLP):
    """An MLP that also sees each value's smoothed size, and a few learned sums of squares.

    A noise scale rests on a sum of squared residuals, which a plain network learns last and least
    exactly.
    """

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        (values,) = shape
        rank = min(values, _MOST_RESIDUALS)
        return {
            "mlp": super().init(rng, (2 * values + _SUMS,), pairs),
            "projection": np.zeros((values, rank), np.float32),
            "offset": np.zeros(rank, np.float32),
            "groups": rng.normal(0, 0.1, (_SUMS, rank)).astype(np.float32),
        }

    def apply(self, weights: Weights, x: Array) -> Array:
        offset = weights["offset"]
        residuals = x[: len(offset)] + x @ weights["projection"] + offset
        sums = jax.nn.softmax(5 * weights["groups"]) @ (residuals * residuals)
        sizes = jnp.sqrt(4 + x * x) * 2 - 4.5
        return super().apply(weights["mlp"], jnp.concatenate([x, sizes, 2 * jnp.log(sums + 0.01)]))


class PosteriorLearner:
    """The rounds and their fits, for a budget of `simulations`.

    With simulations to spare, training is the cost. Then the network is lighter, it sees only the
    simulations nearest to the observation, and the last region is placed by a round of its own.
    """

    def __init__(self, context: Context, own: Estimator | None, simulations: int) -> None:
        self.rounds = Rounds(context)
        self._context, self._own, self._rng = context, own, context.rng("snpe")
        self._fitted: Fitted | None = None
        self._plenty = context.problem.compiled and simulations >= _PLENTY
        light = (
            {"density": Autoregressive(4, width=32), "mapping": _WithSizes(64)}
            if self._plenty
            else {}
        )
        self._estimator = pairs.posterior_estimator(context, own, **light)

    def focus(self, simulations: int, count: int | None = None) -> Batch:
        """Spend `simulations` in `count` rounds, and return what the final fit is to learn from."""
        runner, prior = self._context.runner, self._context.problem.prior
        end, share = runner.spent + simulations, _NEAREST if self._plenty else 1.0
        # The weights that undo a taper vary as β√d.
        power = min(0.3, 0.7 / prior.dim**0.5)
        region = self.rounds.search(self._search_round, power, simulations, count, share)
        if self._plenty and count is None and not self.rounds.is_late:
            batch = self.rounds.simulate(region, (end - runner.spent) // 3, share)
            self._fit(self._thorough(len(batch.x) // 2), batch.theta, batch.x)
            found = posterior_fit(self._context, self._latest, batch).distribution
            region = Region.around(
                prior, found.sample(2 * rounds.DRAWS, self._rng), power, self._rng
            )
        return self.rounds.simulate(region, end - runner.spent, share)

    def final(self, theta: Floats, x: Floats) -> Fitted:
        if not self._plenty:
            self._fitted = None
        self._fit(self._thorough(len(x)), theta, x, rescale=False)
        return self._latest

    @property
    def _latest(self) -> Fitted:
        assert self._fitted is not None
        return self._fitted

    def _search_round(self, batch: Batch) -> Floats:
        self._fit(rounds.hurried(self._estimator), batch.theta, batch.x)
        observed = self._context.problem.x_observed
        return self._latest.sample(observed[None], rounds.DRAWS, self._rng)[0]

    def _thorough(self, count: int) -> Estimator:
        if self._own is not None or not self._plenty:
            return self._estimator
        steps = int(np.clip(count / 25, 600, 9000))
        training = Training(learning_rate=5e-3, batch_size=256, max_steps=steps)
        return dataclasses.replace(self._estimator, training=training)

    def _fit(self, estimator: Estimator, theta: Floats, x: Floats, rescale: bool = True) -> None:
        """Each fit starts from the one before."""
        problem, start = self._context.problem, self._fitted
        pairs.require_survivors(x)
        x, rescale = as_observed(x, problem.x_observed), rescale and start is not None
        deadline = self._context.deadline
        self._fitted = estimator.fit(
            theta, x, problem.prior, self._rng, start=start, rescale=rescale, deadline=deadline
        )


def posterior_fit(context: Context, fitted: Fitted, batch: Batch) -> Fit:
    """The posterior under the real prior, from an estimator that was fitted to this batch."""
    tapered = Conditioned(fitted, context.problem.x_observed)
    fit = Fit(tapered, conditional=fitted, near=batch.near, simulated=pairs.for_checks(batch.x))
    if batch.region.mixture is None:
        return fit
    posterior = Untapered.of(tapered, batch.region, context.rng("untapered"))
    findings = (truncation_finding(posterior.at_edge),)
    return dataclasses.replace(fit, distribution=posterior, findings=findings, region=batch.region)
