"""What a score is, and weighted sums of scores."""

import math
from typing import ClassVar, final

from jax import Array

from posterity.archive import storable
from posterity.estimators.law import Law
from posterity.estimators.parts import Part


class Score(Part):
    """What training minimises: a loss whose mean is least for the true distribution.

    A score of your own needs `needs`, `strictly_proper` and `loss`. Scores add and scale:
    `Log() + 0.5 * Energy()`.
    """

    kind: ClassVar[str] = "score"
    needs: ClassVar[frozenset[str]] = frozenset()
    """The capabilities that it asks of a density; they are named in `posterity.estimators.law`."""
    strictly_proper: ClassVar[bool] = False
    """Whether nothing but the true distribution minimises it."""
    least_dim: ClassVar[int] = 1

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        """The loss of forecast q when z happens. It may be a random, unbiased estimate."""
        raise NotImplementedError(f"{self.name} needs loss(q, z, key)")

    @property
    def terms(self) -> tuple[tuple[float, "Score"], ...]:
        return ((1.0, self),)

    def __add__(self, other: "Score | str") -> "Sum":
        return Sum(self.terms + Score.resolve(other).terms)

    def __mul__(self, weight: float) -> "Sum":
        return Sum(tuple((float(weight) * own, score) for own, score in self.terms))

    __rmul__ = __mul__


@final
@storable("score.sum")
class Sum(Score):
    """Scores with positive weights. It is strictly proper if any of them is."""

    parts: tuple[tuple[float, Score], ...]

    def __post_init__(self) -> None:
        weights = [weight for weight, _ in self.parts]
        self._check(
            bool(weights) and all(0 < w < math.inf for w in weights), "weights must be positive"
        )

    @property
    def terms(self) -> tuple[tuple[float, Score], ...]:
        return self.parts

    @property
    def needs(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset().union(*(score.needs for _, score in self.parts))

    @property
    def strictly_proper(self) -> bool:  # type: ignore[override]
        return any(score.strictly_proper for _, score in self.parts)

    def loss(self, q: Law, z: Array, key: Array) -> Array:
        first, *others = (weight * score.loss(q, z, key) for weight, score in self.parts)
        return sum(others, first)


def as_score(score: object) -> Score:
    """A score from its name, itself, or a dict from either to weights."""
    if isinstance(score, dict):
        terms = [term for part, w in score.items() for term in (Score.resolve(part) * w).terms]
        return Sum(tuple(terms))
    return Score.resolve(score)
