"""Sends workers the variables of packages, which they would otherwise have as they were on import.

Of the user's own packages, each variable that the function can reach is sent. Of an installed
package, only the public variables that hold plain data are: private ones may be state that is valid
in this process alone.
"""

import importlib
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from posterity.simulation.inspection import object_graph

_GENERAL = sys.stdlib_module_names | frozenset(
    """__main__ dask diffrax distributed equinox h5py jax jaxlib llvmlite matplotlib networkx numba
    numpy pandas posterity pyarrow scipy sklearn sympy tensorflow torch xarray""".split()  # noqa: SIM905
)
"""General libraries, whose variables hold no part of a model."""
_MISSING = object()


@dataclass(frozen=True)
class Variable:
    """A variable of a module, or of a class in it. Without `value` it could not be pickled."""

    module: str
    owner: str
    name: str
    digest: str
    value: bytes | None


def collect(roots: tuple[Any, ...], dumps: Callable[[Any], bytes]) -> tuple[Variable, ...]:
    """The variables on which the functions in `roots` may depend."""
    reached = list(object_graph.walk(*roots))
    names = {each for each in reached if type(each) is str}
    held = {id(each) for each in reached if not isinstance(each, object_graph.PLAIN)}
    packages = {_package(each) for each in reached} - _GENERAL
    found = []
    for module_name, module in sorted(sys.modules.copy().items()):
        top = module_name.partition(".")[0]
        file = object_graph.module_file(module) if top in packages else None
        if file is None or module.__name__ != module_name:
            continue
        is_users = object_graph.is_users_file(file)
        if is_users and not is_in_package(module_name):
            continue
        for owner, name, value in _members(module):
            is_used = name in names or id(value) in held
            if is_used if is_users else (not name.startswith("_") and _is_plain(value)):
                pickled = None
                with suppress(Exception):  # Users' objects may raise anything.
                    pickled = dumps(value)
                found.append(
                    Variable(module_name, owner, name, object_graph.digest(value), pickled)
                )
    return tuple(found)


def restore(variables: tuple[Variable, ...]) -> None:
    """Give this process's packages the values that differ."""
    changed = []
    for variable in variables:
        try:
            module = importlib.import_module(variable.module)
        except ImportError:  # If the function needs it, loading or calling that will say so.
            continue
        holder = getattr(module, variable.owner) if variable.owner else module
        old = vars(holder).get(variable.name, _MISSING)
        if old is _MISSING or object_graph.digest(old) != variable.digest:
            changed.append((variable, holder, old))
    # A handle that a module opens on first use is opened here too, unless a flag says it is open.
    unsent = {each.module: each.name for each, _, _ in changed if each.value is None}
    for variable, holder, old in changed:
        if variable.value is None:
            continue
        if variable.module in unsent:
            raise pickle.PicklingError(f"cannot pickle {variable.module}.{unsent[variable.module]}")
        _assign(holder, variable.name, old, pickle.loads(variable.value))


def is_in_package(name: str) -> bool:
    """Packages may hold compiled code and data files, so workers import them for themselves."""
    top = object_graph.module_file(sys.modules.get(name.partition(".")[0]))
    return top is not None and top.endswith("__init__.py")


def _package(value: Any) -> str:
    """The package that a value is from, or that it names, as an import inside a function does."""
    if isinstance(value, type | FunctionType):
        value = value.__module__
    return value.partition(".")[0] if type(value) is str else ""


def _members(module: ModuleType) -> Iterator[tuple[str, str, Any]]:
    """(class, name, value) for the variables of a module and of its classes."""
    for name, value in vars(module).copy().items():
        is_defined_here = isinstance(value, type | FunctionType) and (
            (value.__module__, value.__qualname__) == (module.__name__, name)
        )
        if is_defined_here and isinstance(value, type):
            for attribute, each in vars(value).items():
                if not (attribute.startswith("__") or attribute.endswith("_")) and _is_plain(each):
                    yield name, attribute, each
        elif not (is_defined_here or name.startswith("__") or isinstance(value, ModuleType)):
            yield "", name, value


def _is_plain(value: Any, depth: int = 4) -> bool:
    if type(value) in (list, tuple, dict):
        parts = [*value, *value.values()] if type(value) is dict else value
        return depth > 0 and all(_is_plain(part, depth - 1) for part in parts)
    if type(value) is np.ndarray:
        return not value.dtype.hasobject
    return type(value) in (type(None), bool, int, float, str) or isinstance(value, np.generic)


def _assign(holder: Any, name: str, old: Any, new: Any) -> None:
    """In place if possible, since other names and default arguments may hold the same object."""
    if type(old) is type(new) is dict:
        old.clear()
        old.update(new)
    elif (
        type(old) is type(new)
        and object_graph.is_users_class(type(old))
        and hasattr(old, "__dict__")
    ):
        vars(old).update(vars(new))
    setattr(holder, name, old if object_graph.digest(old) == object_graph.digest(new) else new)
