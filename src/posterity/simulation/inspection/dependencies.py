"""Whether a user's function may depend on more than its fingerprint and the files that it opens.

Only the libraries listed here are known to compute from their arguments alone. Any other may read
anything, so a finished run that uses one is simulated again.
"""

import functools
import io
import os
import pickle
import re
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from posterity.simulation.inspection import object_graph
from posterity.simulation.spec import ProblemSpec

LABELS = "the labelling of the data"

_KNOWN = frozenset(
    """__future__ _abc _bisect _collections _csv _functools _heapq _io _json _operator _random
    _struct _thread abc array bisect builtins cmath collections contextlib copy csv dataclasses
    decimal enum fractions functools genericpath heapq io itertools json logging math nt ntpath
    numbers operator os pathlib pickle posix posixpath random re signal statistics string struct
    subprocess sys tempfile time tomllib types typing warnings
    diffrax equinox jax jaxlib networkx numba numpy pandas posterity scipy sklearn torch
    yaml""".split()  # noqa: SIM905
)
_FILE_SYSTEM = frozenset(("genericpath", "nt", "ntpath", "os", "pathlib", "posix", "posixpath"))
_FILE_QUERIES = re.compile(
    r"l?exists|is_?(file|dir)|l?stat|get(size|[mc]time|cwd)|r?glob|(iter|list|scan)dir|walk|access"
    r"|cwd|home|expand(user|vars)|resolve|absolute|abspath|realpath|readlink"
)
_UNSEEN_NAMES = re.compile(
    r"eval|exec|globals|__import__|modules|argv|stdin|environ|getenv|ctypeslib|load_library|mmread"
    r"|read_(hdf|sql\w*|parquet|feather|orc|clipboard)"
)
_READERS = re.compile(r"open|read(_\w+)?|load\w*|\w*from(file|regex|txt)|memmap")
_CACHED = type(functools.cache(print))
_COVERED = (
    *(type, list, tuple, dict, set, frozenset, functools.partial, io.IOBase),
    *(types.CodeType, types.MethodType, types.BuiltinFunctionType, *object_graph.GENERATORS),
)
_MADE_IN_PYTHON = 1 << 9
"""CPython's flag for a heap type."""


@dataclass(frozen=True)
class Dependencies:
    """What the code of a function shows, without running it."""

    unseen: str
    """How it may depend on what we cannot see, as the end of a sentence; or nothing."""
    may_read: bool
    """Whether it names a way to open a file or to run a program."""
    texts: frozenset[str]
    """Its texts and paths, some of which may name files."""
    settings: dict[str, str]
    """By its description, a short hash of what may change the values, but often does not."""
    state: str
    """A hash of what the fingerprint leaves out, such as the index of a table."""


def dependencies_of(problem: ProblemSpec, is_simulator: bool) -> Dependencies:
    """That of the simulator with its summary, or else of the likelihood."""
    try:
        return _dependencies(problem, is_simulator)
    except Exception:  # Users' objects may raise anything when they are looked into.
        return Dependencies("uses an object whose contents are hidden", True, frozenset(), {}, "")


def _dependencies(problem: ProblemSpec, is_simulator: bool) -> Dependencies:
    roots = (problem.simulator, problem.summary) if is_simulator else (problem.likelihood,)
    values = list(object_graph.walk(*roots))
    objects = [each for each in values if not isinstance(each, object_graph.PLAIN)]
    names = {name for each in objects for name in _names(each)}
    libraries = {name.partition(".")[0] for each in values for name in _libraries(each)}
    texts = {str(each) for each in values if isinstance(each, str | PurePath)}
    texts |= {file for each in objects if (file := _compiled_file(each))}
    may_read = any(map(_READERS.fullmatch, names)) or bool({"os", "subprocess"} & libraries)
    used = [*sorted(libraries - _KNOWN), *sorted(filter(_UNSEEN_NAMES.fullmatch, names))]
    if libraries & _FILE_SYSTEM:
        used += sorted(filter(_FILE_QUERIES.fullmatch, names))
    if any(isinstance(each, io.IOBase) and _is_for_reading(each) for each in objects):
        used.append("an open file")
    if may_read and any(map(_is_filled_cache, objects)):
        used.append("a cache that was filled earlier")
    if len(objects) >= object_graph.MOST_OBJECTS:
        used.append("too many objects to look through")
    try:
        hidden = [_undigested(each) for each in objects]
        state = object_graph.digest([each for each in hidden if each is not None])
    except (pickle.PicklingError, TypeError, ValueError, AttributeError):
        state = ""
        used.append("an object whose contents are hidden")
    variables = texts & os.environ.keys() if {"environ", "getenv"} & names else ()
    settings = {f"the environment variable {name}": os.environ[name] for name in variables}
    labels = [each.labels for each in (*problem.axes, *problem.summary_axes) if each.labels]
    if is_simulator and labels:
        settings[LABELS] = repr(labels)
    hashes = {name: object_graph.digest(value)[:8] for name, value in settings.items()}
    unseen = f"uses {used[0]}" if used else ""
    return Dependencies(unseen, may_read, frozenset(texts), hashes, state)


def _names(value: Any) -> tuple[str, ...]:
    if isinstance(value, types.CodeType):
        return value.co_names
    if isinstance(value, types.FunctionType | types.BuiltinFunctionType):
        return (value.__name__,)
    return ("environ",) if type(value).__name__ == "_Environ" else ()


def _libraries(value: Any) -> Iterator[str]:
    """The installed modules that a value comes from, or that it imports."""
    match value:
        case types.CodeType():
            yield from object_graph.libraries_imported(value)
        case types.ModuleType():
            if not object_graph.is_users_file(object_graph.module_file(value)):
                yield value.__name__
        case types.FunctionType():
            if not object_graph.is_users_file(value.__code__.co_filename):
                yield value.__globals__.get("__name__", "")
        case _:
            cls = value if isinstance(value, type) else type(value)
            if not object_graph.is_users_class(cls):
                yield cls.__module__


def _compiled_file(value: Any) -> str | None:
    file = object_graph.module_file(value) if isinstance(value, types.ModuleType) else None
    return file if file and file.endswith((".so", ".pyd")) else None


def _is_for_reading(file: io.IOBase) -> bool:
    return not file.closed and file.readable()


def _is_filled_cache(value: Any) -> bool:
    if isinstance(value, _CACHED):
        return value.cache_info().currsize > 0
    if not object_graph.is_users_class(type(value)):
        return False
    cached = (getattr(type(value), name, None) for name in getattr(value, "__dict__", ()))
    return any(isinstance(each, functools.cached_property) for each in cached)


def _undigested(value: Any) -> Any:
    """What `object_graph.digest` leaves out of a value. Nothing here is ever unpickled."""
    if isinstance(value, types.ModuleType | types.FunctionType):
        if next(_libraries(value), None):
            return None
        return {name: each for name, each in vars(value).items() if not name.startswith("__")}
    cls = type(value)
    if hasattr(cls, "__array__"):
        return value.index if hasattr(cls, "iloc") else None
    if isinstance(value, _COVERED) or hasattr(cls, "__get__") or object_graph.is_users_class(cls):
        return None
    is_native = not hasattr(value, "__dict__") or not all(
        base.__flags__ & _MADE_IN_PYTHON for base in cls.__mro__[:-1]
    )
    return pickle.dumps(value) if is_native and cls.__module__ != "_thread" else None
