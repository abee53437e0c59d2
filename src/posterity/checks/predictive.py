"""Posterior-predictive checks: do the posterior's draws reproduce the data?

Each draw is simulated several times. Under a right posterior and model, the observation is one
more such repeat (Gelman, Meng and Stern 1996). Comparing within a draw catches a posterior that is
too wide, which bands pooled over draws cannot do: they only get wider.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from posterity.arrays import Floats, failed_rows
from posterity.checks.evidence import FALSE_ALARMS, listed
from posterity.checks.features import column_quantiles, gaps_allowed
from posterity.results import Finding
from posterity.simulation import Problem

REPEATS = 4
FEWEST_DRAWS = 12
BAND_LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
_MOST_GROUPS = 200
_RARE = 0.0025
_MISFIT, _GROSS, _GROSS_PART = 1.5, 3.0, 10.0
_CDF_GAP = 0.1
_MISFIT_ADVICE = (
    "Use a sequential method or more simulations; if that does not help, revise the model."
)


def value_names(problem: Problem) -> tuple[str, ...]:
    """What each value of a flat, summarised simulation belongs to."""
    size = int(np.prod(problem.x_shape))
    if problem.summary is None and problem.layout is not None:
        return problem.layout.observables
    if problem.summary is None and problem.data_names is not None:
        return problem.data_names
    kind = "value" if problem.summary is None else "summary"
    return tuple(f"{kind} {index + 1}" for index in range(size))


def predictive_findings(x: Floats, problem: Problem, exact: bool) -> list[Finding]:
    """Judge simulations `x`, which come `REPEATS` in a row for each posterior draw.

    An `exact` posterior is right whatever the model's fit, so only a gross conflict fails it. For
    any other, a misfit may as well be the posterior's fault, and makes it doubtful.
    """
    x = np.where(np.isfinite(x), x, np.nan).reshape(len(x), -1)
    repeats = x.reshape(-1, REPEATS, x.shape[1])
    repeats = repeats[(~failed_rows(x)).reshape(-1, REPEATS).sum(axis=1) >= 2]
    if len(repeats) < FEWEST_DRAWS:
        message = "Nearly all simulations at the posterior's draws failed."
        return [Finding("predictive", "doubtful", message, "Look at where the simulator fails.")]
    observed = problem.x_observed.reshape(-1, x.shape[1])
    bands = column_quantiles(x, BAND_LEVELS)
    with gaps_allowed():
        inside = ((bands[0] <= observed) & (observed <= bands[-1]))[~np.isnan(observed)].mean()
        # Spread over all the replicates, which may be sorted.
        paired = observed[(2 * np.arange(len(repeats)) + 1) * len(observed) // (2 * len(repeats))]
        fit = _Fit(*_logged_where_skewed(repeats, paired, bands), value_names(problem))
    values: dict[str, Any] = {
        "p_value": fit.p_value,
        "misfitting_draws": fit.misfitting,
        "residual_ratio": fit.ratios[-1],
        "inside_95": float(inside),
        "bands": bands,
        "observables": fit.names,
        "p_values": fit.p_values[:-1],
        "residual_ratios": fit.ratios[:-1],
    }
    finding = _impossible(x, observed, problem, values) or _judged(fit, exact, values)
    if finding.status == "failed":
        return [finding]
    if problem.replicates:
        return [finding, *_other_spread(x, observed, problem, exact)]
    return [finding, *_runs_in_time(problem, fit)]


def _logged_where_skewed(repeats: Floats, observed: Floats, bands: Floats) -> tuple[Floats, Floats]:
    """Positive values that span decades are compared as logs, or none could ever be too small."""
    least = np.nanmin(repeats, axis=(0, 1))
    logged = (least > 0) & (bands[-1] > 5 * bands[0]) & (least % 1 > 0)
    logged &= bands[-1] - bands[2] > 1.5 * (bands[2] - bands[0])
    observed = np.where(logged & (observed <= 0), least / 10, observed)
    return np.where(logged, np.log(repeats), repeats), np.where(logged, np.log(observed), observed)


class _Fit:
    """Squared residuals of the observation and of the repeats, by observable and in all (last)."""

    def __init__(self, repeats: Floats, observed: Floats, labels: Sequence[str]) -> None:
        members = np.concatenate([observed[:, None], repeats], axis=1)
        members = np.where(np.isnan(observed)[:, None], np.nan, members)
        count = (~np.isnan(members)).sum(axis=1, keepdims=True)
        others = (np.nansum(members, axis=1, keepdims=True) - members) / (count - 1)
        variances = np.nanvar(members[:, 1:], axis=1, ddof=1)
        noise = _noise(variances, np.nanmean(repeats, axis=(0, 1)))
        self.residuals = (members - others) / noise * np.sqrt(1 - 1 / count)
        self.names, group = _groups(labels)
        self.means, sizes = _group_means(np.square(self.residuals), group)
        self.sizes = sizes[:, 0].max(axis=0)
        typical, _ = _group_means(variances / noise**2, group)
        self.ratios = np.nan_to_num(np.sqrt(_median_ratio(self.means[:, 0], typical)), nan=1.0)
        self.p_values = _share_as_large(self.means)
        worst = np.fmax.reduce(self._normal(self.means), axis=2)
        self.p_value = float(_share_as_large(worst))
        self.misfitting = _share_misfitting(members / noise, group)
        is_never_matched = not (worst[:, 1:] >= worst[:, :1]).any()
        self.is_rare = self.p_value <= _RARE or is_never_matched or self.misfitting > 0.5

    def _normal(self, means: Floats) -> Floats:
        """Mean squares as normal scores (Wilson and Hilferty), to compare groups of any size."""
        variance = 2 / (9 * self.sizes)
        return (np.cbrt(means) - 1 + variance) / np.sqrt(variance)

    def misfits(self) -> NDArray[np.bool_]:
        """The groups whose residuals are both large, and beyond chance if the noise is normal."""
        critical = -special.ndtri(FALSE_ALARMS["predictive"] / len(self.sizes))
        with gaps_allowed():
            return (self.ratios > _MISFIT) & (self._normal(self.ratios**2) > critical)


def _share_misfitting(members: Floats, group: NDArray[np.intp]) -> float:
    """The share of draws that fit the observation worse than 199 in 200 fit their own repeats.

    A posterior that is far too wide still has a few good draws, which keep the p-value up.
    """

    def surprise(one: Floats, others: Floats) -> Floats:
        count = (~np.isnan(others)).sum(axis=1)
        variances = np.where(np.isnan(one), np.nan, np.nanvar(others, axis=1, ddof=1))
        squares = np.square(one - np.nanmean(others, axis=1)) / (1 + 1 / count) + 0 * variances
        (means, sizes), (noise, _) = _group_means(squares, group), _group_means(variances, group)
        ratios = means / np.where(noise > 0, noise, 1)
        return -np.fmin.reduce(special.fdtrc(sizes, sizes * (others.shape[1] - 1), ratios), axis=1)

    repeats = members[:, 1:]
    null = [surprise(repeats[:, i], np.delete(repeats, i, axis=1)) for i in range(REPEATS)]
    limit = column_quantiles(np.reshape(null, (-1, 1)), np.array([0.995]))
    return float(np.mean(surprise(members[:, 0], repeats) > limit))


def _noise(variances: Floats, level: Floats) -> Floats:
    """Each value's typical standard deviation at a draw; NaN where the simulator adds none."""
    middle, high = column_quantiles(variances, np.array([0.5, 0.9]))
    # The mean, trimmed where a few wild draws would hide all others.
    ceiling = np.where(middle > 0, 3 * high, np.inf)
    noise = np.sqrt(np.nanmean(np.minimum(variances, ceiling), axis=0))
    return np.where(noise > 1e-12 * np.abs(level), noise, np.nan)


def _median_ratio(observed: Floats, typical: Floats) -> Floats:
    """The observation's median mean square, over what is usual for the repeats."""
    half = np.array([0.5])
    return column_quantiles(observed, half)[0] / np.maximum(column_quantiles(typical, half)[0], 1)


def _share_as_large(statistic: Floats) -> Floats:
    """The p-value of member 0 against the others, pooled over the draws."""
    repeats, observed = statistic[:, 1:], statistic[:, :1]
    compared = (~np.isnan(repeats + observed)).sum(axis=(0, 1))
    return (1 + (repeats >= observed).sum(axis=(0, 1))) / (1 + compared)


def _groups(labels: Sequence[str]) -> tuple[tuple[str, ...], NDArray[np.intp]]:
    names = tuple(dict.fromkeys(labels))
    index = {name: position for position, name in enumerate(names)}
    group = np.array([index[label] for label in labels])
    if len(names) <= _MOST_GROUPS:
        return names, group
    run = -(-len(names) // _MOST_GROUPS)
    spans = [names[start : start + run] for start in range(0, len(names), run)]
    return tuple(f"{span[0]} to {span[-1]}" for span in spans), group // run


def _by_group(values: Floats, group: NDArray[np.intp]) -> Floats:
    order = np.argsort(group, kind="stable")
    starts = np.flatnonzero(np.diff(group[order], prepend=-1))
    sums = np.add.reduceat(values[..., order], starts, axis=-1)
    return np.concatenate([sums, sums.sum(axis=-1, keepdims=True)], axis=-1)


def _group_means(squares: Floats, group: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """The means of the known values, and their numbers."""
    known = ~np.isnan(squares)
    sizes = _by_group(known * 1.0, group)
    return _by_group(np.where(known, np.minimum(squares, 1e24), 0), group) / sizes, sizes


def _impossible(
    x: Floats, observed: Floats, problem: Problem, values: dict[str, Any]
) -> Finding | None:
    """A failure, if the observation is remote from every simulation in some value."""
    least, low, high, most = column_quantiles(x, np.array([0, 0.25, 0.75, 1]))
    is_count = (least % 1 == 0) & (most % 1 == 0) & (observed % 1 == 0)
    margin = 3 * np.maximum(most - least, np.where(is_count, 1, 1e-5 * np.abs(most)))
    # The heavier the tails, the further beyond the simulations an honest value can lie.
    margin = margin * np.maximum((most - least) / np.where(high > low, 4 * (high - low), np.inf), 1)
    remote = ((observed < least - margin) | (observed > most + margin)).mean(axis=0) > 0.5
    if not remote.any():
        return None
    names = dict.fromkeys(np.array(value_names(problem))[remote].tolist())
    return _conflict(f"no simulation comes near it in {listed(list(names))}", values)


def _conflict(how: str, values: dict[str, Any]) -> Finding:
    message = f"At the posterior's draws, the simulator cannot produce the observation: {how}."
    advice = "Check the data's units and order, the model and the prior's bounds."
    return Finding("predictive", "failed", message, advice, values)


def _judged(fit: _Fit, exact: bool, values: dict[str, Any]) -> Finding:
    misfits = fit.misfits() & fit.is_rare
    if not misfits.any():
        message = (
            "The data are consistent with simulations from the posterior: "
            f"{values['inside_95']:.0%} of the values lie in their 95% bands."
        )
        return Finding("predictive", "passed", message, values=values)
    worst = [i for i in np.argsort(-fit.ratios[:-1]) if misfits[i]]
    ratio = fit.ratios[worst[0] if worst else -1]
    where = f" in {listed([fit.names[i] for i in worst], most=4)}" if worst else ""
    how = f"the residuals{where} are up to {ratio:.1f} times as large as the noise"
    if (misfits[-1] and fit.ratios[-1] > _GROSS) or ratio > _GROSS_PART:
        if exact:
            return _conflict(how, values)
        advice = (
            "Either the posterior is far off, and needs a sequential method or more simulations, "
            "or the model cannot produce these data."
        )
        message = f"Simulations from the posterior are far from the data: {how}."
        return Finding("predictive", "failed", message, advice, values)
    if exact:
        message = f"The model fits imperfectly: {how}. The posterior may overstate its certainty."
        return Finding("predictive", "note", message, values=values)
    message = f"Simulations from the posterior fit the data poorly: {how}."
    return Finding("predictive", "doubtful", message, _MISFIT_ADVICE, values)


def _runs_in_time(problem: Problem, fit: _Fit) -> list[Finding]:
    """A note on the observables whose residuals are correlated from one time to the next."""
    layout = problem.layout
    if layout is None or problem.summary is not None:
        return []
    _, group = _groups(layout.observables)
    series = group * len(group) + np.unique(layout.conditions, return_inverse=True)[1]
    order = np.lexsort((np.array(layout.times), series))
    residuals = np.clip(np.nan_to_num(fit.residuals[..., order]), -1e12, 1e12)
    follows = np.append(np.diff(series[order]) == 0, False)
    products = _by_group(residuals * np.roll(residuals, -1, axis=-1) * follows, group[order])
    with gaps_allowed():
        p_values = _share_as_large(products / _by_group(residuals**2, group[order]))[:-1]
    names = [name for name, p in zip(fit.names, p_values, strict=True) if p < 0.01]
    message = (
        f"The data of {listed(names)} stay on one side of the model for long runs, so the model "
        "may lack something."
    )
    return [Finding("predictive-pattern", "note", message)] if names else []


def _other_spread(x: Floats, observed: Floats, problem: Problem, exact: bool) -> list[Finding]:
    """Whether the replicates' deciles differ from the simulated ones.

    One replicate at a time cannot show a misfit that is plain in all of them together.
    """
    deciles = column_quantiles(x, np.linspace(0.1, 0.9, 9))[:, None]
    known = (~np.isnan(observed)).sum(axis=0), (~np.isnan(x)).sum(axis=0)
    with gaps_allowed():
        gaps = (observed <= deciles).sum(axis=1) / known[0] - (x <= deciles).sum(axis=1) / known[1]
        chance = np.sqrt(np.log(200 * x.shape[1]) / 2 * (1 / known[0] + 2 / known[1]))
        excess = np.nan_to_num(np.abs(gaps).max(axis=0) - chance)
    names = list(dict.fromkeys(np.array(value_names(problem))[excess > 0].tolist()))
    message = f"The replicates of {listed(names)} are distributed unlike the simulated ones"
    if excess.max() > _CDF_GAP and not exact:
        return [Finding("predictive-pattern", "doubtful", f"{message}.", _MISFIT_ADVICE)]
    message += ", so the model may lack something."
    return [Finding("predictive-pattern", "note", message)] if names else []
