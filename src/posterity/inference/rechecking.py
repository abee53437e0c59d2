"""`check` for what lies in files: results, estimators, functions and other tools' draws."""

from pathlib import Path
from typing import Any

from posterity.checks import saved_files
from posterity.errors import InputError
from posterity.inference.loading import load_estimator, load_posterior, own_parts
from posterity.inference.scripts import defined_in, script_and_name
from posterity.inference.trained import Trained
from posterity.simulation import Problem


def read_subject(
    source: str, problem: Problem | None, pairs: Path | None
) -> tuple[Any, saved_files.Cases | None]:
    """What is to be judged, and its test cases if they come from a file."""
    if Path(source).suffix.lower() in saved_files.SUFFIXES:
        if problem is not None:
            raise InputError("saved draws are judged on their own test cases: give no problem")
        cases = saved_files.read_draws(Path(source), pairs)
        return cases.draws, cases
    if (problem is None) == (pairs is None):
        raise InputError(
            f"give either a problem or --pairs to check against, as in: check {source} model.py"
        )
    subject = _posterior(source, problem)
    if pairs is None:
        return subject, None
    return subject, saved_files.read_pairs(pairs, getattr(subject, "names", None))


def _posterior(source: str, problem: Problem | None) -> Any:
    if Path(source).is_dir():
        if problem is None:
            raise InputError(f"{source} holds one dataset's posterior: name its problem, not pairs")
        return load_posterior(source, problem=problem)
    if (named := script_and_name(source)) is None:
        estimator = load_estimator(source, parts=own_parts(problem))
        is_trained = problem is not None and isinstance(estimator, Trained)
        return estimator.with_problem(problem) if is_trained else estimator
    script, name = named
    if not name:
        raise InputError(f"{script}: name the function too, as in {script}:posterior")
    if (function := defined_in(script).get(name)) is None:
        raise InputError(f"{script} defines nothing named {name!r}")
    return function
