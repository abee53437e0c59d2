"""A population's figures: its groups' values and fits, and the visual predictive check."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from posterity.arrays import Floats, as_count, generator, quiet_nan
from posterity.errors import InputError
from posterity.report import panel_axes, style
from posterity.report.coords_panels import axis_of, flat_coords, numbers, observables_of
from posterity.report.data_marks import DataMarks
from posterity.report.panel_drawing import draw_panels
from posterity.report.predictive_bands import fit_bands, parameter_columns
from posterity.report.predictive_plots import panels_of, series_in
from posterity.results import Pool, Posterior
from posterity.results.posterior import hierarchy_of
from posterity.simulation import Problem, Runner
from posterity.simulation.groups import Groups
from posterity.simulation.problem import checked_problem
from posterity.text import quoted, suggestion

USUAL_GROUPS = 24
_DRAWS, _FEWEST_DATASETS, _MOST_VALUES = 600, 60, 2_000_000
_MOST_LABELS, _MOST_BINS, _FEWEST_IN_A_BIN, _MOST_PANELS = 30, 12, 20, 24
_PERCENTILES = 5, 50, 95


def plot_groups(posterior: Posterior) -> Figure:
    """Each group's median and 95% interval of every varying parameter, in order of size."""
    hierarchy, theta = hierarchy_of(posterior), _draws(posterior, 1000)
    own = np.quantile(hierarchy.from_scale(hierarchy.effects(theta)), [0.025, 0.5, 0.975], axis=0)
    typical, count = np.median(theta[:, hierarchy.typical], axis=0), len(hierarchy.labels)
    with style.styled():
        size = (style.PRINT_WIDTH / min(len(typical), 2), 2.1)
        figure, cells = style.grid(len(typical), min(len(typical), 2), size, left=0.75, bottom=0.55)
        for j, (axes, (name, prior)) in enumerate(
            zip(cells, hierarchy.varying.items(), strict=True)
        ):
            order = np.argsort(own[1, j])
            low, middle, high = own[:, j, order]
            axes.axhline(typical[j], color=style.PRIOR, lw=0.9)
            axes.vlines(
                range(count), low, high, style.POSTERIOR, lw=min(1.2, 120 / count), alpha=0.6
            )
            axes.plot(middle, "o", color=style.POSTERIOR, ms=min(3, 1 + 60 / count), mew=0)
            axes.set(ylabel=style.plain(name), xlabel="group", xticks=[])
            if count <= _MOST_LABELS:
                labels = [style.plain(hierarchy.labels[g], 8) for g in order]
                axes.set_xticks(range(count), labels, rotation=90 * (count > 6), size=6.5)
            if prior.scale == "log" and high.max() > 10 * low.min():
                panel_axes.use_log(axes, "y", low.min(), high.max())
        marks = (
            Line2D([], [], color=style.POSTERIOR, marker="o", ms=3),
            Line2D([], [], c=style.PRIOR),
        )
        style.legend(figure, marks, ["group: median and 95%", "typical value"])
    return figure


def plot_group_fits(
    posterior: Posterior, problem: Problem, groups: Sequence[str] | None = None
) -> Figure:
    """Each group's data, with its own fit and with that of a typical group of the same design.

    By default it shows 24 of the `groups`, evenly among them.
    """
    hierarchy, known = hierarchy_of(posterior), _groups_of(problem)
    places = {label: place for place, label in enumerate(known.labels)}
    chosen = np.unique(np.linspace(0, len(places) - 1, USUAL_GROUPS).round())
    if groups is not None:
        labels = [groups] if isinstance(groups, str) else list(map(str, groups))
        for label in (each for each in labels if each not in places):
            raise InputError(f"no group is named {quoted(label)}{suggestion(label, places)}")
        chosen = np.array([places[label] for label in labels])
    owners = np.repeat(known.index, problem.observed[0].size)
    panels = [p for p in panels_of(problem, False) if np.isin(owners[p.columns], chosen).any()]
    if not panels:
        raise InputError("groups: nothing was measured in these")
    population = np.median(_draws(posterior, _DRAWS)[:, : hierarchy.size], axis=0, keepdims=True)
    phi = np.repeat(hierarchy.law(population).mean, len(places), axis=2)
    typical = np.repeat(hierarchy.joined(population, phi), 1 if problem.compiled else _DRAWS, 0)
    count = None if problem.compiled else _datasets(problem)
    as_typical = Posterior(Pool(typical), posterior.names, posterior.prior)
    bands = {
        "individual fit": fit_bands(posterior, problem, series_in(panels)),
        "population fit": fit_bands(as_typical, problem, series_in(panels), count),
    }
    return draw_panels(panels, bands, DataMarks.of(problem), min(len(panels), 4))


def plot_vpc(posterior: Posterior, problem: Problem, *, simulations: int | None = None) -> Figure:
    """The visual predictive check: the data's percentiles, over those of new groups.

    Each of the `simulations` repeats the whole design with groups that are new. The percentiles are
    within bins of time, or of the first covariate. With neither, they are those of each group, in
    order of size.
    """
    hierarchy, known, rng = hierarchy_of(posterior), _groups_of(problem), generator(0, "vpc")
    count = _datasets(problem) if simulations is None else as_count(simulations, "simulations")
    theta = _draws(posterior, count)
    phi = hierarchy.law(theta).values(rng.standard_normal(hierarchy.effects(theta).shape))
    theta = hierarchy.joined(theta[:, : hierarchy.size], phi)[
        :, parameter_columns(posterior, problem)
    ]
    simulated = Runner(problem, stops_early=False).simulate(theta).reshape(len(theta), -1)
    values, coords = np.vstack([problem.observed.ravel(), simulated]), flat_coords(problem)
    observables = observables_of(coords)
    observables = np.full(values.shape[1], "data") if observables is None else observables
    names, (label, x) = list(dict.fromkeys(observables))[:_MOST_PANELS], _axis(problem)
    owners = np.repeat(known.index, problem.observed[0].size)
    with style.styled(), quiet_nan():
        columns = min(len(names), 2)
        figure, cells = style.grid(len(names), columns, (style.PRINT_WIDTH / columns, 3), left=0.7)
        for axes, name in zip(cells, names, strict=True):
            own = np.flatnonzero((observables == name) & ~np.isnan(values[0]))
            if len(own):
                _draw_vpc(axes, values[:, own], None if x is None else x[own], owners[own])
            axes.set(xlabel=style.plain(label), ylabel=style.plain(name))
        marks = Line2D([], [], color=style.DATA), Patch(fc=(style.POSTERIOR, 0.3))
        style.legend(
            figure, marks, ["data: 5th, 50th and 95th percentile", "simulated: 95% of each"]
        )
    return figure


def _draw_vpc(axes: Axes, values: Floats, x: Floats | None, owners: np.ndarray) -> None:
    """The first row of the values is the data's."""
    bins = owners if x is None else _bins(x)
    members = [np.flatnonzero(bins == each) for each in np.unique(bins)]
    found = np.stack([_percentiles(values[:, own]) for own in members], axis=2)
    if x is None:
        places, found = np.arange(1.0, len(members) + 1), np.sort(found, axis=2)
    else:
        places = np.array([np.median(x[own]) for own in members])
        axes.plot(x, values[0], "o", color=style.PRIOR, ms=2.2, mew=0, rasterized=len(x) > 2000)
    for own, colour, dashes in zip(found, (5, 0, 5), ("--", "-", "--"), strict=True):
        low, high = np.nanquantile(own[1:], [0.025, 0.975], axis=0)
        axes.fill_between(places, low, high, fc=(style.PALETTE[colour], 0.3), lw=0, zorder=2.1)
        axes.plot(places, own[0], dashes, color=style.DATA, lw=1.1, zorder=2.2)


def _percentiles(values: Floats) -> Floats:
    function = np.nanpercentile if np.isnan(values).any() else np.percentile
    return function(values, _PERCENTILES, axis=1)


def _bins(x: Floats) -> np.ndarray:
    """With about equal counts. Equal values stay together."""
    distinct, which = np.unique(x, return_inverse=True)
    if len(distinct) <= _MOST_BINS:
        return which
    count = int(np.clip(len(x) // _FEWEST_IN_A_BIN, 3, _MOST_BINS))
    return np.searchsorted(np.quantile(x, np.arange(1, count) / count), x)


def _axis(problem: Problem) -> tuple[str, Floats | None]:
    coords, member = flat_coords(problem), problem.member
    if (name := axis_of(coords)) is not None and np.isfinite(numbers(coords[name])).all():
        return name, numbers(coords[name])
    if member is None or member.covariates is None or np.ptp(member.covariates[:, 0]) == 0:
        return "groups, in order of size", None
    name = member.covariate_names[0] if member.covariate_names else "covariate 1"
    return name, np.repeat(member.covariates[:, 0], problem.observed[0].size)


def _datasets(problem: Problem) -> int:
    is_slow = problem.member is not None and not problem.member.batched
    affordable = _MOST_VALUES // problem.observed.size // (20 if is_slow else 1)
    return int(np.clip(affordable, _FEWEST_DATASETS, _DRAWS))


def _draws(posterior: Posterior, n: int) -> Floats:
    pool = posterior.distribution
    return posterior.sample(min(n, len(pool.theta)) if isinstance(pool, Pool) else n)


def _groups_of(problem: Problem) -> Groups:
    if (groups := checked_problem(problem).groups) is None:
        raise InputError("this figure is of a population, and the problem has no groups")
    return groups
