"""What methods share that learn from whole datasets drawn from the prior."""

import dataclasses
from abc import abstractmethod
from typing import Any

from posterity.arrays import Floats
from posterity.estimators import Fitted
from posterity.methods.amortised import Amortised
from posterity.methods.base import Context


class FromPairs(Amortised):
    """`run` trains for the size and the gaps of the observation, and `train` for any."""

    @abstractmethod
    def fit_pairs(self, context: Context, theta: Floats, x: Floats) -> Any:
        """The model for these pairs, among which the failed ones are NaN."""

    def fit(self, pairs: Any, context: Context) -> Any:
        return self.fit_pairs(context, pairs.theta, pairs.x)


def fields_of(fitted: Fitted) -> dict[str, Any]:
    """The arguments from which a subclass of `Fitted` is built around it."""
    return {field.name: getattr(fitted, field.name) for field in dataclasses.fields(Fitted)}
