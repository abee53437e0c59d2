"""From a YAML file to a compiled problem, through the cache."""

import dataclasses
import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from posterity.arrays import as_count, is_number
from posterity.errors import InputError
from posterity.kinetics.solver import ATOL, RTOL
from posterity.petab.compiling import solvers_of, without_collecting
from posterity.petab.manifest import Manifest, read_manifest
from posterity.petab.noise import Noise
from posterity.petab.population import with_groups
from posterity.petab.problem import PetabProblem, ProblemFiles
from posterity.petab.simulator import Simulator, SolverOptions
from posterity.petab.snapshot import digest_of, restore, take
from posterity.petab.study import read_study
from posterity.priors.families import FLAT_FAMILIES

DYNAMICS = ("deterministic", "stochastic")


def load(
    path: str | Path,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    dynamics: str = "deterministic",
    max_steps: int | None = None,
) -> PetabProblem:
    """Read and compile the PEtab problem (version 1 or 2) that a YAML file describes.

    `rtol` and `atol` are the ODE solver's tolerances. With `dynamics="stochastic"` the reactions
    fire by Gillespie's method, and the problem has no likelihood. `max_steps` replaces the solver's
    limit on steps, or on reactions fired, in one period.
    """
    options = solver_options(dynamics, rtol, atol, max_steps)
    return compiled_problem(read_manifest(Path(path)), options)


def solver_options(
    dynamics: str,
    rtol: float | None = None,
    atol: float | None = None,
    max_steps: int | None = None,
) -> SolverOptions:
    if dynamics not in DYNAMICS:
        raise InputError(f"dynamics must be {' or '.join(DYNAMICS)}, not {dynamics!r}")
    if dynamics == "stochastic" and (rtol, atol) != (None, None):
        raise InputError("rtol and atol have no effect on stochastic dynamics")
    return SolverOptions(
        dynamics,
        _tolerance("rtol", rtol, RTOL, 1e-14, 1),
        _tolerance("atol", atol, ATOL, 1e-300, math.inf),
        None if max_steps is None else as_count(max_steps, "max_steps"),
    )


def unbundle(bundle: Mapping[str, Any], **stated: Any) -> PetabProblem:
    """The problem whose `bundle()` this is, with any options of `load` in place of its own.

    It is checked and compiled as any other.
    """
    options = SolverOptions._make(map(bundle.get, SolverOptions._fields))
    given: dict[str, Any] = {"dynamics": options.dynamics} | stated
    checked = solver_options(**given)
    options = options._replace(**{name: getattr(checked, name) for name in stated})
    with tempfile.TemporaryDirectory() as folder:
        manifest = restore(bundle["snapshot"], Path(folder))
        problem = compiled_problem(manifest, options, bundle.get("parameters"))
    if problem.censoring is not None and "censoring" not in bundle:
        raise InputError(
            "this file was made by a version of Posterity that took its problem's censored "
            "measurements for exact ones; train again"
        )
    return problem.observing(bundle["observed"])


@without_collecting()
def compiled_problem(
    manifest: Manifest, options: SolverOptions, changes: Mapping[str, Any] | None = None
) -> PetabProblem:
    """The problem of these files. `changes` are a prior and fixed values to replace the table's."""
    snapshot = take(manifest)
    study = read_study(manifest)
    if changes:
        table = study.parameters.changed(changes["prior"], changes["fixed"])
        table = dataclasses.replace(table, groups=changes.get("groups", {}))
        if manifest.arguments:
            # As in a Python problem, `fit` takes a log-uniform prior for mere bounds.
            own = table.prior.marginals
            stated = [name for name in table.stated if not isinstance(own.get(name), FLAT_FAMILIES)]
            table = dataclasses.replace(table, stated=tuple(stated))
        study = with_groups(dataclasses.replace(study, parameters=table))
    parts = [part for part in study.parts if part.measurements]
    solvers = solvers_of(study, digest_of(snapshot), options.dynamics)
    noise = Noise([item.noise_model for item in study.measurements])
    rows = [part.rows for part in parts]
    simulator = Simulator(solvers, rows, noise, options)
    counterparts = [names for part in parts for names in part.protocols.counterparts()]
    source = ProblemFiles(
        snapshot, study.parameters, study.measurement_columns, study.measurements, counterparts
    )
    return PetabProblem(source, simulator, np.array([item.value for item in study.measurements]))


def _tolerance(
    name: str, value: float | None, default: float, least: float, ceiling: float
) -> float:
    if value is None:
        return default
    if not is_number(value) or not least <= value < ceiling:
        raise InputError(f"{name} must be at least {least} and below {ceiling}, not {value!r}")
    return float(value)
