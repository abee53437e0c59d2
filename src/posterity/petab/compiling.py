"""A study's models and designs into solvers, through the cache."""

import dataclasses
import gc
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from posterity.archive import cache
from posterity.errors import InputError
from posterity.kinetics.model import Model
from posterity.kinetics.solver import Solver
from posterity.petab.binding import bind
from posterity.petab.parameters import Parameters
from posterity.petab.population import for_population
from posterity.petab.snapshot import Snapshot, digest_of, restore, take
from posterity.petab.study import Study, read_study


@contextmanager
def without_collecting() -> Iterator[None]:
    """Loading makes very many lasting objects, which the collector would walk again and again."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


@contextmanager
def reopened(snapshot: Snapshot, parameters: Parameters) -> Iterator[Study]:
    """The study that a problem was made from. Its models can be read within the block."""
    with tempfile.TemporaryDirectory() as folder, without_collecting():
        study = read_study(restore(snapshot, Path(folder)))
        yield dataclasses.replace(study, parameters=parameters)


def read_models(study: Study) -> list[Model]:
    """The model of each part."""
    from posterity.kinetics.sbml import read_sbml

    return [read_sbml(part.model_path, set(part.aliases.values())) for part in study.parts]


def solvers_of(study: Study, digest: str, dynamics: str) -> list[Solver]:
    """One for each part that has measurements. `digest` is that of the study's snapshot."""
    count = sum(bool(part.measurements) for part in study.parts)
    table = study.parameters
    inputs = repr((table.whole_prior.names, dict(table.fixed), *table.groups.items()))
    keys = [cache.key(digest, inputs, dynamics, str(index)) for index in range(count)]
    stored = [arrays for key in keys if (arrays := cache.load(key)) is not None]
    if len(stored) == count:
        return [Solver.from_arrays(arrays) for arrays in stored]
    parts = zip(bind(study, read_models(study)), study.parts, strict=True)
    bound = [for_population(*each, table, part) for each, part in parts]
    solvers = [Solver.build(model, plan, dynamics) for model, plan in bound if plan.readings]
    if digest_of(take(study.manifest)) != digest:
        raise InputError(f"{study.manifest.path}: a file changed while it was read; load it again")
    for key, solver in zip(keys, solvers, strict=True):
        cache.store(key, solver.compile().to_arrays())
    return solvers
