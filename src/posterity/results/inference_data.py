"""A posterior in ArviZ's layout: draws, labelled data, simulations and the pointwise likelihood."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats, Seed, as_count, failed_rows, generator
from posterity.errors import UnsupportedError
from posterity.priors.hierarchy import Hierarchy
from posterity.results.distributions import SUPERCHAINS, Distribution, Pool
from posterity.results.measured import Measured, pointwise_in_parts, present_points
from posterity.results.verdict import Verdict
from posterity.text import printable

if TYPE_CHECKING:
    import xarray as xr

_MOST_VALUES = 2**22
"""32 MiB in one group. Larger data get a part of the draws."""
_FEWEST_DATASETS, _FEWEST_FOR_LOO = 100, 400
_USUAL_DATASETS = 400
"""Of a Python simulator; and from any prior, whose far corners can be slow to solve."""
_SHARE_OF_RUN = 20
_FEWEST_SETS = 20
"""Of replicates, which take a simulation for each row."""
_TIE_BREAK = 1e-11
"""ArviZ's `loo` stops at a point whose log likelihood is the same for all draws."""


@dataclass(frozen=True)
class DataLabels:
    """The dimensions of a dataset and its coordinates, as xarray takes them."""

    dims: tuple[str, ...]
    coords: dict[str, tuple[tuple[str, ...], NDArray[Any]]] = field(default_factory=dict)

    @classmethod
    def of(cls, shape: tuple[int, ...], problem: Measured | None) -> "DataLabels":
        """A column that tells an axis's entries apart names that axis."""
        dims = [f"x_dim_{axis}" for axis in range(len(shape))]
        if problem is None:
            return cls(tuple(dims))
        columns = dict(problem.coords)
        if problem.data_names is not None and len(problem.data_names) == shape[-1]:
            columns = {"measurement": np.broadcast_to(problem.data_names, shape), **columns}
        found = {}
        for name, column in zip(
            _netcdf_names(columns, are_coords=True), columns.values(), strict=True
        ):
            axes, values = _along_its_axes(column)
            is_index = len(axes) == 1 and len(np.unique(values)) == len(values)
            if is_index and dims[axes[0]] == f"x_dim_{axes[0]}":
                dims[axes[0]] = name
            found[name] = axes, values
        coords = {
            name: (tuple(dims[axis] for axis in axes), _stored(values))
            for name, (axes, values) in found.items()
        }
        return cls(tuple(dims), coords)

    def dataset(self, x: Floats, draws: NDArray[np.intp] | None = None) -> "xr.Dataset":
        """The variable `x`. With the numbers of its `draws`, it has chains and draws in front."""
        import xarray as xr

        dims = self.dims if draws is None else ("chain", "draw", *self.dims)
        coords: dict[str, Any] = {d: np.arange(n) for d, n in zip(dims, x.shape, strict=True)}
        coords |= self.coords | ({} if draws is None else {"draw": draws})
        return xr.Dataset({"x": (dims, x)}, coords)

    def of_rows(self, rows: NDArray[np.intp]) -> "DataLabels":
        """Those of some entries of the first axis."""
        first = self.dims[:1]
        kept = {
            name: (dims, each[rows]) for name, (dims, each) in self.coords.items() if dims == first
        }
        return DataLabels(first, {first[0]: (first, rows)} | kept)


class ArvizExport:
    """Gathers the groups, starting with `n` draws from `source`."""

    def __init__(
        self,
        source: Distribution,
        names: Sequence[str],
        n: int,
        seed: Seed,
        hierarchy: Hierarchy | None = None,
    ) -> None:
        if hierarchy is not None:
            names = [*hierarchy.population_names, *(f"{key}_group" for key in hierarchy.varying)]
        self._names, self._n, self._seed, self._hierarchy = _netcdf_names(names), n, seed, hierarchy
        self._draws: dict[str, Floats] = {}
        self._groups: dict[str, xr.Dataset] = {}
        if isinstance(source, Pool) and source.chain is not None:
            theta, own = source.in_order(n, seed)
            count = math.gcd(n, SUPERCHAINS) if n >= SUPERCHAINS**2 else 1
            self._add_draws("posterior", theta.reshape(count, n // count, -1))
            self._groups["sample_stats"] = _by_draw({"sampler_chain": own.reshape(count, -1)})
        else:
            self._add_draws("posterior", source.sample(n, seed=seed)[None])

    def add_prior(self, prior: Distribution | None) -> None:
        if prior is not None:
            self._add_draws("prior", prior.sample(self._n, generator(self._seed, "prior"))[None])

    def add_data(self, observed: Floats, problem: Measured | None) -> None:
        """The data, and their log likelihood if it has a term for each row. This comes first."""
        self._observed, self._problem = observed, problem
        self._labels = DataLabels.of(observed.shape, problem)
        self._groups["observed_data"] = self._labels.dataset(observed)
        if problem is not None:
            with suppress(UnsupportedError):
                self._groups["log_likelihood"] = self._log_likelihood(problem)

    def add_made(self, verdict: Verdict, from_prior: Floats | None) -> None:
        """The datasets that a run simulated for its predictive check, and from the prior."""
        checked = (
            each.values["datasets"] for each in verdict.findings if "datasets" in each.values
        )
        for name, x in (("posterior", next(checked, None)), ("prior", from_prior)):
            if x is not None and x.shape[1:] == self._observed.shape:
                self._add_unpaired(name, x)

    def add_simulated(
        self,
        simulate: Callable[[Floats, Seed], Floats] | None,
        simulations: int | None,
        counts: Mapping[str, int],
    ) -> None:
        """New datasets, which take the place of those. `counts` are what the run spent."""
        if simulations is not None and not as_count(simulations, "simulations", 0):
            return
        if simulate is None or (problem := self._problem) is None:
            return
        count = int(simulations or _affordable_datasets(problem, counts, self._n))
        rows = len(self._observed) if problem.replicates else 1
        for name, theta in self._draws.items():
            is_capped = name == "prior" and simulations is None
            draws = _spread(theta, min(count, _USUAL_DATASETS) if is_capped else count)
            chosen = theta[:, draws].reshape(-1, theta.shape[-1])
            try:
                x = simulate(chosen.repeat(rows, axis=0), generator(self._seed, name, "predictive"))
            except UnsupportedError:  # No array holds them.
                return
            x = x.reshape(len(chosen), *self._observed.shape)
            if failed_rows(x).any():
                self._add_unpaired(name, x)
            else:
                x = x.reshape(len(theta), len(draws), *x.shape[1:])
                self._groups[f"{name}_predictive"] = self._labels.dataset(x, draws)

    def tree(self, **attributes: str) -> "xr.DataTree":
        import xarray as xr

        self._groups["posterior"].attrs.update(inference_library="posterity", **attributes)
        return xr.DataTree.from_dict(self._groups)

    def _add_draws(self, name: str, theta: Floats) -> None:
        """A varying parameter's values in all the groups are one variable."""
        self._draws[name], hierarchy = theta, self._hierarchy
        size = theta.shape[2] if hierarchy is None else hierarchy.size
        found = _by_draw(dict(zip(self._names, np.moveaxis(theta[..., :size], 2, 0), strict=False)))
        if hierarchy is not None:
            axis = _netcdf_names([*self._names, "group"])[-1]
            own = zip(
                self._names[size:],
                np.split(theta[..., size:], len(hierarchy.varying), 2),
                strict=True,
            )
            found = found.assign({key: (("chain", "draw", axis), values) for key, values in own})
            found = found.assign_coords({axis: _stored(np.array(hierarchy.labels))})
        self._groups[name] = found

    def _add_unpaired(self, name: str, x: Floats) -> None:
        """As one chain, without those that failed. They do not belong to the draws of θ."""
        if len(x := x[~failed_rows(x)]):
            self._groups[f"{name}_predictive"] = self._labels.dataset(x[None], np.arange(len(x)))

    def _log_likelihood(self, problem: Measured) -> "xr.Dataset":
        """Missing values are left out."""
        theta, points = self._draws["posterior"], present_points(problem)
        draws = _spread(theta, max(_MOST_VALUES // len(points), _FEWEST_FOR_LOO))
        rows = theta[:, draws].reshape(-1, theta.shape[-1])
        terms = np.concatenate(list(pointwise_in_parts(problem, rows)))
        is_tied = (
            np.count_nonzero(terms <= terms.min(axis=0) + _TIE_BREAK, axis=0) > len(rows) ** 0.5
        )
        is_tied &= np.isfinite(terms).all(axis=0)
        ramp = _TIE_BREAK * np.linspace(-1, 1, len(rows))[:, None]
        terms[:, is_tied] += ramp * np.maximum(np.abs(terms[:, is_tied]), 1)
        return self._labels.of_rows(points).dataset(
            terms.reshape(len(theta), len(draws), -1), draws
        )


def _by_draw(variables: dict[str, NDArray[Any]]) -> "xr.Dataset":
    from arviz_base import dict_to_dataset

    return dict_to_dataset(variables, sample_dims=["chain", "draw"], check_conventions=False)


def _affordable_datasets(problem: Measured, counts: Mapping[str, int], n: int) -> int:
    """All `n`, if that is cheap beside the run."""
    spent = counts.get("simulations", 0) + counts.get("likelihoods", 0)
    affordable, room = spent // _SHARE_OF_RUN or n, _MOST_VALUES // problem.observed.size
    if problem.replicates:
        affordable = max(affordable // len(problem.observed), _FEWEST_SETS)
        return min(n, _USUAL_DATASETS, affordable)
    wanted = min(affordable, room, n if problem.compiled else _USUAL_DATASETS)
    return min(n, max(wanted, _FEWEST_DATASETS))


def _spread(theta: Floats, count: int) -> NDArray[np.intp]:
    """The draws of each chain that make about `count` in all, evenly spaced."""
    chains, length = theta.shape[:2]
    each = min(max(count // chains, 1), length)
    return np.arange(each) * length // each


def _along_its_axes(column: NDArray[Any]) -> tuple[list[int], NDArray[Any]]:
    """The axes along which a column varies, and its values along those alone."""
    axes = [axis for axis in range(column.ndim) if (column != column.take([0], axis)).any()] or [0]
    return axes, column[tuple(slice(None) if axis in axes else 0 for axis in range(column.ndim))]


def _stored(values: NDArray[Any]) -> NDArray[Any]:
    return np.vectorize(printable, [str])(values) if values.dtype.kind in "UO" else values.copy()


def _netcdf_names(names: Iterable[str], are_coords: bool = False) -> list[str]:
    """NetCDF reads a slash or a lone dot as a group, and ArviZ keeps two names for its axes.

    A file lists its coordinates with spaces between them.
    """
    taken = ("chain", "draw", ".", "..", *(("x", "sample") if are_coords else ()))
    given, result = dict.fromkeys(names), dict.fromkeys(taken)
    first = len(result)
    for name in given:
        safe = printable(name).replace("/", "∕") or "_"
        safe = "_".join(safe.split()) or "_" if are_coords else safe
        while safe in result or (safe != name and safe in given):
            safe += "_"
        result[safe] = None
    return list(result)[first:]
