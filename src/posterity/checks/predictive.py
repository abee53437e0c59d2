"""Posterior predictive checks: do simulations at the posterior's draws reproduce the data?

The tests are the χ² test of `discrepancies.py`, the max-T test of `outliers.py`, and three more:
whether a value is far outside the simulations' range, whether residuals are autocorrelated in time,
and for replicates a Kolmogorov–Smirnov test of each column.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.arrays import Floats, failed_rows, quiet_nan
from posterity.checks.censoring import Jitter, is_censored
from posterity.checks.discrepancies import Discrepancies, logged_where_skewed
from posterity.checks.features import as_rows
from posterity.checks.outliers import Outlier, find_outliers
from posterity.checks.sbc import SBC
from posterity.results import Finding, Status, Subject
from posterity.robust import column_quantiles
from posterity.simulation import ProblemSpec
from posterity.text import listed


@dataclass(frozen=True)
class PredictiveSettings:
    repeats: int = 4
    """Simulations at each draw. Each is held against the mean and variance of the other three."""
    fewest_draws: int = 12
    """Their 48 repeats give a p-value down to 2%."""
    gross: float = 3.0
    """Residuals of this many times the noise, over all the data, fail even an exact posterior."""
    gross_observable: float = 10.0
    """The same within one observable. Higher, since real models often miss one of many."""
    range_margin: float = 3.0
    """A value this many ranges beyond all the simulations is one that they cannot produce."""
    autocorrelation_alpha: float = 0.01
    """Higher than the other checks', since it gives only a note."""
    replicates_alpha: float = 0.01
    """Likewise. To be doubtful, the gap between the CDFs must also exceed SBC's tolerance."""
    most_outlying: float = 0.25
    """If a larger share lies far off, the fault is not that of single values."""
    kept_datasets: int = 100
    kept_values: int = 2**19
    """The most to keep for ArviZ, so that a Python simulator need not run again."""


PREDICTIVE = PredictiveSettings()
BAND_LEVELS = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
"""The quantiles of the 95% and 50% predictive bands, and the median."""
MISFIT_ADVICE: dict[Subject, str] = {
    "model": "Check the data's units and order, the model and the prior's bounds.",
    "either": (
        "Either the posterior is off, and needs a sequential method or more simulations, or the "
        "model cannot produce these data: check their units and order, and the prior's bounds."
    ),
    "computation": "Until the computation passes, this says nothing of the model.",
}


def predictive_findings(
    x: Floats,
    problem: ProblemSpec,
    exact: bool,
    suspect: Subject | None = None,
    more: Callable[[int], Floats] | None = None,
) -> list[Finding]:
    """Judge simulations `x`, which come `PREDICTIVE.repeats` in a row for each posterior draw.

    `suspect` is what a misfit would show to be wrong: by default the model if the posterior is
    `exact`, and otherwise either. A sound, exact posterior is right whatever the model's fit, so
    only a gross conflict fails it. `more` simulates at the same draws again.
    """
    suspect = suspect or ("model" if exact else "either")
    exact = exact and suspect == "model"
    x = as_rows(x)
    usable = (~failed_rows(x)).reshape(-1, PREDICTIVE.repeats).sum(axis=1) >= 2
    if usable.sum() < PREDICTIVE.fewest_draws:
        message = "Nearly all simulations at the posterior's draws failed."
        return [Finding("predictive", "doubtful", message, "Look at where the simulator fails.")]
    observed = problem.x_observed.reshape(-1, x.shape[1])
    bands = column_quantiles(x, BAND_LEVELS)
    inside = ((bands[0] <= observed) & (observed <= bands[-1]))[~np.isnan(observed)].mean()
    jitter, rng = Jitter.of(problem.censoring, x), np.random.default_rng(0)
    x, observed = jitter(x, rng), jitter(observed, rng)
    repeats = x.reshape(-1, PREDICTIVE.repeats, x.shape[1])[usable]
    with quiet_nan():
        # Each draw is paired with one replicate, evenly over them all, as they may be sorted.
        paired = observed[(2 * np.arange(len(repeats)) + 1) * len(observed) // (2 * len(repeats))]
        spread = bands if problem.censoring is None else column_quantiles(x, BAND_LEVELS)
        fit = Discrepancies(*logged_where_skewed(repeats, paired, spread), problem.value_names)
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
    if problem.summary is None and not problem.replicates and not problem.compiled:
        count = min(PREDICTIVE.kept_datasets, PREDICTIVE.kept_values // x.shape[1])
        values["datasets"] = repeats[:count, 0].reshape(-1, *problem.x_shape).copy()
    kinds = problem.value_names if problem.layout is not None else [""] * x.shape[1]
    if more is None or suspect == "computation":
        outliers = find_outliers(x, observed, kinds)
    else:
        outliers = find_outliers(x, observed, kinds, lambda n: jitter(as_rows(more(n)), rng))
    status, how = _out_of_range(x, observed, problem) or _misfit(fit)
    finding = _fit_finding(status, how, exact, suspect, values, bool(outliers))
    known = np.count_nonzero(~np.isnan(observed))
    if status != "passed" and len(outliers) > PREDICTIVE.most_outlying * known:
        outliers = []
    findings = [finding, *_outlier_notes(outliers, problem, suspect)]
    if status == "failed":
        return findings
    if problem.replicates:
        return findings + _replicate_distributions(x, observed, problem, exact, suspect)
    return findings + _autocorrelation(problem, fit, suspect)


@np.errstate(over="ignore")
def _out_of_range(x: Floats, observed: Floats, problem: ProblemSpec) -> tuple[Status, str] | None:
    """A failure, if the observation is remote from every simulation in some value."""
    least, low, high, most = column_quantiles(x, np.array([0, 0.25, 0.75, 1]))
    is_count = (least % 1 == 0) & (most % 1 == 0) & (observed % 1 == 0)
    ranges = np.maximum(most - least, np.where(is_count, 1, 1e-5 * np.abs(most)))
    # The heavier the tails, the further beyond the simulations an honest value can lie.
    heaviness = (most - least) / np.where(high > low, 4 * (high - low), np.inf)
    margin = PREDICTIVE.range_margin * ranges * np.maximum(heaviness, 1)
    remote = ((observed < least - margin) | (observed > most + margin)).mean(axis=0) > 0.5
    if not remote.any():
        return None
    names = dict.fromkeys(np.array(problem.value_names)[remote].tolist())
    return "failed", f"no simulation comes near the data in {listed(list(names))}"


def _misfit(fit: Discrepancies) -> tuple[Status, str]:
    misfits = fit.misfits() & fit.is_rare
    if not misfits.any():
        return "passed", ""
    worst = [i for i in np.argsort(-fit.ratios[:-1]) if misfits[i]]
    ratio = fit.ratios[worst[0] if worst else -1]
    where = f" in {listed([fit.names[i] for i in worst], most=4)}" if worst else ""
    how = f"the residuals{where} are up to {ratio:.1f} times as large as the noise"
    is_gross = misfits[-1] and fit.ratios[-1] > PREDICTIVE.gross
    is_gross = is_gross or ratio > PREDICTIVE.gross_observable
    return "failed" if is_gross else "doubtful", how


def _fit_finding(
    status: Status, how: str, exact: bool, suspect: Subject, values: dict[str, Any], outliers: bool
) -> Finding:
    if status == "passed":
        lead = "The data are consistent with simulations from the posterior"
        if outliers:
            lead = "Simulations from the posterior match most of the data, but not all"
        elif suspect == "computation":
            lead = "Simulations from these draws show no misfit"
        message = f"{lead}: {values['inside_95']:.0%} of the values lie in their 95% bands."
        return Finding("predictive", status, message, "", values, suspect)
    if exact and status == "doubtful":
        message = f"The model fits imperfectly: {how}. The posterior may overstate its certainty."
        return Finding("predictive", "note", message, "", values, suspect)
    lead = "Simulations from the posterior fit the data poorly"
    if status == "failed" and suspect == "model":
        lead = "At the posterior's draws, the simulator cannot produce the observation"
    elif status == "failed":
        lead = "Simulations from the posterior are far from the data"
    return Finding("predictive", status, f"{lead}: {how}.", MISFIT_ADVICE[suspect], values, suspect)


def _outlier_notes(
    outliers: Sequence[Outlier], problem: ProblemSpec, suspect: Subject
) -> list[Finding]:
    if not outliers:
        return []
    names = (problem.summary is None and problem.data_names) or problem.value_names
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
    return [Finding("outliers", "note", message, advice, values, _of_note(suspect))]


def _of_note(suspect: Subject) -> Subject:
    """A note on the fit is about the model, so a verdict drops it if the computation failed."""
    return "model" if suspect == "model" else "either"


def _autocorrelation(problem: ProblemSpec, fit: Discrepancies, suspect: Subject) -> list[Finding]:
    """A note on the observables whose residuals are correlated from one time to the next."""
    layout = problem.layout
    if layout is None or problem.summary is not None:
        return []
    conditions = np.unique(layout.conditions, return_inverse=True)[1]
    p_values = fit.autocorrelation_p_values(conditions, np.array(layout.times))
    names = [fit.names[i] for i in np.flatnonzero(p_values < PREDICTIVE.autocorrelation_alpha)]
    message = f"The data of {listed(names)} stay on one side of the model for long runs"
    return [_pattern_note(message, suspect)] if names else []


def _pattern_note(message: str, suspect: Subject) -> Finding:
    message += ", so the model may lack something."
    return Finding("predictive-pattern", "note", message, subject=_of_note(suspect))


def _replicate_distributions(
    x: Floats, observed: Floats, problem: ProblemSpec, exact: bool, suspect: Subject
) -> list[Finding]:
    """Whether the replicates' deciles differ from the simulated ones.

    One replicate at a time cannot show a misfit that is plain in all of them together.
    """
    deciles = column_quantiles(x, np.linspace(0.1, 0.9, 9))[:, None]
    known = (~np.isnan(observed)).sum(axis=0), (~np.isnan(x)).sum(axis=0)
    with quiet_nan():
        gaps = (observed <= deciles).sum(axis=1) / known[0] - (x <= deciles).sum(axis=1) / known[1]
        # The asymptotic critical value. Simulations count half, as repeats share their draw.
        alpha = PREDICTIVE.replicates_alpha / x.shape[1]
        chance = np.sqrt(np.log(2 / alpha) / 2 * (1 / known[0] + 2 / known[1]))
        excess = np.nan_to_num(np.abs(gaps).max(axis=0) - chance)
    names = list(dict.fromkeys(np.array(problem.value_names)[excess > 0].tolist()))
    message = f"The replicates of {listed(names)} are distributed unlike the simulated ones"
    if excess.max() > SBC.cdf_gap and not exact:
        advice = MISFIT_ADVICE[suspect]
        return [Finding("predictive-pattern", "doubtful", f"{message}.", advice, subject=suspect)]
    return [_pattern_note(message, suspect)] if names else []
