"""Posterity: from a simulator and data to a posterior, with a verdict on whether to trust it.

Names load on first use, so that importing the package costs nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

from posterity.version import VERSION

if TYPE_CHECKING:
    from posterity import checks, estimators, methods, noise, priors, report
    from posterity.checks import check
    from posterity.errors import InputError, UnsupportedError
    from posterity.estimators import Estimator
    from posterity.inference.compare import compare
    from posterity.inference.compare_models import compare_models
    from posterity.inference.fitting import fit
    from posterity.inference.infer import infer
    from posterity.inference.loading import load, load_estimator, load_posterior
    from posterity.inference.predict import predict
    from posterity.inference.profiling import profile
    from posterity.inference.train import train
    from posterity.petab.from_model import from_model
    from posterity.priors import Prior
    from posterity.results import Posterior, Verdict
    from posterity.simulation import Problem

__version__ = VERSION

_PACKAGES = ("checks", "estimators", "methods", "noise", "priors", "report")
_HOMES = {
    "Estimator": "estimators",
    "InputError": "errors",
    "Posterior": "results",
    "Prior": "priors",
    "Problem": "simulation",
    "UnsupportedError": "errors",
    "Verdict": "results",
    "check": "checks",
    "compare": "inference.compare",
    "compare_models": "inference.compare_models",
    "fit": "inference.fitting",
    "from_model": "petab.from_model",
    "infer": "inference.infer",
    "load": "inference.loading",
    "load_estimator": "inference.loading",
    "load_posterior": "inference.loading",
    "predict": "inference.predict",
    "profile": "inference.profiling",
    "train": "inference.train",
}

__all__ = [
    "Estimator",
    "InputError",
    "Posterior",
    "Prior",
    "Problem",
    "UnsupportedError",
    "Verdict",
    "check",
    "checks",
    "compare",
    "compare_models",
    "estimators",
    "fit",
    "from_model",
    "infer",
    "load",
    "load_estimator",
    "load_posterior",
    "methods",
    "noise",
    "predict",
    "priors",
    "profile",
    "report",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
