"""A first guess at `from_model`'s arguments, from the names in a model and a table."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from posterity.errors import InputError
from posterity.formulas.expressions import NAN, ZERO, symbols_in
from posterity.kinetics.model import Model
from posterity.petab.reactions.dosing_columns import DOSE_COLUMNS, FLAG_COLUMNS
from posterity.petab.reactions.symbols import formulas_of, written_out
from posterity.petab.tables import IDENTIFIER
from posterity.tables.cells import to_number
from posterity.tables.records import Records, is_missing

_TIME = re.compile(r"time.*|t|(hour|hr|h|day|minute|min|second|sec|week|month|year)s?")
_GROUP = re.compile(
    r"id|(subj(ect)?|patient|animal|mouse|individual|group|condition|treatment|experiment|strain|"
    r"genotype|well|batch|cell_?line)(_?id)?"
)
_DOSE = re.compile(r"(amt|amount|dose|bolus)(_.*)?")
_ERROR = re.compile(r"(?:(.*)_)?(?:sd|se|sem|std|stdev|err|error)(?:_(.*))?")
_COUNT = re.compile(r".*(count|cases|deaths|colonies|cfu).*|n")
_IGNORED = re.compile(r"|rep(licate)?s?|row|index|unnamed.*")
_SHORT_NAMES = {"wt": "weight", "wgt": "weight", "bw": "weight", "temp": "temperature"}
_SPAN = 100
"""A prior reaches this factor either side of the model's own value."""


@dataclass
class Observed:
    """`noise` is the class in `posterity.noise`, with the keywords of its `arguments`."""

    formula: str
    noise: str
    arguments: dict[str, str]


@dataclass
class Guesses:
    """`doubts` has, by argument and key, what the user must look at. Priors are log-uniform."""

    time: str = ""
    group: list[str] = field(default_factory=list)
    inputs: dict[str, str] = field(default_factory=dict)
    doses: dict[str, str] = field(default_factory=dict)
    observe: dict[str, Observed] = field(default_factory=dict)
    priors: dict[str, tuple[float, float]] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    doubts: dict[tuple[str, str], str] = field(default_factory=dict)


def guess(model: Model, records: Records) -> Guesses:
    guesser = _Guesser(model, records)
    guesser.find_design()
    guesser.find_measurements()
    guesser.find_priors()
    return guesser.found


def _stem(column: str) -> str:
    """A column's name without its unit, as an identifier."""
    return re.sub(r"[\W_]+", "_", re.sub(r"[(\[].*", "", column), flags=re.ASCII).strip("_")


def _numbers(cells: Iterable[str]) -> list[float]:
    """Those of a column that is mostly numbers, with the limits of censored cells."""
    found = [to_number(cell.lstrip("<>≤≥= ")) for cell in cells if not is_missing(cell)]
    numbers = [each for each in found if each is not None and math.isfinite(each)]
    return numbers if 2 * len(numbers) > len(found) else []


class _Guesser:
    def __init__(self, model: Model, records: Records) -> None:
        self.model, self.source, self.found = model, records.source, Guesses()
        # Without doses, a column such as `rate` is an ordinary one.
        has_doses = any(_DOSE.fullmatch(_stem(name).lower()) for name in records.header)
        special = {name.lower() for name in FLAG_COLUMNS + DOSE_COLUMNS * has_doses}
        names = [
            n for n in records.header if len(records.find(n)) == 1 and n.lower() not in special
        ]
        self.cells = {name: records.texts(name) for name in names}
        self.numbers = {name: _numbers(cells) for name, cells in self.cells.items()}
        self.left = [name for name in names if not _IGNORED.fullmatch(_stem(name).lower())]
        self.states = [*model.species, *(name for name in model.rates if name not in model.species)]
        self.constants = [
            name
            for name, kind in model.kinds.items()
            if kind != "computed" and name not in self.states
        ]

    def find_design(self) -> None:
        found, numeric = self.found, [name for name in self.left if self.numbers[name]]
        if len(numeric) < 2:
            raise InputError(f"{self.source}: it needs a column of times, and one of values")
        times = self._named(_TIME, numeric)
        found.time = self._take(
            min(times, key=lambda n: "time" not in n.lower(), default=numeric[0])
        )
        if not times:
            found.doubts["time", ""] = "no column is named like a time"
        labels = [name for name in self.left if not self.numbers[name] and self._repeats(name)]
        for name in dict.fromkeys([*self._named(_GROUP, self.left), *labels]):
            if not found.group or not self._is_constant(name):
                found.group.append(self._take(name))
        for name in [each for each in self.left if self.numbers[each]]:
            is_dose = bool(_DOSE.fullmatch(_stem(name).lower())) and bool(self.states)
            if symbol := self._symbol(name, self.constants):
                self._add_input(symbol, name)
            elif is_dose and (self._is_sparse(name) and not self._is_label(name)):
                found.doses[target := self._entry(name)] = self._take(name)
                found.doubts["doses", target] = "is this the species that is dosed?"
            elif is_dose:
                self._add_input(target := self._entry(name), name)
                found.doubts["inputs", target] = "is this the species that starts at the dose?"

    def find_measurements(self) -> None:
        found, numeric = self.found, [name for name in self.left if self.numbers[name]]
        errors = self._named(_ERROR, numeric)
        varying = [n for n in numeric if n not in errors and not self._is_constant(n)]
        columns = varying or [name for name in numeric if name not in errors][-1:]
        if not columns:
            raise InputError(f"{self.source}: no column seems to hold measurements")
        rules, expanded = self.model.rules, written_out(self.model)
        readouts = [name for name in rules if {*symbols_in([expanded(name)])} & {*self.states}]
        candidates = [*self.states, *readouts] or [*rules] or ["0"]
        for column in map(self._take, columns):
            if not (formula := self._symbol(column, [*self.states, *rules])):
                formula = candidates[-1]
                found.doubts["observe", column] = "which formula does this column measure?"
            suffix = f"_{_stem(column)}" if len(columns) > 1 else ""
            own = [name for name in errors if self._is_error_of(name, column, len(columns))]
            found.observe[column] = Observed(formula, *self._noise(column, suffix, own))
        found.unused = self.left

    def find_priors(self) -> None:
        model, found = self.model, self.found
        used, noise = {*symbols_in(formulas_of(model))}, found.priors
        changed = {name for event in model.events for name in event.assignments}
        found.priors = {}
        for name in self.constants:
            value = model.initial[name]
            is_free = name in used and name not in {*found.inputs, *changed, *model.compartments}
            if is_free and value is NAN:
                found.priors[name] = (1e-3, 1e3)
                found.doubts["priors", name] = "the model has no value to go by"
            elif is_free and value.op == "number" and 0 < value.value < math.inf:
                found.priors[name] = (value.value / _SPAN, value.value * _SPAN)
        is_fed = any(
            all(c.op == "number" and c.value > 0 for c in r.changes.values())
            for r in model.reactions.values()
        )
        is_empty = all(
            model.initial.get(name) is ZERO and name not in found.inputs for name in model.species
        )
        if (
            model.species
            and is_empty
            and not (is_fed or found.doses or model.rates or model.events)
        ):
            size = max(abs(x) for column in found.observe for x in self.numbers[column]) or 1
            found.priors[name := self._entry("")] = (size / _SPAN, size * _SPAN)
            found.doubts["priors", name] = "every species starts at 0; is this the one to estimate?"
        found.priors |= noise

    def _noise(self, column: str, suffix: str, errors: Sequence[str]) -> tuple[str, dict[str, str]]:
        if errors:
            return "Normal", {"sd": self._take(errors[0]) if errors[0] in self.left else errors[0]}
        values = self.numbers[column]
        is_count = _COUNT.fullmatch(_stem(column).lower()) and all(
            x >= 0 and x % 1 == 0 for x in values
        )
        name = ("dispersion" if is_count else "sigma") + suffix
        while name in self.model.kinds or name in self.found.priors:
            name += "_"
        size = 10 if is_count else max(map(abs, values)) or 1
        self.found.priors[name] = (size / 1000, size)
        return ("NegativeBinomial", {"dispersion": name}) if is_count else ("Normal", {"sd": name})

    def _is_error_of(self, name: str, column: str, n_columns: int) -> bool:
        """Such as `sd` beside one column, or `conc_sd`. A formula can use only an identifier."""
        parts = _ERROR.fullmatch(_stem(name).lower())
        subject = parts and (parts[1] or parts[2])
        is_meant = subject == _stem(column).lower() if subject else n_columns == 1
        return is_meant and bool(IDENTIFIER.fullmatch(name)) and name not in self.model.kinds

    def _add_input(self, symbol: str, column: str) -> None:
        if not self._is_constant(column):
            self.found.group.append(column)
        self.found.inputs[symbol] = self._take(column)

    def _entry(self, column: str) -> str:
        """The species that the column's name mentions, or else the first that nothing makes."""
        words, reactions = _stem(column).lower().split("_"), self.model.reactions.values()
        made = {n for r in reactions for n, change in r.changes.items() if change.value > 0}
        free = [name for name in self.states if self.model.kinds[name] != "computed"] or self.states
        return min(free, key=lambda name: (name.lower() not in words, name in made))

    def _symbol(self, column: str, symbols: Sequence[str]) -> str:
        stem = _stem(column)
        meant = _SHORT_NAMES.get(stem.lower(), stem.lower())
        alike = [n for n in symbols if _SHORT_NAMES.get(n.lower(), n.lower()) == meant]
        # In another case, the name may well be that of a symbol of another kind.
        return (
            stem if stem in symbols else alike[0] if alike and stem not in self.model.kinds else ""
        )

    def _take(self, column: str) -> str:
        self.left.remove(column)
        return column

    def _named(self, pattern: re.Pattern[str], columns: Iterable[str]) -> list[str]:
        own = (name for name in columns if name not in self.model.kinds)
        return [name for name in own if pattern.fullmatch(_stem(name).lower())]

    def _repeats(self, column: str) -> bool:
        cells = self.cells[column]
        return not any(map(is_missing, cells)) and 1 < len(set(cells)) <= len(cells) / 2

    def _is_sparse(self, column: str) -> bool:
        return sum(map(bool, self.numbers[column])) < len(self.cells[column])

    def _is_label(self, column: str) -> bool:
        """Whether each row states the dose of its experiment, which for a control is 0."""
        pairs = {*zip(self.cells[column], self.cells[self.found.time], strict=True)}
        is_full = len(self.numbers[column]) == len(self.cells[column])
        is_crossed = len(pairs) == len({*self.cells[column]}) * len({*self.cells[self.found.time]})
        return is_full and (is_crossed or self._is_constant(column))

    def _is_constant(self, column: str) -> bool:
        """Within each group."""
        seen: dict[tuple[str, ...], str] = {}
        rows = zip(
            self.cells[column], *(self.cells[name] for name in self.found.group), strict=True
        )
        filled = (row for row in rows if not is_missing(row[0]))
        return all(seen.setdefault(row[1:], row[0]) == row[0] for row in filled)
