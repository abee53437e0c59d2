"""PEtab's noise models, each defined once for both drawing and the likelihood.

With a transformation T, a measurement m of the prediction y has T(m) = T(y) + σ·e, where e is
standard normal or standard Laplace.

A censored row reports every m within its range as one value. Its likelihood there is the range's
probability (Tobin 1958), and its residual is the deviance residual.
"""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import log_ndtr

from posterity.priors.laws import LaplaceLaw, NormalLaw, UnivariateLaw, log_between

Range: TypeAlias = tuple[float, float]


class _Distribution(NamedTuple):
    """A density exp(−penalty(e) − log_normaliser). Penalties are summed over the last axis."""

    penalty: Callable[[np.ndarray], np.ndarray]
    log_normaliser: float
    from_normal: Callable[[np.ndarray], np.ndarray]
    squarable: Callable[[np.ndarray], np.ndarray]
    """A smooth function of e, half of whose square is about the penalty."""
    from_penalty: Callable[[np.ndarray], np.ndarray]
    """The size of an e that has this penalty."""
    slope: Callable[[np.ndarray], np.ndarray]
    """The penalty's derivative."""
    law: UnivariateLaw
    """For the probability of a range."""


def _half_square(e: np.ndarray) -> np.ndarray:
    return 0.5 * np.einsum("...i,...i->...", e, e)


def _root_of_twice(penalty: np.ndarray) -> np.ndarray:
    return np.sqrt(2 * penalty)


def _absolute(e: np.ndarray) -> np.ndarray:
    return np.abs(e).sum(axis=-1)


def _laplace_from_normal(u: np.ndarray) -> np.ndarray:
    return np.copysign(math.log(2) + log_ndtr(-np.abs(u)), u)


def _soft_root(e: np.ndarray) -> np.ndarray:
    return e / np.sqrt(np.hypot(1, e / 2))


DISTRIBUTIONS = {
    "normal": _Distribution(
        penalty=_half_square,
        log_normaliser=0.5 * math.log(2 * math.pi),
        from_normal=np.asarray,
        squarable=np.asarray,
        from_penalty=_root_of_twice,
        slope=np.asarray,
        law=NormalLaw(0, 1),
    ),
    "laplace": _Distribution(
        penalty=_absolute,
        log_normaliser=math.log(2),
        from_normal=_laplace_from_normal,
        squarable=_soft_root,
        from_penalty=np.asarray,
        slope=np.sign,
        law=LaplaceLaw(0, 1),
    ),
}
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

    rows: slice | np.ndarray
    distribution: _Distribution
    unit: float | None


class Noise:
    """The noise of all rows of a measurement table.

    Methods take predictions `y` and scales `sigma` of shape (n, rows), and keep NumPy quiet about
    invalid values: these make a simulation fail.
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
        self.is_log = np.array([model.is_log for model in models])
        self.censoring: np.ndarray | None = None
        """Each row's censored range, with NaN where it has none; None if no row has one."""
        self._needs_positive = self.is_log
        if any(model.censored for model in models):
            self.censoring = np.array([model.censored or (np.nan, np.nan) for model in models])
            # A prediction of 0 has no logarithm, but it does lie below any limit of detection.
            self._needs_positive = self.is_log & (self.censoring[:, 0] != -np.inf)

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

    def faults(
        self, y: np.ndarray, sigma: np.ndarray, *, zero_is_exact: bool
    ) -> dict[str, np.ndarray]:
        """For each way in which the noise model cannot apply, the simulations that it hits."""
        not_positive = self._needs_positive & (y <= 0)
        faults = {
            "an observable or its noise was not finite": ~(np.isfinite(y) & np.isfinite(sigma)),
            "an observable with logarithmic noise was not positive": not_positive,
            "the scale of the noise was not positive": sigma < 0 if zero_is_exact else sigma <= 0,
        }
        return {reason: hits.any(axis=1) for reason, hits in faults.items()}

    def residuals(self, measured: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """The noise e that each measurement implies. Its squares sum to PEtab's χ²."""
        e = np.full(y.shape, np.nan)
        exact, censored = self._split(measured)
        with np.errstate(all="ignore"):
            for rows, _, unit in exact:
                e[:, rows] = _residuals(measured[rows], y[:, rows], sigma[:, rows], unit)
            for group in censored:
                e[:, group.rows], _ = _deviance(group.distribution, *self._ends(group, y, sigma))
        return e

    def least_squares(self, measured: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """Residuals r and then ln σ, such that the log density is about −Σ(r²/2 + ln σ) + const."""
        terms = np.zeros((len(y), 2, y.shape[1]))
        exact, censored = self._split(measured)
        with np.errstate(all="ignore"):
            for rows, distribution, unit in exact:
                e = _residuals(measured[rows], y[:, rows], sigma[:, rows], unit)
                terms[:, 0, rows] = distribution.squarable(e)
                terms[:, 1, rows] = np.log(sigma[:, rows])
            for group in censored:
                e, log_most = _deviance(group.distribution, *self._ends(group, y, sigma))
                terms[:, 0, group.rows] = group.distribution.squarable(e)
                terms[:, 1, group.rows] = -log_most
        return terms.reshape(len(y), -1)

    def log_density(self, measured: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """The log density of the measurements on the linear scale; NaN where there is none."""
        total = np.zeros(len(y))
        exact, censored = self._split(measured)
        with np.errstate(all="ignore"):
            for rows, distribution, unit in exact:
                m, scale = measured[rows], np.ascontiguousarray(sigma[:, rows])
                total -= distribution.penalty(_residuals(m, y[:, rows], scale, unit))
                total -= _sum_of_logs(scale) + len(m) * distribution.log_normaliser
                if unit is not None:
                    total -= np.log(m * unit).sum()
            for group in censored:
                terms = log_between(group.distribution.law, *self._ends(group, y, sigma))
                total += np.ascontiguousarray(terms).sum(axis=1)
        return total

    def slopes(self, measured: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """The derivatives of `log_density` by each y and σ, in a last axis of two."""
        slopes = np.zeros((*y.shape, 2))
        exact, censored = self._split(measured)
        with np.errstate(all="ignore"):
            for rows, distribution, unit in exact:
                e = _residuals(measured[rows], y[:, rows], sigma[:, rows], unit)
                pull, inverse = distribution.slope(e), 1 / sigma[:, rows]
                slopes[:, rows, 0] = pull * inverse * _stretch(y[:, rows], unit)
                slopes[:, rows, 1] = (pull * e - 1) * inverse
            for group in censored:
                rows, law, ends = group.rows, group.distribution.law, self._ends(group, y, sigma)
                log_mass, stretch = log_between(law, *ends), _stretch(y[:, rows], group.unit)
                for sign, end in zip((1, -1), ends, strict=True):
                    share = sign * np.exp(law.log_pdf(end) - log_mass) / sigma[:, rows]
                    slopes[:, rows, 0] += np.where(np.isinf(end), 0, share * stretch)
                    slopes[:, rows, 1] += np.where(np.isinf(end), 0, share * end)
        return slopes

    def draw(self, y: np.ndarray, sigma: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """Measurements, from standard normal draws. NaN where the noise model does not apply."""
        drawn = np.empty(y.shape)
        with np.errstate(all="ignore"):
            for rows, distribution, unit in self._groups:
                shift = sigma[:, rows] * distribution.from_normal(normal[:, rows])
                centre = y[:, rows]
                drawn[:, rows] = centre + shift if unit is None else centre * np.exp(unit * shift)
            drawn[(sigma < 0) | (self._needs_positive & (y <= 0))] = np.nan
        return self.reported(drawn)

    def _split(self, measured: np.ndarray) -> tuple[list[_Group], list[_Group]]:
        """The groups of the exact measurements, and those of the censored ones."""
        if self.censoring is None:
            return self._groups, []
        is_censored, places = self.is_censored(measured), np.arange(len(measured))
        exact, censored = (
            [
                group._replace(rows=places[group.rows][chosen[group.rows]])
                for group in self._groups
                if chosen[group.rows].any()
            ]
            for chosen in (~is_censored, is_censored)
        )
        return exact, censored

    def _ends(
        self, group: _Group, y: np.ndarray, sigma: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values of e between which a measurement is censored."""
        assert self.censoring is not None
        (low, high), y, sigma = self.censoring[group.rows].T, y[:, group.rows], sigma[:, group.rows]
        applies = np.isfinite(y) & np.isfinite(sigma) & (sigma >= 0)
        if group.unit is not None:
            y = np.where((y <= 0) & (low == -np.inf), 0.0, y)
        sigma = np.where(applies, np.abs(sigma), np.nan)
        lower = np.where(low == -np.inf, low, _residuals(low, y, sigma, group.unit))
        return lower, _residuals(high, y, sigma, group.unit)


def _deviance(
    distribution: _Distribution, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The e that loses as much likelihood as a range does, and the most that the range can have.

    As the range narrows, these become its measurement's own e, and −ln σ up to a constant.
    """
    half = (upper - lower) / 2
    log_most = log_between(distribution.law, -half, half)
    loss = np.maximum(log_most - log_between(distribution.law, lower, upper), 0)
    return np.copysign(distribution.from_penalty(loss), lower + upper), log_most


def _residuals(m: np.ndarray, y: np.ndarray, sigma: np.ndarray, unit: float | None) -> np.ndarray:
    e = m - y if unit is None else np.log(m / y) / unit
    e /= sigma
    return e


def _stretch(y: np.ndarray, unit: float | None) -> np.ndarray | float:
    """The derivative of the transformation."""
    return 1.0 if unit is None else 1 / (y * unit)


def _sum_of_logs(scale: np.ndarray) -> np.ndarray:
    """For each row. Logarithms are slow, so they are taken of products of eight."""
    whole = scale.shape[1] // 8 * 8
    if whole < 32:
        return np.log(scale).sum(axis=1)
    products = scale[:, :whole]
    for _ in range(3):
        half = products.shape[1] // 2
        products = products[:, :half] * products[:, half:]
    total = np.log(products).sum(axis=1) + np.log(scale[:, whole:]).sum(axis=1)
    extreme = ~np.isfinite(total) | (scale.min(axis=1) < 1e-35)
    total[extreme] = np.log(scale[extreme]).sum(axis=1)
    return total


def _indexer(indices: list[int]) -> slice | np.ndarray:
    """A slice where the rows lie together, as most do, so that they are not copied."""
    first, last = indices[0], indices[-1]
    return slice(first, last + 1) if last - first + 1 == len(indices) else np.array(indices)
