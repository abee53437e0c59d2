"""What a user's Python file defines, named as `file.py:name`."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from posterity.errors import InputError
from posterity.simulation import Problem


def script_and_name(source: str | Path) -> tuple[Path, str] | None:
    """Of `file.py:name`, or of `file.py` with an empty name. None for any other file."""
    script, separator, name = str(source).rpartition(".py:")
    if separator:
        return Path(f"{script}.py"), name
    return (Path(name), "") if name.endswith(".py") else None


def problem_in(script: Path, name: str) -> Problem:
    """The problem of this name, or that a function of this name returns.

    Without a name it is the one called `problem`, or else the only one.
    """
    defined = defined_in(script)
    problems = [key for key, value in defined.items() if isinstance(value, Problem)]
    if not name:
        is_only = len(problems) == 1 and not _is_factory(defined.get("problem"))
        name = problems[0] if is_only else "problem"
    problem = defined.get(name)
    if _is_factory(problem):
        with _naming_the_line(script):
            problem = defined[name]()
    if not isinstance(problem, Problem):
        hint = " or ".join(f"{script}:{key}" for key in problems[:3])
        hint = f"try {hint}" if hint else "add problem = posterity.Problem(prior, simulator, data)"
        raise InputError(f"{script} defines no posterity.Problem named {name!r}; {hint}")
    return problem


def _is_factory(value: Any) -> bool:
    try:
        inspect.signature(value).bind()
    except (TypeError, ValueError):
        return False
    return True


def defined_in(script: Path) -> dict[str, Any]:
    """Run a user's Python file, and return what it defines."""
    if not script.is_file():
        raise InputError(f"{script}: no such file")
    # As when Python runs the script, its neighbours can be imported, by the workers too.
    sys.path.insert(0, str(script.resolve().parent))
    with _naming_the_line(script):
        return runpy.run_path(str(script), run_name="posterity_problem")


@contextmanager
def _naming_the_line(script: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(script)]
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        raise InputError(f"{script}{''.join(lines[-1:])}: {kind}{error}") from error
