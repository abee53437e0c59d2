"""The classes that can be stored, by their names."""

import dataclasses
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any, TypeVar

from posterity.archive.names import module_of
from posterity.errors import InputError

TRANSIENT = {"stored": False}
"""Metadata for a field that is left out of the file, and is None after loading."""

_classes: dict[str, type] = {}
_names: dict[type, str] = {}
_Class = TypeVar("_Class", bound=type)


def storable(name: str) -> Callable[[_Class], _Class]:
    """Let a dataclass be saved. The name and the field names become part of the format."""

    def register(cls: _Class) -> _Class:
        if name in _classes and _classes[name].__qualname__ != cls.__qualname__:
            raise ValueError(f"two classes are stored as {name!r}")
        _classes[name], _names[cls] = cls, name
        return cls

    return register


def stored_name(cls: type) -> str | None:
    return _names.get(cls)


def stored_class(name: str) -> type:
    """Only its own module is imported, since all of them would take seconds."""
    if name not in _classes and (module := module_of(name)) and importlib.util.find_spec(module):
        importlib.import_module(module)
    if name not in _classes:
        raise InputError(
            f"it holds a {name!r}, which Posterity does not know; if that is a class of your own, "
            "import it first"
        )
    return _classes[name]


def stored_fields(record: Any) -> list[dataclasses.Field]:
    return [field for field in dataclasses.fields(record) if field.metadata.get("stored", True)]


def is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)
