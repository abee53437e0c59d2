"""Whether a problem, or the code passed with a file, is what an estimator was trained for."""

import logging
import time
from functools import partial
from typing import Any

import numpy as np
import scipy  # It loads scipy.stats, which is slow to import, on first use.

from posterity.archive.probes import Probe
from posterity.arrays import Floats
from posterity.inference.design import DatasetDesign
from posterity.labels import disagree
from posterity.priors import Prior, comparison
from posterity.robust import average_ranks
from posterity.simulation import Problem
from posterity.simulation.objects import ObjectSummary

Cases = tuple[Floats, Floats] | None
"""The test cases (θ, x) that an estimator kept."""

_FALSE_ALARMS = 1e-6
"""Of the statistical comparisons. It is tiny, since an alarm refuses the user's file."""
_COMPARED = 16
"""Inputs on which code must give the same values, where one difference is proof."""
_MOST_CASES, _CASES_AT_ONCE, _SECONDS = 300, 20, 20.0
"""How long loading may simulate, and how often it looks at the clock."""
_PRIOR_DRAWS = 10_000
"""Ten times the usual test cases, so that their noise decides the comparison."""

log = logging.getLogger("posterity")


def problem_difference(
    design: DatasetDesign, prior: Prior, cases: Cases, problem: Problem
) -> str | None:
    """The first way in which `problem` is another. Its observed values are free to differ."""
    return (
        comparison.difference(prior, problem.prior)
        or _data_difference(design, problem)
        or _summary_difference(design, problem)
        or _petab_difference(design, problem)
        or _cases_difference(design, cases, problem)
    )


def _data_difference(design: DatasetDesign, problem: Problem) -> str | None:
    is_summarised = isinstance(design.summary, ObjectSummary) and not design.replicates
    shape = problem.x_shape if is_summarised else problem.data_shape
    if (design.shape, design.replicates) != (shape, problem.replicates):
        then = _dataset(design.shape, design.replicates)
        return f"a dataset was {then}, and is {_dataset(shape, problem.replicates)}"
    names = zip(design.names or (), problem.data_names or (), strict=False)
    for place, (old, new) in enumerate(names, 1):
        if old != new:
            return f"value {place} of the data was {old!r}, and is {new!r}"
    if disagree(design.axes, problem.axes) or disagree(design.summary_axes, problem.summary_axes):
        return "the data or their summaries have other labels, or the same in another order"
    return None


def _dataset(shape: tuple[int, ...], replicates: bool) -> str:
    return f"{'replicates' if replicates else 'one array'} of shape {shape}"


def _summary_difference(design: DatasetDesign, problem: Problem) -> str | None:
    if isinstance(then := design.summary, ObjectSummary):
        function = getattr(problem.summary, "function", problem.summary)
        if function is None or then.example is None:
            return None if function else "there was a summary, and is none"
        now, one = ObjectSummary(function, problem.batched, then.example), np.zeros((1, 1))
        change = Probe(now.of_example, one).change(**Probe(then.of_example, one).recorded())
        return change and f"the summary {change}"
    rows = problem.observed.reshape(-1, *design.shape)[:_COMPARED]
    inputs = rows if design.examples is None else np.concatenate([design.examples, rows])
    if design.summary is None and problem.summary is None:
        return None
    change = Probe(problem.summarise, inputs).change(**Probe(design.summarise, inputs).recorded())
    return change and f"the summary {change}"


def _petab_difference(design: DatasetDesign, problem: Any) -> str | None:
    """Whatever changes a simulation counts: the model, a condition, a fixed value or the noise."""
    if design.bundle is None or not hasattr(problem, "bundle"):
        return None
    from posterity.petab import unbundle

    now = problem.bundle()
    if (then := design.bundle["dynamics"]) != now["dynamics"]:
        return f"the dynamics were {then}, and are {now['dynamics']}"
    # With today's tolerances, so that the solver's error is the same on both sides.
    saved = {key: design.bundle.get(key) for key in ("snapshot", "parameters", "observed")}
    earlier = unbundle(now | saved)
    theta = problem.prior.sample(_COMPARED)
    old, new = (
        Probe(partial(each.simulate, workers=1), theta, 1e-3, problem.data_names)
        for each in (earlier, problem)
    )
    change = new.change(**old.recorded())
    return change and f"a simulation with the same parameters and seed {change}"


def _cases_difference(design: DatasetDesign, cases: Cases, problem: Problem) -> str | None:
    """A file of 0.1.0 has no record of its summary, but its test cases can be simulated again."""
    if not design.trusts_summary or cases is None or problem.simulator is None:
        return None
    log.info("Simulating some of the estimator's test cases again, to compare its summary.")
    theta, old = cases[0][:_MOST_CASES], cases[1][:, 0] if design.replicates else cases[1]
    end, parts = time.monotonic() + _SECONDS, []
    for start in range(0, len(theta), _CASES_AT_ONCE):
        raw = problem.simulate(theta[start : start + _CASES_AT_ONCE], seed=start, workers=1)
        parts += [_summary_or_nan(design, one, old[0]) for one in raw]
        if time.monotonic() > end:
            break
    if not parts:
        return None
    if odd := {len(each) for each in parts} - {old[0].size}:
        return f"the summary now has {min(odd):,} values where it had {old[0].size:,}"
    new = np.array(parts)
    old = old[: len(new)].reshape(new.shape)
    for column in np.flatnonzero(_unexchangeable(old, new))[:1]:
        ranges = [np.nanquantile(each[:, column], [0.1, 0.9]) for each in (old, new)]
        then, now = ("{:.4g} to {:.4g}".format(*ends) for ends in ranges)
        return (
            f"the summary or the simulator has changed: at the same parameters, value "
            f"{column + 1} was mostly {then}, and is {now}"
        )
    return None


def _summary_or_nan(design: DatasetDesign, simulation: Floats, like: Floats) -> Floats:
    if np.isnan(simulation).all():
        return np.full(like.size, np.nan)
    return design.summarise(simulation[None]).ravel()


def _unexchangeable(old: Floats, new: Floats) -> np.ndarray:
    """The columns whose paired values differ in location or in spread.

    If nothing has changed, the sign of each pair's difference is a fair coin, so Hoeffding's
    inequality bounds the chance of a false alarm whatever the distribution.
    """
    unequal = np.isfinite(old - new) & ~np.isclose(old, new, rtol=1e-4, atol=0)
    ranks = average_ranks(np.nan_to_num(np.vstack([old, new])))
    found = np.zeros(old.shape[1], bool)
    for scores in (ranks, np.abs(ranks - len(old) - 0.5)):
        steps = np.where(unequal, scores[: len(old)] - scores[len(old) :], 0)
        bound = 2 * np.log(4 * old.shape[1] / _FALSE_ALARMS) * (steps**2).sum(axis=0)
        found |= steps.sum(axis=0) ** 2 > bound
    return found


def unrecorded_prior_difference(
    design: DatasetDesign, prior: Prior, cases: Cases, counts: dict[str, int]
) -> str | None:
    """A file of 0.1.0 has no record of a joint prior, but its test cases were drawn from it."""
    if design.examples is not None or prior.marginals or cases is None:
        return None
    # Test cases from a user's file need not be from the prior.
    if not (counts.get("check_simulations") and len(theta := cases[0])):
        return None
    if outside := int(np.isneginf(prior.log_prob(theta)).sum()):
        return f"it rules out {outside:,} of the {len(theta):,} draws that it once gave"
    if counts.get("failed_check_simulations"):
        return None
    draws = prior.sample(_PRIOR_DRAWS)
    for name, then, now in zip(prior.names, theta.T, draws.T, strict=True):
        if scipy.stats.ks_2samp(then, now, method="asymp").pvalue < _FALSE_ALARMS / prior.dim:
            return (
                f"{name} had the mean {then.mean():.3g} and the sd {then.std():.3g}, and has "
                f"{now.mean():.3g} and {now.std():.3g}"
            )
    return None
