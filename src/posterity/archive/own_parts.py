"""The user's own classes, functions and objects, which a file knows by a label."""

from collections.abc import Iterable, Iterator
from typing import Any

from posterity.archive.registry import is_record, stored_fields
from posterity.errors import InputError


def label_of(part: Any) -> str:
    label = getattr(part, "__qualname__", type(part).__qualname__)
    home = getattr(part, "__module__", "")
    # Equinox's layers hold lambdas of their own, which must not pass for the user's.
    is_equinox = label.endswith("<lambda>") and home.startswith("equinox.")
    return f"{home}.{label}" if is_equinox else label


def by_label(parts: Iterable[Any]) -> dict[str, Any]:
    """Everything in `parts`, and inside them."""
    found: dict[str, Any] = {}
    for label, part in _labelled(parts):
        if found.setdefault(label, part) is not part and label.endswith("<lambda>"):
            raise InputError("parts holds two lambdas, which a file cannot tell apart; use def")
    return found


def _labelled(parts: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    for part in parts:
        if isinstance(part, list | tuple):
            yield from _labelled(part)
        elif isinstance(part, dict):
            yield from _labelled(part.values())
        elif is_record(part):
            yield label_of(type(part)), type(part)
            yield from _labelled(getattr(part, field.name) for field in stored_fields(part))
        else:
            yield label_of(part), part
