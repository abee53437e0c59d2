"""The data over what a problem simulates: at given parameters, or from its prior."""

import dataclasses

from matplotlib.figure import Figure

from posterity.arrays import Floats
from posterity.report import style
from posterity.report.bands import FitBands
from posterity.report.data_marks import DataMarks
from posterity.report.panel_drawing import draw_panels
from posterity.report.predictive_bands import has_curves
from posterity.report.predictive_plots import panels_of, series_in
from posterity.simulation import Problem

_MOST_PANELS = 400


def plot_bands(
    problem: Problem, bands: Floats, caption: str, theta: Floats | None = None
) -> Figure:
    """`bands` are the quantiles of each value at `checks.BAND_LEVELS`.

    If they are those at one `theta`, a compiled model is drawn as smooth curves.
    """
    panels, fit = panels_of(problem), FitBands(bands)
    if len(panels) > _MOST_PANELS:
        caption = f"{caption} (the first {_MOST_PANELS} of {len(panels):,} panels)"
        panels = panels[:_MOST_PANELS]
    if theta is not None and has_curves(problem):
        from posterity.report.model_bands import model_bands

        fit = dataclasses.replace(model_bands(problem, theta[None], series_in(panels)), noisy=bands)
    columns = 2 if len(panels) in (1, 2, 4) else None
    return style.for_screen(
        draw_panels(panels, {caption: fit}, DataMarks.of(problem), columns, caption=caption)
    )
