"""The models that a composed model draws in, from its own file and from others."""

import os
from pathlib import Path
from urllib.parse import unquote
from urllib.request import url2pathname

from posterity.errors import UnsupportedError
from posterity.kinetics import limits
from posterity.kinetics.sbml.elements import DERIVATIVE, MOST_ELEMENTS, Element, read_tree
from posterity.kinetics.sbml.essentials import edition, reduce_model

LISTS = ("comp:listOfModelDefinitions", "comp:listOfExternalModelDefinitions")
LOCAL_PREFIX = "_local_parameter_"
_DEEPEST = 100


def submodel_definitions(path: Path, root: Element, model: Element) -> list[Element]:
    """Each definition that the model needs, reduced and under a new id which its users now name.

    libsbml would read other files unchecked, and follow a circle until its stack overflows.
    """
    gatherer = _Gatherer(path := Path(os.path.abspath(path)), root)
    gatherer.include(path, model, [model])
    for definition, name in gatherer.ids.items():
        definition.name, definition.attributes["id"] = "comp:modelDefinition", name
        definition.attributes.pop("comp:id", None)
    _rename_local_parameters([model, *gatherer.ids])
    return list(gatherer.ids)


def _hand_down_conversion_factor(model: Element) -> None:
    """Flattening would drop a submodel's, and apply the main model's to all."""
    if (factor := model.attributes.pop("conversionFactor", None)) is not None:
        for species in model.listed("listOfSpecies"):
            species.attributes.setdefault("conversionFactor", factor)


def _rename_local_parameters(models: list[Element]) -> None:
    """Flattening writes outer names into kinetic laws, where a local name must not hide them."""
    elements = [element for model in models for element in model.walk()]
    targets = {element.attributes.get("comp:metaIdRef", "") for element in elements}
    for law in (element for element in elements if element.name == "kineticLaw"):
        names = {}
        for attributes in (local.attributes for local in law.listed("listOfLocalParameters")):
            # One that is deleted must give way to the global parameter of its name.
            if "id" in attributes and attributes.get("metaid") not in targets:
                name = attributes["id"]
                names[name] = attributes["id"] = LOCAL_PREFIX + name
        for element in law.walk():
            for operand in element.children[element.name == "apply" :]:
                operand.text = names.get(operand.text.strip(), operand.text)


class _Gatherer:
    def __init__(self, path: Path, root: Element) -> None:
        self._roots = {path: root}
        self._sizes: dict[Element, int] = {}
        self._with_rate_of: set[Element] = set()
        self.ids: dict[Element, str] = {}

    def include(self, path: Path, model: Element, trail: list[Element]) -> int:
        """Gather what is below the model. Returns its number of elements once it is flat."""
        limits.require_at_most(len(trail), _DEEPEST, "models inside each other")
        _hand_down_conversion_factor(model)
        size = sum(1 for _ in model.walk())
        if any(map(_is_rate_of, model.walk())):
            self._with_rate_of.add(model)
        for submodel in model.listed("comp:listOfSubmodels"):
            home, definition = self._resolve(path, submodel)
            if definition in trail:
                submodel.refuse("a model contains itself")
            if definition not in self._sizes:
                reduce_model(definition, *edition(self._roots[home]), composed=True)
                self._sizes[definition] = self.include(home, definition, [*trail, definition])
            if definition in self._with_rate_of:
                self._with_rate_of.add(model)
                if "comp:timeConversionFactor" in submodel.attributes:  # libsbml would not apply it
                    what = "rateOf in a submodel with a timeConversionFactor"
                    submodel.refuse(f"{what} is not supported", UnsupportedError)
            name = self.ids.setdefault(definition, f"definition_{len(self.ids)}")
            submodel.attributes["comp:modelRef"] = name
            size += self._sizes[definition]
            limits.require_at_most(size, MOST_ELEMENTS, "elements")
        return size

    def _resolve(self, path: Path, reference: Element) -> tuple[Path, Element]:
        for _ in range(_DEEPEST):
            root, name = self._roots[path], reference.attributes.get("comp:modelRef")
            found = root.named("model")
            if name is not None or reference.name == "comp:submodel":
                found = [m for m in [*found, *root.listed(*LISTS)] if name in _names(m)]
            if len(found) != 1:
                reference.refuse(f"{path.name} has {len(found)} models with the id '{name}'")
            if (reference := found[0]).name != "comp:externalModelDefinition":
                return path, reference
            path = self._open(path, reference)
        reference.refuse("external model definitions go round in a circle")

    def _open(self, path: Path, external: Element) -> Path:
        source = external.attributes.get("comp:source", "")
        if source.startswith("file:"):
            source = url2pathname(source.removeprefix("file:").removeprefix("//"))
        places = (os.path.abspath(path.parent / name) for name in (source, unquote(source)))
        if (found := next(filter(os.path.isfile, places), None)) is None:
            external.refuse(f"the source '{source}' is not a file on this computer")
        other = Path(found)
        if other not in self._roots:
            self._roots[other] = root = read_tree(other, source)
            if edition(root)[0] != 3:
                root.refuse("a submodel below Level 3 is not supported", UnsupportedError)
        return other


def _is_rate_of(element: Element) -> bool:
    meaning = element.attributes.get("definitionURL") or element.attributes.get("definition", "")
    return meaning.endswith(("/rateOf", DERIVATIVE))


def _names(model: Element) -> list[str]:
    return [model.attributes[key] for key in ("id", "comp:id") if key in model.attributes]
