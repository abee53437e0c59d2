"""Each prior's draws, density and bounds, on the linear and on a logarithmic scale."""

from collections.abc import Iterator

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posterity.arrays import Floats, Seed
from posterity.priors import Marginal, Prior
from posterity.priors.scales import Scale, from_scale, log_stretch, to_scale
from posterity.report.style import ALERT, DATA, POSTERIOR, PRIOR, grid, legend, scale_label, styled

PARAMETERS_ON_A_PAGE = 12
_DRAWS = 20_000


def plot_priors(prior: Prior, initial: Prior | None = None, seed: Seed = 0) -> Iterator[Figure]:
    """A figure for every twelve parameters. Initialization priors are drawn where they differ."""
    draws = prior.sample(_DRAWS, seed)
    starts = initial.marginals if initial else {}
    for first in range(0, prior.dim, PARAMETERS_ON_A_PAGE):
        page = range(first, min(first + PARAMETERS_ON_A_PAGE, prior.dim))
        with styled():
            figure, axes = grid(2 * len(page), columns=2 if len(page) < 3 else 4)
            for index, pair in zip(page, zip(axes[::2], axes[1::2], strict=True), strict=True):
                name, bounds = prior.names[index], prior.bounds[index]
                own = prior.scales[index]
                scales: tuple[Scale, Scale] = ("lin", "log10" if own == "lin" else own)
                for axis, scale in zip(pair, scales, strict=True):
                    if scale != "lin" and bounds[0] < 0:
                        axis.set_axis_off()
                        continue
                    z = _draws_and_bounds(
                        axis, to_scale(draws[:, index], scale), to_scale(bounds, scale)
                    )
                    _densities(axis, z, scale, prior.marginals.get(name), starts.get(name))
                    axis.set_xlabel(scale_label(name, scale))
            _legend(figure)
        yield figure


def _draws_and_bounds(axis: Axes, draws: Floats, bounds: Floats) -> Floats:
    """Returns points that span the panel: the bulk of the draws, and any bound near it."""
    ends = np.quantile(draws, [0.002, 0.998])
    ends = np.where(np.abs(bounds - ends) <= np.ptp(ends), bounds, ends)
    counts, edges = np.histogram(draws, np.linspace(ends[0], ends[1], 41))
    heights = counts / (len(draws) * np.diff(edges))
    axis.stairs(heights, edges, fill=True, color=PRIOR, alpha=0.6, label="draws")
    for bound in ends[ends == bounds]:
        axis.axvline(bound, color=ALERT, linestyle=":", label="bound")
    margin = 0.05 * np.ptp(ends)
    axis.set(xlim=(ends[0] - margin, ends[1] + margin), ylim=(0, 1.25 * heights.max()))
    return np.linspace(*axis.get_xlim(), 500)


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
