"""Problems, posteriors and estimators from files."""

import dataclasses
import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from posterity import archive
from posterity.arrays import same_data
from posterity.errors import InputError
from posterity.inference.result_files import SAVED_POSTERIOR
from posterity.inference.saved_problem import SAVED_PROBLEM, saved_problem
from posterity.inference.scripts import problem_in, script_and_name
from posterity.priors import comparison
from posterity.results import Posterior
from posterity.simulation import Problem

_NOT_PROBLEMS = (".csv", ".xlsx", ".npy", ".npz", ".parquet", ".ipynb")
_ANSWERS = ("posterior", "log_likelihood", "log_ratio", "predict")
"""Every estimator, and every model that a method trains, has one of these."""

log = logging.getLogger("posterity")


def load(
    path: str | Path,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    dynamics: str | None = None,
    max_steps: int | None = None,
    prior: Any = None,
    groups: Mapping[str, Any] | None = None,
) -> Problem:
    """The problem in a PEtab YAML file (v1 or v2), in a folder of results, or at `file.py:name`.

    `rtol` and `atol` are the ODE solver's tolerances. `dynamics` is "deterministic" or
    "stochastic". `max_steps` bounds the solver's steps in a period. All are for PEtab only.

    `prior` replaces the problem's own for the parameters that it has. It is a `Prior`, a dict of
    distributions, or the `Posterior` of earlier data. In a PEtab problem, a `Varying` parameter
    differs between the conditions or experiments. `groups` can give each of those a label, so that
    several share a value.
    """
    options: dict[str, Any] = {
        "rtol": rtol,
        "atol": atol,
        "dynamics": dynamics,
        "max_steps": max_steps,
    }
    options = {name: value for name, value in options.items() if value is not None}
    problem = _problem(path, options, [prior])
    if groups is not None:
        from posterity.petab import PetabProblem

        if not isinstance(problem, PetabProblem) or prior is None:
            raise InputError("groups are for a PEtab problem, with a prior that is Varying")
        return problem.with_prior(prior, groups)
    return problem if prior is None else problem.with_prior(prior)


def _problem(path: str | Path, options: dict[str, Any], parts: Iterable[Any]) -> Problem:
    if os.path.isdir(path):
        return saved_problem(Path(path), options, parts)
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

    With its `problem`, or the one that the folder carries, it can draw predictive datasets again.
    `parts` are your own classes, functions or joint prior that it uses: a file holds no code. A
    problem with another prior is refused, as is a part that no longer computes what it did.
    """
    folder = Path(path)
    path = folder / SAVED_POSTERIOR if folder.is_dir() else path
    parts = [*([] if problem is None else [problem.prior]), *parts]
    posterior = archive.load(path, "posterior", parts)
    if not isinstance(posterior, Posterior):
        raise _wrong_type(path, posterior, "posterior")
    if problem is None and (folder / SAVED_PROBLEM).is_file():
        try:
            problem = saved_problem(folder, {}, parts)
        except InputError as error:
            log.warning("%s. The posterior opens without its problem.", error)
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
