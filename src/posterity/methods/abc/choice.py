"""Model choice from simulations alone: by ABC, or by a classifier.

Both give the models' probabilities under equal prior odds, as draws whose spread is their error.
Every model gets as many datasets, so one that often fails loses in proportion.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats, failed_rows
from posterity.checks.misspecification import TYPICALITY, Typicality
from posterity.errors import InputError
from posterity.methods.abc import pilot
from posterity.methods.abc.base import FEWEST_DATASETS, root_share, should_learn
from posterity.methods.abc.datasets import Datasets
from posterity.methods.abc.findings import Extrapolation
from posterity.methods.abc.region import Region, distances
from posterity.methods.abc.search import nearest
from posterity.methods.abc.summaries import Features, Scaled
from posterity.methods.base import Context
from posterity.results import Finding
from posterity.samplers.pseudo_marginal import Particles

ERROR_DRAWS = 4000
_SMALL_ERROR = 0.03
_CLASSIFIERS = 6
_MOST_EPOCHS, _PATIENCE, _LEAST_STEPS = 100, 4, 40
_NEIGHBOURS = 400
_MORE = "Raise the number of simulations."


@dataclass(frozen=True, eq=False)
class Choice:
    """Probabilities under equal prior odds, and rows of others that the error leaves plausible."""

    probabilities: Floats
    plausible: Floats
    findings: tuple[Finding, ...]


class _Models:
    """Datasets from each model in turn. A particle's u flags its model, all but the first."""

    def __init__(self, contexts: Sequence[Context], method: str) -> None:
        self.context = contexts[0]
        self.each = [Datasets(context) for context in contexts]
        for datasets in self.each:
            datasets.require(FEWEST_DATASETS, method)
        pilot.find_gaps(self.each)
        pilot.shorten(self.each)
        self.batch = self.each[0].batch
        self.remaining = len(self.each) * min(datasets.remaining for datasets in self.each)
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
        particles = Particles.independent(flags[order], np.concatenate(parts)[order])
        if self.examples is None:
            self.examples = particles.x[~failed_rows(particles.x)]
        return particles

    def typicality(self) -> Finding:
        """Whether any of the models makes data like the observation."""
        if self.examples is None or len(self.examples) < TYPICALITY.fewest_simulations:
            return Finding("typicality", "doubtful", "Too few simulations succeeded.", _MORE)
        observed = self.each[0].observed
        return Typicality.of(self.examples + observed).findings(observed[None])[0]

    def summaries(self, learned: bool) -> tuple[Finding, ...]:
        problem = self.context.problem
        if not (learned or problem.summary is not None or self.each[0].cost > 1):
            return ()
        message = (
            "These are the probabilities given summaries of the data. Summaries that suffice for "
            "each model's parameters can still miss what tells the models apart."
        )
        return (Finding("summaries", "note", message),)


def _indicators(particles: Particles) -> Floats:
    return np.column_stack([1 - particles.u.sum(axis=1), particles.u])


def choose_by_abc(contexts: Sequence[Context]) -> Choice:
    """Each model's share of the nearest datasets (Grelaud et al. 2009)."""
    models = _Models(contexts, "model choice by ABC")
    learned = should_learn(len(models.each[0].observed), len(contexts) - 1)
    region = Region(learned, root_share(models, 30))
    kept = nearest(models, region, root_share(models, 5))
    indicators = _indicators(kept)
    shift = Extrapolation.of(indicators, region.summary(kept.x), kept.weight, len(kept))
    shares, rng = indicators.mean(axis=0), contexts[0].rng("error")
    plausible = rng.dirichlet(indicators.sum(axis=0) + 0.5, ERROR_DRAWS)
    # The part of the tolerance's effect that chance does not explain joins the error.
    bias = np.sqrt(np.maximum(shift.changes**2 - shift.errors**2, 0)) * np.sign(shift.changes)
    plausible = np.maximum(plausible + bias * rng.standard_normal((ERROR_DRAWS, 1)), 1e-12)
    found = (_bias_finding("tolerance", "Zero tolerance", shift), models.typicality())
    return Choice(shares, plausible, (*found, *models.summaries(learned)))


def _bias_finding(check: str, reference: str, shift: Extrapolation) -> Finding:
    largest = float(np.abs(shift.changes).max())
    if np.max(np.abs(shift.changes) - 3 * shift.errors) > _SMALL_ERROR:
        message = f"{reference} would change a probability by about {largest:.2f}."
        return Finding(check, "doubtful", message, _MORE)
    if not shift.errors.max() < 2 * _SMALL_ERROR:
        message = f"{reference} could change the probabilities; too few simulations came near."
        return Finding(check, "doubtful", message, _MORE)
    return Finding(check, "passed", f"{reference} would change no probability by much.")


def choose_by_classifier(contexts: Sequence[Context]) -> Choice:
    """Softmax networks that name the model behind a dataset, each fitted to a bootstrap sample."""
    models, rng = _Models(contexts, "model choice by a classifier"), contexts[0].rng("classifier")
    table = models.from_prior(models.remaining)
    table = table[~failed_rows(table.x)]
    if len(table) < TYPICALITY.fewest_simulations:
        raise InputError(f"only {len(table)} datasets succeeded; raise simulations or max_time")
    # The observation, which is zero, comes last.
    x = np.vstack([table.x, np.zeros(table.x.shape[1])])
    features = Features.fit(table.x).everything(x)
    features = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-12)
    features = np.clip(features, -10, 10).astype(np.float32)
    indicators = _indicators(table)
    fits = [_classify(features, indicators, contexts[0], rng) for _ in range(_CLASSIFIERS)]
    predictions, unseen = (np.array(each) for each in zip(*fits, strict=True))

    probabilities = predictions[:, -1].mean(axis=0)
    logs = np.log(np.maximum(predictions[:, -1], 1e-12))
    mixing = rng.standard_normal((ERROR_DRAWS, _CLASSIFIERS)) / np.sqrt(_CLASSIFIERS - 1)
    plausible = probabilities * np.exp(mixing @ (logs - logs.mean(axis=0))) + 1e-12

    # Calibration among the nearest datasets, each judged only by classifiers that never saw it.
    near = np.argsort(distances(Scaled.fit(table.x)(table.x)))
    near = near[unseen[:, near].any(axis=0)][:_NEIGHBOURS]
    votes = unseen[:, near, None]
    misses = indicators[near] - np.sum(predictions[:, near] * votes, axis=0) / votes.sum(axis=0)
    shift = Extrapolation(misses.mean(axis=0), misses.std(axis=0) / np.sqrt(len(near)))
    calibration = _bias_finding("calibration", "Recalibrating near the observation", shift)
    return Choice(
        probabilities, plausible, (calibration, models.typicality(), *models.summaries(False))
    )


def _classify(
    features: np.ndarray, indicators: Floats, context: Context, rng: np.random.Generator
) -> tuple[Floats, np.ndarray]:
    """Probabilities for all rows, at the epoch best for those left out, and which those are."""
    from sklearn.neural_network import MLPClassifier

    n, count = indicators.shape
    labels, rows = indicators.argmax(axis=1), rng.integers(n, size=n)
    unseen = np.bincount(rows, minlength=n) == 0
    network = MLPClassifier(
        (32, 32),
        batch_size=int(np.clip(n // _LEAST_STEPS, 16, 1024)),
        learning_rate_init=3e-3,
        random_state=np.random.RandomState(rng.integers(2**32)),
    )
    best, best_loss, best_epoch = np.empty(0), np.inf, 0
    for epoch in range(_MOST_EPOCHS):
        network.partial_fit(features[rows], labels[rows], classes=np.arange(count))
        predicted = network.predict_proba(features).astype(np.float64)
        loss = -np.log(np.maximum(predicted[np.flatnonzero(unseen), labels[unseen]], 1e-12)).mean()
        if loss < best_loss:
            best, best_loss, best_epoch = predicted, loss, epoch
        if epoch - best_epoch >= _PATIENCE or context.out_of_time:
            break
    return best, unseen
