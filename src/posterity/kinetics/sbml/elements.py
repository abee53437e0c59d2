"""An SBML file as a tree of XML elements, without its notes, annotations and drawings.

libsbml refuses a model for faults in such parts, and guesses at some faults in the others. So it is
given only this tree, once it has been checked. Nothing here recurses.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat
from xml.sax.saxutils import escape, quoteattr

from posterity.errors import InputError, UnsupportedError
from posterity.kinetics import limits

MOST_ELEMENTS = 3_000_000
SEPARATOR = "<sep/>"
MATHML = "http://www.w3.org/1998/Math/MathML"
FUNCTION_MEANINGS = {
    "symbols": "http://sbml.org/annotations/symbols",
    "distribution": "http://sbml.org/annotations/distribution",
}
"""The annotations which say that a function's body only stands in for a rate or a random draw."""
DERIVATIVE = "wikipedia.org/wiki/Derivative"

_LONGEST_TEXT = 100_000
_CORE = re.compile(r"http://www\.sbml\.org/sbml/level(\d)(/version\d(/core)?)?")
_PACKAGE = re.compile(r"http://www\.sbml\.org/sbml/level3/version\d/(\w+)/version\d+")
_INERT_PACKAGES = ("layout", "render", "groups", "fbc", "l3v2extendedmath")
_REFUSED_PACKAGES = ("arrays", "distrib", "dyn", "multi", "qual", "spatial")
_INERT = {
    *("notes", "message", "annotation", "annotations", "annotation-xml"),
    *("listOfLayouts", "listOfRenderInformation", "listOfGlobalRenderInformation"),
    *("listOfGroups", "listOfUncertainties", "listOfSpeciesTypes", "listOfCompartmentTypes"),
}


@dataclass(eq=False, slots=True)
class Element:
    """Names of the comp package start with "comp:". All others are without a prefix."""

    name: str
    attributes: dict[str, str] = field(default_factory=dict)
    children: list[Element] = field(default_factory=list)
    text: str = ""
    line: int = 0
    file: str = ""  # if it is not the main one

    def walk(self) -> Iterator[Element]:
        """This element and all within it. Children are listed after their parent was yielded."""
        pending = [self]
        while pending:
            yield (element := pending.pop())
            pending += reversed(element.children)

    def named(self, *names: str) -> list[Element]:
        """The children with one of these names."""
        return [child for child in self.children if child.name in names]

    def listed(self, *lists: str) -> list[Element]:
        """The members of the lists with these names."""
        return [member for child in self.named(*lists) for member in child.children]

    def drop(self, unwanted: Callable[[Element], object]) -> None:
        """Remove those children."""
        self.children = [child for child in self.children if not unwanted(child)]

    def refuse(self, cause: str, kind: type[InputError] = InputError) -> NoReturn:
        """Raise an error that says where this element is."""
        raise kind(f"{self.file}{self.file and ', '}line {self.line}: {cause}")


def read_tree(path: Path, label: str = "") -> Element:
    """The `sbml` element of a file. `label` names the file in errors."""
    # Prefixes are resolved by the builder, so that an undeclared one in an annotation is harmless.
    parser = expat.ParserCreate()
    builder, where = _Builder(parser, label), label and f"{label}: "
    try:
        limits.require_at_most(path.stat().st_size, limits.FILE_BYTES, "bytes")
        with path.open("rb") as file:
            parser.ParseFile(file)
    except OSError as error:
        raise InputError(f"{where}cannot be read: {error.strerror}") from None
    except InputError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:  # the last two for an encoding
        raise InputError(f"{where}not valid XML: {error}") from None
    return builder.root


def written(root: Element) -> tuple[str, list[Element]]:
    """The tree as XML, and the element that starts on each of its lines."""
    parts, lines = ['<?xml version="1.0" encoding="UTF-8"?>'], [root]
    pending: list[Element | str] = [root]
    while pending:
        element = pending.pop()
        if isinstance(element, str):
            parts.append(element)
            continue
        lines.append(element)
        attributes = [f" {key}={quoteattr(value)}" for key, value in element.attributes.items()]
        text = element.text and escape(" ".join(element.text.split()))
        parts.append(f"\n<{element.name}{''.join(attributes)}>{text}")
        pending += [f"</{element.name}>", *reversed(element.children)]
    return "".join(parts), lines


@dataclass(slots=True)
class _Open:
    element: Element
    namespaces: dict[str, str]
    height: int = 0  # as libsbml will nest it, with the operands of a sum in pairs


class _Builder:
    def __init__(self, parser: expat.XMLParserType, label: str) -> None:
        self._parser, self._label = parser, label
        self._open = [_Open(Element(""), {})]
        self._skipping = self._count = 0
        self._optional: set[str] = set()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._enter, self._leave
        parser.CharacterDataHandler = self._add_text
        parser.ExternalEntityRefHandler = parser.SkippedEntityHandler = self._skip_entity

    @property
    def root(self) -> Element:
        return self._open[0].element.children[0]

    def _enter(self, tag: str, attributes: dict[str, str]) -> None:
        if self._skipping:
            self._skipping += 1
            return
        parent, (prefix, _, name) = self._open[-1], tag.rpartition(":")
        namespaces = parent.namespaces
        if attributes and (declared := [key for key in attributes if key.startswith("xmlns")]):
            namespaces = namespaces | {key[6:]: attributes.pop(key) for key in declared}
        namespace = namespaces.get(prefix, prefix)
        element = Element(name, line=self._parser.CurrentLineNumber, file=self._label)
        if len(self._open) == 1:
            self._read_header(element, attributes, namespace, namespaces)
        elif parent.element.name == "annotation":
            if FUNCTION_MEANINGS.get(name) == namespace:
                element.attributes = {"xmlns": namespace}
                element.attributes["definition"] = attributes.get("definition", "")
                parent.element.children.append(element)
            self._skipping = 1
            return
        elif not self._matters(element, namespace, parent.element):
            self._skipping = 1
            return
        elif _package(namespace) == "comp":
            element.name = f"comp:{name}"
        for key, value in attributes.items():
            prefix, _, key = key.rpartition(":")
            self._add_attribute(element, prefix and namespaces.get(prefix, prefix), key, value)
        self._open.append(_Open(element, namespaces))
        self._count += 1
        limits.require_at_most(self._count, MOST_ELEMENTS, "elements")
        limits.require_at_most(len(self._open), limits.NESTING, "levels of nesting")

    def _read_header(
        self, root: Element, attributes: dict[str, str], namespace: str, namespaces: dict[str, str]
    ) -> None:
        core = _CORE.fullmatch(namespace)
        if root.name != "sbml" or (namespace and not core):
            root.refuse(f"this is not SBML: it starts with <{root.name}> of '{namespace}'")
        if core and core[1] != attributes.get("level", "").strip():
            root.refuse(f"the attribute 'level' does not agree with the namespace '{namespace}'")
        for prefix, uri in namespaces.items():
            required = attributes.get(f"{prefix}:required", "").strip()
            is_known = _package(uri) in ("comp", *_INERT_PACKAGES, *_REFUSED_PACKAGES)
            if required in ("false", "0"):
                self._optional.add(uri)
            elif required and not is_known:
                _refuse_package(root, _package(uri) or uri)

    def _matters(self, element: Element, namespace: str, parent: Element) -> bool:
        if element.name in _INERT:
            return (parent.name, element.name) == ("functionDefinition", "annotation")
        package = _package(namespace)
        if package in ("core", "comp"):
            return True
        if package in _REFUSED_PACKAGES:
            _refuse_package(element, package)
        if (package, element.name) == ("fbc", "listOfObjectives"):
            what = "flux balance (an objective of the fbc package)"
            element.refuse(f"{what} is not supported", UnsupportedError)
        if package not in _INERT_PACKAGES and namespace not in self._optional:
            element.refuse(f"<{element.name}> is in the unknown namespace '{namespace}'")
        return False

    def _add_attribute(self, element: Element, namespace: str, key: str, value: str) -> None:
        package = _package(namespace)
        if package == "core":
            is_comp = element.name.startswith("comp:") and element.name != "comp:modelDefinition"
            element.attributes[f"comp:{key}" if is_comp and key != "metaid" else key] = value
        elif package == "comp":
            element.attributes[f"comp:{key}"] = value
        elif package in _REFUSED_PACKAGES and key != "required":
            _refuse_package(element, package)

    def _leave(self, tag: str) -> None:
        if self._skipping:
            self._skipping -= 1
            return
        closed, parent = self._open.pop(), self._open[-1]
        element = closed.element
        if (parent.element.name, element.name) == ("cn", "sep"):
            self._add_text(SEPARATOR)
            return
        if len(element.children) == 1 and not element.text:
            (only,) = element.children
            if element.name == "semantics" or element.name == only.name == "apply":
                element = only
        parent.element.children.append(element)
        if parent.element.name == "apply":
            parent.height = max(parent.height, closed.height) + 1
        else:
            parent.height = max(parent.height, closed.height + 1)
        limits.require_at_most(parent.height, limits.NESTING, "levels of nesting")

    def _add_text(self, text: str) -> None:
        element = self._open[-1].element
        if self._skipping or (not element.text and text.isspace()):
            return
        if element.name in ("cn", "ci") or not element.text:
            element.text += text if element.text else text.lstrip()
            limits.require_at_most(len(element.text), _LONGEST_TEXT, "characters in one element")

    def _skip_entity(self, *about: object) -> int:
        if not self._skipping:
            self._open[-1].element.refuse("an XML entity is defined outside the file")
        return 1


@lru_cache(64)
def _package(namespace: str) -> str:
    if namespace in ("", MATHML) or _CORE.fullmatch(namespace):
        return "core"
    match = _PACKAGE.fullmatch(namespace)
    return match[1] if match else ""


def _refuse_package(element: Element, name: str) -> NoReturn:
    element.refuse(f"the SBML package '{name}' is not supported", UnsupportedError)
