"""A posterior's fit to the measurements."""

import dataclasses
from collections.abc import Sequence

from matplotlib.figure import Figure

from posterity.arrays import as_count
from posterity.errors import InputError
from posterity.report.coords_panels import python_panels
from posterity.report.data_marks import DataMarks
from posterity.report.panel_drawing import draw_panels
from posterity.report.panels import Panel, PanelSeries
from posterity.report.posterior_plots import Posteriors, labelled
from posterity.report.predictive_bands import fit_bands, is_petab
from posterity.simulation import Problem
from posterity.simulation.problem import checked_problem
from posterity.text import listed, quoted, suggestion

MOST_PANELS = 1000


def plot_predictive(
    posteriors: Posteriors,
    problem: Problem,
    observables: Sequence[str] | None = None,
    *,
    plots: Sequence[str] | None = None,
    residuals: bool = False,
    simulations: int | None = None,
    columns: int | None = None,
) -> Figure:
    """The data over the bands of each posterior.

    A compiled model has smooth curves, with a 95% band for the model and a paler one with the
    noise, in the panels of its visualization table. A Python simulator has the 50% and 95% bands of
    its simulations, in panels from its `coords`.

    Args:
        posteriors: One, or several in a dict by their labels.
        problem: It may be another experiment with the same parameters, which are matched by name.
        observables: Only the panels that show one of these.
        plots: Only the panels with these `plotId`s, in this order.
        residuals: Whether each panel gets a strip of residuals, in units of the noise.
        simulations: How many draws to simulate. By default a Python simulator runs 400 times,
            unless the checks ran on this very problem: their simulations are used again.
        columns: How many panels stand side by side. Three are as wide as a journal's page.
    """
    found = labelled(posteriors)
    panels = panels_of(checked_problem(problem), overlay=len(found) == 1)
    panels = chosen_panels(panels, observables, plots)
    if len(found) > 1:
        panels = [each for panel in panels for each in _one_for_each_label(panel)]
    if len(panels) > MOST_PANELS:
        raise InputError(
            f"{len(panels):,} panels are past the limit of {MOST_PANELS:,} for one figure; choose "
            "observables, or use posterity plot, which writes pages"
        )
    count = None if simulations is None else as_count(simulations, "simulations")
    bands = {
        label: fit_bands(each, problem, series_in(panels), count) for label, each in found.items()
    }
    columns = None if columns is None else as_count(columns, "columns")
    return draw_panels(panels, bands, DataMarks.of(problem), columns, residuals)


def panels_of(problem: Problem, overlay: bool = True) -> list[Panel]:
    """With `overlay`, conditions share a panel when there are too many to have one each."""
    if not is_petab(problem):
        return python_panels(problem, overlay)
    from posterity.report.petab_panels import petab_panels

    return petab_panels(problem, overlay)


def series_in(panels: Sequence[Panel]) -> list[PanelSeries]:
    return [series for panel in panels for series in panel.series]


def chosen_panels(
    panels: list[Panel], observables: Sequence[str] | None, plots: Sequence[str] | None
) -> list[Panel]:
    if plots is not None:
        known = list(dict.fromkeys(panel.plot for panel in panels if panel.plot))
        panels = [p for name in _among(plots, known, "plot") for p in panels if p.plot == name]
    if observables is not None:
        known = sorted({name for panel in panels for name in panel.observables})
        wanted = set(_among(observables, known, "observable"))
        panels = [panel for panel in panels if panel.observables & wanted]
        if not panels:
            raise InputError(f"the chosen plots show none of {listed(sorted(wanted))}")
    return panels


def _among(names: Sequence[str], known: list[str], kind: str) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    if not names:
        raise InputError(f"{kind}s must name at least one {kind}")
    for name in map(str, names):
        if name not in known:
            hint = suggestion(name, known) or f"; the problem has {listed(known) or 'none'}"
            raise InputError(f"no {kind} is named {quoted(name)}{hint}")
    return list(map(str, names))


def _one_for_each_label(panel: Panel) -> list[Panel]:
    """Where colour tells posteriors apart, it cannot tell series apart too."""
    labels = list(dict.fromkeys(series.label for series in panel.series))
    if len(labels) == 1:
        return [panel]
    return [
        dataclasses.replace(
            panel,
            title=", ".join(filter(None, (panel.title, label))),
            series=[series for series in panel.series if series.label == label],
        )
        for label in labels
    ]
