"""Whether a value from a file is of the sort that its field declares.

Python does not enforce annotations, so a sound file may hold a list for a tuple or an array for a
number. Only a value that could not serve is refused.
"""

import types
import typing
from typing import Any

import numpy as np

_NUMBERS = (int, float)


def fits(value: Any, annotation: Any) -> bool:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return isinstance(value, tuple(map(type, arguments)))
    cls, is_array = origin or annotation, hasattr(value, "__array__")
    if cls in (list, tuple) and isinstance(value, list | tuple):
        return arguments[1:] != (...,) or all(fits(item, arguments[0]) for item in value)
    if cls in (list, tuple):
        return is_array
    if cls in _NUMBERS:
        return is_array or isinstance(value, _NUMBERS)
    if cls is np.ndarray:
        return is_array or isinstance(value, (list, tuple, *_NUMBERS))
    if cls in (str, dict, types.NoneType):
        return isinstance(value, cls)
    if not (isinstance(cls, type) and cls.__module__.startswith("posterity.")):
        return True
    if issubclass(cls, tuple):  # A named tuple is stored as a plain one.
        return isinstance(value, tuple) and len(value) == len(cls.__annotations__)
    if typing.Protocol in cls.__bases__:
        return any(hasattr(value, name) for name in vars(cls) if not name.startswith("_"))
    return isinstance(value, cls)
