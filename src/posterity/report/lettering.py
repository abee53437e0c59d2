"""Names from a problem's tables as labels, and the room that labels take."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.mathtext import MathTextParser

from posterity.report.style import plain

_LONGEST, _DEEPEST = 120, 4
_WIDEST_NAME = 2.0
"""In inches. A longer name of a parameter is a description."""
_INCHES_PER_POINT = 0.0081
"""The width of an average letter."""
_FORMULA = r"(?<!\\)\$.*?(?<!\\)\$"


@functools.lru_cache(maxsize=4096)
def typeset(text: str) -> str:
    r"""A label in which formulas such as `$\beta$` are set, as PEtab's tables expect.

    If Matplotlib cannot set them, all of it stays plain text.
    """
    safe = plain(text, _LONGEST)
    line = safe.replace(r"\$", "$")
    depth = max(itertools.accumulate((c == "{") - (c == "}") for c in line), default=0)
    if "$" not in line or line.count("$") % 2 or depth > _DEEPEST:
        return safe
    try:
        MathTextParser("path").parse(line)
    except (ValueError, RecursionError):
        return safe
    return line


def symbols(names: Mapping[str, str], fallback: Mapping[str, str] | None = None) -> dict[str, str]:
    """Labels for identifiers, from those of their names that tell them apart.

    The others keep the identifier, or its `fallback`. A name such as `k_{on}` is a formula, with
    or without its dollar signs.
    """
    uses, labels = Counter(names.values()), {}
    for identifier, name in names.items():
        is_bare = "$" not in name and bool(re.search(r"[{\\]", name))
        label = typeset(rf"$\mathrm{{{name}}}$" if is_bare else name)
        is_usable = name and uses[name] == 1 and not (is_bare and label.startswith("\\$"))
        other = identifier if fallback is None else fallback[identifier]
        labels[identifier] = label if is_usable else plain(other, _LONGEST)
    return labels


def parameter_labels(
    problem: Any, names: Sequence[str], given: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The `given` label of each, or else its parameterName in a compiled problem, or its own."""
    rows = problem.source.parameters.rows if hasattr(problem, "source") else {}
    stated = {name: rows[name].optional("parameterName") for name in names if name in rows}
    labels = symbols(stated) | {name: typeset(str(text)) for name, text in (given or {}).items()}
    fitting = {name: text for name, text in labels.items() if width_of(text, 9) < _WIDEST_NAME}
    return {name: fitting.get(name) or plain(name) for name in names} | {
        n: labels[n] for n in given or ()
    }


def width_of(label: str, size: float) -> float:
    """About how many inches its widest line takes, in letters of `size` points."""

    def shown(formula: re.Match[str]) -> str:
        return re.sub(r"\\math\w+|[${}_^]", "", re.sub(r"\\(?!math)[A-Za-z]+", "m", formula[0]))

    lines = re.sub(_FORMULA, shown, label).split("\n")
    letters = max(len(line) + 0.2 * sum(map(str.isupper, line)) for line in lines)
    return letters * size * _INCHES_PER_POINT


def wrapped(label: str, inches: float, size: float, most: int = 3) -> str:
    """In lines of this width, broken after a space, _ or /, and never within a formula."""
    lines = [""]
    for word in re.findall(rf"(?:{_FORMULA}|[^ _/]){{1,24}}[ _/]*|[ _/]+", label):
        if lines[-1] and width_of((lines[-1] + word).rstrip(), size) > inches:
            lines.append("")
        lines[-1] += word
    lines = lines if len(lines) <= most else [*lines[: most - 1], "…" + lines[-1]]
    return "\n".join(line.rstrip() for line in lines)


def line_height(size: float) -> float:
    return size * 1.25 / 72


def without_prefix(labels: Sequence[str]) -> list[str]:
    """Without the start that long identifiers share, up to an underscore."""
    if len(labels) < 2 or any("$" in label for label in labels) or max(map(len, labels)) < 14:
        return list(labels)
    starts = (labels[0][: at + 1] for at, letter in enumerate(labels[0]) if letter == "_")
    shared = [start for start in starts if all(label.startswith(start) for label in labels)]
    return [f"…{label[len(shared[-1]) :]}" if shared else label for label in labels]
