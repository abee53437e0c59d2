"""Model choice from simulations alone: by ABC (Grelaud et al. 2009), or by a classifier.

Both give the models' probabilities under equal prior odds, as draws whose spread is their error.
Every model gets as many datasets, so one that often fails loses in proportion.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posterity import checks
from posterity.arrays import Floats, failed_rows
from posterity.distance import norms
from posterity.errors import InputError
from posterity.methods.abc import pilot
from posterity.methods.abc.acceptance import AcceptanceRegion
from posterity.methods.abc.base import FEWEST_DATASETS, root_share, should_learn
from posterity.methods.abc.findings import Extrapolation
from posterity.methods.abc.reference_table import nearest
from posterity.methods.abc.runs import independent
from posterity.methods.abc.simulator import SummarySimulator
from posterity.methods.abc.summaries import Features, Scaled
from posterity.methods.base import Context
from posterity.results import Finding
from posterity.samplers.particles import Particles

ERROR_DRAWS = 4000
_SMALL_ERROR = 0.03
"""A bias in a probability that changes no conclusion."""
_FEWEST_TRAINED = 50
"""A third of these are left out of a bootstrap sample, to stop its training."""
_NEIGHBOURS = 400
"""Calibration on this many finds a probability to within 0.025."""
_MORE = "Raise the number of simulations."


@dataclass(frozen=True, eq=False)
class ModelChoice:
    """Probabilities under equal prior odds, and rows of others that the error leaves plausible."""

    probabilities: Floats
    plausible: Floats
    findings: tuple[Finding, ...]


class _Models:
    """Datasets from each model in turn. A particle's u flags its model, all but the first."""

    def __init__(self, contexts: Sequence[Context], method: str) -> None:
        self.context = contexts[0]
        self.each = [SummarySimulator(context) for context in contexts]
        for each in self.each:
            each.datasets.require(FEWEST_DATASETS, method)
        pilot.unmask_informative(self.each)
        pilot.shorten(self.each)
        self.batch = self.each[0].batch
        self.remaining = len(self.each) * min(each.remaining for each in self.each)
        self.examples: Floats | None = None
        self._turn, self._rng = 0, self.context.rng("models")

    def from_prior(self, n: int) -> Particles:
        count = len(self.each)
        shares = np.bincount((self._turn + np.arange(n)) % count, minlength=count)
        self._turn, self.remaining = self._turn + n, self.remaining - n
        parts = [each.from_prior(share).x for each, share in zip(self.each, shares, strict=True)]
        # If time cut one model short, the others must not count for more.
        if any(len(part) < share for part, share in zip(parts, shares, strict=True)):
            parts = [part[: min(map(len, parts))] for part in parts]
        flags = np.repeat(np.eye(count)[:, 1:], list(map(len, parts)), axis=0)
        order = self._rng.permutation(len(flags))
        particles = independent(flags[order], np.concatenate(parts)[order])
        if self.examples is None:
            self.examples = particles.x[~failed_rows(particles.x)]
        return particles

    def typicality(self) -> Finding:
        """Whether any of the models makes data like the observation."""
        assert self.examples is not None
        observed = self.each[0].observed
        return checks.typicality_finding(self.examples + observed, observed)

    def summaries(self, learned: bool) -> tuple[Finding, ...]:
        problem = self.context.problem
        if not (learned or problem.summary is not None or self.each[0].datasets.cost > 1):
            return ()
        message = (
            "These are the probabilities given summaries of the data. Summaries that suffice for "
            "each model's parameters can still miss what tells the models apart."
        )
        return (Finding("summaries", "note", message),)


def _indicators(particles: Particles) -> Floats:
    return np.column_stack([1 - particles.u.sum(axis=1), particles.u])


def choose_by_abc(contexts: Sequence[Context]) -> ModelChoice:
    """Each model's share of the nearest datasets."""
    models = _Models(contexts, "model choice by ABC")
    learned = should_learn(len(models.each[0].observed), len(contexts) - 1)
    region = AcceptanceRegion(learned, root_share(models, 30))
    kept = nearest(models, region, root_share(models, 5))
    indicators = _indicators(kept)
    shift = Extrapolation.of(indicators, region.summary(kept.x), np.ones(len(kept)), len(kept))
    shares, rng = indicators.mean(axis=0), contexts[0].rng("error")
    plausible = rng.dirichlet(indicators.sum(axis=0) + 0.5, ERROR_DRAWS)
    # The part of the tolerance's effect that chance does not explain joins the error.
    bias = np.sqrt(np.maximum(shift.changes**2 - shift.errors**2, 0)) * np.sign(shift.changes)
    plausible = np.maximum(plausible + bias * rng.standard_normal((ERROR_DRAWS, 1)), 1e-12)
    found = (_bias_finding("tolerance", "Zero tolerance", shift), models.typicality())
    return ModelChoice(shares, plausible, (*found, *models.summaries(learned)))


def _bias_finding(check: str, reference: str, shift: Extrapolation) -> Finding:
    largest = float(np.abs(shift.changes).max())
    if np.max(np.abs(shift.changes) - 3 * shift.errors) > _SMALL_ERROR:
        message = f"{reference} would change a probability by about {largest:.2f}."
        return Finding(check, "doubtful", message, _MORE)
    if not shift.errors.max() < 2 * _SMALL_ERROR:
        message = f"{reference} could change the probabilities; too few simulations came near."
        return Finding(check, "doubtful", message, _MORE)
    return Finding(check, "passed", f"{reference} would change no probability by much.")


def choose_by_classifier(contexts: Sequence[Context]) -> ModelChoice:
    """Softmax networks that name the model behind a dataset, each fitted to a bootstrap sample."""
    models, rng = _Models(contexts, "model choice by a classifier"), contexts[0].rng("classifier")
    table = models.from_prior(models.remaining)
    table = table[~failed_rows(table.x)]
    if len(table) < _FEWEST_TRAINED:
        raise InputError(f"only {len(table)} datasets succeeded; raise simulations or max_time")
    # The observation, which is zero, comes last.
    x = np.vstack([table.x, np.zeros(table.x.shape[1])])
    features, indicators = Features.fit(table.x).everything(x), _indicators(table)
    predictions, unseen = checks.bagged_probabilities(
        features, indicators, rng, lambda: models.context.out_of_time
    )

    probabilities = predictions[:, -1].mean(axis=0)
    logs = np.log(np.maximum(predictions[:, -1], 1e-12))
    mixing = rng.standard_normal((ERROR_DRAWS, len(predictions))) / np.sqrt(len(predictions) - 1)
    plausible = probabilities * np.exp(mixing @ (logs - logs.mean(axis=0))) + 1e-12

    # Calibration among the nearest datasets, each judged only by classifiers that never saw it.
    near = np.argsort(norms(Scaled.fit(table.x)(table.x)))
    near = near[unseen[:, near].any(axis=0)][:_NEIGHBOURS]
    votes = unseen[:, near, None]
    misses = indicators[near] - np.sum(predictions[:, near] * votes, axis=0) / votes.sum(axis=0)
    shift = Extrapolation(misses.mean(axis=0), misses.std(axis=0) / np.sqrt(len(near)))
    calibration = _bias_finding("calibration", "Recalibrating near the observation", shift)
    return ModelChoice(
        probabilities, plausible, (calibration, models.typicality(), *models.summaries(False))
    )
