"""Whether summaries are normal, as the synthetic likelihood assumes (Lilliefors 1967).

The statistic is the largest Kolmogorov–Smirnov distance from the fitted normal, over each summary
and over its residual given the others.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.methods.abc.synthetic_likelihood import complete_rows
from posterity.results import Finding


@dataclass(frozen=True)
class NormalitySettings:
    skewed: float = 0.06
    """A distance, beyond chance, that is doubted. An exponential's is 0.16."""
    far_from_normal: float = 0.2
    """One that fails, as a Cauchy's does."""
    fewest_residuals: int = 200
    """With fewer, chance alone gives about the distance that is doubted."""
    out_of_reach: float = 10.0
    """Standard deviations from the observation at which only the normal's tail speaks."""


SETTINGS = NormalitySettings()
_OTHER_METHOD = "Use summaries that are closer to normal, such as averages, or try 'abc-smc'."


def normality(s: Floats) -> Finding:
    """Whether sets of summaries, each simulated at one posterior draw, look normal."""
    k = s.shape[2]
    sets = [rows[complete_rows(rows)] for rows in s]
    sets = [rows for rows in sets if len(rows) >= 10]
    if not k:
        return Finding("normality", "doubtful", "No summary varies.", _OTHER_METHOD)
    misses = [np.abs(rows.mean(axis=0) / rows.std(axis=0)).max() for rows in sets]
    if min(misses, default=0) > SETTINGS.out_of_reach:
        message = "The observation lies far from all that the posterior's draws simulate."
        advice = "Check that the simulator and the prior can produce these data."
        return Finding("normality", "failed", message, advice)
    if sum(map(len, sets)) < SETTINGS.fewest_residuals:
        message = "Too few simulations were left to tell whether the summaries are normal."
        return Finding("normality", "doubtful", message, "Raise the number of simulations.")
    residuals = np.concatenate([_residuals(rows) for rows in sets])
    n = len(residuals)
    levels = np.sort(special.ndtr(residuals), axis=0)
    distance = float(np.abs(levels - (np.arange(n)[:, None] + 0.5) / n).max())
    # The tail of Lilliefors's statistic, at 1% over all the columns.
    excess = distance - np.sqrt(np.log(300 * residuals.shape[1]) / (5.5 * n)) / 2
    values = {"distance": distance}
    if excess < SETTINGS.skewed and distance < 2 * SETTINGS.skewed:
        message = f"The summaries are close to normal: none is further off than {distance:.2f}."
        return Finding("normality", "passed", message, values=values)
    message = f"The summaries are not normal, as bsl assumes: one is off by {distance:.2f}."
    if excess > SETTINGS.far_from_normal:
        return Finding("normality", "failed", message, _OTHER_METHOD, values)
    return Finding("normality", "doubtful", message, _OTHER_METHOD, values)


def _residuals(rows: Floats) -> Floats:
    """Standard normal columns if the rows are normal: each summary, and each given the others."""
    z = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    precision = np.linalg.inv(z.T @ z / len(z) + 1e-12 * np.eye(z.shape[1]))
    given_others = z @ precision if len(z) > 2 * z.shape[1] else z
    return np.hstack([z, given_others / given_others.std(axis=0)])
