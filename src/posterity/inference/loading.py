"""Problems, posteriors and estimators from files."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from posterity import archive
from posterity.arrays import same_data
from posterity.errors import InputError
from posterity.inference.result_files import SAVED_POSTERIOR
from posterity.inference.scripts import problem_in, script_and_name
from posterity.priors import comparison
from posterity.results import Posterior
from posterity.simulation import Problem

_NOT_PROBLEMS = (".csv", ".xlsx", ".npy", ".npz", ".parquet", ".ipynb")
_ANSWERS = ("posterior", "log_likelihood", "log_ratio", "predict")
"""Every estimator, and every model that a method trains, has one of these."""


def load(
    path: str | Path,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    dynamics: str | None = None,
    max_steps: int | None = None,
) -> Problem:
    """The problem in a PEtab YAML file (v1 or v2), or the one that `file.py:name` defines.

    `rtol` and `atol` are the ODE solver's tolerances. `dynamics` is "deterministic" or
    "stochastic". `max_steps` bounds the solver's steps in a period. All are for PEtab only.
    """
    options: dict[str, Any] = {
        "rtol": rtol,
        "atol": atol,
        "dynamics": dynamics,
        "max_steps": max_steps,
    }
    options = {name: value for name, value in options.items() if value is not None}
    if (named := script_and_name(path)) is not None:
        if options:
            raise InputError(f"{', '.join(options)}: for PEtab problems only, and {path} is Python")
        return problem_in(*named)
    if Path(path).suffix.lower() in _NOT_PROBLEMS:
        raise InputError(f"{path}: a problem is a PEtab YAML file, or file.py:name in Python")
    from posterity import petab

    return petab.load(path, **options)


def load_posterior(
    path: str | Path, *, problem: Problem | None = None, parts: Iterable[Any] = ()
) -> Posterior:
    """The posterior in a folder of results, or in a file that `Posterior.save` wrote.

    With its `problem` it can draw predictive datasets again. `parts` are your own classes,
    functions or joint prior that it uses: a file holds no code. A problem with another prior
    is refused, as is a part that no longer computes what it did.
    """
    path = Path(path, SAVED_POSTERIOR) if Path(path).is_dir() else path
    own = [] if problem is None else [problem.prior]
    posterior = archive.load(path, "posterior", [*own, *parts])
    if not isinstance(posterior, Posterior):
        raise _wrong_type(path, posterior, "posterior")
    if problem is None:
        return posterior
    if posterior.prior is None and problem.prior.names != posterior.names:
        raise InputError(f"{path} has other parameters than the problem: {posterior.names}")
    if posterior.prior and (change := comparison.difference(posterior.prior, problem.prior)):
        raise InputError(f"{path} is the posterior of another problem: {change}")
    answered = problem if same_data(posterior.observed, problem.observed) else None
    simulate = None if problem.simulator is None else problem.simulate
    return dataclasses.replace(posterior, simulate=simulate, problem=answered)


def load_estimator(path: str | Path, *, parts: Iterable[Any] = ()) -> Any:
    """What `Estimator.fit` or `train` returned, from the file that its `save` wrote.

    `parts` are your own densities, mappings, scores, summary function or joint prior that it uses:
    a file holds no code. A part that no longer computes what it did is refused.
    """
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder, and an estimator is the file that train writes")
    estimator = archive.load(path, "estimator", parts)
    if isinstance(estimator, type) or not any(hasattr(estimator, each) for each in _ANSWERS):
        raise _wrong_type(path, estimator, "estimator")
    if hasattr(estimator, "design"):
        # `load` must stay quick, and this imports all of the checks.
        from posterity.inference.compatibility import unrecorded_prior_difference

        known = estimator.design, estimator.prior, estimator.validation.cases
        if change := unrecorded_prior_difference(*known, estimator.run.get("counts", {})):
            raise InputError(f"{path}: your joint prior has changed since it was saved: {change}")
    return estimator


def own_parts(problem: Problem | None) -> list[Any]:
    """What a saved estimator may need of a problem's code."""
    return [] if problem is None else [problem.summary, problem.prior]


def _wrong_type(path: str | Path, value: Any, kind: str) -> InputError:
    return InputError(f"{path}: damaged, or not a saved {kind} (it holds a {type(value).__name__})")
