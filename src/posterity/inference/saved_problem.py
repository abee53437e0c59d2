"""The compiled problem that a folder of results carries, so that it needs no other file."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from posterity import archive
from posterity.errors import InputError
from posterity.inference.result_files import SAVED_POSTERIOR, Writers
from posterity.simulation import Problem

SAVED_PROBLEM = "saved-problem.zip"


def problem_file(problem: Any) -> Writers:
    """A Python problem has none, since no stored file holds code."""
    if not hasattr(problem, "bundle"):
        return {}
    return {SAVED_PROBLEM: partial(archive.save, kind="problem", value=problem.bundle())}


def saved_problem(folder: Path, options: Mapping[str, Any], parts: Iterable[Any] = ()) -> Problem:
    """With these of the solver's `options` in place of the run's."""
    from posterity import petab

    if not (path := folder / SAVED_PROBLEM).is_file():
        if (folder / SAVED_POSTERIOR).is_file():
            raise InputError(
                f"{folder} holds no problem, as its run was of a Python simulator or by Posterity "
                "0.1.0; name the problem's own file"
            )
        raise InputError(f"{folder} is a folder without results; a problem is a PEtab YAML file")
    bundle = archive.load(path, "problem", parts)
    try:
        return petab.unbundle(bundle, **options)
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None
    except (LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: damaged, or not a saved problem ({error!r:.200})") from error
