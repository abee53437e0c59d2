"""Users' names and messages, made safe for a terminal and for a spreadsheet."""

import difflib
import re
from collections.abc import Iterable, Sequence

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, line separators, changes of direction, and bytes that were not UTF-8."""
_FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: str) -> str:
    r"""One line, in which each control character is spelt out, as in `\r` or `\x1b`."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """As `printable`, for a message of several lines."""
    return "\n".join(map(printable, text.split("\n")))


def quoted(text: str) -> str:
    """A user's text, short enough and on one line, for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(items: Sequence[str], separator: str = ", ", most: int = 8) -> str:
    """The first few items, and a count of the others."""
    rest = [f"and {len(items) - most} more"] if len(items) > most else []
    return separator.join([*items[:most], *rest])


def suggestion(name: str, known: Iterable[str], likeness: float = 0.7) -> str:
    """The end of a message about an unknown name: the nearest known one, if any is near."""
    lowered = {other.lower(): other for other in known}
    near = difflib.get_close_matches(name[:200].lower(), lowered, n=1, cutoff=likeness)
    return f" (did you mean '{lowered[near[0]]}'?)" if near else ""


def cell(text: str) -> str:
    """As `printable`, with an apostrophe before what a spreadsheet would take for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
