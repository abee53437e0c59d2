"""The named methods. Each is one file or folder, and one line of `CLASS_NAMES`.

They load on first use, as most of them need JAX, and `--help` lists them without even NumPy.
"""

import difflib
import importlib
from typing import TYPE_CHECKING, Any

from posterity.errors import InputError

if TYPE_CHECKING:
    from posterity.methods.amortised import Amortised
    from posterity.methods.base import Context, Method

CLASS_NAMES = {
    "auto": "Auto",
    "exact": "Exact",
    "npe": "Npe",
    "snpe": "Snpe",
    "snpe-b": "SnpeB",
    "nle": "Nle",
    "snle": "Snle",
    "nre": "Nre",
    "amnre": "Amnre",
    "carl": "Carl",
    "jana": "Jana",
    "flexcode": "FlexCode",
    "nqe": "Nqe",
    "transport": "Transport",
    "pfn": "Pfn",
    "bsl": "Bsl",
    "abc-rejection": "AbcRejection",
    "abc-mcmc": "AbcMcmc",
    "abc-pmc": "AbcPmc",
    "abc-smc": "AbcSmc",
}
_BASES = {"Amortised": "amortised", "Context": "base", "Method": "base"}

__all__ = ["CLASS_NAMES", "Amortised", "Context", "Method", "method_class"]


def method_class(name: str) -> "type[Method]":
    """The class of the method with this name."""
    if name not in CLASS_NAMES:
        close = difflib.get_close_matches(str(name).lower(), CLASS_NAMES, n=1)
        hint = f"did you mean {close[0]!r}? " if close else ""
        raise InputError(f"unknown method {name!r}; {hint}the methods are {', '.join(CLASS_NAMES)}")
    module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
    return getattr(module, CLASS_NAMES[name])


def __getattr__(class_name: str) -> Any:
    if class_name in _BASES:
        return getattr(importlib.import_module(f"{__name__}.{_BASES[class_name]}"), class_name)
    for name, known in CLASS_NAMES.items():
        if known == class_name:
            return method_class(name)
    raise AttributeError(f"module {__name__!r} has no attribute {class_name!r}")
