"""Neural ratio estimation, in one round from the prior."""

from dataclasses import dataclass

import numpy as np

from posterity import checks
from posterity.archive import storable
from posterity.arrays import Floats, Seed, failed_rows
from posterity.estimators import Estimator, Fitted
from posterity.methods.base import Amortised, Context
from posterity.methods.learning import pairs
from posterity.methods.learning.surrogates import held_out_count, learned_from, surrogate_fit
from posterity.methods.sequential.regions import Region
from posterity.results import Finding, Fit
from posterity.simulation.gaps import hidden_values, without

_PAIRS_AT_ONCE = 2**18


@storable("learned-ratio")
@dataclass(frozen=True, eq=False)
class LearnedRatio:
    """ln p(θ | x) − ln π(θ) for one simulation x, with its calibration on held-out pairs.

    It is taken against the prior, not against the θ that survived, so it counts failures in.
    """

    fitted: Fitted
    finding: Finding

    def log_likelihood(self, theta: Floats, x: Floats) -> Floats:
        """Up to a constant, for each row of θ; x is one dataset or several independent ones."""
        rows, total = self._rows(x), np.zeros(len(theta))
        for part in np.array_split(
            rows, min(len(rows), 1 + len(rows) * len(theta) // _PAIRS_AT_ONCE)
        ):
            grid = np.broadcast_to(theta, (len(part), *theta.shape))
            total += self.fitted.log_ratio(grid, part).sum(axis=0)
        return total

    def posterior(self, x: Floats, seed: Seed, deadline: float | None = None) -> Fit:
        assert self.fitted.prior is not None
        region, rows = Region(self.fitted.prior), self._rows(x)

        def log_likelihood(theta: Floats) -> Floats:
            return self.log_likelihood(theta, rows)

        return surrogate_fit(region, log_likelihood, seed, [self.finding], len(rows), deadline)

    def _rows(self, x: Floats) -> Floats:
        rows = np.reshape(x, (-1, *self.fitted.inputs.shape))
        return rows[~failed_rows(rows)]


@storable("method.nre")
@dataclass(frozen=True)
class Nre(Amortised):
    """Learn the likelihood-to-evidence ratio by classification (Hermans et al. 2020), and sample.

    It takes any number of `replicates`, and data too many or too odd for an emulator. The ratio's
    error adds up over the replicates.
    """

    estimator: Estimator | None = None

    name = "nre"

    def __post_init__(self) -> None:
        pairs.check_estimator(self.estimator)

    def train(self, context: Context) -> LearnedRatio:
        theta, x = context.runner.from_prior(pairs.affordable_datasets(context, each=1))
        return self._learn(context, theta, x)

    def condition(self, model: LearnedRatio, x: Floats, seed: int) -> Fit:
        return model.posterior(x, seed)

    def run(self, context: Context) -> Fit:
        observed = context.problem.x_observed
        theta, x = context.runner.from_prior(pairs.affordable_datasets(context, each=1))
        lacking = np.isnan(observed).reshape(-1, *x.shape[1:])
        lacking = lacking[~lacking.reshape(len(lacking), -1).all(axis=1)]
        # Each simulation stands for one of the observed rows, and lacks what that row lacks.
        turn = context.rng("gaps").integers(len(lacking), size=len(x))
        often_missing = ~hidden_values(x, np.full(x.shape[1:], np.nan))
        x = without(x, lacking[turn] & ~often_missing)
        fit = self._learn(context, theta, x).posterior(observed, context.seed, context.deadline)
        return learned_from(fit, x, context.problem)

    def _learn(self, context: Context, theta: Floats, x: Floats) -> LearnedRatio:
        prior, rng, cut = context.problem.prior, context.rng("nre"), len(x) - held_out_count(x)
        pairs.require_survivors(x[:cut])
        estimator = pairs.posterior_estimator(context, self.estimator or Estimator("ratio"))
        fitted = estimator.fit(theta[:cut], x[:cut], prior, rng, deadline=context.deadline)
        held_out = without(x[cut:], _rowwise(~fitted.accepts(x[cut:]), x))
        finding = checks.ratio_calibration(
            fitted.log_ratio, theta[cut:], held_out, rng, prior.names
        )
        return LearnedRatio(fitted, finding)


def _rowwise(flags: np.ndarray, x: Floats) -> np.ndarray:
    return flags.reshape(-1, *[1] * (x.ndim - 1))
