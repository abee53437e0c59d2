"""Rounds that learn the posterior, for `snpe` and `auto`."""

import dataclasses

import numpy as np

from posterity.arrays import Floats
from posterity.estimators import Estimator, Fitted, Training
from posterity.estimators.densities import Autoregressive
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.sequential import rounds
from posterity.methods.sequential.rounds import Batch, Rounds
from posterity.methods.sequential.untapered import Untapered
from posterity.methods.sequential.with_sizes import WithSizes
from posterity.methods.tempered_proposal import TemperedProposal, truncation_finding
from posterity.results import Conditioned, Fit
from posterity.simulation.gaps import as_observed

_PLENTY = 200_000
_NEAREST = 0.25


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
            {"density": Autoregressive(4, width=32), "mapping": WithSizes(64)}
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
            region = TemperedProposal.around(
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
        steps = int(np.clip(count / 25, 600, 16_000))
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
    fit = Fit(tapered, conditional=fitted, near=batch.near)
    if batch.region.mixture is None:
        return fit
    posterior = Untapered.of(tapered, batch.region, context.rng("untapered"))
    findings = (truncation_finding(posterior.at_edge),)
    return dataclasses.replace(fit, distribution=posterior, findings=findings, region=batch.region)
