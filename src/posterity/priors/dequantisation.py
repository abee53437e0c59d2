"""Dequantisation (Theis et al. 2016): a discrete value stands for a cell of the real line.

With F its prior's CDF, the value k has the cell from Φ⁻¹(F(k − 1)) to Φ⁻¹(F(k)), whose normal mass
is the prior's. A density q on ℝᵈ then gives θ the mass ∫ q(u) du over its cell.
"""

from functools import cache

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.priors.laws import log_between_symmetric, mirrored, standard_normal_log_pdf

_INSET = 1e-9
"""Keeps a level off the ends of its cell, which may be infinite or belong to a neighbour."""
_LEAST_PLAIN_MASS = 1e-280


@np.errstate(all="ignore")
def within(lower: Floats, upper: Floats, levels: Floats | float) -> Floats:
    """Quantiles of a standard normal that is cut to each cell. A cell may be one point."""
    levels = np.clip(levels, _INSET, 1 - _INSET)
    is_mirrored, low, high = mirrored(lower, upper)
    share = np.where(is_mirrored, 1 - levels, levels)
    log_p = np.logaddexp(
        np.log1p(-share) + special.log_ndtr(low), np.log(share) + special.log_ndtr(high)
    )
    u = special.ndtri_exp(log_p)
    return np.where(lower == upper, lower, np.where(is_mirrored, -u, u))


@np.errstate(all="ignore")
def log_normal_mass(lower: Floats, upper: Floats) -> Floats:
    """ln(Φ(upper) − Φ(lower)), precise in both tails."""
    return np.where(lower < upper, log_between_symmetric(special.log_ndtr, lower, upper), -np.inf)


@np.errstate(all="ignore")
def log_mass_and_median(lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """`log_normal_mass` and `within` at a half, which only far cells need logarithms for."""
    is_mirrored, *ends = mirrored(lower, upper)
    low, high = map(special.ndtr, ends)
    log_mass, median = np.log(high - low), special.ndtri((low + high) / 2)
    median = np.where(is_mirrored, -median, median)
    if (far := ~(high - low > _LEAST_PLAIN_MASS)).any():
        log_mass[far] = log_normal_mass(lower[far], upper[far])
        median[far] = within(lower[far], upper[far], 0.5)
    return log_mass, median


def log_cell_masses(lower: Floats, upper: Floats, u: Floats, columns: np.ndarray) -> Floats:
    """What turns a standard normal's log density at u into its log mass, in these columns."""
    masses = log_normal_mass(lower[..., columns], upper[..., columns])
    return (masses - standard_normal_log_pdf(u[..., columns])).sum(axis=-1)


@np.errstate(all="ignore")
def normal_score(log_below: Floats, log_above: Floats) -> Floats:
    """Φ⁻¹ of a CDF, from whichever of its two tails is smaller."""
    tail = special.ndtri_exp(np.minimum(log_below, log_above))
    return np.where(log_below < log_above, tail, -tail)


@cache
def quadrature_levels(count: int, columns: int) -> Floats:
    """A (count, columns) Latin hypercube of midpoints, which is the same in every call."""
    rng, midpoints = np.random.default_rng(0), (np.arange(count) + 0.5) / count
    return rng.permuted(np.tile(midpoints[:, None], columns), axis=0)
