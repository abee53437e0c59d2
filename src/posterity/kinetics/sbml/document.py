"""Opening an SBML file as one flat model of libsbml's, all of which can be simulated."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import libsbml

from posterity.errors import InputError, UnsupportedError
from posterity.kinetics.sbml.composition import LISTS, submodel_definitions
from posterity.kinetics.sbml.elements import Element, read_tree, written
from posterity.kinetics.sbml.essentials import edition, reduce_model

_COMP = {
    "xmlns:comp": "http://www.sbml.org/sbml/level3/version1/comp/version1",
    "comp:required": "true",
}
_HARMLESS = (
    libsbml.IncorrectOrderInModel,
    libsbml.IncorrectOrderInReaction,
    libsbml.IncorrectOrderInKineticLaw,
    libsbml.IncorrectOrderInEvent,
    libsbml.InvalidMetaidSyntax,
    libsbml.InvalidUnitIdSyntax,
)
_ONLY_LABELLED = ("event", "unitDefinition", "modifierSpeciesReference")


def open_document(path: Path) -> libsbml.SBMLDocument:
    """A document with one flat model, cut down to what bears on its dynamics."""
    text, lines = written(_essential_tree(path))
    document = libsbml.readSBMLFromString(text)
    _raise_first_error(document, lines)
    if document.isPackageEnabled("comp"):
        _flatten(document, lines)
    for construct in _refused_constructs(document.getModel()):
        raise UnsupportedError(f"{construct} is not supported")
    return document


def has_formula(element: libsbml.SBase) -> bool:
    """Whether a rule or a kinetic law has one. In Level 1, libsbml denies it of one with a typo."""
    return element.getLevel() == 1 or element.isSetMath()


def _essential_tree(path: Path) -> Element:
    root = read_tree(path)
    level, version = edition(root)
    if len(root.named("model")) != 1:
        raise InputError(f"the file holds {len(root.named('model'))} SBML models, not one")
    (model,) = root.named("model")
    model.drop(lambda child: child.name == "comp:listOfPorts")  # nothing lies outside to use them
    composed = any(element.name.startswith("comp:") for element in model.walk())
    if composed and level < 3:
        root.refuse("the comp package needs Level 3")
    reduce_model(model, level, version, composed=composed)
    definitions = submodel_definitions(path, root, model) if composed else []
    model.attributes.pop("id", None)
    root.drop(lambda child: child.name in LISTS)
    root.children += [Element(LISTS[0], children=definitions)] if definitions else []

    version = version if level == 2 else 2
    namespace = libsbml.SBMLNamespaces.getSBMLNamespaceURI(level, version)
    root.attributes = {"xmlns": namespace, "level": str(level), "version": str(version)}
    root.attributes |= _COMP if composed else {}
    return root


def _raise_first_error(document: libsbml.SBMLDocument, lines: Sequence[Element]) -> None:
    for error in map(document.getError, range(document.getNumErrors())):
        code, element = error.getErrorId(), lines[min(max(error.getLine(), 1), len(lines)) - 1]
        is_label = code == libsbml.InvalidIdSyntax and element.name in _ONLY_LABELLED
        if error.getSeverity() >= libsbml.LIBSBML_SEV_ERROR and not (code in _HARMLESS or is_label):
            element.refuse(" ".join(error.getMessage().split()))


def _flatten(document: libsbml.SBMLDocument, lines: Sequence[Element]) -> None:
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("performValidation", False)
    document.getErrorLog().clearLog()
    outcome = document.convert(options)
    _raise_first_error(document, lines)
    if outcome != libsbml.LIBSBML_OPERATION_SUCCESS:
        raise InputError("the composed model cannot be flattened")


def _refused_constructs(model: libsbml.Model) -> Iterator[str]:
    if any(rule.isAlgebraic() and has_formula(rule) for rule in model.getListOfRules()):
        yield "an algebraic rule"
    if any(constraint.isSetMath() for constraint in model.getListOfConstraints()):
        yield "a constraint"
    for reaction in model.getListOfReactions():
        if not (reaction.isSetKineticLaw() and has_formula(reaction.getKineticLaw())):
            yield f"the reaction '{reaction.getId()}', which has no kinetic law,"
