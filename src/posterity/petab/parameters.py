"""The parameter table: what is estimated, and with which priors."""

import dataclasses
import math
import warnings
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn, cast

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.petab.manifest import Manifest
from posterity.petab.tables import Columns, Row, read_petab_table, write_petab_table
from posterity.priors import Marginal, ParameterScaleUniform, Prior, Uniform, editing, petab_prior
from posterity.priors.families import PETAB_FAMILIES
from posterity.priors.hierarchy import Hierarchy
from posterity.priors.scales import SCALES, Scale, to_scale
from posterity.simulation.groups import member_prior
from posterity.text import listed, quoted, suggestion

OBJECTIVE_PRIOR = {
    1: ("objectivePriorType", "objectivePriorParameters"),
    2: ("priorDistribution", "priorParameters"),
}
INITIAL_PRIOR = ("initializationPriorType", "initializationPriorParameters")
_VALUES = ("lowerBound", "upperBound", "nominalValue")
_COLUMNS = {
    1: Columns(
        ("parameterId", "parameterScale", "estimate"),
        (*_VALUES, *OBJECTIVE_PRIOR[1], *INITIAL_PRIOR),
        ("priorDistribution", "priorType"),
    ),
    2: Columns(
        ("parameterId", "estimate"),
        (*_VALUES, *OBJECTIVE_PRIOR[2]),
        (*OBJECTIVE_PRIOR[1], INITIAL_PRIOR[0]),
        ("parameterScale",),
    ),
}
_BLANK_PRIOR = {1: "parameterScaleUniform", 2: "uniform"}
_UNIFORM = ("parameterScaleUniform", "uniform", "log-uniform")
_WIDE_RATIO = 1_000


class _NoPrior(Prior):
    """The parameters of a problem that has no prior. It can be simulated at given values."""

    def __init__(self, names: Sequence[str], reason: str, proper: Mapping[str, Marginal]) -> None:
        self.names, self.reason = tuple(names), reason
        self.proper = proper
        """The priors of those parameters that do have one."""

    def __repr__(self) -> str:
        return f"Prior(none, {self.names})"

    @property
    def hierarchy(self) -> None:
        return None

    @property
    def structure(self) -> NoReturn:  # type: ignore[override]
        raise InputError(self.reason)


@dataclass(frozen=True)
class Parameters:
    """`prior`, `initial_prior` and `nominal` cover the estimated parameters, in the table's order.

    `stated` names those whose objective prior is written out rather than blank. A nominal value
    that the table lacks is NaN. Version 2 has no initialization priors.

    Where the table gives no proper prior, `no_prior` says why. `prior` then has only its names, and
    any other use of it raises that as an error.

    `is_changed` says that the prior or the fixed values are no longer those of the `rows`.

    If parameters vary, `prior` is over one group's values, `population` is the problem's own, and
    `groups` has the label of each experiment.
    """

    columns: list[str]
    rows: Mapping[str, Row]
    fixed: Mapping[str, float]
    nominal: Floats
    prior: Prior
    initial_prior: Prior | None
    stated: tuple[str, ...]
    no_prior: str = ""
    is_changed: bool = False
    population: Prior | None = None
    groups: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def whole_prior(self) -> Prior:
        return self.population or self.prior

    @property
    def hierarchy(self) -> Hierarchy | None:
        return None if self.population is None else self.population.hierarchy

    def with_prior(self, prior: Prior) -> "Parameters":
        """With this prior for the parameters that it names. A fixed one becomes estimated."""
        names = prior.group_names
        for name in names:
            if name not in self.rows:
                near = suggestion(name, self.rows)
                raise InputError(f"prior: {quoted(name)} is not a parameter of the problem{near}")
        fixed = {name: value for name, value in self.fixed.items() if name not in names}
        if prior.hierarchy or self.population:
            return self._with_entries(prior, fixed)
        parts = [*editing.without(self._factors, prior.names), *editing.factors(prior)]
        return self._with_factors(parts, fixed)

    def fixing(self, values: Mapping[str, float]) -> "Parameters":
        """With these parameters at these values."""
        if self.hierarchy is not None:
            if own := [
                name for name in values if name not in self.rows or name in self.hierarchy.varying
            ]:
                raise InputError(f"fix: {listed(own)}: give a Varying parameter a narrow prior")
            return self._with_entries(None, {**self.fixed, **values})
        return self._with_factors(editing.given(self._factors, values), {**self.fixed, **values})

    def changed(self, prior: Prior, fixed: Mapping[str, float]) -> "Parameters":
        """With a prior or a value for each of the rows."""
        if prior.hierarchy is not None:
            return dataclasses.replace(self.changed(member_prior(prior), fixed), population=prior)
        if sorted([*prior.names, *fixed]) != sorted(self.rows):
            raise InputError("the prior and the fixed values are not of the table's parameters")
        before = {name: each for part in self._factors for name, each in part.marginals.items()}
        now = prior.marginals
        kept = {name for name, each in now.items() if before.get(name) == each}
        initial = None
        if self.initial_prior is not None and now:
            starts = self.initial_prior.marginals
            initial = Prior({name: starts[name] if name in kept else now[name] for name in now})
        return dataclasses.replace(
            self,
            fixed=dict(fixed),
            nominal=_nominal(self.rows[name] for name in prior.names),
            prior=prior,
            initial_prior=initial,
            stated=tuple(name for name in prior.names if name in self.stated or name not in kept),
            no_prior="",
            is_changed=True,
            population=None,
        )

    def _with_entries(self, new: Prior | None, fixed: Mapping[str, float]) -> "Parameters":
        """Varying parameters stand only in a dict, so both priors must be dicts."""
        old = [self.population] if self.population else self._factors
        entries = {key: each for part in (*old, new) if part for key, each in part.entries.items()}
        free = [name for name in self.rows if name not in fixed]
        if (lacking := [name for name in free if name not in entries]) or (new and not new.entries):
            whose = listed(lacking or (new.names if new else ()))
            raise InputError(f"beside Varying parameters, {whose} must have a prior of its own")
        return self.changed(Prior({name: entries[name] for name in free}), fixed)

    @property
    def _factors(self) -> list[Prior]:
        if isinstance(self.prior, _NoPrior):
            return [Prior({name: each}) for name, each in self.prior.proper.items()]
        return editing.factors(self.prior)

    def _with_factors(self, parts: Sequence[Prior], fixed: Mapping[str, float]) -> "Parameters":
        free = [name for name in self.rows if name not in fixed]
        covered = {name for part in parts for name in part.names}
        if lacking := [name for name in free if name not in covered]:
            raise InputError(f"give {listed(lacking)} a prior or a value too: the table has none")
        return self.changed(editing.product(parts, free), fixed)

    def log_objective_prior(self, theta: Floats) -> Floats:
        """The sum of the stated priors' log densities of θ. A flat prior only bounds θ."""
        total, marginals = np.zeros(theta.shape[:-1]), self.prior.marginals
        if not marginals:
            return self.prior.log_prob(theta)
        for name in self.stated:
            density = marginals[name].log_prob(theta[..., self.prior.names.index(name)])
            is_flat = _is_flat(marginals[name], has_scales=self.initial_prior is not None)
            total += np.where(density > -np.inf, 0, density) if is_flat else density
        return total

    def write(self, path: Path, theta: Iterable[float]) -> None:
        """Write the table again, with θ as the nominal values."""
        values = {**self.fixed, **dict(zip(self.prior.names, map(float, theta), strict=True))}
        rows = ({**row.cells, "nominalValue": values[name]} for name, row in self.rows.items())
        write_petab_table(path, list(dict.fromkeys([*self.columns, "nominalValue"])), rows)

    def read_values(self, path: Path) -> Floats:
        """θ from a table with `parameterId` and `nominalValue`. Others stay nominal."""
        values = dict(zip(self.prior.names, self.nominal, strict=True))
        table = read_petab_table([path], Columns(("parameterId", "nominalValue")))
        if not table.rows:
            raise InputError(f"{path}: there is no parameter in the table")
        for name, row in table.by_identifier("parameterId").items():
            row.look_up("parameterId", "parameter", self.rows)
            if name in values:
                values[name] = row.finite("nominalValue")
            elif not math.isclose(row.number("nominalValue"), self.fixed[name]):
                message = f"'{name}' is fixed at {self.fixed[name]:g}; change it in the problem"
                raise row.error("nominalValue", message)
        return np.array(list(values.values()))


def read_parameters(manifest: Manifest) -> Parameters:
    """Read a problem's parameter table."""
    version = manifest.version
    table = read_petab_table(manifest.parameters, _COLUMNS[version])
    rows = table.by_identifier("parameterId")
    fixed = {name: value for name, row in rows.items() if (value := _fixed_value(row)) is not None}
    free = {name: row for name, row in rows.items() if name not in fixed}
    nominal = _nominal(free.values())
    columns = OBJECTIVE_PRIOR[version]
    found = {name: _marginal(row, version, columns) for name, row in free.items()}
    priors = {name: prior for name, prior in found.items() if prior}
    stated = tuple(name for name, row in free.items() if any(map(row.optional, columns)))
    with_priors = partial(Parameters, list(table.columns), rows, fixed, nominal)
    if why := _why_no_prior(manifest, free, priors):
        return with_priors(_NoPrior(list(free), why, priors), None, stated, why)
    if version == 2:
        blank = {name: prior for name, prior in priors.items() if name not in stated}
        _refuse_log_scales(free[name] for name in blank)
        _warn_of_wide_blanks(manifest, blank)
        return with_priors(Prior(priors), None, stated)
    # The default, uniform between the bounds, does not exist between infinite ones.
    starts = {name: _marginal(row, 1, INITIAL_PRIOR) or priors[name] for name, row in free.items()}
    return with_priors(Prior(priors), Prior(starts), stated)


def _nominal(rows: Iterable[Row]) -> Floats:
    return np.array([row.number("nominalValue", math.nan) for row in rows])


def _why_no_prior(manifest: Manifest, free: Mapping[str, Row], priors: Container[str]) -> str:
    if not free:
        return f"{manifest.parameters[0]}: no parameter is estimated"
    for name, row in free.items():
        if name not in priors:
            message = (
                f"'{name}' is uniform between bounds that are infinite on its scale; "
                "give it a prior or finite bounds"
            )
            return str(row.error(OBJECTIVE_PRIOR[manifest.version][0], message))
    return ""


def _is_flat(prior: Marginal, *, has_scales: bool) -> bool:
    """Whether it is what a blank prior means, which version 1 also calls "no prior"."""
    if has_scales:
        return isinstance(prior, ParameterScaleUniform)
    return isinstance(prior, Uniform) and prior.support == prior.bounds


def _fixed_value(row: Row) -> float | None:
    if not row.truth("estimate"):
        return row.number("nominalValue")
    low, high = row.number("lowerBound"), row.number("upperBound")
    return low if low == high else None


def _scale_and_bounds(row: Row, version: int) -> tuple[Scale | None, tuple[float, float]]:
    name = row.text("parameterId")
    scale = cast(Scale, row.choice("parameterScale", SCALES)) if version == 1 else None
    low, high = row.number("lowerBound"), row.number("upperBound")
    if low > high:
        message = f"the lower bound of '{name}', {low:g}, is not below its upper bound, {high:g}"
        raise row.error("lowerBound", message)
    if scale in ("log", "log10") and low < 0:
        raise row.error(
            "lowerBound", f"'{name}' is on the scale {scale}, but its bound is negative"
        )
    return scale, (low, high)


def _marginal(row: Row, version: int, columns: tuple[str, str]) -> Marginal | None:
    """None for a uniform prior between infinite bounds."""
    kind_column, arguments_column = columns
    name = row.text("parameterId")
    scale, bounds = _scale_and_bounds(row, version)
    kind = row.optional(kind_column) or _BLANK_PRIOR[version]
    kind = {known.lower(): known for known in PETAB_FAMILIES[version]}.get(kind.lower(), kind)
    arguments = row.numbers(arguments_column)
    if not arguments and kind in _UNIFORM:
        is_scaled = kind == "parameterScaleUniform"
        arguments = to_scale(np.array(bounds), scale if scale and is_scaled else "lin").tolist()
        if not np.isfinite(arguments).all():
            return None
    try:
        return petab_prior(kind, arguments, version=version, bounds=bounds, parameter_scale=scale)
    except InputError as error:
        column = arguments_column if kind in PETAB_FAMILIES[version] else kind_column
        raise row.error(column, f"the prior of '{name}': {error}") from None


def _refuse_log_scales(blank: Iterable[Row]) -> None:
    """In version 1 such a row is uniform in the logarithm, and here it would be linear."""
    for row in blank:
        if row.optional("parameterScale").lower() in ("log", "log10"):
            message = "PEtab 2 has no scales; state the prior, such as log-uniform"
            raise row.error("parameterScale", message)


def _warn_of_wide_blanks(manifest: Manifest, blank: Mapping[str, Marginal]) -> None:
    wide = [n for n, prior in blank.items() if 0 < _WIDE_RATIO * prior.bounds[0] <= prior.bounds[1]]
    if wide:
        warnings.warn(
            f"{manifest.parameters[0]}: the bounds of {', '.join(wide[:5])}"
            f"{' and others' if wide[5:] else ''} span three decades or more. A blank prior in "
            "PEtab 2 is uniform on the linear scale, with 90% of its mass in the top decade; "
            "state log-uniform if that is what you mean",
            stacklevel=2,
        )
