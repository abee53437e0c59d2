"""The plot of `posterity.compare`."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from posterity.report.style import ALERT, DATA, POSTERIOR, PRIOR, grid, plain, styled

if TYPE_CHECKING:  # It loads JAX, which no figure needs.
    from posterity.inference.compare import Comparison

_TITLES = {
    "coverage_error": "coverage − level",
    "c2st": "C2ST against exact",
    "seconds": "seconds to fit",
}
_IDEALS = {"coverage_error": 0.0, "c2st": 0.5, "seconds": 0.0}


def plot_comparison(comparison: "Comparison") -> Figure:
    """A panel for each criterion, with the best candidate on top.

    Bars span two standard errors of the gap to the best score. Red marks a candidate that did not
    pass its checks.
    """
    table, criteria = comparison.table, comparison.criteria
    places = np.arange(len(table))
    colours = np.where(table["verdict"] == "passed", POSTERIOR, ALERT)
    with styled():
        size = (2.0, 0.9 + 0.26 * len(table))
        figure, (margin, *axes) = grid(1 + len(criteria), columns=1 + len(criteria), size=size)
        margin.set_visible(False)
        for panel, name in zip(axes, criteria, strict=True):
            values = table[name].to_numpy(float)
            shown = np.isfinite(values)
            if f"{name}_se" in table:
                errors = 2 * table[f"{name}_se"].to_numpy(float)[shown]
                panel.errorbar(values[shown], places[shown], xerr=errors, fmt="none", ecolor=PRIOR)
            if name in _IDEALS:
                panel.axvline(_IDEALS[name], color=DATA, linewidth=0.7, linestyle=":")
            panel.scatter(values[shown], places[shown], c=colours[shown], s=22, zorder=3)
            panel.set_yticks(
                places, [plain(label) if panel is axes[0] else "" for label in table.index]
            )
            panel.set_ylim(len(table) - 0.5, -0.5)
            panel.grid(axis="y", color="#e6e9ed")
            panel.set_title(_TITLES.get(name, f"{name} score"))
        caption = f"Ranked by {comparison.ranked_by}. Red: did not pass its checks."
        figure.text(0.5, 0.99, caption, ha="center", va="top", color=DATA)
    return figure
