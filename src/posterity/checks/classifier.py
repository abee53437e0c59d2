"""The classifier of simulated rows by their labels, from scikit-learn.

The two-sample test wants its held-out accuracy, and model choice its probabilities, for which it is
bagged (Breiman 1996). The classifier that learns a likelihood ratio is the `ratio` density of
`estimators`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.errors import InputError

Kind: TypeAlias = Literal["forest", "mlp"]


@dataclass(frozen=True)
class ClassifierSettings:
    folds: int = 5
    """Of cross-validation. This and the next two are those of Lueckmann et al. (2021), so that an
    accuracy can be held against their tables."""
    units_per_column: int = 10
    iterations: int = 10_000
    bags: int = 6
    """The spread between them is the error of a probability, and six estimate it to a third."""
    bagged_units: int = 32
    """Small, as one network is fitted for each bag, and to features that are already summaries."""
    learning_rate: float = 3e-3
    """Three times scikit-learn's default, since a small network tolerates it and ends sooner."""
    steps_per_epoch: int = 40
    """Sets the batch size, so that a small table still gets enough steps between two tests."""
    epochs: int = 100
    patience: int = 4
    """The epochs without a better out-of-bag loss after which a network stops."""


CLASSIFIER = ClassifierSettings()


def held_out_accuracy(
    rows: Floats, labels: NDArray[Any], kind: Kind, seed: int, folds: int
) -> float:
    """The mean accuracy over the first `folds` folds of a cross-validation."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import KFold, cross_val_score

    units = CLASSIFIER.units_per_column * rows.shape[1]
    if kind == "forest":
        model = RandomForestClassifier(random_state=seed)
    elif kind == "mlp":
        model = _perceptron(units, max_iter=CLASSIFIER.iterations, random_state=seed)
    else:
        raise InputError(f"classifier must be 'forest' or 'mlp', not {kind!r}")
    splits = list(KFold(CLASSIFIER.folds, shuffle=True, random_state=seed).split(rows))
    return float(cross_val_score(model, rows, labels, cv=splits[:folds]).mean())


def bagged_probabilities(
    rows: Floats, indicators: Floats, rng: np.random.Generator, out_of_time: Callable[[], bool]
) -> tuple[Floats, NDArray[np.bool_]]:
    """Each bag's (rows, classes) probabilities, and which labelled rows were out of that bag.

    `indicators` has a one-hot row for each of the first `rows`. The other rows are only predicted.
    """
    rows = (rows - rows.mean(axis=0)) / np.maximum(rows.std(axis=0), 1e-12)
    inputs = np.clip(rows, -10, 10).astype(np.float32)
    fits = [_one_bag(inputs, indicators, rng, out_of_time) for _ in range(CLASSIFIER.bags)]
    probabilities, out_of_bag = zip(*fits, strict=True)
    return np.array(probabilities), np.array(out_of_bag)


def _one_bag(
    rows: NDArray[np.float32],
    indicators: Floats,
    rng: np.random.Generator,
    out_of_time: Callable[[], bool],
) -> tuple[Floats, NDArray[np.bool_]]:
    """Fit to a bootstrap sample, and keep the epoch that is best for the rows outside it."""
    n, classes = indicators.shape
    labels, bag = indicators.argmax(axis=1), rng.integers(n, size=n)
    is_out = np.bincount(bag, minlength=n) == 0
    network = _perceptron(
        CLASSIFIER.bagged_units,
        batch_size=int(np.clip(n // CLASSIFIER.steps_per_epoch, 16, 1024)),
        learning_rate_init=CLASSIFIER.learning_rate,
        random_state=np.random.RandomState(rng.integers(2**32)),
    )
    best, best_loss, best_epoch = np.empty(0), np.inf, 0
    for epoch in range(CLASSIFIER.epochs):
        network.partial_fit(rows[bag], labels[bag], classes=np.arange(classes))
        predicted = network.predict_proba(rows).astype(np.float64)
        loss = -np.log(np.maximum(predicted[np.flatnonzero(is_out), labels[is_out]], 1e-12)).mean()
        if loss < best_loss:
            best, best_loss, best_epoch = predicted, loss, epoch
        if epoch - best_epoch >= CLASSIFIER.patience or out_of_time():
            break
    return best, is_out


def _perceptron(units: int, **options: Any) -> Any:
    from sklearn.neural_network import MLPClassifier

    return MLPClassifier((units, units), **options)
