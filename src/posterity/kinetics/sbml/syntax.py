"""Checks of MathML that libsbml lacks: it reads 1,5 as 1, and tells operands only by position."""

import math
import re

from posterity.errors import UnsupportedError
from posterity.kinetics.sbml.elements import MATHML, SEPARATOR, Element

UNSIGNED_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_NUMBER = rf"\s*([+-]?{UNSIGNED_NUMBER})\s*"
_NUMBERS = {
    "real": _NUMBER,
    "integer": _NUMBER,
    "rational": rf"{_NUMBER}(?:{SEPARATOR}{_NUMBER})?",
    "e-notation": rf"{_NUMBER}(?:{SEPARATOR}\s*([+-]?[0-9]{{1,4}})(?:\.0*)?\s*)?",
}
_SYMBOLS = [
    f"http://www.sbml.org/sbml/symbols/{name}" for name in ("time", "delay", "avogadro", "rateOf")
]
_INERT_ATTRIBUTES = ("id", "class", "style", "xref", "encoding", "units", "type", "base")

# Each child is a letter: a value, a name, an operator (the default), or one of the others.
_CONSTANTS = ("true", "false", "pi", "exponentiale", "infinity", "notanumber")
_LETTERS = {
    **dict.fromkeys(("apply", "cn", "piecewise", *_CONSTANTS), "v"),
    **dict.fromkeys(("ci", "csymbol"), "n"),
    **{"root": "R", "degree": "r", "log": "L", "logbase": "l"},
    **{"piece": "p", "otherwise": "e", "lambda": "f", "bvar": "b"},
}
_CHILDREN = {
    "math": "[vnf]",
    "apply": "[on][vn]*|Rr?[vn]|R[vn]r|Ll?[vn]|L[vn]l",
    "piecewise": "p*e?p*",
    "piece": "[vn]{2}",
    "lambda": "b*[vn]",
    "bvar": "n",
    **dict.fromkeys(("otherwise", "degree", "logbase"), "[vn]"),
}
_POSITIONS = {"root": -2, "log": -2, "degree": -1, "logbase": -1, "otherwise": 1}


def tidy_math(root: Element) -> None:
    """Refuse a `math` element that is malformed, and spell the rest as libsbml reads it rightly."""
    for element in root.walk():
        name, attributes = element.name, element.attributes
        if element.children or name in _CHILDREN:
            _arrange_children(element)
        if name == "cn":
            element.text = repr(_number(element))
        elif name == "csymbol":
            if (url := attributes.get("definitionURL", "")) not in _SYMBOLS:
                element.refuse(f"the csymbol '{url}' is not supported", UnsupportedError)
            element.text = url.rpartition("/")[2]  # libsbml stumbles over an empty one
        elif bool(element.text) != (name == "ci"):
            element.refuse(f"<{name}> cannot hold the text {element.text.strip()[:40]!r}")
        for key in _INERT_ATTRIBUTES if attributes else ():
            attributes.pop(key, None)
    root.attributes["xmlns"] = MATHML


def _arrange_children(element: Element) -> None:
    letters = "".join([_LETTERS.get(child.name, "o") for child in element.children])
    if not re.fullmatch(_CHILDREN.get(element.name, ""), letters):
        found = ", ".join(f"<{child.name}>" for child in element.children[:5]) or "nothing"
        element.refuse(f"<{element.name}> cannot hold {found}")
    if letters[:1] in "RL" or element.name == "piecewise":
        element.children.sort(key=lambda child: _POSITIONS.get(child.name, 0))


def scientific(mantissa: str, exponent: int) -> float:
    """Rounded once, as the number would be if it were typed in one piece."""
    digits, _, own_exponent = mantissa.lower().partition("e")
    return float(f"{digits}e{exponent + int(own_exponent or 0)}")


def _number(element: Element) -> float:
    kind, base = element.attributes.get("type", "real"), element.attributes.get("base", "10")
    if kind not in _NUMBERS or base != "10":
        what = f"a number of type '{kind}' and base {base}"
        element.refuse(f"{what} is not supported", UnsupportedError)
    value = math.nan
    if len(element.text) < 1000 and (match := re.fullmatch(_NUMBERS[kind], element.text)):
        first, second = match[1], match[2] if SEPARATOR in element.text else None
        if second is None:
            value = float(first)
        elif kind == "e-notation":
            value = scientific(first, int(second))
        elif float(second):
            value = float(first) / float(second)
    if not math.isfinite(value):
        element.refuse(f"{element.text.strip()[:40]!r} is not a finite number of type '{kind}'")
    return value
