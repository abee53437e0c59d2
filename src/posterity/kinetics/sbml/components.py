"""The components of an SBML model, each into its part of a `Model`."""

import os
from collections import defaultdict
from collections.abc import Container, Mapping
from pathlib import Path

import libsbml

from posterity.errors import InputError, UnsupportedError
from posterity.formulas.expressions import NAN, ONE, ZERO, Expr, number, symbol
from posterity.kinetics.model import Event, Model, Reaction, Species
from posterity.kinetics.sbml.composition import LOCAL_PREFIX
from posterity.kinetics.sbml.document import has_formula, open_document
from posterity.kinetics.sbml.mathml import MathReader, by_id


def read_sbml(path: str | os.PathLike[str], exposed: Container[str] = ()) -> Model:
    """Read SBML of any level, composed models included.

    Local parameters that are `exposed`, as "reaction.parameter", become symbols of the model.
    Raises `UnsupportedError` with the construct's name for algebraic rules, delays, fast reactions,
    constraints and flux balance.
    """
    try:
        document = open_document(Path(path))
        return _Reader(document.getModel(), exposed).model()
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None


class _Reader:
    def __init__(self, source: libsbml.Model, exposed: Container[str]) -> None:
        self.source, self.exposed = source, exposed
        self.math = MathReader(source)
        self.species = by_id(source.getListOfSpecies())
        self.compartments = by_id(source.getListOfCompartments())
        parts = [*self.species.values(), *self.compartments.values(), *source.getListOfParameters()]
        self.declared = by_id([*parts, *source.getListOfReactions()])
        self.initial: dict[str, Expr] = {}

    def model(self) -> Model:
        source = self.source
        for name, compartment in self.compartments.items():
            self.initial[name] = number(compartment.getSize()) if compartment.isSetSize() else ONE
        for parameter in source.getListOfParameters():
            self.initial[parameter.getId()] = _value(parameter)
        species = {s.getId(): self._species(s) for s in source.getListOfSpecies()}
        reactions = {r.getId(): self._reaction(r) for r in source.getListOfReactions()}
        assigned = [(a.getSymbol(), a) for a in source.getListOfInitialAssignments()]
        self.initial |= self._formulas(assigned)
        ruled = [(rule.getVariable(), rule) for rule in source.getListOfRules()]
        rules = self._formulas([pair for pair in ruled if pair[1].isAssignment()])
        rates = self._formulas([pair for pair in ruled if pair[1].isRate()])
        events = [
            self._event(event, event.getId() or f"number {position + 1}")
            for position, event in enumerate(source.getListOfEvents())
            if event.isSetTrigger() and event.getTrigger().isSetMath()
        ]
        initial = {name: value for name, value in self.initial.items() if name not in rules}
        return Model(initial, species, list(self.compartments), reactions, rules, rates, events)

    def _formula(self, element: libsbml.SBase, local: Mapping[str, Expr]) -> Expr:
        if element.getLevel() == 1:
            return self.math.read_text(element.getFormula(), self.declared, local)
        return self.math.read(element.getMath(), local)

    def _formulas(self, elements: list[tuple[str, libsbml.SBase]]) -> dict[str, Expr]:
        formulas = {}
        for target, element in elements:
            if not has_formula(element):
                continue
            what = f"the {element.getElementName()} for '{target}'"
            if target not in self.initial:
                raise InputError(f"{what} names no species, compartment or parameter")
            if target in formulas:
                raise InputError(f"{what} is the second one")
            formulas[target] = self._formula(element, {})
        return formulas

    def _species(self, species: libsbml.Species) -> Species:
        name, home = species.getId(), species.getCompartment()
        if home not in self.compartments:
            raise InputError(f"the species '{name}' lies in the unknown compartment '{home}'")
        # Level 3 has no such rule.
        is_point = species.getLevel() == 2 and self.compartments[home].getSpatialDimensions() == 0
        is_amount = species.getHasOnlySubstanceUnits() or is_point
        value = NAN
        if species.isSetInitialAmount():
            value = number(species.getInitialAmount()) / (1 if is_amount else home)
        elif species.isSetInitialConcentration():
            value = number(species.getInitialConcentration()) * (home if is_amount else 1)
        self.initial[name] = value
        return Species(home, is_amount)

    def _reaction(self, reaction: libsbml.Reaction) -> Reaction:
        changes: dict[str, Expr] = defaultdict(lambda: ZERO)
        for sign, side in ((-1, reaction.getListOfReactants()), (1, reaction.getListOfProducts())):
            for reference in side:
                name, count = reference.getSpecies(), self._stoichiometry(reference)
                if name not in self.species:
                    raise InputError(
                        f"the reaction '{reaction.getId()}' has unknown species '{name}'"
                    )
                species = self.species[name]
                if not (species.getBoundaryCondition() or species.getConstant()):
                    factor = species.getConversionFactor() or self.source.getConversionFactor() or 1
                    changes[name] += sign * count * factor
        law = reaction.getKineticLaw()
        parameters = map(law.getParameter, range(law.getNumParameters()))
        local = {name: _value(parameter) for name, parameter in by_id(parameters).items()}
        for name, value in local.items():
            if (full := f"{reaction.getId()}.{name.removeprefix(LOCAL_PREFIX)}") in self.exposed:
                self.initial[full], local[name] = value, symbol(full)
        return Reaction(self._formula(law, local), dict(changes), reaction.getReversible())

    def _stoichiometry(self, reference: libsbml.SpeciesReference) -> Expr:
        if reference.isSetStoichiometryMath():
            return self.math.read(reference.getStoichiometryMath().getMath())
        if reference.getDenominator() < 1:
            raise InputError(f"the denominator for '{reference.getSpecies()}' is not positive")
        numerator = reference.getStoichiometry() if reference.isSetStoichiometry() else 1
        count, name = number(numerator / reference.getDenominator()), reference.getId()
        if not reference.isSetId():
            return count
        if name in self.initial or name in self.declared:
            raise InputError(f"the id '{name}' is used twice")
        self.initial[name] = count
        return symbol(name)

    def _event(self, event: libsbml.Event, name: str) -> Event:
        if self._optional(event.getDelay()) not in (None, ZERO):
            raise UnsupportedError(f"the delay of the event {name} is not supported")
        trigger, is_level_3 = event.getTrigger(), self.source.getLevel() >= 3
        return Event(
            name,
            self.math.read(trigger.getMath()),
            self._formulas([(a.getVariable(), a) for a in event.getListOfEventAssignments()]),
            priority=self._optional(event.getPriority()),
            initially_true=trigger.getInitialValue() or not is_level_3,
            persistent=trigger.getPersistent() or not is_level_3,
            values_from_trigger_time=event.getUseValuesFromTriggerTime(),
        )

    def _optional(self, element: libsbml.SBase | None) -> Expr | None:
        if element is None or not element.isSetMath():
            return None
        return self.math.read(element.getMath())


def _value(parameter: libsbml.Parameter) -> Expr:
    return number(parameter.getValue()) if parameter.isSetValue() else NAN
