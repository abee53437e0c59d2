"""The bank of each structure."""

import itertools
from typing import Any

import numpy as np

from posterity.errors import InputError
from posterity.estimators.structures.bank import Bank
from posterity.estimators.structures.heavy_tails import for_heavy_tails
from posterity.estimators.structures.images import ImageBank
from posterity.estimators.structures.series import SeriesBank
from posterity.estimators.structures.sets import SetBank
from posterity.estimators.structures.vectors import FlatBank
from posterity.simulation.structure import checked_structure

_EXAMPLE_VALUES, _EXAMPLES = 2**22, (100, 500)
"""A bank is adapted to as many datasets as hold so many values, within these bounds."""


def bank_for(structure: str, x: Any, time: int | None = None) -> Bank:
    """The bank of a structure, adapted to the datasets x."""
    checked_structure(structure, x.shape[1:])
    if structure == "set":
        return SetBank(x.shape[1:])
    count = int(np.clip(_EXAMPLE_VALUES // x[0].size, *_EXAMPLES))
    succeeded = (at for at in range(len(x)) if not np.isnan(x[at]).all())
    if not (rows := list(itertools.islice(succeeded, count))):
        raise InputError("every dataset is NaN throughout, as a failed simulation is")
    examples = np.array(x[rows], np.float64)
    examples[np.isinf(examples)] = np.nan
    if structure == "series":
        return for_heavy_tails(SeriesBank.of(examples, time), examples)
    return ImageBank.of(examples) if structure == "image" else FlatBank.of(examples)
