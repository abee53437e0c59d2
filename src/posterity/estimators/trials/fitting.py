"""Fits a `TrialDensity` by maximum likelihood, to triples (θ, covariates, trial).

Its error is summed over hundreds of trials, so gains far too small for the usual early stopping
still matter. It trains for a number of steps that follows from the data, and cools down to the end.
"""

import dataclasses
from dataclasses import dataclass
from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.arrays import Floats, Seed, failed_rows, generator
from posterity.errors import InputError
from posterity.estimators.batches import Rows
from posterity.estimators.layers import Weights
from posterity.estimators.perceptron import Perceptron, outputs, untrained
from posterity.estimators.schedule import Training
from posterity.estimators.training import train
from posterity.estimators.trials import johnson
from posterity.estimators.trials.columns import Column, TrialInputs
from posterity.estimators.trials.density import SUCCESS, TrialDensity, TrialLink
from posterity.robust import location_and_scale
from posterity.simulation.missing import Mask, informative_missing


@final
@dataclass(frozen=True)
class FitSettings:
    width: int = 32
    depth: int = 3
    batch: int = 1024
    learning_rate: float = 5e-3
    steps_per_root: float = 4.0
    steps: tuple[int, int] = (400, 12_000)
    """So many steps times √trials, within these bounds."""
    held_out: tuple[float, int] = (0.06, 16_384)
    """A share of the trials, and the most."""
    fewest_failures: int = 3
    """With fewer, the chance of success is taken as constant."""
    linear_share: float = 0.8
    """A linear function of the inputs is taken out of a value if it explains this much of it."""
    regressed: int = 20_000


SETTINGS = FitSettings()


def fit_trial_density(
    theta: Floats,
    x: Floats,
    covariates: Floats | None = None,
    *,
    seed: Seed = 0,
    masks: Mask | None = None,
    effort: float = 1.0,
    deadline: float | None = None,
) -> TrialDensity:
    """Learn q(x | θ, covariates) from a trial for each row of θ, whatever θ was drawn from.

    A failed trial is NaN throughout. `masks` has a row for each of the trials to come, with the
    values that they lack. `effort` is a factor on the steps of training.
    """
    rng, x = generator(seed, "trials"), np.array(x, np.float64).reshape(len(theta), -1)
    failed = failed_rows(x)
    if (~failed).sum() < 20:
        raise InputError(f"only {(~failed).sum()} of {len(x):,} simulated trials did not fail")
    models_nan = informative_missing(x)
    links = [
        TrialLink(at, Column.of(x[~failed, at], bool(models_nan[at]))) for at in range(x.shape[1])
    ]
    links.sort(key=lambda link: (link.column.scaling is not None, link.column.step == 0))
    if failed.sum() >= SETTINGS.fewest_failures:
        links.insert(0, TrialLink(SUCCESS, Column(np.array([0.0, 1.0]))))
    if masks is not None:
        hidden = masks[rng.integers(len(masks), size=len(x))] & ~models_nan
        x[hidden & ~(hidden | np.isnan(x)).all(axis=1, keepdims=True)] = np.nan
    given = None if covariates is None else TrialInputs.of(covariates)
    density = TrialDensity(tuple(links), TrialInputs.of(theta), given, x.shape[1])
    table, parameters, started = dict[str, np.ndarray](), density.parameters(theta), []
    for link, values, context in density.contexts(x, covariates):
        if link.column.scaling is not None or link.column.outcomes > 1:
            inputs = np.hstack([parameters, context])
            link, rows = _started(link, inputs, values, rng)
            # Each link's inputs begin with those of the one before.
            table |= {"inputs": inputs, **{f"{name}{link.index}": rows[name] for name in rows}}
        started.append(link)
    if not table:
        raise InputError("every simulated trial is the same, so there is nothing to learn")
    return _trained(
        dataclasses.replace(density, links=tuple(started)), table, effort, rng, deadline
    )


def _started(
    link: TrialLink, inputs: Floats, values: Floats, rng: np.random.Generator
) -> tuple[TrialLink, Rows]:
    """The link with its scale and an untrained network, and its columns of the training table."""
    column, codes = link.column, link.column.codes(values)
    rows: Rows = {"code": codes}
    shares = (np.bincount(codes[codes >= 0], minlength=column.outcomes) + 1) / len(codes)
    bias = np.log(shares / shares.sum())
    if column.scaling is not None:
        smooth = codes == len(column.atoms)
        some = rng.permutation(np.flatnonzero(smooth))[: SETTINGS.regressed]
        linear, scale = _linear_part(inputs[some], column.modelled(values[some]), column.step)
        link = dataclasses.replace(link, linear=linear, scale=scale)
        with np.errstate(invalid="ignore"):
            residuals = np.where(smooth, link.scaled(values) - link.shift(inputs), 0)
        rows["value"] = np.clip(residuals, -1e9, 1e9).astype(np.float32)
        rows["step"] = np.full(len(values), column.step / scale, np.float32)
        skew = np.quantile(residuals[some], [0.02, 0.5, 0.98]) @ [1, -2, 1]
        bias = np.r_[bias, johnson.initial_heads(skew)]
    weights = untrained(rng, inputs.shape[1], SETTINGS.width, SETTINGS.depth, bias)
    return dataclasses.replace(link, network=Perceptron(weights)), rows


def _linear_part(inputs: Floats, values: Floats, step: float) -> tuple[Floats, float]:
    """The slopes with the intercept, and the scale of what they leave."""
    design = np.column_stack([inputs, np.ones(len(inputs))]).astype(np.float64)
    linear = np.asarray(np.linalg.lstsq(design, values, rcond=1e-4)[0], np.float64)
    centre, scale = map(float, location_and_scale(values))
    offset, left = map(float, location_and_scale(values - design @ linear))
    if left**2 > (1 - SETTINGS.linear_share) * scale**2:
        linear, offset, left = np.zeros_like(linear), centre, scale
    linear[-1] += offset
    return linear, max(left, 1e-4 * scale, step)


def _trained(
    density: TrialDensity,
    table: Rows,
    effort: float,
    rng: np.random.Generator,
    deadline: float | None,
) -> TrialDensity:
    count, (share, most) = len(table["inputs"]), SETTINGS.held_out
    cut = int(np.clip(share * count, 4, most))
    held_out, rows = (
        {name: values[part] for name, values in table.items()}
        for part in np.split(rng.permutation(count), [cut])
    )
    steps = effort * np.clip(SETTINGS.steps_per_root * count**0.5, *SETTINGS.steps)
    training = Training(SETTINGS.learning_rate, None, SETTINGS.batch, int(steps), patience=1e6)
    learned = [link for link in density.links if link.network is not None]
    loss = _Loss(
        tuple((link.index, link.column.outcomes, link.column.step > 0) for link in learned)
    )
    start = [link.network.weights for link in learned if link.network]
    weights, history = train(start, loss, rows, held_out, training, seed=rng, deadline=deadline)
    networks = {link.index: Perceptron(each) for link, each in zip(learned, weights, strict=True)}
    links = (dataclasses.replace(link, network=networks.get(link.index)) for link in density.links)
    return dataclasses.replace(density, links=tuple(links), history=history)


@final
@dataclass(frozen=True)
class _Loss:
    links: tuple[tuple[int, int, bool], ...]
    """For each, its index, its number of outcomes, and whether it lies on a lattice."""

    def __call__(self, networks: list[Weights], batch: Rows, key: Array) -> Array:
        total = jnp.zeros(len(batch["inputs"]))
        for weights, (index, outcomes, is_count) in zip(networks, self.links, strict=True):
            found = outputs(weights, batch["inputs"][:, : len(weights[0][0]) - 1]).T
            codes, heads = batch[f"code{index}"], found[outcomes:]
            if outcomes > 1:
                chosen = codes == jnp.arange(outcomes)[:, None]
                total -= (chosen * jax.nn.log_softmax(found[:outcomes], axis=0)).sum(axis=0)
            if len(heads):
                values, shapes = batch[f"value{index}"], johnson.shapes(heads, jnp)
                if is_count:
                    smooth = johnson.log_mass(shapes, values, batch[f"step{index}"])
                else:
                    smooth = johnson.log_density(shapes, values)
                total -= jnp.where(codes == outcomes - 1, smooth, 0)
        return total
