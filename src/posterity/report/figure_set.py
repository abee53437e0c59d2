"""All the figures of a posterior, in pages as wide as a journal's."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TypeVar

from matplotlib.figure import Figure

from posterity.report import style
from posterity.report.bands import FitBands
from posterity.report.data_marks import DataMarks
from posterity.report.panel_drawing import draw_panels
from posterity.report.panel_layout import usual_columns
from posterity.report.panels import Panel
from posterity.report.population_plots import plot_group_fits, plot_groups, plot_vpc
from posterity.report.posterior_plots import plot_marginals, plot_pairs
from posterity.report.predictive_bands import fit_bands
from posterity.report.predictive_plots import chosen_panels, panels_of, series_in
from posterity.report.residual_plots import draw_residuals
from posterity.results import Posterior
from posterity.simulation import Problem

_PANELS_PER_PAGE, _MARGINALS_PER_PAGE = 12, 28
_T = TypeVar("_T")


def figure_set(
    posterior: Posterior,
    problem: Problem | None,
    observables: Sequence[str] | None = None,
    plots: Sequence[str] | None = None,
    residuals: bool = False,
) -> dict[str, Callable[[], Figure]]:
    """What draws each, by its file's stem. A choice of panels leaves out all but those."""
    figures: dict[str, Callable[[], Figure]] = {}
    is_whole = observables is None and plots is None
    if problem is not None and problem.simulator is not None:
        panels = chosen_panels(panels_of(problem), observables, plots)
        data, size = DataMarks.of(problem), _PANELS_PER_PAGE - 3 * residuals
        fit: Callable[[], FitBands] = cache(
            partial(fit_bands, posterior, problem, series_in(panels))
        )

        def page(own: Sequence[Panel]) -> Figure:
            columns = usual_columns(own) if len(panels) <= size else usual_columns(panels[:size])
            return draw_panels(own, {"": fit()}, data, columns, residuals)

        figures |= {name: partial(page, own) for name, own in _pages("fit", panels, size).items()}
        if is_whole:
            figures["residuals"] = lambda: draw_residuals(fit(), problem)
        posterior = dataclasses.replace(posterior, problem=problem)
    if is_whole and posterior.prior is not None and posterior.prior.hierarchy is not None:
        figures["groups"] = partial(plot_groups, posterior)
        if problem is not None and problem.simulator is not None:
            figures["group-fits"] = partial(plot_group_fits, posterior, problem)
            figures["vpc"] = partial(plot_vpc, posterior, problem)
        posterior = dataclasses.replace(posterior.population, problem=problem)
    if is_whole:
        for name, own in _pages("marginals", posterior.names, _MARGINALS_PER_PAGE).items():
            columns = style.balanced_columns(min(len(posterior.names), _MARGINALS_PER_PAGE), 4)
            figures[name] = partial(
                plot_marginals, posterior, own, columns=columns, width=style.PRINT_WIDTH
            )
        if len(posterior.names) > 1:
            figures["pairs"] = partial(plot_pairs, posterior)
    return figures


def _pages(stem: str, items: Sequence[_T], size: int) -> dict[str, Sequence[_T]]:
    starts = range(0, len(items), size)
    if len(starts) == 1:
        return {stem: items}
    digits = len(str(len(starts)))
    return {f"{stem}-{n:0{digits}}": items[at : at + size] for n, at in enumerate(starts, 1)}
