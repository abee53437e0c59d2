"""The noise of a table's measurements, each defined once for both drawing and the likelihood.

`location_scale.py` and `counts.py` have the distributions. A censored row reports every value
within its range as one. Its likelihood there is the range's probability (Tobin 1958), and its
residual is the deviance residual.
"""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from posterity.arrays import Floats
from posterity.kinetics.design import DATUM, Term, formula_of_reading
from posterity.petab.counts import NEGLIGIBLE_MEAN, CountNoise
from posterity.petab.location_scale import (
    FixedShape,
    LaplaceNoise,
    LocationScale,
    NormalNoise,
    StudentNoise,
)

Range: TypeAlias = tuple[float, float]
_Distribution: TypeAlias = LocationScale | CountNoise
_Rows: TypeAlias = slice | np.ndarray

DISTRIBUTIONS: dict[str, type[_Distribution]] = {
    "normal": NormalNoise,
    "laplace": LaplaceNoise,
    "student-t": StudentNoise,
    "poisson": CountNoise,
    "negative-binomial": CountNoise,
}
STANDARD_DISTRIBUTIONS = ("normal", "laplace")
"""Those that PEtab itself has."""
TRANSFORMATIONS = {"lin": None, "log": 1.0, "log10": math.log(10)}
"""For a logarithm, how many natural-log units make one of its own."""


class NoiseModel(NamedTuple):
    """The names of a distribution and a transformation, and the range that a row censors."""

    distribution: str
    transformation: str
    censored: Range | None = None

    @property
    def is_log(self) -> bool:
        return self.transformation != "lin"

    @property
    def is_count(self) -> bool:
        return DISTRIBUTIONS[self.distribution] is CountNoise

    @property
    def has_df(self) -> bool:
        return DISTRIBUTIONS[self.distribution] is StudentNoise

    def why_impossible(self, value: float) -> str:
        """Why no measurement can have this exact value; empty if one can, or if it is NaN."""
        if math.isinf(value):
            return "the value is infinite"
        if self.is_log and value <= 0:
            return f"{value:g} is not positive, but its noise is logarithmic"
        if self.is_count and (value < 0 or value % 1 > 0):
            return f"{value:.15g} is not a count: it is {'negative' if value < 0 else 'not whole'}"
        return ""

    def why_empty(self, low: float, high: float) -> str:
        """Why no measurement can lie in this range; empty if one can."""
        if self.is_count:
            is_empty = np.ceil(max(low, 0)) > np.floor(high) or low == math.inf
            return f"no count lies between {low:g} and {high:g}" if is_empty else ""
        if not low < high:
            return f"no value lies above {low:g} and below {high:g}"
        if self.is_log and high <= 0:
            return f"{high:g} is not positive, but the noise is logarithmic"
        return ""


def stand_in(censored: Range) -> float:
    """The value that stands for all those in a range: its finite bound, or its middle."""
    ends = [end for end in censored if math.isfinite(end)]
    return sum(end / len(ends) for end in ends)


def with_stand_ins(values: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Datasets along the last axis, with the stand-in for each value in its row's range."""
    rows = np.flatnonzero(~np.isnan(ranges[:, 0]))
    low, high = ranges[rows].T
    part, values = values[..., rows], values.copy()
    is_inside = (low <= part) & (part <= high) & np.isfinite(part)
    values[..., rows] = np.where(is_inside, list(map(stand_in, ranges[rows].tolist())), part)
    return values


class _Group(NamedTuple):
    """Rows with the same distribution and transformation."""

    rows: _Rows
    kind: type[_Distribution]
    unit: float | None

    def at(self, arguments: Sequence[Floats]) -> _Distribution:
        return self.kind(self.unit, *(each[:, self.rows] for each in arguments))


class Noise:
    """The noise of all rows of a measurement table.

    Methods take the distributions' `arguments`, each of shape (n, rows): the predictions y; the
    scales σ, which for counts are dispersions; and, if any row has them, degrees of freedom. They
    keep NumPy quiet about invalid values: these make a simulation fail.
    """

    def __init__(self, models: Sequence[NoiseModel], counted: Iterable[int] | None = None) -> None:
        self.models = models
        rows: dict[tuple[str, str], list[int]] = {}
        for index in range(len(models)) if counted is None else counted:
            rows.setdefault(models[index][:2], []).append(index)
        self._groups = [
            _Group(_indexer(indices), DISTRIBUTIONS[name], TRANSFORMATIONS[transformation])
            for (name, transformation), indices in rows.items()
        ]
        kinds = {model: (model.is_log, model.is_count, model.has_df) for model in set(models)}
        flags = np.array([kinds[model] for model in models], bool).reshape(-1, 3)
        self.is_log, self.is_count, self.has_df = flags.T.copy()
        self.censoring: np.ndarray | None = None
        """Each row's censored range, with NaN where it has none; None if no row has one."""
        self._needs_positive = self.is_log
        if any(model.censored for model in models):
            self.censoring = np.array([model.censored or (np.nan, np.nan) for model in models])
            # A prediction of 0 has no logarithm, but it does lie below any limit of detection.
            self._needs_positive = self.is_log & (self.censoring[:, 0] != -np.inf)

    @property
    def n_arguments(self) -> int:
        return 3 if self.has_df.any() else 2

    def restricted(self, rows: Iterable[int]) -> "Noise":
        """The same noise with a density that counts only the given rows."""
        return Noise(self.models, rows)

    def uncensored(self) -> "Noise":
        """The same noise with every draw reported as it is. The same simulations fail."""
        other = copy.copy(self)
        other.censoring = None
        return other

    def is_censored(self, values: np.ndarray) -> np.ndarray:
        """Which values, a dataset in the last axis, lie in their row's censored range."""
        if self.censoring is None:
            return np.zeros(values.shape, bool)
        low, high = self.censoring.T
        return (low <= values) & (values <= high) & np.isfinite(values)

    def reported(self, values: np.ndarray) -> np.ndarray:
        """The values, with its stand-in for each that is censored."""
        return values if self.censoring is None else with_stand_ins(values, self.censoring)

    def faults(self, *arguments: Floats, zero_is_exact: bool) -> dict[str, np.ndarray]:
        """For each way in which the noise model cannot apply, the simulations that it hits."""
        y, sigma, *rest = arguments
        not_positive = self._needs_positive & (y <= 0)
        may_be_zero = self.is_count | zero_is_exact
        faults = {
            "an observable or its noise was not finite": ~np.isfinite(arguments).all(axis=0),
            "an observable with logarithmic noise was not positive": not_positive,
            "the mean of a count was negative": self.is_count & (y <= -NEGLIGIBLE_MEAN),
            "the scale of the noise was not positive": np.where(may_be_zero, sigma < 0, sigma <= 0),
        }
        if rest:
            faults["the degrees of freedom were not positive"] = self.has_df & (rest[0] <= 0)
        return {reason: hits.any(axis=1) for reason, hits in faults.items()}

    def residuals(self, measured: Floats, *arguments: Floats) -> Floats:
        """The noise e that each measurement implies. Its squares sum to PEtab's χ²."""
        e = np.full(arguments[0].shape, np.nan)
        with np.errstate(all="ignore"):
            for rows, own, m, ends in self._parts(measured, arguments):
                e[:, rows] = own.residuals(m) if ends is None else own.deviance(*ends)[0]
        return e

    def least_squares(self, measured: Floats, *arguments: Floats) -> Floats:
        """Residuals r and then ln σ, such that the log density is about −Σ(r²/2 + ln σ) + const."""
        n, size = arguments[0].shape
        terms = np.zeros((n, 2, size))
        with np.errstate(all="ignore"):
            for rows, own, m, ends in self._parts(measured, arguments):
                found = own.least_squares(m) if ends is None else own.deviance(*ends)[1:]
                terms[:, 0, rows], terms[:, 1, rows] = found
        return terms.reshape(n, -1)

    def log_density(self, measured: Floats, *arguments: Floats) -> Floats:
        """The log density of the measurements on the linear scale; NaN where there is none."""
        with np.errstate(all="ignore"):
            return self.pointwise(measured, *arguments).sum(axis=1)

    def terms(self, measured: Floats) -> list[Term] | None:
        """`log_density` as formulas for the solver to add up; None if it needs more than those."""
        terms, places, censored = [], np.arange(len(measured)), self.is_censored(measured)
        for rows, kind, unit in self._groups:
            if not issubclass(kind, FixedShape) or censored[rows].any():
                return None
            formula = kind.formula(unit, DATUM, formula_of_reading(0), formula_of_reading(1))
            terms.append(Term(formula, places[rows], measured[rows]))
        return terms

    def pointwise(self, measured: Floats, *arguments: Floats) -> Floats:
        """Each measurement's term of `log_density`, with 0 for those that are not counted."""
        terms = np.zeros(arguments[0].shape)
        with np.errstate(all="ignore"):
            for rows, own, m, ends in self._parts(measured, arguments):
                terms[:, rows] = own.log_density(m) if ends is None else own.log_mass(*ends)
        return terms

    def slopes(self, measured: Floats, *arguments: Floats) -> Floats:
        """The derivatives of `log_density` by each of the arguments, in a last axis."""
        slopes = np.zeros((*arguments[0].shape, len(arguments)))
        with np.errstate(all="ignore"):
            for rows, own, m, ends in self._parts(measured, arguments):
                for k, slope in enumerate(
                    own.slopes(m) if ends is None else own.mass_slopes(*ends)
                ):
                    slopes[:, rows, k] = slope
        return slopes

    def draw(self, y: Floats, sigma: Floats, normal: Floats, *df: Floats) -> Floats:
        """Measurements, from standard normal draws. NaN where the noise model does not apply."""
        drawn = np.empty(y.shape)
        with np.errstate(all="ignore"):
            for group in self._groups:
                drawn[:, group.rows] = group.at((y, sigma, *df)).draw(normal[:, group.rows])
            drawn[(sigma < 0) | (self._needs_positive & (y <= 0))] = np.nan
        return self.reported(drawn)

    def _parts(
        self, measured: Floats, arguments: Sequence[Floats]
    ) -> Iterator[tuple[_Rows, _Distribution, Floats, Floats | None]]:
        """Rows with their distribution and values, and their two bounds if they are censored.

        Those come again after their group, since to pick out all the others would take longer.
        """
        censored = self.is_censored(measured)
        for group in self._groups:
            places = np.flatnonzero(censored[group.rows])
            if len(places) < len(values := measured[group.rows]):
                yield group.rows, group.at(arguments), values, None
            if len(places) and self.censoring is not None:
                rows = np.arange(len(measured))[group.rows][places]
                own = group._replace(rows=rows).at(arguments)
                yield rows, own, measured[rows], self.censoring[rows].T


def _indexer(indices: list[int]) -> slice | np.ndarray:
    """A slice where the rows lie together, as most do, so that they are not copied."""
    first, last = indices[0], indices[-1]
    return slice(first, last + 1) if last - first + 1 == len(indices) else np.array(indices)
