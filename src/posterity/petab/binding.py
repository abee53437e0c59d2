"""Joins the tables to the SBML models: checks each name, and builds what the solver is to run."""

import dataclasses
import math
import re
from collections.abc import Iterable, Mapping, Sequence

from posterity.errors import InputError
from posterity.formulas.expressions import NAN, Formula, as_expr, substitute, symbol
from posterity.formulas.parsing import RESERVED, Parsed
from posterity.kinetics.design import Design, Experiment, Output, Period, Reading
from posterity.kinetics.model import Model
from posterity.petab.counts import NEGLIGIBLE_MEAN
from posterity.petab.experiments import Change, TablePeriod
from posterity.petab.measurements import OVERRIDES, Measurement
from posterity.petab.observables import FORMULAS, Observable
from posterity.petab.parameters import Parameters
from posterity.petab.study import Study, Subproblem
from posterity.petab.tables import Row
from posterity.text import quoted, suggestion


def bind(study: Study, models: Sequence[Model]) -> list[tuple[Model, Design]]:
    """For each part of the study and its model, what the solver is built from."""
    _refuse_unknown_aliases(study.parts, models)
    binders = [
        Binder(study.parameters, part, model)
        for part, model in zip(study.parts, models, strict=True)
    ]
    bound = [(binder.model, binder.design()) for binder in binders]
    _refuse_unused(study.parameters, binders)
    return bound


def _refuse_unknown_aliases(parts: Sequence[Subproblem], models: Sequence[Model]) -> None:
    """Otherwise the tables would set and read something that no model has."""
    symbols = {name for model in models for name in model.kinds}
    for part in parts:
        for alias, name in part.aliases.items():
            if name not in symbols:
                raise InputError(
                    f"{part.model_path}: the mapping table lets '{alias}' stand for "
                    f"{quoted(name)}, which is not in the model{suggestion(name, symbols)}"
                )


def _refuse_unused(parameters: Parameters, binders: Sequence["Binder"]) -> None:
    """Otherwise a misspelt name would silently leave the model's own value in force."""
    used = set().union(*(binder.mentioned() for binder in binders))
    for name, row in parameters.rows.items():
        if name not in used:
            near = suggestion(name, used - parameters.rows.keys())
            message = f"'{name}' is neither in the model nor used by a table{near}"
            raise row.error("parameterId", message)


class Binder:
    """One part of a study, joined to its model."""

    def __init__(self, parameters: Parameters, part: Subproblem, model: Model) -> None:
        self.parameters, self.part, self.version = parameters, part, part.protocols.version
        self.is_ours = part.protocols.is_ours
        self.table = {self._resolved(name): row for name, row in parameters.rows.items()}
        self.kinds = model.kinds
        self.overrides: dict[str, Parsed] = {}
        self.observed_names = {
            name
            for observable in part.observables.values()
            for name in (*observable.value.names, *observable.noise.names)
        }
        self.observed_names.update(
            name for item in part.measurements for name in self._override_names(item)
        )
        # A condition may set a parameter that only observables know. It is added to the model.
        targets = {target for changes in part.protocols.conditions.values() for target in changes}
        self.added = (targets & self.observed_names) - self.kinds.keys()
        initial = {**model.initial, **dict.fromkeys(sorted(self.added), NAN)}
        self.model = dataclasses.replace(model, initial=initial)
        self.known = {*self.table, *self.kinds, *self.added}

    def design(self) -> Design:
        self._check_parameter_table()
        experiments: dict[tuple[str, str], int] = {}
        outputs: dict[str, int] = {}
        prior, no_prior = self.parameters.prior, self.parameters.no_prior
        design = Design(
            inputs=[self._resolved(name) for name in prior.names],
            experiments=(made_experiments := []),
            outputs=(made_outputs := []),
            readings=(readings := []),
            constants={self._resolved(n): value for n, value in self.parameters.fixed.items()},
            bounds={
                self._resolved(name): marginal.bounds
                for name, marginal in ({} if no_prior else prior.marginals).items()
            },
        )
        for item in self.part.measurements:
            setting = item.setting
            key = (setting.preequilibration, setting.experiment)
            if key not in experiments:
                experiments[key] = len(experiments)
                made_experiments.append(self.experiment(self.part.protocols.table_periods(item)))
            if setting.observable not in outputs:
                outputs[setting.observable] = len(outputs)
                made_outputs.append(self.output(self.part.observables[setting.observable]))
            self._check_added(item)
            output, bindings = outputs[setting.observable], self.bindings(item)
            readings.append(Reading(experiments[key], setting.time, output, bindings))
        return design

    def mentioned(self) -> set[str]:
        """Each name that the model or any table but the parameter table knows."""
        names = {*self.kinds, *self.observed_names}
        for changes in self.part.protocols.conditions.values():
            names.update(n for c in changes.values() if c.value for n in c.value.names)
        return names | {alias for alias, name in self.part.aliases.items() if name in names}

    def _resolved(self, name: str) -> str:
        return self.part.aliases.get(name, name)

    def _is_constant_parameter(self, name: str) -> bool:
        return self.kinds.get(name, "parameter") == "parameter" and name not in self.model.rates

    def _check_parameter_table(self) -> None:
        for name, row in self.parameters.rows.items():
            target = self._resolved(name)
            if self.table[target] is not row:
                raise row.error("parameterId", f"the table sets {quoted(target)} under two names")
            if self.is_ours:
                continue
            kind = self.kinds.get(target, "parameter")
            # In version 1 the table may give the first value of a parameter with a rate rule.
            if kind != "parameter" or (target in self.model.rates and self.version == 2):
                kind = "reaction" if target in self.model.reactions else kind
                is_ruled = kind in ("parameter", "computed")
                what = "set by a rule" if is_ruled else f"a {kind}"
                raise row.error("parameterId", f"in the model '{name}' is {what}, not a constant")

    def _check_names(self, row: Row, column: str, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.known:
                where = f"is neither in {self.part.model_path.name} nor in the parameter table"
                near = suggestion(name, self.known)
                raise row.error(column, f"the symbol {quoted(name)} {where}{near}")

    def _refuse_reserved_symbols(self, row: Row) -> None:
        """`inf` in a formula is infinity, even if the model has a species of that name."""
        for name in sorted(RESERVED & self.kinds.keys()):
            is_clock = name == "time" and (name in self.model.rules or name in self.model.rates)
            for column in FORMULAS:
                if re.search(rf"\b{name}\b", row.cells.get(column, "")) and not is_clock:
                    message = f"'{name}' is both a word of PEtab and a name in the model"
                    raise row.error(column, f"{message}; rename it, or alias it in a mapping table")

    def output(self, observable: Observable) -> Output:
        row = observable.row
        if (name := row.text("observableId")) in self.known and not self.is_ours:
            raise row.error("observableId", f"'{name}' is also a name in the model or a parameter")
        self._refuse_reserved_symbols(row)
        self._check_names(row, "observableFormula", observable.value.names)
        self._check_names(row, "noiseFormula", observable.noise.names)
        placeholders = (*observable.value_placeholders, *observable.noise_placeholders)
        for name in placeholders:
            if name in self.table:
                message = f"'{name}' is a placeholder, which the measurement table fills"
                raise self.table[name].error("parameterId", message)
        value, noise = observable.value.expr, observable.noise.expr
        model, size = observable.noise_model, 2 + self.part.has_df
        negligible = NEGLIGIBLE_MEAN if model.is_count else 0.0 if model.is_log else noise
        formulas = (value, noise, observable.df)
        return Output(formulas[:size], placeholders, (negligible, 0.0, 0.0)[:size])

    def _parsed_overrides(self, item: Measurement) -> list[tuple[str, float | Parsed]]:
        parsed: list[tuple[str, float | Parsed]] = []
        aliases, names = self.part.aliases, self.part.names
        given = item.setting.value_overrides, item.setting.noise_overrides
        for column, overrides in zip(OVERRIDES, given, strict=True):
            for text in overrides:
                if isinstance(text, str) and text not in self.overrides:
                    self.overrides[text] = item.row.value(column, aliases, names, text)
                parsed.append((column, self.overrides[text] if isinstance(text, str) else text))
        return parsed

    def _override_names(self, item: Measurement) -> list[str]:
        parsed = self._parsed_overrides(item)
        return [name for _, value in parsed if isinstance(value, Parsed) for name in value.names]

    def bindings(self, item: Measurement) -> list[Formula]:
        bindings: list[Formula] = []
        for column, value in self._parsed_overrides(item):
            if isinstance(value, Parsed):
                self._check_names(item.row, column, value.names)
            bindings.append(value.expr if isinstance(value, Parsed) else value)
        return bindings

    def _check_added(self, item: Measurement) -> None:
        if not self.added:
            return
        observable = self.part.observables[item.setting.observable]
        names = {*observable.value.names, *observable.noise.names, *self._override_names(item)}
        table_periods = self.part.protocols.table_periods(item)
        for name in sorted(names & self.added):
            changes = [
                period.changes[name]
                for period in table_periods
                if period.start <= item.setting.time and name in period.changes
            ]
            if not changes or changes[-1].value is None:
                message = f"it needs '{name}', which no condition has set for this measurement"
                raise item.row.error("observableId", message)

    def experiment(self, table_periods: Sequence[TablePeriod]) -> Experiment:
        periods: list[Period] = []
        for period in table_periods:
            before = periods[-1].changes if periods else None
            changes: dict[str, Formula] = {}
            for target, change in period.changes.items():
                self._check_change(target, change, is_first=before is None)
                if (value := self._new_value(target, change, before or {})) is not None:
                    is_dose = self.is_ours and before is None
                    changes[target] = self._from_initial(target, value) if is_dose else value
            periods.append(Period(period.start, changes))
        return Experiment(periods)

    def _from_initial(self, target: str, value: Formula) -> Formula:
        """A first period has no old state, so a dose is added to the initial value."""
        return substitute([as_expr(value)], {symbol(target): self.model.initial[target]})[0]

    def _new_value(
        self, target: str, change: Change, before: Mapping[str, Formula]
    ) -> Formula | None:
        if change.value is not None:
            return change.value.expr
        # Version 1's NaN: a state stays as it is, and a constant returns to the model's value.
        if target in before and self._is_constant_parameter(target):
            return self.model.initial[target]
        return None

    def _check_change(self, target: str, change: Change, *, is_first: bool) -> None:
        row, name = change.row, quoted(target)
        if target in self.table and not self.is_ours:
            message = f"{name} is in the parameter table too; set it in one place"
            raise row.error(change.target_column, message)
        if target not in self.known:
            near = suggestion(target, self.known)
            raise row.error(
                change.target_column, f"{name} is not in {self.part.model_path.name}{near}"
            )
        if self.kinds.get(target) == "computed":
            raise row.error(change.target_column, f"the model computes {name}, so it cannot be set")
        if change.value is None:
            return
        self._check_names(row, change.value_column, change.value.names)
        if change.value.expr.op == "number" and math.isnan(change.value.expr.value):
            raise row.error(change.value_column, "the value is not a number")
        for used in change.value.names:
            if used not in self.table and not self._may_refer_to_model(used, is_first):
                message = f"'{used}' must be in the parameter table to be used here"
                raise row.error(change.value_column, message)

    def _may_refer_to_model(self, name: str, is_first: bool) -> bool:
        if self.version == 2:
            return self.is_ours or not is_first
        conditions = self.part.protocols.conditions.values()
        return self._is_constant_parameter(name) and name not in next(iter(conditions))
