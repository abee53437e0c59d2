"""All of a fit's residuals in one figure."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posterity.arrays import Floats, as_count, quiet_nan
from posterity.errors import InputError
from posterity.report import panel_axes, style
from posterity.report.bands import FitBands
from posterity.report.coords_panels import axis_of, flat_coords, numbers, observables_of
from posterity.report.data_marks import DataMarks, marker_style
from posterity.report.panel_layout import lay_out
from posterity.report.panels import CATEGORIES_PER_PANEL, Panel, PanelSeries
from posterity.report.predictive_bands import fit_bands
from posterity.results import Posterior
from posterity.simulation import Problem
from posterity.simulation.problem import checked_problem


def plot_residuals(
    posterior: Posterior, problem: Problem, *, simulations: int | None = None
) -> Figure:
    """The data against the model, and the residuals against the model, time and the observable.

    Residuals are in units of the noise, and about 19 in 20 should lie in the pale band. For a
    Python simulator the unit is the spread of its simulations.
    """
    if not isinstance(posterior, Posterior):
        raise InputError(f"posterior must be a Posterior, not {type(posterior).__name__}")
    count = None if simulations is None else as_count(simulations, "simulations")
    return draw_residuals(fit_bands(posterior, checked_problem(problem), (), count), problem)


def draw_residuals(fit: FitBands, problem: Problem) -> Figure:
    data = DataMarks.of(problem)
    size = data.values.shape[1] - problem.covariate_count
    residuals, measured, middle = fit.residuals_of(data.values), data.values, fit.middle
    residuals, measured, middle = residuals[:, :size], measured[:, :size], middle[:size]
    everything = [PanelSeries("", np.arange(size), middle)]
    panels = [
        Panel("", everything, "model", "measured"),
        Panel("", everything, "model", "residual"),
    ]
    places = [middle, middle]
    coords = flat_coords(problem) if problem.summary is None else {}
    if (axis := axis_of(coords)) is not None and coords[axis].dtype.kind != "M":
        panels.append(Panel("", everything, style.plain(axis), "residual"))
        places.append(numbers(coords[axis]))
    if (observables := observables_of(coords)) is not None and len(set(observables)) > 1:
        names = {name: place for place, name in enumerate(dict.fromkeys(observables))}
        ticks = tuple(map(style.plain, names)) if len(names) <= CATEGORIES_PER_PANEL else ()
        label = "" if ticks else "observable, in the order of the data"
        panels.append(Panel("", everything, label, "residual", ticks))
        jitter = 0.5 * (np.arange(size) * 0.618 % 1 - 0.5)
        places.append(np.array([names[name] for name in observables]) + jitter + (not ticks))
    with style.styled(), quiet_nan():
        figure, cells = lay_out(panels, 2 if len(panels) == 4 else len(panels), header=0.05)
        look = marker_style(style.POSTERIOR, "o", residuals.size)
        for panel, cell, x in zip(panels, cells, places, strict=True):
            y = measured if panel is panels[0] else residuals
            cell.axes.plot(np.broadcast_to(x, y.shape).ravel(), y.ravel(), **look)
            cell.axes.locator_params(**panel_axes.TICKS)
            panel_axes.label(cell, panel, {})
            if panel is not panels[0]:
                panel_axes.mark_residuals(cell.axes)
        _add_identity(cells[0].axes, cells[1].axes, middle, measured)
    return figure


def _add_identity(axes: Axes, beside: Axes, middle: Floats, measured: Floats) -> None:
    values = np.r_[middle, measured.ravel()]
    if not len(values := values[np.isfinite(values)]):
        return
    ends = [values.min(), values.max()]
    axes.plot(ends, ends, color=style.PRIOR, lw=0.8, zorder=0.5)
    if panel_axes.is_wide(values, values):
        for each, name in ((axes, "x"), (axes, "y"), (beside, "x")):
            panel_axes.use_log(each, name, *ends)
