"""Classifier two-sample tests: C2ST (Lopez-Paz and Oquab 2017) and ℓ-C2ST (Linhart et al. 2023).

If two samples have one distribution, no classifier's P(first sample | point) differs from ½. C2ST
reports the held-out accuracy. ℓ-C2ST classifies pairs (θ, x), and reports the mean of (P − ½)² over
the posterior at one x.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, Seed, as_count, as_data, generator
from posterity.checks.arguments import as_conditional, as_datasets, parameter_names, usable_pairs
from posterity.checks.classifier import CLASSIFIER, Kind, held_out_accuracy
from posterity.checks.features import Scale, as_rows
from posterity.errors import InputError
from posterity.labels import names_of


@dataclass(frozen=True)
class LocalC2STSettings:
    """Its classifier is a ridge regression on random Fourier features of a Gaussian kernel."""

    features: int = 400
    """They approximate the kernel to about 5%, and keep the one linear solve quick."""
    data_length: float = 2.0
    """The kernel is wider in x than in θ, since errors change slowly from dataset to dataset."""
    ridge: float = 1 / 200
    """For each pair: the mean eigenvalue of the features' Gram matrix."""
    scaling_draws: int = 32
    """To standardise θ for each case. Both classes get the same, so its noise biases nothing."""
    draws: int = 500
    """For the mean at each tested dataset, which they give to about 6%."""


LOCAL_C2ST = LocalC2STSettings()


def c2st(
    reference: ArrayLike,
    draws: ArrayLike,
    classifier: Kind = "forest",
    seed: int = 0,
    folds: int = CLASSIFIER.folds,
) -> float:
    """The held-out accuracy of a classifier told to separate two samples; 0.5 means alike.

    The test is that of Lopez-Paz and Oquab (2017), and "mlp" the classifier of Lueckmann et al.
    (2021). The larger sample is cut to the smaller's size. Only the first `folds` of five are run.
    The forest takes repeated draws for a difference.
    """
    names = names_of(reference, "the draws")
    a, b = (as_data(each, "the draws", names=names) for each in (reference, draws))
    if (
        a.shape[1:] != b.shape[1:]
        or a.ndim not in (1, 2)
        or min(len(a), len(b)) < 2 * CLASSIFIER.folds
    ):
        raise InputError(f"c2st needs two tables of like draws, not shapes {a.shape} and {b.shape}")
    if as_count(folds, "folds") > CLASSIFIER.folds:
        raise InputError(f"folds must be at most {CLASSIFIER.folds}, not {folds}")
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
    inputs, size = dim + x[0].size, LOCAL_C2ST.features
    lengths = np.repeat(
        [np.sqrt(dim), LOCAL_C2ST.data_length * np.sqrt(x[0].size)], [dim, x[0].size]
    )
    frequencies = rng.standard_normal((inputs, size)) / lengths[:, None]
    phases = rng.uniform(0, 2 * np.pi, size)

    def features(points: Floats, data: Floats) -> Floats:
        """Of (cases, k, d) points, each case standardised by draws of its own."""
        own = conditional.sample(data, LOCAL_C2ST.scaling_draws, seed=rng)
        spread = np.maximum(own.std(axis=1, keepdims=True), 1e-300)
        z = np.clip((points - own.mean(axis=1, keepdims=True)) / spread, -5, 5)
        context = np.nan_to_num(scale(as_rows(data))) @ frequencies[dim:] + phases
        return np.cos(z @ frequencies[:dim] + context[:, None]) * np.sqrt(2 / size)

    both = features(np.hstack([theta[:, None], conditional.sample(x, 1, seed=rng)]), x)
    flat = both.reshape(-1, size)
    swaps = rng.choice([-0.5, 0.5], (len(x), 1 + as_count(permutations, "permutations")))
    swaps[:, 0] = 0.5
    gram = flat.T @ flat + len(x) * LOCAL_C2ST.ridge * np.eye(size)
    weights = np.linalg.solve(gram, (both[:, 0] - both[:, 1]).T @ swaps)

    def statistic(one: Floats) -> Floats:
        """With the true labels, and then with each set of swapped ones."""
        draws = conditional.sample(one, LOCAL_C2ST.draws, seed=rng)
        return np.square(features(draws, one)[0] @ weights).mean(axis=0)

    statistics = np.array([statistic(one) for one in at[:, None]])
    return LocalTest(statistics[:, 0], (statistics >= statistics[:, :1]).mean(axis=1))
