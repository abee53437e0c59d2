"""How a mapping wants its datasets: which values share a scaling, and how missing ones are marked.

A new structure of data is one more `Encoding`. Nothing else in `estimators` knows the structure.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, final

import numpy as np

from posterity.arrays import Floats, as_data
from posterity.errors import InputError
from posterity.labels import Axes

Lengths = tuple[int, int]
"""The fewest and the most rows of a dataset in training."""


class Encoding(ABC):
    """The methods take a batch x of datasets, as `Mapping.arrange` gives them."""

    free_axes: ClassVar[int]
    """How many of a dataset's first axes may differ in length from those of training."""

    @abstractmethod
    def stacked(self, datasets: Any, axes: Axes) -> Floats:
        """The user's datasets as one array, matched to the labels `axes`."""

    @abstractmethod
    def lengths(self, x: Floats) -> Lengths: ...

    @abstractmethod
    def by_column(self, x: Floats, lengths: Lengths) -> Floats:
        """The values, with those that share a scaling at one place in the last axis."""

    @abstractmethod
    def is_present(self, values: Floats) -> np.ndarray:
        """Which vectors of `by_column` values are data rather than padding."""

    @abstractmethod
    def covers(self, x: Floats, lengths: Lengths) -> np.ndarray:
        """Which datasets are of a size that training prepared for."""

    @abstractmethod
    def cropped(self, x: Floats, lengths: Lengths) -> tuple[Floats, np.ndarray]:
        """x in the shape of the training data, and which datasets lost nothing by that."""

    @abstractmethod
    def assembled(self, scaled: Floats, flags: np.ndarray, present: np.ndarray, x: Floats) -> Any:
        """The network's input, from scaled `by_column` values and the flags of missing ones."""

    @abstractmethod
    def shape(self, given: tuple[int, ...], columns: int, lengths: Lengths) -> tuple[int, ...]:
        """That of an arranged dataset, if the user's have the shape `given`."""


class _FixedSize(Encoding):
    """Each value of a dataset is a column of its own."""

    free_axes = 0

    def stacked(self, datasets: Any, axes: Axes) -> Floats:
        return as_data(datasets, "x", axes)

    def lengths(self, x: Floats) -> Lengths:
        return 1, 1

    def by_column(self, x: Floats, lengths: Lengths) -> Floats:
        return x.reshape(len(x), -1)

    def is_present(self, values: Floats) -> np.ndarray:
        return np.ones(len(values), bool)

    def covers(self, x: Floats, lengths: Lengths) -> np.ndarray:
        return np.ones(len(x), bool)

    def cropped(self, x: Floats, lengths: Lengths) -> tuple[Floats, np.ndarray]:
        return x, np.ones(len(x), bool)


class _Vectors(_FixedSize):
    def assembled(self, scaled: Floats, flags: np.ndarray, present: np.ndarray, x: Floats) -> Any:
        return np.concatenate([scaled, flags], axis=-1, dtype=np.float32)

    def shape(self, given: tuple[int, ...], columns: int, lengths: Lengths) -> tuple[int, ...]:
        return (columns,)


@final
class VectorEncoding(_Vectors):
    """A vector, followed by a flag for each column that had missing values in training."""


@final
class ArrayEncoding(_FixedSize):
    """The dataset in its own shape, without flags."""

    def assembled(self, scaled: Floats, flags: np.ndarray, present: np.ndarray, x: Floats) -> Any:
        return scaled.reshape(x.shape).astype(np.float32)

    def shape(self, given: tuple[int, ...], columns: int, lengths: Lengths) -> tuple[int, ...]:
        return given


@final
class RowEncoding(Encoding):
    """Rows that are scaled alike, each with its flags, and then 1 for a real row or 0 for padding.

    A row of NaN is absent.
    """

    free_axes = 1
    _SLACK = 1.25
    """A network that saw several lengths is trusted this far above them, and its cube below."""

    def stacked(self, datasets: Any, axes: Axes) -> Floats:
        if not (isinstance(datasets, list | tuple) and len(datasets) and np.ndim(datasets[0])):
            return as_data(datasets, "x", axes)
        each = [as_data(dataset, "x", axes) for dataset in datasets]
        if len({dataset.shape[1:] for dataset in each if dataset.ndim}) > 1:
            raise InputError("the datasets in x have rows of different widths")
        longest = max(map(len, each))
        return np.concatenate([_lengthened(dataset[None], longest) for dataset in each])

    def lengths(self, x: Floats) -> Lengths:
        return int(self.is_present(x).sum(axis=1).min()), x.shape[1]

    def by_column(self, x: Floats, lengths: Lengths) -> Floats:
        return _lengthened(x, lengths[1])

    def is_present(self, values: Floats) -> np.ndarray:
        return np.asarray(~np.isnan(values).all(axis=2))

    def covers(self, x: Floats, lengths: Lengths) -> np.ndarray:
        (fewest, most), count = lengths, self.is_present(x).sum(axis=1)
        slack = self._SLACK if fewest < most else 1
        return (count >= fewest / slack**3) & (count <= most * slack)

    def cropped(self, x: Floats, lengths: Lengths) -> tuple[Floats, np.ndarray]:
        return x[:, : lengths[1]], np.asarray(np.isnan(x[:, lengths[1] :]).all(axis=(1, 2)))

    def assembled(self, scaled: Floats, flags: np.ndarray, present: np.ndarray, x: Floats) -> Any:
        return np.concatenate([scaled, flags, present[..., None]], axis=-1, dtype=np.float32)

    def shape(self, given: tuple[int, ...], columns: int, lengths: Lengths) -> tuple[int, ...]:
        return lengths[1], columns


@final
class RawEncoding(_Vectors):
    """Datasets keep their dtype, and may stay on disk, until `arrange` makes vectors of them."""

    def stacked(self, datasets: Any, axes: Axes) -> Floats:
        if isinstance(datasets, np.ndarray) and datasets.dtype.kind in "biuf":
            return as_data(datasets, "x") if np.ma.isMaskedArray(datasets) else datasets
        return RowEncoding().stacked(datasets, axes)


def _lengthened(x: Floats, length: int) -> Floats:
    if x.shape[1] >= length:
        return x
    return np.concatenate([x, np.full((len(x), length - x.shape[1], *x.shape[2:]), np.nan)], axis=1)
