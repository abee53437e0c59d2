"""The waterfall plot of a multi-start optimisation."""

import numpy as np
from matplotlib.figure import Figure

from posterity.inference.fitting import Optima
from posterity.report.style import ALERT, POSTERIOR, PRIOR, grid, styled


def plot_waterfall(optima: Optima) -> Figure:
    """Each search's objective above the best, in order. A plateau is an optimum found again."""
    excess = optima.objective - optima.objective[0]
    rank = np.arange(1, len(excess) + 1)
    is_best = optima.is_best
    groups = {
        "the best optimum": (is_best, POSTERIOR, "o"),
        "other optima": (~is_best & optima.converged, PRIOR, "o"),
        "not converged, or abandoned": (~is_best & ~optima.converged, ALERT, "x"),
    }
    with styled():
        figure, (axis,) = grid(1, size=(5.5, 3.4))
        for label, (chosen, colour, marker) in groups.items():
            if chosen.any():
                axis.plot(rank[chosen], excess[chosen], marker, color=colour, label=label)
        axis.set_yscale("symlog", linthresh=1)
        axis.yaxis.set_major_formatter("{x:g}")
        axis.set(
            xlabel="searches, best first",
            ylabel=f"objective − best ({optima.objective[0]:.2f})",
            ylim=(-0.2, max(2 * excess.max(), 11)),
        )
        axis.legend(loc="lower right")
    return figure
