"""Opening an SBML file: limits, errors, composed models, and constructs that are refused."""

from collections.abc import Iterator
from pathlib import Path
from xml.parsers import expat

import libsbml

from posterity.errors import InputError, UnsupportedError
from posterity.kinetics import limits

_READ_PACKAGES = ("comp", "l3v2extendedmath", "layout", "render")
# The XML parser has dealt with these by XML's own rules.
_HARMLESS = (
    libsbml.MissingXMLDecl,
    libsbml.BadXMLDecl,
    libsbml.MissingXMLEncoding,
    libsbml.NotUTF8,
)


def open_document(path: Path) -> libsbml.SBMLDocument:
    """A document with one flat model, all of whose constructs can be simulated."""
    _check_size(path)
    document = libsbml.readSBMLFromFile(str(path))
    _raise_first_error(document)
    if document.getModel() is None:
        raise InputError("the file holds no SBML model")
    if document.isPackageEnabled("comp"):
        _flatten(document)
    for construct in _refused_constructs(document):
        raise UnsupportedError(f"{construct} is not supported")
    return document


def _check_size(path: Path) -> None:
    """libsbml recurses over nested elements and over operands, and would overflow its stack."""
    parser, gauge = expat.ParserCreate(), _NestingGauge()
    parser.StartElementHandler, parser.EndElementHandler = gauge.enter, gauge.leave
    try:
        limits.require_at_most(path.stat().st_size, limits.FILE_BYTES, "bytes")
        with path.open("rb") as file:
            parser.ParseFile(file)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    except expat.ExpatError as error:
        raise InputError(f"not valid XML: {error}") from None


class _NestingGauge:
    """The height of each open element, once its operands are nested in pairs."""

    def __init__(self) -> None:
        self._open: list[tuple[bool, int]] = [(False, 0)]

    def enter(self, name: str, attributes: object) -> None:
        self._open.append((name.rpartition(":")[2] == "apply", 0))
        limits.require_at_most(len(self._open), limits.NESTING, "levels of nesting")

    def leave(self, name: str) -> None:
        _, height = self._open.pop()
        is_apply, so_far = self._open[-1]
        height = max(so_far, height) + 1 if is_apply else max(so_far, height + 1)
        limits.require_at_most(height, limits.NESTING, "levels of nesting")
        self._open[-1] = (is_apply, height)


def _raise_first_error(document: libsbml.SBMLDocument) -> None:
    for error in map(document.getError, range(document.getNumErrors())):
        if error.getSeverity() >= libsbml.LIBSBML_SEV_ERROR and error.getErrorId() not in _HARMLESS:
            raise InputError(f"line {error.getLine()}: {' '.join(error.getMessage().split())}")


def _flatten(document: libsbml.SBMLDocument) -> None:
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("performValidation", False)
    if document.convert(options) != libsbml.LIBSBML_OPERATION_SUCCESS:
        _raise_first_error(document)
        raise InputError("the composed model cannot be flattened")


def _refused_constructs(document: libsbml.SBMLDocument) -> Iterator[str]:
    for plugin in map(document.getPlugin, range(document.getNumPlugins())):
        name = plugin.getPackageName()
        if name not in _READ_PACKAGES and document.getPackageRequired(name):
            yield f"the SBML package '{name}'"
    model = document.getModel()
    flux_balance = model.getPlugin("fbc")
    if flux_balance is not None and flux_balance.getNumObjectives():
        yield "flux balance (an objective of the fbc package)"
    if any(rule.isAlgebraic() and rule.isSetMath() for rule in model.getListOfRules()):
        yield "an algebraic rule"
    if any(constraint.isSetMath() for constraint in model.getListOfConstraints()):
        yield "a constraint"
    for reaction in model.getListOfReactions():
        if reaction.isSetFast() and reaction.getFast():
            yield f"the fast reaction '{reaction.getId()}'"
        if not reaction.isSetKineticLaw():
            yield f"the reaction '{reaction.getId()}', which has no kinetic law,"
