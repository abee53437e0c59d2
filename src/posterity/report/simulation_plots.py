"""The data over what a problem simulates: at given parameters, or from its prior."""

from matplotlib.figure import Figure

from posterity.arrays import Floats
from posterity.report.panels import panels_of
from posterity.report.predictive_plots import draw_panels
from posterity.simulation import Problem

_MOST_PANELS = 400


def plot_bands(problem: Problem, bands: Floats, caption: str) -> Figure:
    """`bands` are the quantiles of each value at `checks.BAND_LEVELS`."""
    panels = panels_of(problem)
    if len(panels) > _MOST_PANELS:
        caption = f"{caption} (the first {_MOST_PANELS} of {len(panels):,} panels)"
        panels = panels[:_MOST_PANELS]
    figure = draw_panels(panels, {caption: bands}, problem, columns=2 if len(panels) < 5 else None)
    figure.legends[0].get_texts()[0].set_text(f"{caption}: 50% and 95% bands")
    return figure
