"""Posterior-predictive checks: do the posterior's draws reproduce the data?

Each draw is simulated several times. Under a right posterior and model, the observation is one
more such repeat (Gelman, Meng and Stern 1996). Comparing within a draw catches a posterior that is
too wide, which bands pooled over draws cannot do: they only get wider.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from posterity.arrays import Floats, failed_rows
from posterity.checks.censoring import Jitter, is_censored
from posterity.checks.evidence import FALSE_ALARMS, listed
from posterity.checks.features import column_quantiles, gaps_allowed
from posterity.checks.outliers import Outlier, find_outliers
from posterity.results import Finding, Status, Subject
from posterity.simulation import Problem

REPEATS = 4
FEWEST_DRAWS = 12
BAND_LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
_MOST_GROUPS = 200
_RARE = 0.0025
_MISFIT, _GROSS, _GROSS_PART = 1.5, 3.0, 10.0
_CDF_GAP = 0.1
_MOST_OUTLYING = 0.25
_ADVICE: dict[Subject, str] = {
    "model": "Check the data's units and order, the model and the prior's bounds.",
    "either": (
        "Either the posterior is off, and needs a sequential method or more simulations, or the "
        "model cannot produce these data: check their units and order, and the prior's bounds."
    ),
    "computation": "Until the computation passes, this says nothing of the model.",
}


def value_names(problem: Problem) -> tuple[str, ...]:
    """What each value of a flat, summarised simulation belongs to."""
    size = int(np.prod(problem.x_shape))
    if problem.summary is None and problem.layout is not None:
        return problem.layout.observables
    if problem.summary is None and problem.data_names is not None:
        return problem.data_names
    kind = "value" if problem.summary is None else "summary"
    return tuple(f"{kind} {index + 1}" for index in range(size))


def predictive_findings(
    x: Floats,
    problem: Problem,
    exact: bool,
    blame: Subject | None = None,
    more: Callable[[int], Floats] | None = None,
) -> list[Finding]:
    """Judge simulations `x`, which come `REPEATS` in a row for each posterior draw.

    A misfit is put down to `blame`: by default the model if the posterior is `exact`, and otherwise
    either. A sound, exact posterior is right whatever the model's fit, so only a gross conflict
    fails it. `more` simulates at the same draws again.
    """
    blame = blame or ("model" if exact else "either")
    exact = exact and blame == "model"
    x = _flat(x)
    usable = (~failed_rows(x)).reshape(-1, REPEATS).sum(axis=1) >= 2
    if usable.sum() < FEWEST_DRAWS:
        message = "Nearly all simulations at the posterior's draws failed."
        return [Finding("predictive", "doubtful", message, "Look at where the simulator fails.")]
    observed = problem.x_observed.reshape(-1, x.shape[1])
    bands = column_quantiles(x, BAND_LEVELS)
    inside = ((bands[0] <= observed) & (observed <= bands[-1]))[~np.isnan(observed)].mean()
    jitter, rng = Jitter.of(problem.censoring, x), np.random.default_rng(0)
    x, observed = jitter(x, rng), jitter(observed, rng)
    repeats = x.reshape(-1, REPEATS, x.shape[1])[usable]
    with gaps_allowed():
        # Spread over all the replicates, which may be sorted.
        paired = observed[(2 * np.arange(len(repeats)) + 1) * len(observed) // (2 * len(repeats))]
        spread = bands if problem.censoring is None else column_quantiles(x, BAND_LEVELS)
        fit = _Fit(*_logged_where_skewed(repeats, paired, spread), value_names(problem))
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
    kinds = value_names(problem) if problem.layout is not None else [""] * x.shape[1]
    ask = None if more is None or blame == "computation" else lambda n: jitter(_flat(more(n)), rng)
    outliers = find_outliers(x, observed, kinds, ask)
    status, how = _impossible(x, observed, problem) or _misfit(fit)
    finding = _fit_finding(status, how, exact, blame, values, bool(outliers))
    # Where a large share lies far off, the fault is not that of single values.
    if status != "passed" and len(outliers) > _MOST_OUTLYING * np.sum(~np.isnan(observed)):
        outliers = []
    findings = [finding, *_outlier_notes(outliers, problem, blame)]
    if status == "failed":
        return findings
    if problem.replicates:
        return findings + _other_spread(x, observed, problem, exact, blame)
    return findings + _runs_in_time(problem, fit, blame)


def _flat(x: Floats) -> Floats:
    return np.where(np.isfinite(x), x, np.nan).reshape(len(x), int(np.prod(x.shape[1:])))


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


def _impossible(x: Floats, observed: Floats, problem: Problem) -> tuple[Status, str] | None:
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
    return "failed", f"no simulation comes near the data in {listed(list(names))}"


def _misfit(fit: _Fit) -> tuple[Status, str]:
    misfits = fit.misfits() & fit.is_rare
    if not misfits.any():
        return "passed", ""
    worst = [i for i in np.argsort(-fit.ratios[:-1]) if misfits[i]]
    ratio = fit.ratios[worst[0] if worst else -1]
    where = f" in {listed([fit.names[i] for i in worst], most=4)}" if worst else ""
    how = f"the residuals{where} are up to {ratio:.1f} times as large as the noise"
    is_gross = (misfits[-1] and fit.ratios[-1] > _GROSS) or ratio > _GROSS_PART
    return "failed" if is_gross else "doubtful", how


def _fit_finding(
    status: Status, how: str, exact: bool, blame: Subject, values: dict[str, Any], outliers: bool
) -> Finding:
    if status == "passed":
        lead = "The data are consistent with simulations from the posterior"
        if outliers:
            lead = "Simulations from the posterior match most of the data, but not all"
        elif blame == "computation":
            lead = "Simulations from these draws show no misfit"
        message = f"{lead}: {values['inside_95']:.0%} of the values lie in their 95% bands."
        return Finding("predictive", status, message, "", values, blame)
    if exact and status == "doubtful":
        message = f"The model fits imperfectly: {how}. The posterior may overstate its certainty."
        return Finding("predictive", "note", message, "", values, blame)
    lead = "Simulations from the posterior fit the data poorly"
    if status == "failed" and blame == "model":
        lead = "At the posterior's draws, the simulator cannot produce the observation"
    elif status == "failed":
        lead = "Simulations from the posterior are far from the data"
    return Finding("predictive", status, f"{lead}: {how}.", _ADVICE[blame], values, blame)


def _outlier_notes(outliers: Sequence[Outlier], problem: Problem, blame: Subject) -> list[Finding]:
    if not outliers:
        return []
    names = (problem.summary is None and problem.data_names) or value_names(problem)
    censored = is_censored(problem.x_observed.reshape(-1, len(names)), problem.censoring)
    places, texts = [], []
    for each in outliers:
        places.append(names[each.column] + (f" of row {each.row + 1}" * problem.replicates))
        size = "censored" if censored[each.row, each.column] else f"{abs(each.z):.1f} sds"
        texts.append(f"{places[-1]} ({size}, {'above' if each.z > 0 else 'below'})")
    lead = "1 value is an outlier" if len(texts) == 1 else f"{len(texts):,} values are outliers"
    message = f"{lead}, far from the posterior's simulations: {listed(texts, '; ')}."
    advice = "Outliers pull on the posterior: look for an error, or give the noise heavier tails."
    values = {"count": len(places), "names": tuple(places)}
    return [Finding("outliers", "note", message, advice, values, _of_note(blame))]


def _of_note(blame: Subject) -> Subject:
    """A note on the fit is about the model, so a verdict drops it if the computation failed."""
    return "model" if blame == "model" else "either"


def _runs_in_time(problem: Problem, fit: _Fit, blame: Subject) -> list[Finding]:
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
    return (
        [Finding("predictive-pattern", "note", message, subject=_of_note(blame))] if names else []
    )


def _other_spread(
    x: Floats, observed: Floats, problem: Problem, exact: bool, blame: Subject
) -> list[Finding]:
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
        return [Finding("predictive-pattern", "doubtful", f"{message}.", _ADVICE[blame], {}, blame)]
    message += ", so the model may lack something."
    return (
        [Finding("predictive-pattern", "note", message, subject=_of_note(blame))] if names else []
    )
