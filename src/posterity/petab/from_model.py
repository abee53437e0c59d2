"""`from_model`: reactions and a table into a compiled problem, by way of PEtab's tables."""

import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from numbers import Real
from pathlib import Path
from typing import Any

from posterity.errors import InputError
from posterity.kinetics.model import Model
from posterity.noise import Observation
from posterity.petab.compiling import without_collecting
from posterity.petab.loading import compiled_problem, solver_options
from posterity.petab.manifest import FileSet, Manifest
from posterity.petab.prior_cells import prior_cells
from posterity.petab.problem import PetabProblem
from posterity.petab.reactions.arguments import Arguments, checked_arguments
from posterity.petab.reactions.infusions import with_infusions
from posterity.petab.reactions.model_text import read_model
from posterity.petab.reactions.translation import PetabRows, Rows, translate, write_rows
from posterity.priors import Prior
from posterity.tables.records import read_records
from posterity.text import quoted


def from_model(
    model: str | os.PathLike[str],
    data: Any,
    priors: Mapping[str, Any] | Prior,
    observe: Mapping[str, Observation],
    *,
    time: str = "time",
    group: str | Sequence[str] | None = None,
    inputs: Mapping[str, str] | None = None,
    doses: Mapping[str, str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    dynamics: str = "deterministic",
    max_steps: int | None = None,
) -> PetabProblem:
    """A compiled problem from reactions and a table. It can do all that a PEtab problem can.

    The model starts at time 0. A dataset holds the filled cells of the observed columns, one column
    after another. `rtol`, `atol`, `dynamics` and `max_steps` are as in `load`.

    Args:
        model: Antimony text, or the path of an Antimony or SBML file.
        data: A DataFrame, or a CSV, TSV or Excel file. A cell such as "<0.1" is a censored value.
        priors: A prior for each unknown, or a number to fix it; or a `Prior`. That of a species is
            for its initial value. One that is `Varying` differs between the groups.
        observe: For each measured column, how it was measured: one of `posterity.noise`.
        time: The column of times.
        group: The column, or columns, whose values tell the experiments apart.
        inputs: Symbols that take their group's value from a column. A species takes its initial
            value.
        doses: Species to which a filled cell of a column adds that amount, at its row's time. A
            measurement at the same time comes first if its row does. NONMEM's columns `ADDL` and
            `II` repeat a dose, and `RATE`, `DUR` or `TINF` makes it an infusion.
    """
    options = solver_options(dynamics, rtol, atol, max_steps)
    prior, fixed = _prior_and_values(priors)
    arguments = checked_arguments([*prior.group_names, *fixed], observe, time, group, inputs, doses)
    if prior.hierarchy and group is None:
        name = next(iter(prior.hierarchy.varying))
        raise InputError(f"the prior of {name} is Varying, so group must name the subjects' column")
    for column, (distribution, _, *noise) in arguments.observe.items():
        is_exact = noise[:1] == ["0.0"] and distribution != "negative-binomial"
        if is_exact and dynamics == "deterministic":
            raise InputError(f"observe[{quoted(column)}]: without noise there is no likelihood")
    with tempfile.TemporaryDirectory() as scratch, without_collecting():
        folder = Path(scratch)
        model_path, equations = read_model(model, folder / "model.xml")
        tables = translate(equations, read_records(data, arguments.columns), arguments)
        if tables.infused:
            model_path = with_infusions(
                model_path, equations, sorted(tables.infused), arguments, folder / "model.xml"
            )
        parameters = _parameter_rows(equations, prior, fixed)
        manifest = written_files(folder, model_path, parameters, tables, arguments)
        try:
            return compiled_problem(manifest, options, {"prior": prior, "fixed": fixed})
        except InputError as error:
            raise type(error)(str(error).replace(f"{folder}{os.sep}", "")) from None


def written_files(
    folder: Path, model: Path, parameters: Rows, tables: PetabRows, arguments: Arguments
) -> Manifest:
    """Write the tables. The problem keeps them as its snapshot."""
    paths = {kind: write_rows(folder / kind, rows) for kind, rows in tables.by_kind().items()}
    files = FileSet({"model": model}, mappings=[], **paths)
    table = write_rows(folder / "parameters", parameters)
    return Manifest(folder, 2, table, [files], arguments=asdict(arguments))


def _prior_and_values(priors: Any) -> tuple[Prior, dict[str, float]]:
    if isinstance(priors, Prior):
        return priors, {}
    if not isinstance(priors, Mapping):
        raise InputError(f"priors must be a dict of distributions, not {type(priors).__name__}")
    fixed = {name: float(value) for name, value in priors.items() if isinstance(value, Real)}
    for name, value in fixed.items():
        if not math.isfinite(value):
            raise InputError(f"priors[{quoted(str(name))}] must be finite, not {value}")
    if len(fixed) == len(priors):
        raise InputError("priors: give at least one parameter a distribution")
    return Prior({name: each for name, each in priors.items() if name not in fixed}), fixed


def _parameter_rows(model: Model, prior: Prior, fixed: Mapping[str, float]) -> Rows:
    """The problem takes the prior itself, so one that PEtab lacks is left blank here."""
    rows: Rows = []
    marginals, unbounded = prior.marginals, {"lowerBound": -math.inf, "upperBound": math.inf}
    for name in prior.group_names:
        own = model.initial.get(name)
        has_value = own is not None and own.op == "number" and math.isfinite(own.value)
        nominal = own.value if own is not None and has_value else ""
        row: dict[str, object] = {"parameterId": name, "estimate": "true", "nominalValue": nominal}
        rows.append({**row, **(prior_cells(marginals.get(name)) or unbounded)})
    held = ({"parameterId": n, "estimate": "false", "nominalValue": v} for n, v in fixed.items())
    return [*rows, *held]
