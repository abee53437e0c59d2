"""Values as a JSON tree, and back."""

import dataclasses
import importlib
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from posterity.archive.field_types import fits
from posterity.archive.names import LIBRARIES
from posterity.archive.own_parts import label_of
from posterity.archive.probes import probes_of, refuse_changes
from posterity.archive.registry import is_record, stored_class, stored_fields, stored_name
from posterity.errors import InputError


@dataclasses.dataclass
class Encoder:
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """Those that the tree names so far."""
    unprobed: list[str] = dataclasses.field(default_factory=list)
    """The labels of the user's parts that no probe covers yet."""

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.encode(item) for item in value]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value))}
        if isinstance(value, dict):
            return {"dict": [self.encode(list(pair)) for pair in value.items()]}
        if _is_array(value):
            name = f"{len(self.arrays)}.npy"
            self.arrays[name] = np.asarray(value)
            return {"array": name, "jax": hasattr(value, "devices")}
        return self._record(value) if is_record(value) else self._reference(value)

    def _record(self, record: Any) -> dict[str, Any]:
        start, names = len(self.unprobed), [field.name for field in stored_fields(record)]
        fields = {name: self.encode(getattr(record, name)) for name in names}
        node = {**self._reference(type(record)), "fields": fields}
        if self.unprobed[start:] and (probes := probes_of(record)):
            del self.unprobed[start:]
            node["probes"] = self.encode({name: each.recorded() for name, each in probes.items()})
        return node

    def _reference(self, part: Any) -> dict[str, str]:
        """How the file names a class, a function or an object whose insides we cannot store."""
        if isinstance(part, type) and (name := stored_name(part)):
            return {"part": name}
        name = getattr(part, "__name__", "")
        for library, names in LIBRARIES.items():
            if name in names and getattr(sys.modules.get(library), name, None) is part:
                return {"library": library, "name": name}
        self.unprobed.append(label_of(part))
        return {"own": label_of(part)}


def _is_array(value: Any) -> bool:
    """A user's table with text in it is not one, and is asked for again on loading."""
    if isinstance(value, np.ndarray):
        return True
    return hasattr(value, "__array__") and not np.asarray(value).dtype.hasobject


@dataclasses.dataclass
class Decoder:
    read_array: Callable[[str], np.ndarray]
    own: dict[str, Any]
    unprobed: list[str] = dataclasses.field(default_factory=list)
    """The labels of the user's parts that no probe has checked."""

    def decode(self, node: Any) -> Any:
        match node:
            case list():
                return [self.decode(item) for item in node]
            case {"float": str(text)}:
                return float(text)
            case {"tuple": list(items)}:
                return tuple(self.decode(items))
            case {"dict": list(pairs)}:
                return dict(self.decode(pairs))
            case {"array": str(name), "jax": on_device}:
                array = self.read_array(name)
                return importlib.import_module("jax.numpy").asarray(array) if on_device else array
            case {"fields": dict(fields)}:
                start, record = len(self.unprobed), self._record(self._resolve(node), fields)
                if "probes" in node:
                    refuse_changes(record, self.decode(node["probes"]), self.unprobed[start:])
                    del self.unprobed[start:]
                return record
            case dict():
                return self._resolve(node)
        return node

    def _resolve(self, node: dict[str, Any]) -> Any:
        match node:
            case {"part": str(name)}:
                return stored_class(name)
            case {"library": str(library), "name": name} if name in LIBRARIES.get(library, ()):
                return vars(importlib.import_module(library))[name]
            case {"library": str(library), "name": str(label)} if library in LIBRARIES:
                return self._own(label)
            case {"own": str(label)}:
                return self._own(label)
        raise ValueError(f"no node has the keys {sorted(node)[:4]} with these values")

    def _own(self, label: str) -> Any:
        if label not in self.own:
            raise InputError(
                f"it uses your own {label}; pass that again in parts=[...], or on the command "
                "line name the problem that has it"
            )
        self.unprobed.append(label)
        return self.own[label]

    def _record(self, cls: type, stored: dict[str, Any]) -> Any:
        is_ours = stored_name(cls) is not None and cls.__module__.startswith("posterity.")
        if odd := set(stored) ^ {field.name for field in stored_fields(cls)}:
            if not is_ours:
                raise InputError(
                    f"{cls.__name__} has changed since the file was saved: only one of the two "
                    f"has the field {min(odd)!r}"
                )
            raise ValueError(f"{cls.__name__}.{min(odd)} is missing or unknown")
        record: Any = object.__new__(cls)
        for field in dataclasses.fields(cls):
            value = self.decode(stored.get(field.name))
            if is_ours and field.name in stored and not fits(value, field.type):
                raise TypeError(f"{cls.__name__}.{field.name} is a {type(value).__name__}")
            object.__setattr__(record, field.name, value)
        return record
