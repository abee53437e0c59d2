"""A model's elements, checked and cut down to what bears on its dynamics."""

from posterity.errors import UnsupportedError
from posterity.kinetics import limits
from posterity.kinetics.sbml.elements import Element
from posterity.kinetics.sbml.syntax import tidy_math
from posterity.kinetics.sbml.units import refuse_conversions

_VERSIONS = {"1": "12", "2": "12345", "3": "12"}
_INERT_ATTRIBUTES = {
    *("sboTerm", "comp:sboTerm", "comp:name", "charge", "outside"),
    *("speciesType", "compartmentType", "units", "spatialSizeUnits"),
    *(f"{what}Units" for what in ("substance", "time", "volume", "area", "length", "extent")),
}
# libsbml takes a blank one for the default.
_NEVER_BLANK = {
    *("size", "volume", "stoichiometry", "denominator", "spatialDimensions"),
    *("boundaryCondition", "hasOnlySubstanceUnits", "constant", "useValuesFromTriggerTime"),
}
_NEED_MATH = {
    *("assignmentRule", "rateRule", "algebraicRule", "initialAssignment", "stoichiometryMath"),
    *("trigger", "eventAssignment"),
}


def edition(root: Element) -> tuple[int, int]:
    """The level and the version of a file."""
    level, version = (root.attributes.get(key, "").strip() for key in ("level", "version"))
    if version not in list(_VERSIONS.get(level, "")):
        root.refuse(f"SBML Level '{level}' Version '{version}' is not supported", UnsupportedError)
    return int(level), int(version)


def reduce_model(model: Element, level: int, version: int, *, composed: bool) -> None:
    """Models of Levels 1 and 3 come out in those levels' second versions.

    The parts of a `composed` model can be deleted or replaced, so they all keep their names.
    """
    if level == 1:
        _respell_species(model)
    refuse_conversions(model)
    if not composed:
        _drop_unused_functions(model)
    pending = [model]
    for element in pending:
        if element.name == "math":
            tidy_math(element)
        elif element.name != "annotation":
            _reduce_children(element, composed=composed)
            _reduce_attributes(element, level, composed=composed)
            _validate(element, (level, version))
            pending += element.children
    for element in reversed(pending):
        element.drop(lambda child: "listOf" in child.name and not child.children)


def _respell_species(model: Element) -> None:
    """Version 1 of Level 1 has "specie", and Version 2 allows it."""
    for element in model.walk():
        if element.name in ("specie", "specieReference", "specieConcentrationRule"):
            element.name = element.name.replace("specie", "species")
        if "specie" in element.attributes:
            element.attributes.setdefault("species", element.attributes.pop("specie"))


def _drop_unused_functions(model: Element) -> None:
    lists = model.named("listOfFunctionDefinitions")
    unused: dict[str, list[Element]] = {}
    for function in model.listed("listOfFunctionDefinitions"):
        if function.name == "functionDefinition":
            unused.setdefault(function.attributes.get("id", ""), []).append(function)
    users = [part for part in model.children if part not in lists] if unused else []
    for user in users:
        for name in (element.text.strip() for element in user.walk() if element.name == "ci"):
            users += unused.pop(name, ())
    dropped = {function for functions in unused.values() for function in functions}
    for functions in lists:
        functions.drop(dropped.__contains__)


def _reduce_children(element: Element, *, composed: bool) -> None:
    if element.text and not element.children:
        element.refuse(f"<{element.name}> cannot hold the text {element.text.strip()[:40]!r}")
    element.text = ""
    element.drop(lambda c: c.name in ("math", "annotation") and not (c.children or c.text))
    for part in element.named("annotation"):
        part.children, part.text, part.attributes = part.children[:1], "", {}
    if not composed:
        element.drop(lambda child: child.name in ("listOfUnitDefinitions", "listOfModifiers"))
    elif element.name in ("unitDefinition", "modifierSpeciesReference"):
        element.drop(lambda child: not child.name.startswith("comp:"))


def _reduce_attributes(element: Element, level: int, *, composed: bool) -> None:
    name, attributes = element.name, element.attributes
    unwanted = {key for key in ("id", "metaid") if not attributes.get(key)} | _INERT_ATTRIBUTES
    if not composed:
        unwanted.add("metaid")
    if level > 1 or name == "model":
        unwanted.add("name")
    if level == 3:
        unwanted.add("spatialDimensions")
    if name == "reaction":
        unwanted |= {"compartment", "fast"}
        if attributes.get("fast", "").strip() not in ("false", "0", ""):
            what = f"the fast reaction '{attributes.get('id') or attributes.get('name')}'"
            element.refuse(f"{what} is not supported", UnsupportedError)
        attributes.setdefault("reversible", "true")
    if name in ("compartment", "parameter", "localParameter", "speciesReference"):
        # Rules and events are obeyed whatever this says.
        attributes.pop("constant", None)
        attributes |= {"constant": "false"} if level == 3 and name != "localParameter" else {}
    element.attributes = {key: value for key, value in attributes.items() if key not in unwanted}
    for key in _NEVER_BLANK.intersection(element.attributes):
        if not attributes[key].strip():
            element.refuse(f"the attribute '{key}' of <{name}> is blank")


def _validate(element: Element, edition: tuple[int, int]) -> None:
    """What libsbml checks only in its full validation, which refuses much that is harmless."""
    name, attributes = element.name, element.attributes
    operators = sum(map(attributes.get("formula", "").count, "+-*/^("))
    limits.require_at_most(operators, limits.NESTING, "levels of nesting")
    if "initialAmount" in attributes and "initialConcentration" in attributes:
        what = f"the species '{attributes.get('id')}'"
        element.refuse(f"{what} has both an initial amount and an initial concentration")
    if (2, 1) <= edition < (3, 2):
        needed = "trigger" if name == "event" else "math" if name in _NEED_MATH else ""
        if needed and not element.named(needed):
            element.refuse(f"<{name}> has no <{needed}>")
