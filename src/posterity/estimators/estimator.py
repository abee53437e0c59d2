"""Conditional density estimation: a density, a mapping and a score, fitted to pairs (θ, x).

It minimises the mean of S(q(· | x), θ). For a strictly proper score S, the minimum over all q is
the true conditional density (Gneiting and Raftery 2007).
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, final

import jax
import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Seed, generator, paired_parameters
from posterity.errors import InputError
from posterity.estimators.batches import Rows
from posterity.estimators.densities import Density
from posterity.estimators.fitted import Fitted, check_dimension
from posterity.estimators.inputs import Inputs, data_axes
from posterity.estimators.mappings import Mapping
from posterity.estimators.mappings.own import as_mapping
from posterity.estimators.mappings.structured import Reducing
from posterity.estimators.network import Network, Scored
from posterity.estimators.pairs import LEAST_PAIRS, TrainingPairs
from posterity.estimators.probes import examples_for
from posterity.estimators.reduction import Reduction
from posterity.estimators.scaling import Scaling
from posterity.estimators.schedule import Training
from posterity.estimators.scores import Log, Score
from posterity.estimators.scores.base import as_score
from posterity.estimators.targets import Targets
from posterity.estimators.training import STREAM, train
from posterity.labels import Axes, names_of
from posterity.priors import Prior

_MOST_EMPTY_BLOCKS = 100
"""In a row. It ends an endless stream that has nothing to train on."""


class Prepared(NamedTuple):
    """An estimator before training, and its encoded pairs, for methods that call `train`."""

    fitted: Fitted
    rows: Rows
    held_out: Rows


@final
@storable("estimator")
@dataclasses.dataclass(init=False, frozen=True)
class Estimator:
    """A conditional density estimator, as three independent choices.

    `density` is how q(θ | x) is represented, `mapping` how x becomes its parameters, and `score`
    what training minimises. Each is a name or an object with options. The mapping may also be
    an Equinox module or a summary function. The score may be a dict of weights, and defaults to
    the density's own: `log` wherever that applies.

    `linear_start` begins from the least-squares linear-Gaussian fit. `missing` also trains on
    copies of the data with values masked at random, so that any value of an observation may be NaN.
    """

    density: Density
    mapping: Mapping
    score: Score
    training: Training
    linear_start: bool
    missing: bool

    def __init__(
        self,
        density: Density | str = "autoregressive",
        mapping: Mapping | str | dict[str, str] | Callable[..., Any] = "mlp",
        score: Score | str | dict[Any, float] | None = None,
        *,
        training: Training | None = None,
        linear_start: bool = True,
        missing: bool = False,
    ) -> None:
        density = Density.resolve(density)
        score = as_score(density.default_score if score is None else score)
        if unmet := score.needs - density.offers:
            fitting = [
                name for name in Score.names() if Score.resolve(name).needs <= density.offers
            ]
            raise InputError(
                f"the {' + '.join(term.name for _, term in score.terms)} score needs "
                f"{' and '.join(sorted(unmet))}, which the {density.name} density does not "
                f"offer; the scores that fit it are {', '.join(fitting)}"
            )
        if not isinstance(training, Training | None):
            raise InputError(f"training must be a posterity.estimators.Training, not {training!r}")
        values = density, as_mapping(mapping), score, training or Training(), linear_start, missing
        for field, value in zip(dataclasses.fields(self), values, strict=True):
            object.__setattr__(self, field.name, value)

    def fit(
        self,
        theta: ArrayLike,
        x: Any,
        prior: Prior | None = None,
        seed: Seed = 0,
        *,
        names: Sequence[str] | None = None,
        weights: ArrayLike | None = None,
        start: Fitted | None = None,
        rescale: bool = False,
        deadline: float | None = None,
        scalings: tuple[Scaling | None, Scaling | None] = (None, None),
    ) -> Fitted:
        """Fit q(θ | x) to pairs. A dataset that is all NaN is a failed simulation, and is left out.

        With a `prior`, no draw can leave its support. Without one, `names` may name θ's columns.
        `weights` weight the pairs. `start` continues an earlier fit: exactly, or with `rescale`
        after scaling afresh to these pairs. `deadline` is a time by `time.monotonic`.
        `scalings` of θ and of x take the place of those that would be fitted.
        """
        rng = generator(seed, "fit")
        options: dict[str, Any] = {"names": names, "weights": weights, "scalings": scalings}
        prepared = self.prepare(theta, x, prior, rng, start=start, rescale=rescale, **options)
        return self._trained(*prepared, rng, deadline)

    def fit_stream(
        self,
        blocks: Iterable[tuple[ArrayLike, Any]],
        prior: Prior | None = None,
        seed: Seed = 0,
        *,
        names: Sequence[str] | None = None,
        start: Fitted | None = None,
        deadline: float | None = None,
    ) -> Fitted:
        """Fit to blocks (θ, x) as they come, using each pair once and holding one block at a time.

        The first block sets the scaling and gives the held-out pairs, so make it typical and large:
        some 20,000 pairs. Training ends when it stops gaining, at `max_steps`, or when the blocks
        do. A sequence of blocks, such as files read on indexing, is gone through again and again.
        The mappings for series and images go through it once, and keep a few numbers of each pair.
        """
        is_reduced = isinstance(self.mapping, Reducing)
        if isinstance(blocks, Sequence) and len(blocks) and not is_reduced:
            blocks = itertools.chain.from_iterable(itertools.repeat(blocks))
        rng, blocks = generator(seed, "fit"), iter(blocks)
        if (first := next(blocks, None)) is None:
            raise InputError("blocks is empty")
        if is_reduced:
            prepared = self._reduced(first, blocks, prior, rng, names, start, False, deadline)
            return self._trained(*prepared, rng, deadline)
        fitted, rows, held_out = self.prepare(
            *first, prior, rng, names=names, start=start, size=STREAM
        )
        stream = itertools.chain([rows], self._encoded_blocks(fitted, blocks, held_out, rng))
        return self._trained(fitted, stream, held_out, rng, deadline)

    def prepare(
        self,
        theta: ArrayLike,
        x: Any,
        prior: Prior | None = None,
        seed: Seed = 0,
        *,
        names: Sequence[str] | None = None,
        weights: ArrayLike | None = None,
        start: Fitted | None = None,
        rescale: bool = False,
        extra: dict[str, ArrayLike] | None = None,
        size: int | None = None,
        with_cdf: bool = False,
        scalings: tuple[Scaling | None, Scaling | None] = (None, None),
    ) -> Prepared:
        """All of `fit` but the training, for a loss or penalty of your own: see `train`.

        The rows hold the encoded "theta" and "x", and the `extra` arrays, which have a row for each
        pair. The network is made for `size` pairs, if that is given. `with_cdf` keeps the density's
        CDFs, by spreading discrete values over their cells in place of giving them a softmax.
        """
        rng = generator(seed, "fit")
        if isinstance(self.mapping, Reducing):
            given: dict[str, Any] = {
                "weights": weights,
                "extra": extra,
                "size": size,
                "with_cdf": with_cdf,
                "scalings": scalings,
            }
            return self._reduced((theta, x), (), prior, rng, names, start, rescale, **given)
        prior, names, axes = self._labels(theta, x, prior, names, start)
        theta = paired_parameters(theta, x, prior.names if prior else names)
        x = self.mapping.encoding.stacked(x, axes)
        pairs = TrainingPairs.checked(theta, x, self.mapping, prior, weights, extra)
        if len(pairs) < LEAST_PAIRS:
            raise InputError(f"only {len(pairs)} pairs have not failed; a fit needs {LEAST_PAIRS}")
        check_dimension(self.score, pairs.theta.shape[1])
        names = _names(prior, names, pairs)
        self._check_start(start, rescale, names, pairs)
        salt = start.salt if start else int(rng.integers(2**53))
        examples = examples_for(self.mapping, pairs.x)
        pairs = self._arranged(pairs.split(self.training.held_out, salt), rng)
        if pairs.held.all() or not pairs.held.any():
            raise InputError("the mapping leaves nearly every dataset NaN throughout")
        if start is None or rescale:
            like = start.inputs if start else None
            inputs = Inputs.fit(self.mapping, pairs.shape, pairs.x, like, scalings[1])
            inputs = dataclasses.replace(inputs, axes=axes, examples=examples)
            numbered = isinstance(self.score, Log) and not with_cdf
            targets = Targets.fit(pairs.theta, prior, names, rng, numbered, scalings[0])
        else:
            inputs, targets = start.inputs, start.targets
        every = _encoded(pairs, inputs, targets, rng)
        rows, held_out = (_part(every, chosen) for chosen in (~pairs.held, pairs.held))
        if start is not None and not rescale:
            return Prepared(start, rows, held_out)
        density = targets.numbering.density(self.density) if targets.numbering else self.density
        network = Network.build(
            density, self.mapping, every, self.linear_start, size or len(pairs), rng
        )
        if start is not None:
            network = network.warmed(start.network)
        return Prepared(Fitted(network, inputs, targets, salt), rows, held_out)

    def _labels(
        self, theta: Any, x: Any, prior: Any, names: Sequence[str] | None, start: Fitted | None
    ) -> tuple[Prior | None, Sequence[str] | None, Axes]:
        """The prior, or else the names of θ, and the labels of a dataset."""
        if not isinstance(prior, Prior | None):
            raise InputError(f"prior must be a posterity.Prior or None, not {type(prior).__name__}")
        prior = start.prior if prior is None and start else prior
        if prior is None and names is None:
            names = start.names if start else names_of(theta, "theta")
        axes = start.inputs.axes if start and start.inputs.axes else data_axes(x, self.mapping)
        return prior, names, axes

    def _reduced(
        self,
        first: tuple[Any, Any],
        later: Iterable[tuple[Any, Any]],
        prior: Prior | None,
        rng: np.random.Generator,
        names: Sequence[str] | None,
        start: Fitted | None,
        rescale: bool,
        deadline: float | None = None,
        **options: Any,
    ) -> Prepared:
        """`prepare` for a mapping that first reduces each dataset to a few summaries."""
        assert isinstance(self.mapping, Reducing)
        prior, names, axes = self._labels(*first, prior, names, start)
        reduction = Reduction(self.mapping, axes, self.missing, start, rescale, rng)
        order, blocks = prior.names if prior else names, itertools.chain([first], later)
        table = reduction.table(((paired_parameters(t, x, order), x) for t, x in blocks), deadline)
        flat = dataclasses.replace(self, mapping=reduction.network, missing=False)
        options |= {"names": names, "start": reduction.start, "rescale": rescale}
        fitted, rows, held_out = flat.prepare(*table, prior, rng, **options)
        return Prepared(reduction.on_data(fitted), rows, held_out)

    def _trained(
        self,
        fitted: Fitted,
        rows: Rows | Iterable[Rows],
        held_out: Rows,
        rng: np.random.Generator,
        deadline: float | None,
    ) -> Fitted:
        task = fitted.network, Scored(self.score), rows, held_out, self.training
        return fitted.trained(*train(*task, seed=rng, deadline=deadline))

    def _arranged(self, pairs: TrainingPairs, rng: np.random.Generator) -> TrainingPairs:
        return (pairs.with_masked_copies(rng) if self.missing else pairs).arranged(self.mapping)

    def _check_start(
        self, start: Fitted | None, rescale: bool, names: tuple[str, ...], pairs: TrainingPairs
    ) -> None:
        if start is None:
            if rescale:
                raise InputError("rescale is for a warm start, and there is no start")
            return
        density = getattr(start.network.density, "continuous", start.network.density)
        if (density, start.network.mapping) != (self.density, self.mapping):
            raise InputError(f"start has another density or mapping: {start!r}")
        free = self.mapping.encoding.free_axes
        if start.names != names or start.inputs.shape[free:] != pairs.shape[free:]:
            raise InputError(f"start was fitted to other parameters or data: {start!r}")

    def _encoded_blocks(
        self,
        fitted: Fitted,
        blocks: Iterator[tuple[Any, Any]],
        held_out: Rows,
        rng: np.random.Generator,
    ) -> Iterator[Rows]:
        reserved, empty = _fingerprints(held_out, fitted.prior), 0
        for theta, x in blocks:
            theta = paired_parameters(theta, x, fitted.names)
            pairs = TrainingPairs.checked(theta, fitted.as_data(x), self.mapping, fitted.prior)
            if len(pairs):
                self._check_start(fitted, False, fitted.names, pairs)
                pairs = _like_the_first(self._arranged(pairs, rng), fitted.inputs)
            empty = 0 if len(pairs) else empty + 1
            if empty > _MOST_EMPTY_BLOCKS:
                raise InputError(
                    f"in {empty} blocks in a row, every simulation failed or was unlike those "
                    "of the first block in its length or its missing values"
                )
            if len(pairs):
                rows = _encoded(pairs, fitted.inputs, fitted.targets, rng)
                yield _part(rows, ~np.isin(_fingerprints(rows, fitted.prior), reserved))


def _like_the_first(pairs: TrainingPairs, inputs: Inputs) -> TrainingPairs:
    """The pairs that a stream's scaling can encode. A choice by x alone biases no posterior."""
    if not len(pairs):
        return pairs
    x, is_whole = inputs.mapping.encoding.cropped(pairs.x, inputs.lengths)
    return dataclasses.replace(pairs, x=x).take(inputs.accepts(pairs.x) & is_whole)


def _fingerprints(rows: Rows, prior: Prior | None) -> np.ndarray:
    """A number that tells encoded pairs apart. Discrete values cannot, and alone give NaN."""
    theta = rows["theta"].astype(np.float64)
    theta = theta if prior is None else theta[:, ~prior.dequantised]
    return theta @ np.sqrt(2 + np.arange(theta.shape[1])) + (0 if theta.shape[1] else np.nan)


def _names(
    prior: Prior | None, names: Sequence[str] | None, pairs: TrainingPairs
) -> tuple[str, ...]:
    dim = pairs.theta.shape[1]
    if prior is not None and names is not None:
        raise InputError("names is for a fit without a prior; a prior brings its own")
    if names is None:
        return prior.names if prior else tuple(f"theta{index}" for index in range(dim))
    if isinstance(names, str) or len(set(names)) != dim or len(names) != dim:
        raise InputError(f"names must be {dim} different names, not {names!r}")
    return tuple(map(str, names))


def _encoded(
    pairs: TrainingPairs, inputs: Inputs, targets: Targets, rng: np.random.Generator
) -> Rows:
    theta = targets.encode_for_training(pairs.theta, rng)
    return {"theta": theta, "x": inputs.encode(pairs.x), **pairs.extra}


def _part(rows: Rows, chosen: np.ndarray) -> Rows:
    part = jax.tree.map(lambda values: values[chosen], rows)
    if "weight" in part:
        part["weight"] = part["weight"] / part["weight"].max()
        part["weight"] /= part["weight"].mean()
    return part
