"""Datasets under each structure that their shape allows, as scaled rows for a regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.checks.features import LogScale, as_rows
from posterity.checks.normal_scores import ScoredSet
from posterity.packing import PackedArray, unpacked
from posterity.simulation import ProblemSpec
from posterity.simulation.structure import possible_structures

_FEWEST_STRUCTURED, _MOST_FLAT = 8, 256
"""The values of a dataset that may have a structure, and of one that is read as it is."""
_LINEAR_RANGE = 3.0
"""In sds. Noise that is added to a value stays additive only where the scale is linear."""


@storable("checks.features")
@dataclass(frozen=True, eq=False)
class ScaledFeatures:
    """The fixed features of a `bank`, or without one the values and then their sizes."""

    structure: str
    bank: Any
    replicates: bool
    scale: LogScale

    @classmethod
    def of(cls, structure: str, bank: Any, x: Floats, replicates: bool) -> "ScaledFeatures":
        if bank is None:
            return cls(
                structure, None, replicates, LogScale.of(_rows(x, replicates), _LINEAR_RANGE)
            )
        return cls(structure, bank, replicates, LogScale.of(bank(x)))

    @property
    def kinds(self) -> list[slice]:
        """The columns of each kind of feature."""
        widths = [len(self.scale.logged)] * 2 if self.bank is None else self.bank.widths.values()
        edges = np.cumsum([0, *widths]).tolist()
        return list(map(slice, edges[:-1], edges[1:]))

    def __call__(self, x: Floats) -> Floats:
        if self.bank is not None:
            return np.nan_to_num(self.scale(self.bank(x)))
        values = self.scale(_rows(x, self.replicates))
        # That a value is missing may be informative, so it gets a size that no other has.
        return np.hstack([np.nan_to_num(values), np.nan_to_num(np.abs(values), nan=-2)])


def features_by_structure(x: Floats, problem: ProblemSpec | None) -> list[ScaledFeatures]:
    """Adapted to the datasets x. "flat" comes first."""
    replicates = problem is not None and problem.replicates
    is_short = _rows(x[:1], replicates).size <= _MOST_FLAT
    found = [ScaledFeatures.of("flat", None, x, replicates)] if is_short else []
    if x[0].size < _FEWEST_STRUCTURED:
        return found
    parts = problem.parts if problem is not None and not replicates else ()
    shapes = [part.shape for part in parts] or [x.shape[1:]]
    structures = dict.fromkeys(name for shape in shapes for name in possible_structures(shape))
    for structure in list(structures)[is_short:]:
        if not replicates or structure in ("flat", "set"):
            found.append(ScaledFeatures.of(structure, _bank(structure, x, parts), x, replicates))
    return found


def _bank(structure: str, x: Floats, parts: tuple[PackedArray, ...]) -> Any:
    """Each array of a dict that cannot have this structure has the last one that it can."""
    from posterity.estimators.structures import bank_for  # The estimators load JAX.
    from posterity.estimators.structures.vectors import PartsBank

    banks = {}
    for name, each in unpacked(x, parts).items() if parts else [("", x)]:
        each = each[:, None] if each.ndim == 1 else each
        possible = possible_structures(each.shape[1:])
        banks[name] = bank_for(structure if structure in possible else possible[-1], each)
    if parts:
        return PartsBank(x.shape[1:], banks)
    return ScoredSet.of(banks[""], x) if structure == "set" else banks[""]


def _rows(x: Floats, replicates: bool) -> Floats:
    return as_rows(np.asarray(x, np.float64), replicates)
