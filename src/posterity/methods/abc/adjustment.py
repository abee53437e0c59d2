"""Regression adjustment (Beaumont et al. 2002; Blum and François 2010).

A particle u with the summaries s moves to where it would lie had it matched the observed sₒ:

    m(sₒ) + (u − m(s)) σ(sₒ) / σ(s),    with m linear and σ log-linear in s.
"""

import numpy as np

from posterity.arrays import Floats
from posterity.methods.abc.density_estimation import modes
from posterity.methods.abc.support import supported
from posterity.regression import fit_ridge
from posterity.samplers.weights import effective_size

_CLEAR = 6.0
"""A gain in deviance, on new data, that chance seldom gives."""
_MOST_RESCALING = np.log(10)
"""A log-linear σ is not believed beyond this factor."""


def adjusted(
    u: Floats, summaries: Floats, extra: Floats, weights: Floats, *, heteroscedastic: bool
) -> Floats:
    """For summaries and `extra` covariates that are measured from the observation's.

    Each mode has its own fit, as one line would blur two.
    """
    result = u.copy()
    for rows in modes(u):
        w = weights[rows]
        s = usable_covariates(summaries[rows], extra[rows], w)
        mean = fit_ridge(s, u[rows], w)
        residuals = (u[rows] - mean(s)) / np.sqrt(mean.freedom)
        if heteroscedastic:
            residuals = _rescaled(residuals, s, w)
        result[rows] = mean.intercept + residuals
    return result


def usable_covariates(summaries: Floats, extra: Floats, weights: Floats) -> Floats:
    """The summaries, and those of the extra covariates on which no regression would extrapolate."""
    return np.hstack([summaries, extra[:, supported(extra, summaries, weights)]])


def _rescaled(residuals: Floats, summaries: Floats, weights: Floats) -> Floats:
    """Residuals at the observation's spread, where the spread clearly depends on the summaries."""
    squares = np.square(residuals)
    log_sd = np.log(squares + 1e-3 * squares.mean(axis=0) + 1e-300) / 2
    fitted, flat = (fit_ridge(s, log_sd, weights) for s in (summaries, summaries[:, :0]))
    clear = (flat.errors - fitted.errors) * effective_size(np.log(weights)) > _CLEAR * flat.errors
    log_factor = np.clip(-summaries @ fitted.slopes, -_MOST_RESCALING, _MOST_RESCALING)
    residuals = residuals * np.exp(clear * log_factor)
    return residuals - np.average(residuals, axis=0, weights=weights)
