"""The value of a user's formula on arrays."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.formulas.expressions import OPERATIONS, Expr, in_order
from posterity.formulas.parsing import parse
from posterity.text import quoted

_INDEXED = re.compile(r"[A-Za-z_]\w*\[[^\[\]]*\]")
_ON_ARRAYS: dict[str, Callable[..., Any]] = OPERATIONS | {
    "gamma": np.vectorize(OPERATIONS["gamma"], otypes=[float]),
    "snap": np.vectorize(OPERATIONS["snap"], otypes=[float]),
    "not": np.logical_not,
    "and": np.logical_and,
    "or": np.logical_or,
    "select": np.where,
}


def evaluate(text: str, values: Mapping[str, Floats]) -> Floats:
    """A formula in PEtab's language, of named arrays. A name may have an index, as in `w[0]`."""
    aliases: dict[str, str] = {}

    def stand_in(found: re.Match[str]) -> str:
        name = f"_{len(aliases)}".rjust(len(found[0]), "_")  # Messages count characters.
        aliases[name] = found[0]
        return name

    formula = parse(_INDEXED.sub(stand_in, text), aliases)
    nodes = in_order([formula.expr])
    for name in (*formula.names, *(node.op for node in nodes if node.op == "time")):
        if name not in values:
            raise InputError(f"nothing is named {quoted(name)}")
    known: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        for node in nodes:
            if node.args:
                value = _ON_ARRAYS[node.op](*(known[arg] for arg in node.args))
            else:
                value = node.value if node.op == "number" else values[node.name or node.op]
            known[node] = np.asarray(value, dtype=np.float64)
    return known[formula.expr]
