"""The stored format: a zip of `posterity.json` and `.npy` arrays, with no pickle.

The JSON is a tree of plain values and of dataclasses marked `@storable`. Loading builds only those
classes, Equinox's layers, JAX's activations, and what the caller passes as `parts`.
"""

import dataclasses
import importlib
import json
import math
import os
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from posterity.errors import InputError

FORMAT = 1
HEADER = "posterity.json"
TRANSIENT = {"stored": False}
"""Metadata for a field that is left out of the file, and is None after loading."""

_LIBRARIES = ("equinox.nn", "jax.nn")
_classes: dict[str, type] = {}
_names: dict[type, str] = {}
_Class = TypeVar("_Class", bound=type)


def storable(name: str) -> Callable[[_Class], _Class]:
    """Let a dataclass be saved. The name and the field names become part of the format."""

    def register(cls: _Class) -> _Class:
        if name in _classes and _label(_classes[name]) != _label(cls):
            raise ValueError(f"two classes are stored as {name!r}")
        _classes[name], _names[cls] = cls, name
        return cls

    return register


def is_stored(name: str) -> bool:
    return name in _classes


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """A scratch path that becomes `path` only if the block ends well."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def save(path: str | Path, kind: str, value: Any) -> None:
    """Write `value` as a file of this kind, such as "posterior"."""
    arrays: list[np.ndarray] = []
    header = {"format": FORMAT, "kind": kind, "value": _encode(value, arrays)}
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as file:
        file.writestr(HEADER, json.dumps(header), zipfile.ZIP_DEFLATED)
        for index, array in enumerate(arrays):
            with file.open(f"{index}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def load(
    path: str | Path,
    kind: str,
    parts: Iterable[Any] = (),
    find: Callable[[str], None] = lambda name: None,
) -> Any:
    """Read what `save` wrote. `parts` are the user's own classes, functions and objects in it.

    `find` is called with the name of each stored class that has yet to be imported.
    """
    try:
        with zipfile.ZipFile(path) as file:
            header = json.loads(file.read(HEADER))
            if header["format"] > FORMAT:
                raise InputError(
                    f"it has format {header['format']}, and this release reads up to {FORMAT}; "
                    "upgrade Posterity"
                )
            if header["kind"] != kind:
                raise InputError(f"it holds a saved {header['kind']}, not the {kind} asked for")
            return _Reader(file, _by_label(parts), find).decode(header["value"])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except _DAMAGE as error:
        raise InputError(f"{path}: damaged, or not a saved {kind} ({error!r})") from error


_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, RuntimeError)


def _stored_fields(value: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(value) if field.metadata.get("stored", True)]


def _label(part: Any) -> str:
    label, home = (
        getattr(part, "__qualname__", type(part).__qualname__),
        getattr(part, "__module__", ""),
    )
    # Equinox's layers hold lambdas of their own, which must not pass for the user's.
    return (
        f"{home}.{label}" if label.endswith("<lambda>") and home.startswith("equinox.") else label
    )


def _reference(part: Any) -> dict[str, str]:
    """How the file names a class, a function or an object whose insides we cannot store."""
    if isinstance(part, type) and part in _names:
        return {"part": _names[part]}
    name = getattr(part, "__name__", "")
    for library in _LIBRARIES:
        if getattr(sys.modules.get(library), name, None) is part:
            return {"library": library, "name": name}
    return {"own": _label(part)}


def _is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _is_array(value: Any) -> bool:
    """A user's table with text in it is not one, and is asked for again on loading."""
    if isinstance(value, np.ndarray):
        return True
    return hasattr(value, "__array__") and not np.asarray(value).dtype.hasobject


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": [_encode(list(pair), arrays) for pair in value.items()]}
    if _is_array(value):
        arrays.append(np.asarray(value))
        return {"array": f"{len(arrays) - 1}.npy", "jax": hasattr(value, "devices")}
    if _is_record(value):
        fields = {name: _encode(getattr(value, name), arrays) for name in _stored_fields(value)}
        return {**_reference(type(value)), "fields": fields}
    return _reference(value)


def _by_label(parts: Iterable[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for label, part in _own_parts(parts):
        if found.setdefault(label, part) is not part and label.endswith("<lambda>"):
            raise InputError("parts holds two lambdas, which a file cannot tell apart; use def")
    return found


def _own_parts(parts: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """Everything in `parts`, and inside them, by the name that the file knows it by."""
    for part in parts:
        if isinstance(part, list | tuple):
            yield from _own_parts(part)
        elif isinstance(part, dict):
            yield from _own_parts(part.values())
        elif _is_record(part):
            yield _label(type(part)), type(part)
            yield from _own_parts(getattr(part, name) for name in _stored_fields(part))
        else:
            yield _label(part), part


@dataclasses.dataclass
class _Reader:
    file: zipfile.ZipFile
    own: dict[str, Any]
    find: Callable[[str], None]

    def decode(self, node: Any) -> Any:
        match node:
            case list():
                return [self.decode(item) for item in node]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(self.decode(items))
            case {"dict": pairs}:
                return dict(self.decode(pairs))
            case {"array": name, "jax": on_device}:
                with self.file.open(name) as entry:
                    array = np.load(entry, allow_pickle=False)
                return importlib.import_module("jax.numpy").asarray(array) if on_device else array
            case {"fields": fields}:
                return self._record(self._resolve(node), fields)
            case dict():
                return self._resolve(node)
        return node

    def _resolve(self, node: dict[str, Any]) -> Any:
        match node:
            case {"part": name}:
                if not is_stored(name):
                    self.find(name)
                return _classes[name]
            case {"library": library, "name": name} if library in _LIBRARIES:
                return vars(importlib.import_module(library))[name]
            case {"own": label} if label not in self.own:
                raise InputError(
                    f"it uses your own {label}; pass that again in parts=[...], or on the command "
                    "line name the problem that has it"
                )
        return self.own[node["own"]]

    def _record(self, cls: type, stored: dict[str, Any]) -> Any:
        if odd := set(stored) ^ set(_stored_fields(cls)):
            raise KeyError(f"{cls.__name__}.{min(odd)}")
        record: Any = object.__new__(cls)
        for field in dataclasses.fields(cls):
            object.__setattr__(record, field.name, self.decode(stored.get(field.name)))
        return record
