"""Pickles a job so that another process runs it just as this one would."""

import ctypes
import functools
import io
import marshal
import os
import pickle
import secrets
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from posterity.errors import InputError
from posterity.simulation.inspection.object_graph import is_users_file, module_file
from posterity.simulation.jobs.job import Job
from posterity.simulation.jobs.streams import GLOBAL_GENERATORS
from posterity.simulation.workers.package_variables import Variable, collect, is_in_package, restore

_CACHED = type(functools.cache(print))
_pickling = threading.Lock()


class TransferError(InputError):
    """The user's function cannot be moved to another process."""


@dataclass(frozen=True)
class PickledJob:
    """A pickled job, in one or two forms of which a worker takes the first that it can load."""

    name: str
    forms: tuple[bytes, ...]
    jax_x64: bool
    variables: tuple[Variable, ...] = ()

    def open(self) -> Job:
        if os.name == "posix":
            # Unseeded, C's `rand` gives every process the same numbers.
            ctypes.CDLL(None).srand(secrets.randbits(31))
        for form in self.forms:
            try:
                restore(self.variables)
                return pickle.loads(form)
            except Exception as error:
                problem = error
        raise _refusal(self.name, problem)


def pickle_job(job: Job) -> PickledJob:
    """The user's own files travel by value, so that workers see edits and set variables."""
    forms: dict[bytes, None] = {}
    for modules in (_loose_modules(), []):
        try:
            with _pickling, _by_value(modules):
                forms[_dumps(replace(job))] = None
        except Exception as error:
            problem = error
    if not forms:
        raise _refusal(job.name, problem)
    jax_x64 = bool(getattr(getattr(sys.modules.get("jax"), "config", None), "jax_enable_x64", 0))
    variables = () if job.compiled else collect((job.function, job.summary), _dumps)
    return PickledJob(job.name, tuple(forms), jax_x64, variables)


def _dumps(value: Any) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def users_modules() -> dict[str, ModuleType]:
    """The imported modules that are not part of an installed library."""
    modules = sys.modules.copy().items()
    return {name: module for name, module in modules if is_users_file(module_file(module))}


def _loose_modules() -> list[ModuleType]:
    modules = users_modules().items()
    return [each for name, each in modules if not is_in_package(name) and each.__name__ == name]


@contextmanager
def _by_value(modules: list[ModuleType]) -> Iterator[None]:
    registered = cloudpickle.list_registry_pickle_by_value()
    added = [module for module in modules if module.__name__ not in registered]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            # cloudpickle would drop the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, _CACHED) and _is_users_function(value.__wrapped__):
            # By name, a worker could not find one that a script or a notebook defines.
            return _cached, (value.__wrapped__, value.cache_parameters())
        # A global generator stays the global one, also inside a frozen SciPy distribution.
        for position, generator in enumerate(GLOBAL_GENERATORS):
            if value is generator:
                return _global_generator, (position,)
        return super().reducer_override(value)


def _is_users_function(function: Any) -> bool:
    return isinstance(function, FunctionType) and is_users_file(function.__code__.co_filename)


def _cached(function: Any, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def _global_generator(position: int) -> Any:
    return GLOBAL_GENERATORS[position]


def _refusal(name: str, error: Exception) -> TransferError:
    return TransferError(
        f"{name} cannot be sent to a worker process ({type(error).__name__}: {error}); create "
        "such objects inside the function, or use one worker and no timeout"
    )
