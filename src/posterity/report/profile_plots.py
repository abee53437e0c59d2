"""Profile likelihoods, a panel for each parameter."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from posterity.errors import InputError
from posterity.inference.profiling.profiles import Profiles, rise_at
from posterity.priors import scales
from posterity.report.style import (
    ALERT,
    DATA,
    POSTERIOR,
    balanced_columns,
    grid,
    legend,
    plain,
    scale_label,
    styled,
)
from posterity.text import quoted

_TOP = 1.6
"""The height of a panel, in units of the threshold."""
_DECADES = 100.0
"""A positive parameter that ranges over this factor is drawn on a log scale."""


def plot_profiles(profiles: Profiles, parameters: Sequence[str] | None = None) -> Figure:
    """Each profile, with its interval shaded and its identifiability as the title."""
    names = [parameters] if isinstance(parameters, str) else list(parameters or profiles.curves)
    for name in names:
        if name not in profiles.curves:
            raise InputError(f"parameters: {quoted(str(name))} has no profile")
    with styled():
        figure, axes = grid(len(names), size=(2.6, 1.9) if len(names) > 1 else (4.6, 3.0))
        for axis, name in zip(axes, names, strict=True):
            _draw(axis, profiles, name)
        for axis in axes[:: balanced_columns(len(names))]:
            axis.set_ylabel("−Δ log likelihood")
        handles = [
            Line2D([], [], color=DATA, marker="o", linestyle="", markersize=4),
            Patch(facecolor=(POSTERIOR, 0.15)),
            Line2D([], [], color=ALERT, linestyle="--", linewidth=0.9),
        ]
        legend(figure, handles, ["best fit", f"{100 * profiles.level:g}% interval", "threshold"])
    return figure


def _draw(axis: Axes, profiles: Profiles, name: str) -> None:
    curve, column = profiles.curves[name], profiles.prior.names.index(name)
    threshold, scale = rise_at(profiles.level), profiles.prior.scales[column]
    values = curve.theta[:, column]
    # The curve runs on to the first point past each end.
    inside = np.flatnonzero(curve.rise <= 1.02 * threshold)
    shown = slice(max(inside[0] - 1, 0), inside[-1] + 2)
    values, rise = values[shown], curve.rise[shown]
    if values[0] <= 0:
        scale = "lin"
    elif scale == "lin" and values[-1] > _DECADES * values[0]:
        scale = "log10"
    x = scales.to_scale(values, scale)
    axis.plot(x, rise, ".-", color=POSTERIOR, markersize=2.5)
    axis.plot(scales.to_scale(np.array(profiles.best[name]), scale), 0, "o", color=DATA, ms=4)
    axis.axhline(threshold, color=ALERT, linestyle="--", linewidth=0.9)
    ends = np.clip([curve.low, curve.high], values[0], values[-1])
    if not np.isnan(ends).any():
        axis.axvspan(*scales.to_scale(ends, scale), color=POSTERIOR, alpha=0.15, linewidth=0)
    axis.set(xlabel=scale_label(name, scale), ylim=(-0.05 * threshold, _TOP * threshold))
    axis.set_title(plain(curve.identifiability, 40), fontsize=7.5)
