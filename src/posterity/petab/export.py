"""A problem of `from_model` as files of PEtab 2, without the liberties that its own tables take."""

import math
import re
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

import yaml

from posterity.archive import replacing
from posterity.arrays import Floats
from posterity.errors import InputError, UnsupportedError
from posterity.formulas.expressions import as_expr, symbol
from posterity.formulas.parsing import RESERVED
from posterity.kinetics.lowering.substitution import Substitution
from posterity.petab.binding import Binder
from posterity.petab.censoring import BOUNDS, KIND
from posterity.petab.compiling import read_models, reopened
from posterity.petab.experiments import TablePeriod
from posterity.petab.measurements import OVERRIDES, UNNAMED
from posterity.petab.new_measurements import cells_for
from posterity.petab.noise import STANDARD_DISTRIBUTIONS
from posterity.petab.observables import FORMULAS
from posterity.petab.parameters import Parameters
from posterity.petab.prior_cells import prior_cells
from posterity.petab.reactions.translation import PetabRows, Rows, header_of, instant_after
from posterity.petab.snapshot import Snapshot
from posterity.petab.study import Subproblem
from posterity.petab.tables import IDENTIFIER, write_petab_table
from posterity.text import listed, quoted

_YAML, _MODEL = "problem.yaml", "model.xml"
_FORMULA_COLUMNS = (*FORMULAS, *OVERRIDES, "targetValue")


def write_petab(
    folder: Path,
    snapshot: Snapshot,
    parameters: Parameters,
    observed: Floats,
    *,
    extended: bool,
    overwrite: bool,
) -> Path:
    """Returns the YAML file. Nothing is written if anything is refused."""
    if "arguments" not in snapshot:
        raise UnsupportedError("to_petab is for problems of from_model; this one has its own files")
    if parameters.hierarchy is not None:
        raise UnsupportedError(
            f"PEtab has no Varying priors: {listed([*parameters.hierarchy.varying])}"
        )
    with reopened(snapshot, parameters) as study:
        (part,), (model,) = study.parts, read_models(study)
        sbml = part.model_path.read_bytes()
        _refuse_inexpressible(part, parameters, extended)
        tables = _Exporter(Binder(parameters, part, model)).tables(observed)
    files = {f"{kind}.tsv": rows for kind, rows in tables.items() if rows}
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    for name in (_YAML, _MODEL, *files):
        if (folder / name).exists() and not overwrite:
            raise InputError(
                f"{folder / name} exists; choose another folder, or pass overwrite=True"
            )
    if not extended and any(row.get(KIND) for row in tables["measurements"]):
        warnings.warn(
            f"PEtab has no censored values. They are marked in the columns {KIND} and {BOUNDS}, "
            "which Posterity and pyPESTO read; other tools take the limits for exact values",
            stacklevel=3,
        )
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in files.items():
        write_petab_table(folder / name, header_of(rows), rows, _FORMULA_COLUMNS)
    content = {
        "format_version": "2.0.0",
        "model_files": {"model": {"location": _MODEL, "language": "sbml"}},
        **{f"{name.removesuffix('s.tsv')}_files": [name] for name in files},
    }
    for name, data in ((_MODEL, sbml), (_YAML, yaml.safe_dump(content).encode())):
        with replacing(folder / name) as scratch:
            scratch.write_bytes(data)
    return folder / _YAML


def _refuse_inexpressible(part: Subproblem, parameters: Parameters, extended: bool) -> None:
    marginals = parameters.prior.marginals
    priors = [name for name in parameters.prior.names if not prior_cells(marginals.get(name))]
    noise = [
        f"the {own.noise_model.distribution} noise of {quoted(name)}"
        for name, own in part.observables.items()
        if own.noise_model.distribution not in STANDARD_DISTRIBUTIONS and not extended
    ]
    if priors or noise:
        what = [f"the prior of '{n}', {marginals.get(n, 'which is joint')}" for n in priors] + noise
        hint = "; extended=True writes such noise for Posterity alone to read" if noise else ""
        raise UnsupportedError(f"PEtab cannot say {listed(what, '; nor ')}{hint}")


class _Exporter:
    def __init__(self, binder: Binder) -> None:
        self.binder, self.part, model = binder, binder.part, binder.model
        self.taken = {*binder.known, *RESERVED}
        for own in self.part.observables.values():
            self.taken.update(own.value_placeholders, own.noise_placeholders)
        states = {*model.species, *model.compartments, *model.rates}
        self.observables = self._identifiers(self.part.observables, "observed")
        self.initial = {n: self._new(f"initial_{n}") for n in binder.table if n in states}
        self.periods = self.part.protocols.experiments
        if self.initial and not self.periods:
            self.periods = {"": [TablePeriod(0.0, {})]}
        labels = [label or UNNAMED for label in self.periods]
        names = self._identifiers(labels, "group").values()
        self.experiments = dict(zip(self.periods, names, strict=True))

    def tables(self, observed: Floats) -> dict[str, Rows]:
        tables = PetabRows(self._observable_rows())
        pairs: dict[str, list[tuple[float, dict[str, object]]]] = {}
        for item, value in zip(self.part.measurements, observed.tolist(), strict=True):
            if not math.isnan(value):
                setting, row = item.setting, {**cells_for(item, value), "measurement": value}
                row["observableId"] = self.observables[setting.observable]
                row["experimentId"] = self.experiments.get(setting.experiment, "")
                tables.measurements.append(row)
                pairs.setdefault(setting.experiment, []).append((setting.time, row))
        for label, periods in self.periods.items():
            if label in pairs:
                self._add_experiment(tables, self.experiments[label], periods, pairs[label])
        return {"parameters": self._parameter_rows(), **tables.by_kind()}

    def _new(self, name: str) -> str:
        while name in self.taken or name.lower() == "nan":
            name += "_"
        self.taken.add(name)
        return name

    def _identifiers(self, labels: Collection[str], kind: str) -> dict[str, str]:
        """A label stays if it is an identifier, and stands for nothing else."""
        free = [each for each in labels if IDENTIFIER.fullmatch(each) and each not in self.taken]
        kept = {label: self._new(label) for label in free}
        words = {
            label: re.sub(r"[\W_]+", "_", label, flags=re.ASCII).strip("_") for label in labels
        }
        return {label: kept.get(label) or self._new(f"{kind}_{words[label]}") for label in labels}

    def _observable_rows(self) -> Rows:
        return [
            {"observableId": self.observables[label], "observableName": label}
            | {
                column: _in_grammar(text) if column in FORMULAS else text
                for column, text in own.row.cells.items()
                if column != "observableId"
            }
            for label, own in self.part.observables.items()
        ]

    def _parameter_rows(self) -> Rows:
        table, rows = self.binder.parameters, list[dict[str, object]]()
        marginals = table.prior.marginals
        for name, nominal in zip(table.prior.names, table.nominal.tolist(), strict=True):
            row = {"parameterId": self.initial.get(name, name), "estimate": "true"}
            cells = {"nominalValue": "" if math.isnan(nominal) else nominal}
            rows.append({**row, **cells, **(prior_cells(marginals[name]) or {})})
        for name, value in table.fixed.items():
            row = {"parameterId": self.initial.get(name, name), "estimate": "false"}
            rows.append({**row, "nominalValue": value})
        return rows

    def _add_experiment(
        self,
        tables: PetabRows,
        name: str,
        periods: Sequence[TablePeriod],
        measurements: Sequence[tuple[float, dict[str, object]]],
    ) -> None:
        """A first dose that comes to no number needs a period of its own, an instant late."""
        first, late = self._first_period(periods[0])
        tables.add_period(name, 0.0, "start", first)
        if late:
            times = [*(period.start for period in periods), *(time for time, _ in measurements)]
            tables.add_period(name, instant := instant_after(0.0, times), "dose", late)
            for time, row in measurements:
                row["time"] = time or instant
        for period in periods[1:]:
            tables.add_period(name, period.start, "dose", _texts(period))

    def _first_period(self, period: TablePeriod) -> tuple[dict[str, str], dict[str, str]]:
        binder, texts = self.binder, _texts(period)
        own = binder.experiment([period]).periods[0].changes
        model = {n: f for n, f in binder.model.initial.items() if n not in binder.table}
        definitions = {**model, **binder.model.rules, **own}
        value = Substitution({symbol(name): as_expr(f) for name, f in definitions.items()})
        first, late = dict(self.initial), {}
        for target, text in texts.items():
            if (found := value(target)).op == "number":
                first[target] = repr(found.value)
                continue
            late[target] = text
            if not text.startswith(target):  # The text then starts with the group's input.
                first[target] = text.partition(" ")[0]
        return first, late


def _texts(period: TablePeriod) -> dict[str, str]:
    return {target: change.row.text("targetValue") for target, change in period.changes.items()}


def _in_grammar(formula: str) -> str:
    """Without the spellings that only our parser allows."""
    formula = formula.replace("**", "^").replace("−", "-")
    return re.sub(r"(?<=\d)\.(?!\d)", ".0", re.sub(r"(?<!\d)\.(?=\d)", "0.", formula))
