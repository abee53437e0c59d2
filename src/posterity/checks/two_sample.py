"""Classifier two-sample tests: of two sets of draws, and of a posterior at one dataset."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, Seed, as_count, as_data, generator
from posterity.checks.classifier import CLASSIFIER, Kind, held_out_accuracy
from posterity.checks.features import Scale, as_rows
from posterity.checks.subjects import as_conditional, as_datasets, parameter_names, usable_pairs
from posterity.errors import InputError
from posterity.labels import names_of

_FOLDS = CLASSIFIER.folds
_FEATURES = 400
_DRAWS = 32


def c2st(
    reference: ArrayLike,
    draws: ArrayLike,
    classifier: Kind = "forest",
    seed: int = 0,
    folds: int = _FOLDS,
) -> float:
    """The held-out accuracy of a classifier told to separate two samples; 0.5 means alike.

    The test is that of Lopez-Paz and Oquab (2017), and "mlp" the classifier of Lueckmann et al.
    (2021). The larger sample is cut to the smaller's size. Only the first `folds` of five are run.
    The forest takes repeated draws for a difference.
    """
    names = names_of(reference, "the draws")
    a, b = (as_data(each, "the draws", names=names) for each in (reference, draws))
    if a.shape[1:] != b.shape[1:] or a.ndim not in (1, 2) or min(len(a), len(b)) < 2 * _FOLDS:
        raise InputError(f"c2st needs two tables of like draws, not shapes {a.shape} and {b.shape}")
    if as_count(folds, "folds") > _FOLDS:
        raise InputError(f"folds must be at most {_FOLDS}, not {folds}")
    n, rng = min(len(a), len(b)), generator(seed, "c2st")
    a, b = (rng.permutation(each)[:n].reshape(n, -1) for each in (a, b))
    points = (np.concatenate([a, b]) - a.mean(axis=0)) / np.where(np.ptp(a, 0) > 0, a.std(0), 1)
    return held_out_accuracy(points, np.arange(2 * n) >= n, classifier, seed, folds)


@dataclass(frozen=True)
class LocalTest:
    """A statistic that is zero for a right posterior, and its p-value, for each dataset."""

    statistic: Floats
    p_value: Floats


def local_c2st(
    posterior: Any,
    theta: ArrayLike,
    x: ArrayLike,
    at: ArrayLike,
    *,
    seed: Seed = 0,
    permutations: int = 499,
) -> LocalTest:
    """Test the whole posterior at each of the datasets `at` (Linhart et al. 2023).

    A classifier learns to tell held-out pairs (θ, x) from pairs with θ drawn from the posterior.
    The statistic is its mean squared distance from ½ over the posterior at a dataset. The
    classifier is a kernel ridge regression, so refitting it to swapped labels costs little.
    """
    conditional = as_conditional(posterior, parameter_names(posterior, theta))
    at = as_datasets(posterior, at, "at", like=x)
    theta, x = usable_pairs(theta, x, posterior)
    at, rng = at.reshape(-1, *x.shape[1:]), generator(seed, "local-c2st")
    scale, dim = Scale.of(as_rows(x)), theta.shape[1]
    inputs = dim + x[0].size
    lengths = np.repeat([np.sqrt(dim), 2 * np.sqrt(x[0].size)], [dim, x[0].size])
    frequencies = rng.standard_normal((inputs, _FEATURES)) / lengths[:, None]
    phases = rng.uniform(0, 2 * np.pi, _FEATURES)

    def features(points: Floats, data: Floats) -> Floats:
        """Of (cases, k, d) points, each case standardised by draws of its own."""
        own = conditional.sample(data, _DRAWS, seed=rng)
        spread = np.maximum(own.std(axis=1, keepdims=True), 1e-300)
        z = np.clip((points - own.mean(axis=1, keepdims=True)) / spread, -5, 5)
        context = np.nan_to_num(scale(as_rows(data))) @ frequencies[dim:] + phases
        return np.cos(z @ frequencies[:dim] + context[:, None]) * np.sqrt(2 / _FEATURES)

    both = features(np.hstack([theta[:, None], conditional.sample(x, 1, seed=rng)]), x)
    flat = both.reshape(-1, _FEATURES)
    swaps = rng.choice([-0.5, 0.5], (len(x), 1 + as_count(permutations, "permutations")))
    swaps[:, 0] = 0.5
    gram = flat.T @ flat + len(x) / 200 * np.eye(_FEATURES)
    weights = np.linalg.solve(gram, (both[:, 0] - both[:, 1]).T @ swaps)
    statistics = np.array(
        [
            np.square(features(conditional.sample(one, 500, seed=rng), one)[0] @ weights).mean(0)
            for one in at[:, None]
        ]
    )
    return LocalTest(statistics[:, 0], (statistics >= statistics[:, :1]).mean(axis=1))
