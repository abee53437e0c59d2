"""Problems, posteriors and estimators from files."""

import dataclasses
import importlib
import pkgutil
import runpy
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from posterity import archive
from posterity.errors import InputError
from posterity.results import Posterior
from posterity.simulation import Problem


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
    script, separator, name = str(path).rpartition(".py:")
    if not separator and not name.endswith(".py"):
        from posterity import petab

        return petab.load(path, **options)
    if options:
        raise InputError(f"{', '.join(options)}: for PEtab problems only, and {path} is Python")
    return (
        _from_script(Path(f"{script}.py"), name)
        if separator
        else _from_script(Path(name), "problem")
    )


def script_names(script: Path) -> dict[str, Any]:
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


def _from_script(script: Path, name: str) -> Problem:
    defined = script_names(script)
    with _naming_the_line(script):
        problem = defined[name]() if callable(defined.get(name)) else defined.get(name)
    if not isinstance(problem, Problem):
        found = [key for key, value in defined.items() if isinstance(value, Problem)]
        hint = f"; try {script}:{found[0]}" if found else ""
        raise InputError(f"{script} defines no posterity.Problem named {name!r}{hint}")
    return problem


def load_posterior(
    path: str | Path, *, problem: Problem | None = None, parts: Iterable[Any] = ()
) -> Posterior:
    """A posterior that `Posterior.save` wrote.

    With its `problem` it can draw predictive datasets again. `parts` are your own classes,
    functions or joint prior that it uses: a file holds no code.
    """
    _register_stored_classes()
    posterior: Posterior = archive.load(path, "posterior", parts)
    if problem is None:
        return posterior
    if problem.prior.names != posterior.names:
        raise InputError(f"{path} has other parameters than the problem: {posterior.names}")
    return dataclasses.replace(posterior, simulate=problem.simulate)


def load_estimator(path: str | Path, *, parts: Iterable[Any] = ()) -> Any:
    """What `Estimator.fit` or `train` returned, from the file that its `save` wrote.

    `parts` are your own densities, mappings, scores, summary function or joint prior that it uses:
    a file holds no code.
    """
    _register_stored_classes()
    return archive.load(path, "estimator", parts)


def _register_stored_classes() -> None:
    for layer in ("estimators", "checks", "methods", "inference"):
        package = importlib.import_module(f"posterity.{layer}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
