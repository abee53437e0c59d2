"""Posterior predictive checks of trials, given their covariates (Gelman, Meng and Stern 1996).

Whole sets are simulated at the posterior's draws, with the observed covariates, so the design is
never judged. A cell holds all trials, or those in one range of a covariate. In each, the trials
below each of a column's quantiles are counted, alone and where another column is low or high. The
largest standardised difference from the simulated counts is tested with Bonferroni's correction.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity.arrays import Floats, failed_rows
from posterity.checks.predictive import BAND_LEVELS, MISFIT_ADVICE
from posterity.results import Finding, Subject
from posterity.robust import column_quantiles


@dataclass(frozen=True)
class TrialFitSettings:
    sets: int = 60
    fewest_sets: int = 20
    levels: tuple[float, ...] = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)
    ranges: int = 5
    """Of a covariate that has more values than this."""
    most_columns: int = 12
    false_alarms: float = 0.002
    doubtful: float = 0.07
    gross: float = 0.4
    """The share of a cell's trials that is out of place. Below the first, a misfit is a note."""


TRIAL_FIT = TrialFitSettings()


def trial_fit_finding(
    sets: Floats, observed: Floats, names: Sequence[str], given: int, suspect: Subject
) -> Finding:
    """For sets shaped as `observed`, whose rows are trials that end in `given` covariates."""
    width, failed = observed.shape[1] - given, np.isnan(sets).all(axis=2)
    if (~failed).mean(axis=1).max(initial=0) < 0.5 or len(sets) < TRIAL_FIT.fewest_sets:
        message = "Too few simulations at the posterior's draws could be held against the data."
        advice = "Raise check_simulations, or look at where the simulator fails."
        status = "note" if suspect == "model" else "doubtful"
        return Finding("predictive", status, message, advice, basis="none")  # type: ignore[arg-type]
    every = np.concatenate([observed[None], sets])
    bands = column_quantiles(sets.reshape(-1, sets.shape[2]), BAND_LEVELS)
    cells, places = _cells(observed[:, width:], names[width:])
    tests = []
    for column in range(min(width, TRIAL_FIT.most_columns)):
        counted = ~np.isnan(observed[:, column]) | np.isnan(sets[..., column][~failed]).any()
        counted = counted & ~np.array([failed_rows(each) for each in every])
        gaps, z = _differences(_events(every[..., :width], column), counted, cells)
        tests += [(z[at].max(), gaps[at, z[at].argmax()], column, at) for at in range(len(cells))]
    events = len(tests) * 2 * (len(TRIAL_FIT.levels) + 1)
    limit = -special.stdtrit(len(sets) - 1, TRIAL_FIT.false_alarms / 2 / events)
    inside = (bands[0] <= observed) & (observed <= bands[-1])
    share = float(inside[:, :width][~np.isnan(observed[:, :width])].mean())
    values = {"bands": bands, "inside_95": share, "sets": len(sets)}
    if not (misfits := [each[1:] for each in tests if each[0] > limit]):
        message = "The trials are distributed as simulations from the posterior are"
        message += ", given their covariates." if given else "."
        return Finding("predictive", "passed", message, "", values, suspect)
    gap, column, cell = max(misfits)
    message = (
        f"The values of {names[column]}{places[cell]} are distributed unlike simulations from the "
        f"posterior: {gap:.0%} of those trials are out of place."
    )
    if gap > TRIAL_FIT.gross:
        return Finding("predictive", "failed", message, MISFIT_ADVICE[suspect], values, suspect)
    if gap > TRIAL_FIT.doubtful and suspect != "model":
        return Finding("predictive", "doubtful", message, MISFIT_ADVICE[suspect], values, suspect)
    return Finding("predictive", "note", message, "", values, suspect)


def _cells(covariates: Floats, names: Sequence[str]) -> tuple[Floats, list[str]]:
    """A row of ones and zeros for each cell, and its description."""
    cells, places = [np.ones(len(covariates), bool)], [""]
    for name, values in list(zip(names, covariates.T, strict=True))[: TRIAL_FIT.most_columns]:
        ends = np.unique(values)
        if len(ends) > TRIAL_FIT.ranges:
            shares = np.arange(1, TRIAL_FIT.ranges + 1) / TRIAL_FIT.ranges
            ends = np.unique(np.quantile(values, shares, method="inverted_cdf"))
        for index in range(len(ends) if len(ends) > 1 else 0):
            cells.append(np.searchsorted(ends, values) == index)
            low, high = values[cells[-1]].min(), ends[index]
            places.append(f", where {name} is {low:g}{f' to {high:g}' * bool(low < high)},")
    return np.array(cells, np.float32), places


def _events(every: Floats, column: int) -> np.ndarray:
    """(sets, trials, events), with the observation first."""
    values, other = every[..., column], every[..., column - 1]
    cuts = column_quantiles(values[1:].reshape(-1, 1), np.array(TRIAL_FIT.levels))[:, 0]
    events = np.dstack([values[..., None] <= np.unique(cuts), np.isnan(values)])
    if every.shape[2] == 1:
        return events
    known = other[1:][~np.isnan(other[1:])]
    middle = np.median(known) if len(known) else 0.0
    is_low = other <= middle if (known > middle).any() else other < middle
    # Where the observation lacks the other value, no set's trial counts.
    return np.dstack([events, events & (is_low & ~np.isnan(other[0]))[..., None]])


def _differences(events: np.ndarray, counted: np.ndarray, cells: Floats) -> tuple[Floats, Floats]:
    """(cells, events): how far the observed share is from the simulated, and that in sds."""
    sizes = np.maximum(counted @ cells.T, 1)[..., None]
    shares = cells @ (events & counted[..., None]).astype(np.float32) / sizes
    # The arcsine gives rare events the variance 1/4n too, which bounds the estimate from below.
    angles = np.arcsin(np.sqrt((shares * sizes + 3 / 8) / (sizes + 3 / 4)))
    variance = np.maximum(angles[1:].var(axis=0, ddof=1), 1 / (4 * sizes[0] + 2))
    z = np.abs(angles[0] - angles[1:].mean(axis=0)) / np.sqrt(variance)
    return np.abs(shares[0] - shares[1:].mean(axis=0)), z
