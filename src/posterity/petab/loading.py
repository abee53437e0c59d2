"""From a YAML file to a compiled problem, through the cache."""

import hashlib
import math
from pathlib import Path

import numpy as np

from posterity.errors import InputError
from posterity.kinetics import cache
from posterity.kinetics.solver import ATOL, RTOL, Solver
from posterity.petab.binding import bind
from posterity.petab.noise import Noise
from posterity.petab.problem import PetabProblem, Source
from posterity.petab.simulator import Simulator
from posterity.petab.study import Part, Study, read_study
from posterity.petab.tables import read_bytes

DYNAMICS = ("deterministic", "stochastic")


def load(
    path: str | Path,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    dynamics: str = "deterministic",
) -> PetabProblem:
    """Read and compile the PEtab problem (version 1 or 2) that a YAML file describes.

    `rtol` and `atol` are the ODE solver's tolerances. With `dynamics="stochastic"` the reactions
    fire by Gillespie's method, and the problem has no likelihood.
    """
    if dynamics not in DYNAMICS:
        raise InputError(f"dynamics must be {' or '.join(DYNAMICS)}, not {dynamics!r}")
    stochastic = dynamics == "stochastic"
    if stochastic and (rtol, atol) != (None, None):
        raise InputError("rtol and atol have no effect on stochastic dynamics")
    tolerances = _tolerance("rtol", rtol, RTOL, 1), _tolerance("atol", atol, ATOL, math.inf)

    study = read_study(Path(path))
    digest = _digest(study)
    parts = [part for part in study.parts if part.measurements]
    solvers = _solvers(study, parts, digest, dynamics)
    noise = Noise([item.noise_model for item in study.measurements])
    simulator = Simulator(solvers, [part.rows for part in parts], noise, *tolerances, stochastic)
    source = Source(
        study.manifest.version,
        digest,
        study.parameters,
        study.measurement_columns,
        study.measurements,
        _outside_the_dynamics(study, parts, solvers),
    )
    return PetabProblem(source, simulator, np.array([item.value for item in study.measurements]))


def _tolerance(name: str, value: float | None, default: float, ceiling: float) -> float:
    if value is None:
        return default
    if not isinstance(value, int | float) or not 0 < value < ceiling:
        raise InputError(f"{name} must be a number above 0 and below {ceiling}, not {value!r}")
    return float(value)


def _digest(study: Study) -> str:
    digest = hashlib.sha256()
    for path in study.manifest.paths:
        digest.update(hashlib.sha256(read_bytes(path)).digest())
    return digest.hexdigest()


def _solvers(study: Study, parts: list[Part], digest: str, dynamics: str) -> list[Solver]:
    keys = [cache.key(digest, dynamics, str(index)) for index in range(len(parts))]
    stored = [arrays for key in keys if (arrays := cache.load(key)) is not None]
    if len(stored) == len(keys):
        return [Solver.from_arrays(arrays) for arrays in stored]
    solvers = _built(study, dynamics)
    # The digest does not cover the files that a composed model draws in.
    if not any(b"externalModelDefinition" in read_bytes(part.model_path) for part in study.parts):
        for key, solver in zip(keys, solvers, strict=True):
            cache.store(key, solver.to_arrays())
    return solvers


def _built(study: Study, dynamics: str) -> list[Solver]:
    from posterity.kinetics.sbml import read_sbml

    bound = bind(study, [read_sbml(part.model_path) for part in study.parts])

    from posterity.petab.lint import lint

    lint(study)
    return [Solver.build(model, plan, dynamics=dynamics) for model, plan in bound if plan.readings]


def _outside_the_dynamics(
    study: Study, parts: list[Part], solvers: list[Solver]
) -> tuple[str, ...]:
    return tuple(
        name
        for name in study.parameters.prior.names
        if not any(
            part.aliases.get(name, name) in solver.dynamic_inputs
            for part, solver in zip(parts, solvers, strict=True)
        )
    )
