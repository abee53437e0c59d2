"""Marginals and pairs of one posterior, or of several drawn over each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from posterity.arrays import Floats, as_count, generator, some_parameters
from posterity.errors import InputError
from posterity.priors import Prior
from posterity.priors.scales import Scale, to_scale
from posterity.report import style
from posterity.report.lettering import parameter_labels
from posterity.report.mass_bins import mass_bins
from posterity.results import DRAWS, Posterior
from posterity.results.distributions import sample_up_to

Posteriors: TypeAlias = Posterior | Mapping[str, Posterior]
MOST_PAIRED = 9
_BINS = 40
_POINTS = 1200


def labelled(posteriors: Posteriors) -> dict[str, Posterior]:
    """One posterior or several, by the label that the legend gives each."""
    found = {"posterior": posteriors} if isinstance(posteriors, Posterior) else posteriors
    is_dict = isinstance(found, Mapping) and all(isinstance(e, Posterior) for e in found.values())
    if not is_dict or not 0 < len(found) <= len(style.PALETTE):
        raise InputError(f"give a Posterior, or a dict of up to {len(style.PALETTE)} by label")
    if len({frozenset(posterior.names) for posterior in found.values()}) > 1:
        raise InputError("posteriors that are drawn together must have the same parameters")
    labels = [style.plain(label) for label in found]
    if len(set(labels)) < len(labels):  # Long labels can be alike once they are shortened.
        labels = [f"{index + 1}: {label}" for index, label in enumerate(labels)]
    return dict(zip(labels, found.values(), strict=True))


@dataclass(frozen=True, eq=False)
class _Draws:
    """The chosen parameters of each posterior, on their own scales."""

    labels: list[str]
    names: list[str]
    titles: list[str]
    prior: Prior | None
    samples: list[Floats]
    truth: Floats | None

    @classmethod
    def of(
        cls,
        posteriors: Posteriors,
        parameters: Sequence[str] | None,
        truth: Mapping[str, float] | ArrayLike | None,
        labels: Mapping[str, str] | None,
    ) -> "_Draws":
        found = labelled(posteriors)
        first = next(iter(found.values()))
        if parameters is None:
            parameters = first.prior.population.names if first.prior else first.names
        if not (names := [parameters] if isinstance(parameters, str) else list(parameters)):
            raise InputError("parameters is empty; leave it out to draw all")
        if unknown := {*names, *(labels or ())} - set(first.names):
            raise InputError(f"no parameter is named {min(unknown)!r}")
        columns = [first.names.index(name) for name in names]
        linear: Scale = "lin"
        scales = first.prior.scales if first.prior else (linear,) * len(first.names)

        def scaled(theta: Floats) -> Floats:
            return np.column_stack([to_scale(theta[:, i], scales[i]) for i in columns])

        def in_order(each: Posterior) -> Floats:
            order = [each.names.index(name) for name in first.names]
            return sample_up_to(each.distribution, DRAWS, each.run.get("seed", 0))[:, order]

        samples = [scaled(in_order(each)) for each in found.values()]
        shown = parameter_labels(first.problem, names, labels)
        titles = [style.SCALE_PREFIXES[scales[i]] + shown[first.names[i]] for i in columns]
        known = None if truth is None else some_parameters(truth, first.names, "truth")
        marks = None if known is None or np.isnan(known).all() else scaled(known[None])[0]
        return cls(list(found), names, titles, first.prior, samples, marks)

    @cached_property
    def prior_draws(self) -> Floats:
        assert self.prior is not None
        return self.prior.sample(20_000)

    def _bulk(self, column: int) -> tuple[float, float]:
        values = [each[np.isfinite(each[:, column]), column] for each in self.samples]
        ends = [np.quantile(each, [0.002, 0.998]) for each in values if len(each)] or [np.zeros(2)]
        low, high = float(np.min(ends)), float(np.max(ends))
        if self.truth is not None and np.isfinite(self.truth[column]):
            low, high = min(low, self.truth[column]), max(high, self.truth[column])
        return low, high

    def mass_bins(self, column: int) -> Floats | None:
        """For a discrete parameter: bins around its values, and around their neighbours."""
        if self.prior is None:
            return None
        return mass_bins(self.prior, self.names[column], *self._bulk(column), beyond=1)

    def window(self, column: int) -> tuple[float, float]:
        """An interval that holds nearly all of every posterior."""
        bins = self.mass_bins(column)
        low, high = self._bulk(column) if bins is None else bins[[0, -1]]
        margin = max(0.08 * (high - low), 1e-9 * abs(high), 1e-100)
        return low - margin, high + margin

    def support(self, column: int) -> Floats:
        if self.prior is None:
            return np.array([-np.inf, np.inf])
        index = self.prior.names.index(self.names[column])
        return to_scale(self.prior.bounds[index], self.prior.scales[index])

    def histograms(self, column: int) -> tuple[Floats, list[Floats]]:
        """Bins that end on the bounds, and each posterior's density in them."""
        low, high = np.clip(self.window(column), *self.support(column))
        low, high = (low, high) if low < high else self.window(column)
        if (edges := self.mass_bins(column)) is None:
            edges = np.linspace(low, high, _BINS + 1)
        shares = [np.histogram(each[:, column], edges)[0] / len(each) for each in self.samples]
        return edges, [each / np.diff(edges) for each in shares]

    def legend(self, figure: Figure, *more: tuple[Line2D | Patch, str]) -> None:
        entries = [(Patch(**style.area(i)), label) for i, label in enumerate(self.labels)]
        truth = [(Line2D([], [], color=style.DATA, lw=1), "truth")] * (self.truth is not None)
        handles, labels = zip(*entries, *more, *truth, strict=True)
        style.legend(figure, handles, labels)


def plot_marginals(
    posteriors: Posteriors,
    parameters: Sequence[str] | None = None,
    *,
    truth: Mapping[str, float] | ArrayLike | None = None,
    labels: Mapping[str, str] | None = None,
    columns: int | None = None,
    width: float = style.PAGE_WIDTH,
) -> Figure:
    """Each parameter's posterior over its prior, on its own scale.

    The strip above a panel is the prior's range, with the posterior's 95% interval marked in it.
    `labels` replace the names in the parameter table, and `width` is the most inches to take.
    """
    draws = _Draws.of(posteriors, parameters, truth, labels)
    columns = as_count(columns or style.balanced_columns(len(draws.names)), "columns")
    width = min(width / columns, 3.4)
    with style.styled():
        figure, axes = style.grid(len(draws.names), columns, (width, 0.4 + width / 2), left=0.16)
        for column, panel in enumerate(axes):
            _draw_marginal(panel, draws, column)
        prior = (Line2D([], [], color=style.PRIOR), "prior")
        draws.legend(figure, *([prior] if draws.prior else []))
    return figure


def _draw_marginal(axes: Axes, draws: _Draws, column: int) -> None:
    edges, densities = draws.histograms(column)
    for index, density in enumerate(densities):
        outline = np.repeat(edges, 2), np.concatenate([[0], np.repeat(density, 2), [0]])
        axes.fill(*outline, **style.area(index))
    window, top = draws.window(column), 1.25 * max(each.max() for each in densities) or 1
    if draws.prior is not None:
        _draw_prior(axes, draws, column, draws.prior)
    if draws.truth is not None:
        axes.plot([draws.truth[column]] * 2, [0, 0.85 * top], color=style.DATA, lw=1)
    axes.set(xlim=window, ylim=(0, top), title=draws.titles[column])
    if np.abs(window).max() > 20 * (window[1] - window[0]) or np.abs(window).max() < 0.1:
        axes.locator_params(nbins=2)
    if draws.mass_bins(column) is not None:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_visible(False)
    axes.spines["left"].set_visible(False)


def _draw_prior(axes: Axes, draws: _Draws, column: int, prior: Prior) -> None:
    name, window = draws.names[column], draws.window(column)
    bins = draws.mass_bins(column)
    if bins is None and (marginal := prior.marginals.get(name)):
        points = np.linspace(*window, 200)
        density = marginal.pdf(points, scaled=True)
        usual = marginal.quantile([0.001, 0.999], scaled=True)
    else:
        index = prior.names.index(name)
        values = to_scale(draws.prior_draws[:, index], prior.scales[index])
        counts, edges = np.histogram(values, 20 if bins is None else bins, window)
        points, density = (edges[1:] + edges[:-1]) / 2, counts / len(values) / np.diff(edges)
        usual = np.quantile(values, [0.001, 0.999])
    marker = None if bins is None else "o"
    axes.plot(points, density, color=style.PRIOR, lw=1.5, marker=marker, ms=2.5, zorder=0.5)
    spans = [usual, *(np.quantile(each[:, column], [0.025, 0.975]) for each in draws.samples)]
    with np.errstate(all="ignore"):
        shares = np.clip((np.array(spans) - usual[0]) / (usual[1] - usual[0]), 0, 1)
    colours = ["#dde1e6", *style.PALETTE[: len(draws.samples)]]
    heights = 0.96 - 0.04 * np.maximum(np.arange(len(shares)) - 1, 0)
    strips = [[(low, at), (high, at)] for (low, high), at in zip(shares, heights, strict=True)]
    options: dict[str, Any] = {
        "transform": axes.transAxes,
        "capstyle": "projecting",
        "clip_on": False,
    }
    axes.add_collection(LineCollection(strips, colors=colours, lw=2.5, **options), autolim=False)


def plot_pairs(
    posteriors: Posteriors,
    parameters: Sequence[str] | None = None,
    *,
    truth: Mapping[str, float] | ArrayLike | None = None,
    labels: Mapping[str, str] | None = None,
) -> Figure:
    """Draws of each pair of parameters. Of many, the nine most strongly related are shown."""
    draws = _Draws.of(posteriors, parameters, truth, labels)
    shown = _most_related(draws.samples[0]) if parameters is None else list(range(len(draws.names)))
    n, cell = len(shown), float(np.clip(9 / len(shown), 0.95, 1.7))
    width, height = n * cell + 1.3, n * cell + 0.7
    # All cells share one Axes, which is many times quicker to draw than one for each.
    with style.styled():
        figure = style.StyledFigure(figsize=(width, height))
        axes = figure.add_axes((0.6 / width, 0.45 / height, n * cell / width, n * cell / height))
        axes.set(xlim=(0, n), ylim=(0, n))
        axes.set_axis_off()
        cells = _Cells(axes, draws, shown)
        cells.draw_frames()
        for index, colour in enumerate(style.PALETTE[: len(draws.samples)]):
            cells.draw_posterior(index, colour)
        if draws.truth is not None:
            axes.plot(*cells.points(draws.truth[None]), "+", color=style.DATA, ms=7, mew=1.2)
        draws.legend(figure)
    return figure


def _most_related(sample: Floats) -> list[int]:
    """The parameters of the pairs with the highest rank correlation, in their own order."""
    if sample.shape[1] <= MOST_PAIRED:
        return list(range(sample.shape[1]))
    strength = np.triu(np.abs(np.corrcoef(sample.argsort(axis=0).argsort(axis=0).T)), 1)
    pairs = np.column_stack(np.unravel_index(np.argsort(-strength, axis=None), strength.shape))
    return sorted(list(dict.fromkeys(pairs.ravel().tolist()))[:MOST_PAIRED])


class _Cells:
    """The lower triangle of a grid of unit cells."""

    FILL = 0.92

    def __init__(self, axes: Axes, draws: _Draws, shown: list[int]) -> None:
        self.axes, self.draws, self.shown, self.n = axes, draws, shown, len(shown)
        self.windows = np.array([draws.window(column) for column in shown])

    def _across(self, values: Floats, place: int) -> Floats:
        low, high = self.windows[place]
        return (values - low) / (high - low) * self.FILL

    def _within(self, values: Floats, place: int) -> Floats:
        across = self._across(values, place)
        return np.where((across >= 0) & (across <= self.FILL), across, np.nan)

    def points(self, sample: Floats) -> Floats:
        """(2, points): the sample in every cell below the diagonal."""
        places = [self._within(sample[:, column], i) for i, column in enumerate(self.shown)]
        cells = [
            (j + places[j], self.n - 1 - i + places[i]) for i in range(self.n) for j in range(i)
        ]
        return np.concatenate([np.empty((2, 0)), *cells], axis=1)

    def draw_posterior(self, index: int, colour: str) -> None:
        sample = self.draws.samples[index][:_POINTS].copy()
        for column in self.shown:  # Spread out, equal values show their number.
            if (bins := self.draws.mass_bins(column)) is not None:
                offsets = generator(column).uniform(-0.3, 0.3, len(sample))
                sample[:, column] += offsets * min(np.diff(bins).min(), 1)
        points = self.points(sample)
        self.axes.plot(*points, ".", color=colour, ms=2.2, mew=0, alpha=0.35, rasterized=True)
        for place, column in enumerate(self.shown):
            edges, densities = self.draws.histograms(column)
            top = max(each.max() for each in densities) or 1
            heights = np.concatenate([[0], np.repeat(densities[index], 2), [0]]) / top * 0.72
            x = place + np.repeat(self._across(edges, place), 2)
            self.axes.fill(x, self.n - 1 - place + heights, **style.area(index))

    def draw_frames(self) -> None:
        lines, side = [], self.FILL
        text: dict[str, Any] = {"size": 7, "color": "#4a535e"}
        for i, column in enumerate(self.shown):
            y = self.n - 1 - i
            lines += [[(j, y + side), (j, y), (j + side, y)] for j in range(i)]
            lines.append([(i, y), (i + side, y)])
            self.axes.text(i, y + 0.78, self.draws.titles[column], size=8.5)
            for bins in (3, 4, 5):  # One tick alone gives no scale.
                locator = MaxNLocator(bins, integer=self.draws.mass_bins(column) is not None)
                ticks = np.asarray(locator.tick_values(*self.windows[i]))
                if np.count_nonzero(np.abs(self._within(ticks, i) - side / 2) < side / 2 - 0.1) > 1:
                    break
            digits = int(np.clip(np.log10(np.abs(ticks).max() / (ticks[1] - ticks[0])) + 3, 3, 12))
            for tick, at in zip(ticks, self._within(ticks, i), strict=True):
                if not 0.1 < at < side - 0.1:
                    continue
                label = f"{tick:.{digits}g}".replace("-", "−")
                lines.append([(i + at, 0), (i + at, -0.03)])
                tilt = 30 if max(len(f"{each:.{digits}g}") for each in ticks) * self.n > 36 else 0
                self.axes.text(i + at, -0.06, label, ha="center", va="top", rotation=tilt, **text)
                if i:
                    lines.append([(0, y + at), (-0.03, y + at)])
                    self.axes.text(-0.06, y + at, label, ha="right", va="center", **text)
        self.axes.add_collection(LineCollection(lines, colors="#6b7480", lw=0.7, clip_on=False))
