"""How the neural methods choose a posterior estimator, and train it on a run's pairs."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.estimators import Estimator, Fitted, Scored, train
from posterity.estimators.batches import Rows
from posterity.estimators.descent import Loss
from posterity.estimators.mappings.structured import Reducing
from posterity.methods.base import Context
from posterity.simulation.datasets import Pairs

_BLOCK = 50_000
"""The pairs of a shard that are encoded at a time, which bounds the memory."""
_MOST_PASSES = 20
"""Over the shards. It ends a training that has no limit on its steps."""


def posterior_estimator(
    context: Context, own: Estimator | None = None, **options: Any
) -> Estimator:
    """The user's `own` estimator, or one with these options that suits the problem's datasets."""
    if own is None:
        if context.problem.replicates:
            options["mapping"] = "set"
        own = Estimator(**options)
    return dataclasses.replace(own, missing=True) if context.missing else own


def fit_posterior(
    estimator: Estimator, pairs: Pairs, context: Context, rng: np.random.Generator
) -> Fitted:
    """q(θ | x) for the pairs, and for any shards that follow them, by the run's deadline."""
    if pairs.later is None:
        return fit_with_rows(estimator, pairs, context, rng)[0]
    prior = context.problem.prior
    passes = 1 if isinstance(estimator.mapping, Reducing) else _MOST_PASSES
    return estimator.fit_stream(_blocks(pairs, passes), prior, rng, deadline=context.deadline)


def fit_with_rows(
    estimator: Estimator,
    pairs: Pairs,
    context: Context,
    rng: np.random.Generator,
    loss: Loss | None = None,
    with_cdf: bool = False,
) -> tuple[Fitted, Rows, Rows]:
    """The fit by a `loss` of the method's own, with its encoded training and validation pairs."""
    fitted, rows, held_out = estimator.prepare(
        pairs.theta, pairs.x, context.problem.prior, rng, with_cdf=with_cdf
    )
    task = fitted.network, loss or Scored(estimator.score), rows, held_out, estimator.training
    return fitted.trained(*train(*task, seed=rng, deadline=context.deadline)), rows, held_out


def _blocks(first: Pairs, passes: int) -> Iterator[tuple[Floats, Floats]]:
    for _ in range(passes):
        for shard in itertools.chain([first], first.later() if first.later else ()):
            for start in range(0, len(shard), _BLOCK):
                block = shard[start : start + _BLOCK]
                yield block.theta, block.x
