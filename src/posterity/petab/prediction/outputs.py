"""What a prediction reads off: species, observables, and formulas of these and the parameters.

The measurement table fills an observable's placeholders. Where it does so in several ways, such
as with a scale for each gel, `name[a;b]` says which.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.formulas.expressions import Expr, Formula, as_expr, substitute, symbol, symbols_in
from posterity.formulas.parsing import parse
from posterity.kinetics.design import Output
from posterity.petab.binding import Binder
from posterity.petab.measurements import Measurement
from posterity.petab.noise import NoiseModel
from posterity.petab.prediction.experiments import Base
from posterity.text import listed, quoted, suggestion

_BRACKETED = re.compile(r"\s*(.*?)\s*\[([^\[\]]*)\]\s*")


class Quantity(NamedTuple):
    """An output, with what fills its placeholders at each time, and its noise if that is drawn."""

    output: Output
    bindings: Sequence[Sequence[Formula]]
    noise: NoiseModel | None = None


def formula_of(text: str, binder: Binder, others: Iterable[str] = ()) -> Expr:
    """A user's formula over the model's symbols, the parameters and these other names."""
    if text in binder.known:
        return symbol(text)
    parsed, known = parse(text, binder.part.aliases), {*binder.known, *others}
    for name in parsed.names:
        if name not in known:
            near = suggestion(name, known)
            raise InputError(f"{quoted(name)} is neither in the model nor a parameter{near}")
    return parsed.expr


def default_outputs(bases: Iterable[Base]) -> list[str]:
    """The observables, and then the species and the other states."""
    bases = list(bases)
    variants: dict[str, dict[str, None]] = defaultdict(dict)
    ambiguous = set()
    for base in bases:
        for name, rows in _by_observable(base.measurements).items():
            variants[name] |= (own := _variants(rows))
            ambiguous |= {name} if len(own) > 1 else set()
    binders = dict.fromkeys(base.binder for base in bases)
    names = [name for binder in binders for name in binder.part.observables]
    observables = [
        variant for name in names for variant in (variants[name] if name in ambiguous else [name])
    ]
    states = [name for binder in binders for name in (*binder.model.species, *binder.model.rates)]
    return list(dict.fromkeys([*observables, *states]))


class Reader:
    """Turns users' outputs into the solver's, for experiments that start from one base."""

    def __init__(self, base: Base, times: Floats, set_symbols: Iterable[str]) -> None:
        self._binder, self._times = base.binder, times
        self._observables = base.binder.part.observables
        self._own = _by_observable(base.measurements)
        self._unset = base.binder.added - set(set_symbols)

    def quantity(self, text: str, noise: bool) -> Quantity:
        filled = text not in self._observables and _BRACKETED.fullmatch(text)
        name, overrides = filled.groups() if filled else (text.strip(), None)
        if name not in self._observables:
            formula = formula_of(text, self._binder, self._observables)
            used = {*symbols_in([formula])} - self._binder.known
            values = {symbol(each): self._formulas(each, None)[0] for each in used}
            return self._checked(substitute([formula], values))
        formulas = self._formulas(name, overrides)
        if not noise:
            return self._checked(formulas[:1])
        observable = self._observables[name]
        quantity = self._checked(formulas, observable.noise_placeholders)
        if observable.noise_placeholders:
            quantity = quantity._replace(bindings=self._noise_bindings(name, overrides))
        return quantity._replace(noise=observable.noise_model)

    def _checked(self, formulas: Sequence[Expr], placeholders: Sequence[str] = ()) -> Quantity:
        for name in sorted(self._unset.intersection(symbols_in(formulas))):
            raise InputError(f"it needs '{name}', which this condition does not set")
        return Quantity(Output(formulas, placeholders), [()] * len(self._times))

    def _formulas(self, name: str, overrides: str | None) -> list[Expr]:
        """An observable's value and noise, with the placeholders of its value filled."""
        observable = self._observables[name]
        placeholders = observable.value_placeholders
        if overrides is not None:
            values: Sequence[Formula] = [formula_of(v, self._binder) for v in overrides.split(";")]
            if len(values) != len(placeholders):
                raise InputError(f"'{name}' has {len(placeholders)} placeholder(s) to fill")
        elif not placeholders:
            values = ()
        elif len(variants := _variants(rows := self._rows(name))) > 1:
            raise InputError(
                f"'{name}' is measured in several ways; choose {listed(list(variants))}"
            )
        else:
            values = self._binder.bindings(rows[0])[: len(placeholders)]
        filled = {symbol(p): as_expr(v) for p, v in zip(placeholders, values, strict=True)}
        return substitute([as_expr(f) for f in self._binder.output(observable).formulas], filled)

    def _noise_bindings(self, name: str, overrides: str | None) -> list[Sequence[Formula]]:
        """At each time, those of the nearest measurement."""
        rows, variant = self._rows(name), f"{name}[{str(overrides).replace(' ', '')}]"
        rows = [row for row in rows if _variant(row) == variant] or rows
        by_time = {row.setting.time: row for row in reversed(rows)}
        skipped = len(self._observables[name].value_placeholders)
        bindings = [self._binder.bindings(by_time[time])[skipped:] for time in sorted(by_time)]
        measured = np.array(sorted(by_time))
        nearest = np.searchsorted(measured[:-1] / 2 + measured[1:] / 2, self._times, side="right")
        return [bindings[place] for place in nearest]

    def _rows(self, name: str) -> Sequence[Measurement]:
        """The observable's measurements in this experiment, or else in any."""
        if not (rows := self._own.get(name) or self._all.get(name)):
            raise InputError(f"'{name}' is never measured, so nothing fills its placeholders")
        return rows

    @cached_property
    def _all(self) -> Mapping[str, Sequence[Measurement]]:
        return _by_observable(self._binder.part.measurements)


def _by_observable(measurements: Iterable[Measurement]) -> dict[str, list[Measurement]]:
    rows = defaultdict(list)
    for item in measurements:
        rows[item.setting.observable].append(item)
    return dict(rows)


def _variant(item: Measurement) -> str:
    overrides = (str(each).removesuffix(".0") for each in item.setting.value_overrides)
    return f"{item.setting.observable}[{';'.join(overrides)}]"


def _variants(rows: Iterable[Measurement]) -> dict[str, None]:
    return dict.fromkeys(map(_variant, rows))
