"""Each prior's draws, density and bounds, on the linear and on a logarithmic scale."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import StepPatch

from posterity.arrays import Floats, Seed
from posterity.priors import Marginal, Prior
from posterity.priors.scales import Scale, from_scale, log_stretch, to_scale
from posterity.report.mass_bins import mass_bins
from posterity.report.style import (
    ALERT,
    DATA,
    POSTERIOR,
    PRIOR,
    for_screen,
    grid,
    legend,
    scale_label,
    styled,
)

_PRIORS_PER_PAGE, _CROWDED_PRIORS_PER_PAGE = 12, 60
_MOST_ON_BOTH_SCALES = 24
_DRAWS = 20_000


def plot_priors(prior: Prior, initial: Prior | None = None, seed: Seed = 0) -> Iterator[Figure]:
    """Pages with each distinct prior once, and its initialization prior where that differs.

    Of more than 24, each is drawn on its own scale only.
    """
    draws, starts = prior.sample(_DRAWS, seed), initial.marginals if initial else {}
    groups = _alike(prior, starts)
    is_crowded = len(groups) > _MOST_ON_BOTH_SCALES
    size = _CROWDED_PRIORS_PER_PAGE if is_crowded else _PRIORS_PER_PAGE
    for first in range(0, len(groups), size):
        panels = [
            (group, scale)
            for group in groups[first : first + size]
            for scale in _scales(prior.scales[group[0]], is_crowded)
        ]
        with styled():
            columns = 6 if is_crowded else 2 if len(panels) < 6 else 4
            figure, axes = grid(
                len(panels), columns, left=0.15 if is_crowded else 0.55, bottom=0.55
            )
            for axis, ((index, *others), scale) in zip(axes, panels, strict=True):
                name, bounds = prior.names[index], prior.bounds[index]
                if scale != "lin" and (bounds[0] < 0 or prior.discrete[index]):
                    axis.set_axis_off()
                    continue
                scaled = to_scale(draws[:, index], scale)
                if prior.discrete[index]:
                    _masses(axis, scaled, prior, name)
                else:
                    z = _draws_and_bounds(axis, scaled, to_scale(bounds, scale))
                    _densities(axis, z, scale, prior.marginals.get(name), starts.get(name))
                label = scale_label(name, scale)
                axis.set_xlabel(f"{label}\nand {len(others)} more" if others else label)
                axis.yaxis.set_visible(not is_crowded)  # Ticks are most of the time to draw.
            _legend(figure)
        yield for_screen(figure)


def _alike(prior: Prior, starts: Mapping[str, Marginal]) -> list[list[int]]:
    """The parameters, grouped by their prior and their initialization prior."""
    kinds = [(prior.marginals.get(name, name), starts.get(name)) for name in prior.names]
    groups: dict[int, list[int]] = {}
    for index, kind in enumerate(kinds):
        groups.setdefault(kinds.index(kind), []).append(index)
    return list(groups.values())


def _scales(own: Scale, is_crowded: bool) -> tuple[Scale, ...]:
    return (own,) if is_crowded else ("lin", "log10" if own == "lin" else own)


def _draws_and_bounds(axis: Axes, draws: Floats, bounds: Floats) -> Floats:
    """Returns points that span the panel: the bulk of the draws, and any bound near it."""
    ends = np.quantile(draws, [0.002, 0.998])
    ends = np.where(np.abs(bounds - ends) <= np.ptp(ends), bounds, ends)
    counts, edges = np.histogram(draws, np.linspace(ends[0], ends[1], 41))
    heights = counts / (len(draws) * np.diff(edges))
    # Added so, it spares Matplotlib from working out limits that are set below.
    axis.add_artist(StepPatch(heights, edges, color=PRIOR, alpha=0.6, lw=0, label="draws"))
    for bound in ends[ends == bounds]:
        axis.axvline(bound, color=ALERT, linestyle=":", label="bound")
    margin = 0.05 * np.ptp(ends)
    axis.set(xlim=(ends[0] - margin, ends[1] + margin), ylim=(0, 1.25 * heights.max()))
    return np.linspace(*axis.get_xlim(), 500)


def _masses(axis: Axes, draws: Floats, prior: Prior, name: str) -> None:
    """A discrete parameter's draws, under its mass function if it has its own."""
    edges = mass_bins(prior, name, *np.quantile(draws, [0.002, 0.998]))
    assert edges is not None
    heights = np.histogram(draws, edges)[0] / len(draws)
    axis.stairs(heights, edges, fill=True, color=PRIOR, alpha=0.6, label="draws")
    if marginal := prior.marginals.get(name):
        middles = (edges[1:] + edges[:-1]) / 2
        axis.plot(middles, np.diff(marginal.cdf(edges)), ".", color=POSTERIOR, label="mass")
    axis.locator_params("x", integer=True)


def _densities(
    axis: Axes, z: Floats, scale: Scale, prior: Marginal | None, start: Marginal | None
) -> None:
    def density(marginal: Marginal) -> Floats:
        return np.exp(marginal.log_prob(from_scale(z, scale)) + log_stretch(z, scale))

    if prior is not None:
        axis.plot(z, density(prior), color=POSTERIOR, label="density")
    if start is not None and start != prior:
        axis.plot(z, density(start), color=DATA, linestyle="--", label="initialization prior")


def _legend(figure: Figure) -> None:
    entries: dict[str, Artist] = {}
    for axis in figure.axes:
        handles, labels = axis.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    legend(figure, list(entries.values()), list(entries))
