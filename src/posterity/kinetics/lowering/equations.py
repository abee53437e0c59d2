"""A model's symbols in terms of the variables that a solver keeps.

A variable is the model's own symbol, except for concentrations in a compartment that can change
size. There it is the amount, over the compartment's size at the start of the period, so that
tolerances still apply to concentrations. Stochastic dynamics keep plain counts.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from posterity.errors import InputError, UnsupportedError
from posterity.formulas.expressions import (
    ONE,
    TIME,
    ZERO,
    Expr,
    apply,
    depending_on,
    substitute,
    symbol,
    symbols_in,
)
from posterity.kinetics.lowering.substitution import Substitution
from posterity.kinetics.model import Model, rate_of


class Equations:
    """`meaning` turns a formula over the model's symbols into one over variables.

    `starts` goes the other way: each variable by the model's symbols, at the start of a period.
    `computed` defines the symbols that are never set, and `rates` the states' derivatives.
    `counted` has the amount of each species that is kept as a whole number.
    """

    def __init__(self, model: Model, *, stochastic: bool) -> None:
        self.model, self.stochastic = model, stochastic
        self._fluxes = _fluxes(model)
        self.computed = {symbol(name): rule for name, rule in model.rules.items()}
        self.computed |= {symbol(name): r.rate for name, r in model.reactions.items()}
        self._resizing = self._resizing_compartments()
        self.computed |= self._rates_of_symbols()
        self._check_symbols()

        self.starts = {symbol(name): symbol(name) for name in model.initial}
        self.counted: dict[str, Expr] = {}
        self._rescaled: dict[str, tuple[Expr, Expr]] = {}
        for name in model.species:
            self._choose_variable(name)
        concentrations = {
            symbol(name): variable * scale / model.species[name].compartment
            for name, (variable, scale) in self._rescaled.items()
        }
        self.meaning = Substitution(self.computed | concentrations)
        self.rates = {symbol(name): self.meaning(rate) for name, rate in model.rates.items()}
        for name, flux in self._fluxes.items():
            self.rates[self.variable(name)] = self.meaning(flux / self._unit(name))

    def variable(self, name: str) -> Expr:
        """The variable that holds a symbol."""
        return self._rescaled[name][0] if name in self._rescaled else symbol(name)

    def assignments(self, values: Mapping[str, Expr]) -> dict[Expr, Expr]:
        """The variables' new values when an event gives symbols these."""
        result = {}
        for name, value in values.items():
            if name in self._rescaled:
                size = self.meaning(self.model.species[name].compartment)
                value = value * size / self._rescaled[name][1]
            result[self.variable(name)] = _rounded(value) if name in self.counted else value
        # Resizing keeps amounts, also where a rate rule makes the concentration the variable.
        for name in self.model.rates:
            species = self.model.species.get(name)
            if species and not species.is_amount and species.compartment in self._resizing:
                old = self.meaning(species.compartment)
                if (new := substitute([old], result)[0]) is not old:
                    result[symbol(name)] = result.get(symbol(name), symbol(name)) * old / new
        return result

    def _choose_variable(self, name: str) -> None:
        species, value = self.model.species[name], symbol(name)
        variable, size = symbol(f"the amount of {name}"), symbol(species.compartment)
        is_own_variable = species.is_amount or name in self.model.rules or name in self.model.rates
        if self.stochastic and name in self._fluxes:
            self.counted[name] = value if species.is_amount else value * size
            if not is_own_variable:
                self._rescaled[name] = (variable, ONE)
            del self.starts[value]
            self.starts[self.variable(name)] = _rounded(self.counted[name])
        elif not is_own_variable and species.compartment in self._resizing:
            scale = symbol(f"the first size of {species.compartment}")
            self._rescaled[name] = (variable, scale)
            del self.starts[value]
            self.starts |= {variable: value, scale: size}

    def _unit(self, name: str) -> Expr:
        """The amount for which a species' variable is 1."""
        if name in self._rescaled:
            return self._rescaled[name][1]
        species = self.model.species[name]
        return ONE if species.is_amount else symbol(species.compartment)

    def _resizing_compartments(self) -> set[str]:
        model, scope = self.model, Substitution(self.computed)
        assigned = [name for event in model.events for name in event.assignments]
        moving = [TIME, *map(symbol, [*self._fluxes, *model.rates, *assigned])]
        moving += map(rate_of, model.initial)
        sizes = {name: scope(name) for name in model.compartments}
        changing = depending_on(sizes.values(), moving)
        return {name for name, size in sizes.items() if size in changing}

    def _rates_of_symbols(self) -> dict[Expr, Expr]:
        model = self.model
        fixed = [*model.initial, *(set(model.compartments) - self._resizing)]
        rates = dict.fromkeys(fixed, ZERO)
        for name, species in model.species.items():
            if name in model.initial:
                flux, home = self._fluxes.get(name, ZERO), species.compartment
                rates[name] = flux if species.is_amount else (flux - name * rate_of(home)) / home
        return {rate_of(name): rate for name, rate in (rates | dict(model.rates)).items()}

    def _check_symbols(self) -> None:
        model = self.model
        formulas = [*model.initial.values(), *model.rules.values(), *model.rates.values()]
        formulas += [*self._fluxes.values(), *(r.rate for r in model.reactions.values())]
        for event in model.events:
            formulas += [event.trigger, event.priority or ZERO, *event.assignments.values()]
            for name in event.assignments.keys() - model.initial.keys():
                raise InputError(f"the event {event.name} assigns to '{name}', which has a rule")
        for name in model.rates.keys() - model.initial.keys():
            raise InputError(f"'{name}' has both an assignment rule and a rate rule")
        self.require_known(map(Substitution(self.computed), formulas), "the model")

    def require_known(
        self, formulas: Iterable[Expr], user: str, others: Iterable[str] = ()
    ) -> None:
        """Refuse symbols that are neither the model's nor among the others."""
        known = {*self.model.initial, *(node.name for node in self.computed), *others}
        for name in symbols_in(formulas):
            if name in known:
                continue
            if any(name == rate_of(ruled).name for ruled in self.model.rules):
                raise UnsupportedError(f"{name}, which an assignment rule sets, is not supported")
            raise InputError(f"{user} uses the unknown symbol '{name}'")


def _fluxes(model: Model) -> dict[str, Expr]:
    """The amount that each species gains from reactions in a unit of time."""
    fluxes: dict[str, Expr] = defaultdict(lambda: ZERO)
    for name, reaction in model.reactions.items():
        for species, change in reaction.changes.items():
            if species in model.rules or species in model.rates:
                raise InputError(
                    f"'{species}' is changed both by a rule and by the reaction '{name}'"
                )
            fluxes[species] += change * name
    return dict(fluxes)


def _rounded(x: Expr) -> Expr:
    return apply("floor", x + 0.5)
