"""A posterior estimator against a likelihood estimator, judged on simulations that neither saw.

Neither is better everywhere: a simple likelihood can have a complicated posterior, and the other
way round. Their errors differ, so their geometric mean often beats both.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.estimators import Fitted
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.conflict import with_simulations
from posterity.methods.learning.likelihoods import Likelihood, learned_and_tested
from posterity.methods.learning.surrogates import held_out_count, surrogate_fit
from posterity.methods.sequential.posterior_learner import PosteriorLearner, posterior_fit
from posterity.methods.sequential.rounds import Batch
from posterity.results import Fit
from posterity.simulation.gaps import as_observed, without

_MOST_COLUMNS = 32
_FEWEST_CASES, _MOST_CASES, _CONTRASTS = 100, 400, 511
_WORST_SCORE = -15
"""One case that an estimator gets badly wrong must not decide alone."""
_SHARES = {"snpe": 0.0, "snpe+snle": 0.5, "snle": 1.0}
"""The learned likelihood's share in the logarithm of each contestant."""


def best_fit(context: Context, learner: PosteriorLearner, batch: Batch) -> Fit:
    """The winner's posterior. Where an emulator would cost too much, there is no contest."""
    observed, cut = context.problem.x_observed, len(batch.x) - held_out_count(batch.x)
    x = as_observed(batch.x, observed)
    alike = pairs.lack_just(x, np.isnan(observed))
    cases = cut + np.flatnonzero(alike[cut:])[:_MOST_CASES]
    if batch.near is None and len(cases) >= _FEWEST_CASES and not context.out_of_time:
        # The posterior estimator sees every value, so it wins if the screen drops a useful one.
        ignored = ~responsive_values(batch.theta[:cut][alike[:cut]], x[:cut][alike[:cut]])
        if 0 < (~ignored).sum() <= _MOST_COLUMNS:
            fitted = learner.final(batch.theta[:cut], batch.x[:cut])
            shown = without(observed, ignored)
            model = learned_and_tested(context, None, batch.theta, without(x, ignored), shown)
            contest = _Contest(fitted, model, ignored, batch)
            return contest.winner(context, contest.scores(x, cases))
    fit = posterior_fit(context, learner.final(batch.theta, batch.x), batch)
    return with_simulations(dataclasses.replace(fit, details={"method": "snpe"}), context, batch.x)


def responsive_values(theta: Floats, x: Floats) -> np.ndarray:
    """Which values of a dataset change their level or spread with θ, by a test at the 1% level."""
    causes, effects = _scores(theta), _scores(np.nan_to_num(x.reshape(len(x), -1)))
    basis = np.linalg.qr(np.hstack(causes))[0]
    statistic = sum(np.square(basis.T @ effect).sum(axis=0) for effect in effects)
    return (special.chdtrc(2 * basis.shape[1], statistic) < 0.01).reshape(x.shape[1:])


def _scores(values: Floats) -> list[Floats]:
    """Each column's ranks and their distances from the middle, standardised. Ties stay tied."""
    ranks = np.column_stack([np.searchsorted(np.sort(column), column) for column in values.T])
    both = ranks, np.abs(ranks - ranks.mean(axis=0))
    return [(each - each.mean(axis=0)) / np.maximum(each.std(axis=0), 1e-6) for each in both]


@dataclass(frozen=True, eq=False)
class _Contest:
    fitted: Fitted
    model: Likelihood
    ignored: np.ndarray
    batch: Batch

    def log_likelihoods(self, theta: Floats, x: Floats) -> Floats:
        """What each of the two estimators takes the log likelihood to be, up to a constant."""
        implied = self.fitted.log_ratio(theta, x[None]) - self.batch.region.log_ratio(theta)
        return np.stack([implied, self.model.log_likelihood(theta, without(x, self.ignored))])

    def scores(self, x: Floats, cases: np.ndarray) -> dict[str, float]:
        """The mean log chance that each gives a dataset's true θ, among many from the region."""
        totals, shares = np.zeros(len(_SHARES)), np.array([*_SHARES.values()])
        for index, case in enumerate(cases):
            others = (index * _CONTRASTS + np.arange(_CONTRASTS)) % cases[0]
            logs = self.log_likelihoods(self.batch.theta[[case, *others]], x[case])
            mixed = np.column_stack([1 - shares, shares]) @ np.fmax(logs, -1e30)
            totals += np.maximum(special.log_softmax(mixed, axis=1)[:, 0], _WORST_SCORE)
        return dict(zip(_SHARES, (totals / len(cases)).tolist(), strict=True))

    def winner(self, context: Context, scores: dict[str, float]) -> Fit:
        """The best that stays within the region, or else the one that comes nearest to it.

        An emulator that wins on typical datasets can still be wild at an unusual observation.
        """
        fits = {}
        for name in sorted(scores, key=scores.__getitem__, reverse=True):
            fits[name] = self._fit(context, name)
            if not _spill(fits[name]) or context.out_of_time:
                break
        name = min(fits, key=lambda name: _spill(fits[name]))
        details = {"method": name, "held_out_scores": scores}
        return with_simulations(
            dataclasses.replace(fits[name], details=details), context, self.batch.x
        )

    def _fit(self, context: Context, name: str) -> Fit:
        region, observed = self.batch.region, context.problem.x_observed
        seed, deadline = context.seed, context.deadline
        if name == "snpe":
            return posterior_fit(context, self.fitted, self.batch)
        if name == "snle":
            return self.model.posterior(region, without(observed, self.ignored), seed, deadline)

        def mean(theta: Floats) -> Floats:
            return self.log_likelihoods(theta, observed).mean(axis=0)

        fit = surrogate_fit(region, mean, seed, self.model.findings, deadline=deadline)
        return dataclasses.replace(fit, conditional=self.fitted, region=region)


def _spill(fit: Fit) -> float:
    """The posterior's share at the region's edge, where that is too large, and otherwise zero."""
    doubts = (f for f in fit.findings if f.check == "truncation" and f.status != "passed")
    return sum(finding.values["at_edge"] for finding in doubts)
