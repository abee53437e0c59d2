"""Products and sums of a few parameters that hardly vary, among points that each fit the data.

Each parameter is regressed on the others by forward selection, with logarithms and without. The
coefficients are then rounded to simple numbers, where that leaves the residual about as small.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats


@dataclass(frozen=True)
class CombinationSettings:
    most_terms: int = 5
    tightness: float = 0.25
    """A combination's standard deviation is at most this share of that of each of its terms."""
    gain: float = 2.0
    """Further terms must shrink it by this factor."""
    rounding: float = 1.3
    """Simple coefficients may widen it by this factor."""


COMBINATIONS = CombinationSettings()


@dataclass(frozen=True)
class Combination:
    """Σ cⱼ θⱼ over some `columns`, or for a product Σ cⱼ ln θⱼ."""

    columns: tuple[int, ...]
    coefficients: tuple[float, ...]
    is_product: bool

    def terms(self, theta: Floats) -> Floats:
        """Its parameters, on the scale on which it is linear."""
        own = theta[:, list(self.columns)]
        with np.errstate(all="ignore"):
            return np.log(own) if self.is_product else own

    def __call__(self, theta: Floats) -> Floats:
        """The sum, or the logarithm of the product."""
        return self.terms(theta) @ self.coefficients

    def formula(self, names: Sequence[str]) -> str:
        """Such as a*b/c^2, or a - 0.5*b."""
        text = ""
        for column, c in sorted(
            zip(self.columns, self.coefficients, strict=True), key=_is_negative
        ):
            if self.is_product:
                text += ("*" if c > 0 else "/") + names[column] + f"^{abs(c):g}" * (abs(c) != 1)
            else:
                text += (" + " if c > 0 else " - ") + f"{abs(c):g}*" * (abs(c) != 1) + names[column]
        return text[1 if self.is_product else 3 :]


def constant_combinations(theta: Floats, columns: Sequence[int]) -> list[Combination]:
    """Of these columns. The simplest come first, and each has a parameter that is new."""
    varying = [column for column in sorted(columns) if np.ptp(theta[:, column]) > 0]
    positive = [column for column in varying if theta[:, column].min() > 0]
    ranked = [*_candidates(theta, positive, True), *_candidates(theta, varying, False)]
    found, covered = [], set[int]()
    for _, combination in sorted(ranked, key=lambda pair: pair[0]):
        if not covered.issuperset(combination.columns):
            found.append(combination)
            covered.update(combination.columns)
    return found


def _is_negative(term: tuple[int, float]) -> bool:
    return term[1] < 0


def _candidates(
    theta: Floats, columns: list[int], is_product: bool
) -> Iterator[tuple[tuple[float, ...], Combination]]:
    """One for each parameter at most, after a key that is least for the best."""
    if len(columns) < 2:
        return
    y = np.log(theta[:, columns]) if is_product else theta[:, columns]
    sd = y.std(axis=0)
    correlation = np.atleast_2d(np.corrcoef(y.T))
    for target in range(len(columns)):
        members = _selected(correlation, target)
        while len(members) > 1:
            own = correlation[np.ix_(members, members)]
            weights = np.r_[1, -np.linalg.solve(own[1:, 1:], own[1:, 0])]
            spread = max(weights @ own @ weights, 1e-12) ** 0.5
            weakest = int(np.abs(weights).argmin())
            if spread < COMBINATIONS.tightness * abs(weights[weakest]):
                exact = weights * sd[target] / sd[members]
                simple, digits = _rounded(exact, y[:, members], spread * sd[target])
                order = np.argsort(members)
                simple = simple[order] * np.sign(simple[order[0]])
                chosen = tuple(columns[members[at]] for at in order)
                looseness = round(np.log2(spread / abs(weights[weakest])))
                key = len(members), digits, looseness, not is_product
                yield key, Combination(chosen, tuple(simple.tolist()), is_product)
                break
            del members[max(weakest, 1)]


def _selected(correlation: Floats, target: int) -> list[int]:
    """The target, and the fewest others that leave about as little of it as more would."""
    shared, left = correlation[target].copy(), np.ones(len(correlation))
    members, residuals, factors = [target], [1.0], np.empty((0, len(correlation)))
    for _ in range(COMBINATIONS.most_terms - 1):
        gains = np.where(left > 1e-10, shared**2 / np.maximum(left, 1e-10), 0)
        gains[members] = 0
        if gains.max() <= 0:
            break
        members.append(best := int(gains.argmax()))
        factor = (correlation[best] - factors[:, best] @ factors) / left[best] ** 0.5
        shared, left = shared - factor * factor[target], left - factor**2
        factors = np.vstack([factors, factor])
        residuals.append(max(left[target], 1e-12) ** 0.5)
    enough = min(COMBINATIONS.gain * residuals[-1], COMBINATIONS.tightness)
    return members[: 1 + int(np.argmax(np.array(residuals) <= enough))]


def _rounded(coefficients: Floats, y: Floats, spread: float) -> tuple[Floats, int]:
    """With the fewest digits that hold the combination as constant: none for whole numbers."""
    for digits in range(8):
        simple = np.array([float(f"{c:.{digits}g}") if digits else round(c) for c in coefficients])
        if simple.all() and (y @ simple).std() <= COMBINATIONS.rounding * spread:
            break
    return simple, digits if digits or np.abs(simple).max() <= 4 else 1
