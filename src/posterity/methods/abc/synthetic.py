"""The synthetic likelihood: a normal fitted to simulated summaries, and its own check."""

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.results import Finding

_SKEWED, _FAR_FROM_NORMAL = 0.06, 0.2
"""Kolmogorov–Smirnov distances from the normal, beyond what chance explains."""
_FEWEST_RESIDUALS = 200
_OTHER_METHOD = "Use summaries that are closer to normal, such as averages, or try 'abc-smc'."


def fewest_simulations(summaries: int, unbiased: bool, shrinkage: float) -> int:
    """How many successful simulations an estimate needs."""
    return 3 if shrinkage else summaries + (4 if unbiased else 2)


@np.errstate(divide="ignore", invalid="ignore")
def synthetic_log_likelihood(s: Floats, *, unbiased: bool, shrinkage: float = 0.0) -> Floats:
    """The log density of zero, estimated from each of m sets of summaries shaped (m, n, k).

    Rows with a NaN are left out. `unbiased` gives Ghurye and Olkin's estimator of the density.
    `shrinkage` pulls the correlations towards zero (Warton 2008).
    """
    k = s.shape[2]
    n, mean, centred = _centred(s)
    scatter = centred.mT @ centred
    sd = np.sqrt(np.maximum(np.diagonal(scatter, axis1=1, axis2=2), 1e-300))
    correlation = scatter / (sd[:, :, None] * sd[:, None, :])
    spectrum, axes = np.linalg.eigh((1 - shrinkage) * correlation + shrinkage * np.eye(k))
    log_scatter = np.log(spectrum).sum(axis=1) + 2 * np.log(sd).sum(axis=1)
    with np.errstate(over="ignore"):
        squared = np.sum(np.einsum("mij,mi->mj", axes, mean / sd) ** 2 / spectrum, axis=1)
    if unbiased:
        value = special.gammaln((n - 1) / 2) - special.gammaln((n - k - 1) / 2)
        value += (n - k - 3) / 2 * np.log1p(-squared / (1 - 1 / n))
        value -= k / 2 * np.log(np.pi * (1 - 1 / n))
    else:
        value = k / 2 * np.log((n - 1) / (2 * np.pi)) - (n - 1) * squared / 2
    value -= log_scatter / 2
    valid = (n >= fewest_simulations(k, unbiased, shrinkage)) & np.isfinite(value)
    return np.where(valid, value, -np.inf)


def complete_rows(s: Floats) -> np.ndarray:
    return np.asarray(~np.isnan(s).any(axis=-1))


def _centred(s: Floats) -> tuple[Floats, Floats, Floats]:
    """Each set's count, mean and residuals, with zeros for the rows that are left out."""
    complete = complete_rows(s)[..., None]
    n = complete.sum(axis=1)
    mean = np.where(complete, s, 0).sum(axis=1) / np.maximum(n, 1)
    return n[:, 0].astype(float), mean, np.where(complete, s - mean[:, None], 0)


def normality(s: Floats) -> Finding:
    """Whether sets of summaries, each simulated at one posterior draw, look normal."""
    k = s.shape[2]
    sets = [rows[complete_rows(rows)] for rows in s]
    sets = [rows for rows in sets if len(rows) >= 10]
    if not k:
        return Finding("normality", "doubtful", "No summary varies.", _OTHER_METHOD)
    if sets and min(np.abs(rows.mean(0) / rows.std(0)).max() for rows in sets) > 10:
        message = "The observation lies far from all that the posterior's draws simulate."
        advice = "Check that the simulator and the prior can produce these data."
        return Finding("normality", "failed", message, advice)
    if sum(map(len, sets)) < _FEWEST_RESIDUALS:
        message = "Too few simulations were left to tell whether the summaries are normal."
        return Finding("normality", "doubtful", message, "Raise the number of simulations.")
    residuals = np.concatenate([_residuals(rows) for rows in sets])
    n = len(residuals)
    levels = np.sort(special.ndtr(residuals), axis=0)
    distance = float(np.abs(levels - (np.arange(n)[:, None] + 0.5) / n).max())
    # The tail of Lilliefors's statistic, at 1% over all the columns.
    excess = distance - np.sqrt(np.log(300 * residuals.shape[1]) / (5.5 * n)) / 2
    values = {"distance": distance}
    if excess < _SKEWED and distance < 2 * _SKEWED:
        message = f"The summaries are close to normal: none is further off than {distance:.2f}."
        return Finding("normality", "passed", message, values=values)
    message = f"The summaries are not normal, as bsl assumes: one is off by {distance:.2f}."
    if excess > _FAR_FROM_NORMAL:
        return Finding("normality", "failed", message, _OTHER_METHOD, values)
    return Finding("normality", "doubtful", message, _OTHER_METHOD, values)


def _residuals(rows: Floats) -> Floats:
    """Standard normal columns if the rows are normal: each summary, and each given the others."""
    z = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    precision = np.linalg.inv(z.T @ z / len(z) + 1e-12 * np.eye(z.shape[1]))
    given_others = z @ precision if len(z) > 2 * z.shape[1] else z
    return np.hstack([z, given_others / given_others.std(axis=0)])
