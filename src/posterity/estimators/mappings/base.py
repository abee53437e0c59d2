"""What a mapping is."""

from typing import Any, ClassVar

import numpy as np
from jax import Array

from posterity.arrays import Floats
from posterity.estimators.layers import Weights
from posterity.estimators.mappings.encodings import (
    ArrayEncoding,
    Encoding,
    RowEncoding,
    VectorEncoding,
)
from posterity.estimators.parts import Part


class Mapping(Part):
    """How one dataset becomes the vector of features that the density reads.

    A mapping of your own needs `init` and `apply`. The x that it gets is scaled column by column
    and finite: a missing value is zero.

    - If `flat`, x is a vector. A flag follows for each column that had missing values in training.
    - If `rows`, x is a matrix whose rows are scaled alike, and each has such flags. One more
      column is 1 in real rows and 0 in padding.
    - Otherwise x keeps its shape, and has no flags.
    """

    kind: ClassVar[str] = "mapping"
    flat: ClassVar[bool] = True
    rows: ClassVar[bool] = False
    warps: ClassVar[bool] = True
    """Whether scaling may bend skewed and heavy-tailed columns."""
    interacts: ClassVar[bool] = True
    """Whether a chain may pass the features through its own hidden layers."""

    @property
    def encoding(self) -> Encoding:
        """The preprocessing that `flat` and `rows` ask for."""
        return RowEncoding() if self.rows else VectorEncoding() if self.flat else ArrayEncoding()

    def completed(self, x: Floats) -> Floats:
        """A batch of datasets in the shape of the training data, if they may be smaller."""
        return x

    def arrange(self, x: Floats) -> Floats:
        """A batch of datasets in the layout to be scaled. This runs in NumPy."""
        return x

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        """The weights before training, for one x of that shape: a tree of float32 arrays."""
        raise NotImplementedError(f"{self.name} needs init(rng, shape, pairs)")

    def apply(self, weights: Weights, x: Array) -> Array:
        """The features of one dataset."""
        raise NotImplementedError(f"{self.name} needs apply(weights, x)")

    def linear_features(self, x: Any) -> Any:
        """What the linear start regresses on, for a NumPy or JAX batch of datasets."""
        return x.reshape(len(x), -1)[:, :0]
