"""The bands of a compiled model: without noise and with it, at the measurements and between."""

from collections.abc import Iterable

import numpy as np
from scipy.special import ndtri

from posterity.arrays import Floats, generator, quiet_nan
from posterity.checks import BAND_LEVELS
from posterity.petab import PetabProblem
from posterity.petab.noise import Noise
from posterity.petab.prediction.sweeps import solve_sweeps
from posterity.report.bands import CurveBands, FitBands
from posterity.report.panels import PanelSeries
from posterity.robust import column_quantiles

MOST_DRAWS, _FEWEST_DRAWS = 600, 100
_MICROSECONDS = 3e6
"""The nominal time that the solves of one figure may take."""
_MOST_VALUES = 2**22


def model_bands(
    problem: PetabProblem, theta: Floats, series: Iterable[PanelSeries], may_thin: bool = True
) -> FitBands:
    """Over the rows of θ, or with `may_thin` over as many as a costly model can afford."""
    swept = [each for each in series if each.sweep is not None]
    if may_thin:
        draws, swept = _affordable(problem, theta, swept)
        theta = theta[:draws]
    noise = problem.simulator.noise
    arguments = problem.simulator.noise_free(theta, generator(0))
    with quiet_nan():
        residuals = column_quantiles(noise.residuals(problem.observed, *arguments), np.array([0.5]))
        bands = FitBands(*_bands(noise.uncensored(), np.array(arguments)), residuals[0])
        owners = {each.sweep: each for each in swept if each.sweep is not None}
        for sweep, values in solve_sweeps(problem, list(owners), theta) if owners else ():
            if np.isfinite(values[0]).any():
                own = owners[sweep]
                bands.curves[own] = _curve(problem, own, sweep.values, values)
    return bands


def _affordable(
    problem: PetabProblem, theta: Floats, swept: list[PanelSeries]
) -> tuple[int, list[PanelSeries]]:
    """Each further dose is an experiment of its own, so those curves are the first to go."""
    doses = {each: len(each.sweep.values) for each in swept if each.sweep and each.sweep.target}
    cost = problem.simulator.cost(theta[:4])
    share = sum(doses.values()) / len({item.setting.series for item in problem.source.measurements})
    if _FEWEST_DRAWS * cost * (2 + share) > _MICROSECONDS and len(theta) > 1:
        share, swept = 0, [each for each in swept if each not in doses]
    draws = min(_MICROSECONDS / (cost * (2 + share)), _MOST_VALUES / problem.observed.size)
    return max(int(draws), _FEWEST_DRAWS), swept


def _bands(noise: Noise, arguments: Floats) -> tuple[Floats, Floats]:
    """With noise and without. Each draw has one quantile of the noise, so the bands are smooth."""
    count = max(arguments.shape[1], _FEWEST_DRAWS * 2)
    y, sigma, *df = arguments[:, np.arange(count) % arguments.shape[1]]
    levels = generator(0, "noise").permutation(np.arange(count) + 0.5) / count
    drawn = noise.draw(y, sigma, np.broadcast_to(ndtri(levels)[:, None], y.shape), *df)
    drawn = np.where(noise.is_log & (y == 0), 0.0, drawn)
    return column_quantiles(drawn, BAND_LEVELS), column_quantiles(arguments[0], BAND_LEVELS)


def _curve(problem: PetabProblem, series: PanelSeries, x: Floats, arguments: Floats) -> CurveBands:
    items = [problem.source.measurements[column] for column in series.columns]
    noise = Noise([items[0].noise_model._replace(censored=None)] * len(x))
    has_own_noise = len({item.setting.noise_overrides for item in items}) > 1
    return CurveBands(x + series.offsets[0], *_bands(noise, arguments), has_own_noise)
