"""The names in `from_model`'s arguments, checked against the model and the table's header."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from posterity.errors import InputError
from posterity.formulas.expressions import NAN, ZERO, Expr, symbol, symbols_in
from posterity.formulas.parsing import Parsed, parse
from posterity.kinetics.lowering.substitution import Substitution
from posterity.kinetics.model import Model
from posterity.petab.noise import NoiseModel
from posterity.petab.reactions.arguments import Arguments
from posterity.tables.records import Records, one_line
from posterity.text import listed, printable, quoted, suggestion


@dataclass(frozen=True)
class MeasuredColumn:
    """A column of measurements, under the `label` that results give it.

    `formulas` are those of the value, the noise's scale and its degrees of freedom, as far as it
    has them. `in_value` and `in_noise` are the other columns that they use. `reads` has the
    model's symbols whose present values they depend on.
    """

    column: str
    label: str
    distribution: str
    formulas: Sequence[str]
    in_value: Sequence[str]
    in_noise: Sequence[str]
    reads: frozenset[str]

    @property
    def noise_model(self) -> NoiseModel:
        family = self.distribution.removeprefix("log-")
        return NoiseModel(family, "lin" if family == self.distribution else "log")


def measured_columns(model: Model, records: Records, arguments: Arguments) -> list[MeasuredColumn]:
    """The columns of `observe`, once every name in the arguments has been found."""
    parsed = {column: _parsed(column, texts[1:]) for column, texts in arguments.observe.items()}
    used = {name for own in parsed.values() for formula in own for name in formula.names}
    _check_targets(model, arguments, used)
    _refuse_valueless(model, records, arguments, used)
    known = {*model.kinds, *arguments.parameters, *arguments.inputs}
    usable = {*records.header} - {*arguments.observe, arguments.time}
    expanded, found = written_out(model), []
    for column, (value, *noise) in parsed.items():
        distribution, *formulas = arguments.observe[column]
        in_value = [name for name in value.names if name not in known]
        in_noise = dict.fromkeys(
            name for each in noise for name in each.names if name not in {*known, *in_value, column}
        )
        for name in [*in_value, *in_noise]:
            if name not in usable:
                raise _unknown(column, name, known | usable, arguments)
        _check_numbers(column, [each.expr for each in noise])
        label = one_line(column)
        # Otherwise a prediction of this name could mean either.
        while label in known and value.expr is not symbol(label):
            label += "_observed"
        reads = frozenset(symbols_in(expanded(each.expr) for each in (value, *noise)))
        found.append(
            MeasuredColumn(column, label, distribution, formulas, in_value, [*in_noise], reads)
        )
    if len({each.label for each in found}) < len(found):
        raise InputError(f"observe: two columns have the same name: {listed(list(parsed))}")
    return found


def computed(model: Model) -> dict[str, Expr]:
    """The formula of each symbol that the model computes: reactions' rates, and rules."""
    return {name: reaction.rate for name, reaction in model.reactions.items()} | dict(model.rules)


def written_out(model: Model) -> Substitution:
    """Replaces each symbol that the model computes by its formula."""
    return Substitution({symbol(name): rule for name, rule in computed(model).items()})


def read_by_initial_values(model: Model) -> set[str]:
    """The symbols that initial values are computed from. A first dose of one comes after that."""
    expanded = written_out(model)
    formulas = [*model.initial.values(), *map(symbol, model.compartments)]
    return {*symbols_in(map(expanded, formulas))}


def formulas_of(model: Model) -> Iterator[Expr]:
    """All that the model has."""
    yield from model.initial.values()
    yield from running_formulas(model)


def running_formulas(model: Model) -> Iterator[Expr]:
    """Those that are evaluated after the start."""
    yield from (*model.rules.values(), *model.rates.values())
    for reaction in model.reactions.values():
        yield from (reaction.rate, *reaction.changes.values())
    for event in model.events:
        yield from (event.trigger, *event.assignments.values())


def _parsed(column: str, texts: Iterable[str]) -> list[Parsed]:
    found = []
    for text in texts:
        try:
            found.append(parse(text.replace("−", "-")))
        except InputError as error:
            why = f"cannot read {quoted(text)}: {error}"
            raise InputError(f"observe[{quoted(column)}]: {why}") from None
    return found


def _check_numbers(column: str, noise: Sequence[Expr]) -> None:
    """Of the scale, and then of any degrees of freedom."""
    is_bad = any(each.op == "number" and not 0 <= each.value < math.inf for each in noise)
    if is_bad or ZERO in noise[1:]:
        raise InputError(f"observe[{quoted(column)}]: the noise's arguments must be positive")


def _unknown(column: str, name: str, known: Iterable[str], arguments: Arguments) -> InputError:
    hint = printable(suggestion(name, known))
    if name in ("t", arguments.time):
        hint = "; the time is written 'time'"
    why = f"'{name}' is neither in the model nor in priors or inputs{hint}"
    return InputError(f"observe[{quoted(column)}]: {why}")


def _check_targets(model: Model, arguments: Arguments, used: set[str]) -> None:
    kinds, states = model.kinds, {*model.species, *model.rates}
    given: Mapping[str, Iterable[str]] = {
        "priors": arguments.parameters,
        "inputs": arguments.inputs,
        "doses": arguments.doses,
    }
    for argument, names in given.items():
        known = kinds.keys() if argument == "doses" else kinds.keys() | used
        for name in names:
            if name not in known:
                where = (
                    "not in the model"
                    if argument == "doses"
                    else "neither in the model nor in observe"
                )
                raise InputError(f"{argument}: {quoted(name)} is {where}{suggestion(name, known)}")
            if kinds.get(name) == "computed":
                raise InputError(f"{argument}: the model computes '{name}', so it cannot be set")
    for name in arguments.parameters:
        if name in arguments.inputs:
            raise InputError(f"'{name}' is in both priors and inputs; give it in one place")
    for name in arguments.doses:
        if kinds[name] == "compartment":
            inside = [
                each for each, species in model.species.items() if species.compartment == name
            ]
            raise InputError(f"doses: '{name}' is a compartment; name a species: {listed(inside)}")
        if name in arguments.parameters and name not in states:
            raise InputError(f"doses: '{name}' is a parameter with a prior, and no species")


def _refuse_valueless(model: Model, records: Records, arguments: Arguments, used: set[str]) -> None:
    """Antimony takes every unknown name for a parameter, so this is where a typing error shows."""
    given = {*arguments.parameters, *arguments.inputs}
    needed = {*used, *symbols_in(formulas_of(model)), *model.rates, *arguments.doses}
    needed.update(name for reaction in model.reactions.values() for name in reaction.changes)
    lacking = [n for n, value in model.initial.items() if value is NAN and n in needed - given]
    if not lacking:
        return
    first, hint = lacking[0], suggestion(lacking[0], (model.kinds.keys() | given) - {*lacking})
    if first in ("t", "Time", arguments.time):
        hint = "; the time is written 'time'"
    elif columns := records.find(first):
        hint = f"; for the table's, pass inputs={ {first: records.header[columns[0]]} }"
    names = listed([f"'{name}'" for name in lacking])
    raise InputError(f"model: no value for {names}, in the model, in priors or in inputs{hint}")
