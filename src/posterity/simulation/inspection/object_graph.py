"""A walk over a function's code and all the objects that it refers to.

Its hash tells whether a simulator has changed, and it finds the random generators that a simulator
keeps for itself. A hash of the pickled function would not serve: that changes with line numbers and
file names, and leaves out the modules that it imports. The hash names the folders of stored
simulations, so what the walk yields, and in which order, is part of their format.
"""

import dis
import functools
import hashlib
import importlib
import importlib.util
import itertools
import os
import random
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
PLAIN = (type(None), int, float, complex, str, bytes, np.generic, PurePath, range)
MOST_OBJECTS = 200_000


@functools.cache
def is_users_file(file: str | None) -> bool:
    """Whether Python code comes from the user rather than from an installed library."""
    if not file or file.startswith("<frozen") or file.endswith((".so", ".pyd")):
        return False
    return not is_in_library(file)


def is_in_library(file: str) -> bool:
    path = Path(os.path.realpath(file))
    return any(path.is_relative_to(folder) for folder in _library_folders())


@functools.cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return [Path(folder).resolve() for folder in (*folders, str(Path(__file__).parents[2]))]


def module_file(module: Any) -> str | None:
    """Where a module came from, without waking one that loads lazily."""
    return getattr(module, "__dict__", {}).get("__file__")


def digest(*roots: Any) -> str:
    """A hash that is the same in every process, and ignores comments and file names."""
    total = hashlib.sha256()
    for leaf in leaves(*roots):
        if isinstance(leaf, np.ndarray):
            total.update(f"{leaf.dtype}{leaf.shape}".encode() + leaf.tobytes())
        elif not isinstance(leaf, GENERATORS):
            total.update(f"{leaf!r};".encode())
    return total.hexdigest()


def leaves(*roots: Any) -> Iterator[Any]:
    """The plain values, arrays and random generators within `roots`, in a repeatable order."""
    return (value for value in walk(*roots) if isinstance(value, PLAIN) or _is_whole(value))


def walk(*roots: Any) -> Iterator[Any]:
    """The leaves, and once each the objects that hold them."""
    homes = {str(getattr(root, "__module__", "")) for root in roots}
    stack = list(roots)
    seen: dict[int, Any] = {}
    while stack and len(seen) < MOST_OBJECTS:
        value = stack.pop()
        if isinstance(value, PLAIN):
            yield value
        elif id(value) not in seen:
            seen[id(value)] = value
            yield value
            if not _is_whole(value):
                # Users' objects may raise anything when they are looked into.
                with suppress(Exception):
                    stack += _parts(value, homes)


def _is_whole(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray) and not value.dtype.hasobject
    return is_array or isinstance(value, GENERATORS)


def _parts(value: Any, homes: set[str]) -> list[Any]:
    match value:
        case list() | tuple():
            return [len(value), *value]
        case dict():
            return [len(value), *value.keys(), *value.values()]
        case set() | frozenset():
            return sorted(value, key=digest)
        case np.ndarray():
            return value.ravel().tolist()
        case types.FunctionType():
            return _function_parts(value, homes)
        case types.CodeType():
            return [value.co_code, *value.co_names, *value.co_consts]
        case types.MethodType() | types.BuiltinFunctionType():
            return [value.__name__, getattr(value, "__func__", None), value.__self__]
        case types.ModuleType():
            return [value.__name__]
        case type():
            return _class_parts(value, homes)
        case itertools.count():
            return [repr(value)]
        case property():
            return [value.fget]
        case functools.partial():
            return [value.func, value.args, value.keywords]
    return _object_parts(value)


def _function_parts(function: types.FunctionType, homes: set[str]) -> list[Any]:
    if not (is_users_file(function.__code__.co_filename) or function.__module__ in homes):
        return [function.__qualname__, getattr(function, "__wrapped__", None)]
    used = sorted(set(_names_used(function.__code__)))
    scope = function.__globals__
    reached = [scope.get(name) for operation, name in used if operation == "LOAD_GLOBAL"]
    reached += [_users_module(name) for operation, name in used if operation == "IMPORT_NAME"]
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            reached.append(cell.cell_contents)
    names = sorted({name for _, name in used})
    for module in reached:  # The list grows, so that `package.module.function` is followed.
        if isinstance(module, types.ModuleType) and is_users_file(module_file(module)):
            found = [vars(module)[name] for name in names if name in vars(module)]
            reached += [each for each in found if not _is_module_among(each, reached)]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *reached]


def _is_module_among(value: Any, others: list[Any]) -> bool:
    return isinstance(value, types.ModuleType) and any(value is other for other in others)


@functools.lru_cache(maxsize=4096)
def _names_used(code: types.CodeType) -> list[tuple[str, str]]:
    steps = [step for step in dis.get_instructions(code) if step.opcode in dis.hasname]
    inner = [_names_used(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    return [(step.opname, step.argval) for step in steps] + [use for each in inner for use in each]


def libraries_imported(code: types.CodeType) -> list[str]:
    """The installed modules that code imports only when it is run."""
    imported = (name for operation, name in _names_used(code) if operation == "IMPORT_NAME")
    return [name for name in imported if _users_module(name) is None]


def _users_module(name: str) -> types.ModuleType | None:
    """A module of the user's that a function imports only when it is called."""
    with suppress(Exception):
        spec = importlib.util.find_spec(name.partition(".")[0])
        if spec is not None and spec.has_location and is_users_file(spec.origin):
            return importlib.import_module(name)
    return None


def is_users_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return module is None or cls.__module__ == "__main__" or is_users_file(module_file(module))


def _class_parts(cls: type, homes: set[str]) -> list[Any]:
    if not (cls.__module__ in homes or is_users_class(cls)):
        return [cls.__name__]
    members = [
        (name, member)
        for name, member in sorted(vars(cls).items())
        if isinstance(member, types.FunctionType) or not name.startswith(("__", "_abc_"))
    ]
    return [cls.__name__, *cls.__bases__, *members]


def _object_parts(value: Any) -> list[Any]:
    for inner in ("__wrapped__", "func" if isinstance(value, functools.cached_property) else ""):
        if inner and hasattr(value, inner):
            return [getattr(value, inner)]
    if hasattr(value, "__array__"):
        return [np.asarray(value), getattr(value, "columns", None)]
    if type(value).__module__.partition(".")[0] in ("logging", "threading", "_io"):
        return []
    state = dict(getattr(value, "__dict__", {}))
    for cls in type(value).__mro__:
        for name, member in vars(cls).items():
            if isinstance(member, functools.cached_property):
                state.pop(name, None)
            elif isinstance(member, types.MemberDescriptorType) and hasattr(value, name):
                state[name] = getattr(value, name)
    return [type(value), *(pair for pair in sorted(state.items()) if not pair[0].startswith("__"))]
