"""Units are labels, except for three old attributes that ask for a conversion."""

import math
from collections import Counter

from posterity.errors import UnsupportedError
from posterity.kinetics.sbml.elements import Element

_SIZES = {"1": "length", "2": "area", "3": "volume"}
# Each as a factor, a base unit and its exponent.
_BUILT_IN = {
    **dict.fromkeys(("volume", "litre", "liter"), (1e-3, "metre", 3)),
    **dict.fromkeys(("length", "meter"), (1.0, "metre", 1)),
    "area": (1.0, "metre", 2),
    "substance": (1.0, "mole", 1),
    "time": (1.0, "second", 1),
}


def refuse_conversions(model: Element) -> None:
    """Refuse `spatialSizeUnits`, and a kinetic law's own units, unless they change nothing."""
    definitions, species = _by_id(model, "listOfUnitDefinitions"), _by_id(model, "listOfSpecies")
    compartments = _by_id(model, "listOfCompartments")

    def require(element: Element, attribute: str, usual: str, owner: str) -> None:
        stated = element.attributes.get(attribute) or usual
        if stated != usual and not _are_same(*(_unit(u, definitions) for u in (stated, usual))):
            what = f"{attribute}='{stated}' differs from '{usual}', the unit of {owner}"
            element.refuse(f"{what}, and converting units is not supported", UnsupportedError)

    for one in species.values():
        home = compartments.get(one.attributes.get("compartment", ""), one).attributes
        if size := _SIZES.get(home.get("spatialDimensions", "3")):
            require(one, "spatialSizeUnits", home.get("units") or size, "the compartment")
    for reaction in model.listed("listOfReactions"):
        for law in reaction.named("kineticLaw"):
            require(law, "timeUnits", "time", "the model's time")
            for reference in reaction.listed("listOfReactants", "listOfProducts"):
                name = reference.attributes.get("species", "")
                own = species.get(name, reference).attributes
                usual = own.get("substanceUnits") or own.get("units") or "substance"
                require(law, "substanceUnits", usual, f"the species '{name}'")


def _by_id(model: Element, name: str) -> dict[str, Element]:
    members = model.listed(name)
    return {m.attributes.get("id") or m.attributes.get("name", ""): m for m in members}


def _unit(name: str, definitions: dict[str, Element]) -> tuple[float, Counter[str]]:
    """The base-10 logarithm of its factor, NaN if unreadable, and the base units' exponents."""
    parts = [{"kind": name}]
    if name in definitions:
        parts = [unit.attributes for unit in definitions[name].listed("listOfUnits")]
    size, exponents = 0.0, Counter[str]()
    for part in parts:
        kind = part.get("kind", "")
        factor, base, power = _BUILT_IN.get(kind, (1.0, kind, 1))
        try:
            exponent, multiplier = int(part.get("exponent", 1)), float(part.get("multiplier", 1))
            size += exponent * (math.log10(factor * multiplier) + float(part.get("scale", 0)))
        except (ValueError, OverflowError):
            return math.nan, exponents
        exponents[base] += exponent * power
    return size, exponents


def _are_same(a: tuple[float, Counter[str]], b: tuple[float, Counter[str]]) -> bool:
    return abs(a[0] - b[0]) < 1e-12 and a[1] == b[1]
