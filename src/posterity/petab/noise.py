"""PEtab's noise models, each defined once for both drawing and the likelihood.

With a transformation T, a measurement m of the prediction y has T(m) = T(y) + σ·e, where e is
standard normal or standard Laplace.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr


class _Distribution(NamedTuple):
    """A density exp(−penalty(e) − log_normaliser). Penalties are summed over the last axis."""

    penalty: Callable[[np.ndarray], np.ndarray]
    log_normaliser: float
    from_normal: Callable[[np.ndarray], np.ndarray]
    squarable: Callable[[np.ndarray], np.ndarray]
    """A smooth function of e, half of whose square is about the penalty."""


def _half_square(e: np.ndarray) -> np.ndarray:
    return 0.5 * np.einsum("...i,...i->...", e, e)


def _absolute(e: np.ndarray) -> np.ndarray:
    return np.abs(e).sum(axis=-1)


def _laplace_from_normal(u: np.ndarray) -> np.ndarray:
    return np.copysign(math.log(2) + log_ndtr(-np.abs(u)), u)


def _soft_root(e: np.ndarray) -> np.ndarray:
    return e / np.sqrt(np.hypot(1, e / 2))


DISTRIBUTIONS = {
    "normal": _Distribution(_half_square, 0.5 * math.log(2 * math.pi), np.asarray, np.asarray),
    "laplace": _Distribution(_absolute, math.log(2), _laplace_from_normal, _soft_root),
}
TRANSFORMATIONS = {"lin": None, "log": 1.0, "log10": math.log(10)}
"""For a logarithm, how many natural-log units make one of its own."""


class NoiseModel(NamedTuple):
    """The names of a distribution and a transformation."""

    distribution: str
    transformation: str

    @property
    def is_log(self) -> bool:
        return self.transformation != "lin"


class Noise:
    """The noise of all rows of a measurement table.

    Methods take predictions `y` and scales `sigma` of shape (n, rows), and keep NumPy quiet about
    invalid values: these make a simulation fail.
    """

    def __init__(self, models: Sequence[NoiseModel], counted: Iterable[int] | None = None) -> None:
        self._models = models
        rows: dict[NoiseModel, list[int]] = {}
        for index in range(len(models)) if counted is None else counted:
            rows.setdefault(models[index], []).append(index)
        self._groups = [
            (_indexer(indices), DISTRIBUTIONS[name], TRANSFORMATIONS[transformation])
            for (name, transformation), indices in rows.items()
        ]
        self.is_log = np.array([model.is_log for model in models])

    def restricted(self, rows: Iterable[int]) -> "Noise":
        """The same noise with a density that counts only the given rows."""
        return Noise(self._models, rows)

    def faults(
        self, y: np.ndarray, sigma: np.ndarray, *, zero_is_exact: bool
    ) -> dict[str, np.ndarray]:
        """For each way in which the noise model cannot apply, the simulations that it hits."""
        faults = {
            "an observable or its noise was not finite": ~(np.isfinite(y) & np.isfinite(sigma)),
            "an observable with logarithmic noise was not positive": self.is_log & (y <= 0),
            "the scale of the noise was not positive": sigma < 0 if zero_is_exact else sigma <= 0,
        }
        return {reason: hits.any(axis=1) for reason, hits in faults.items()}

    def residuals(self, measured: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """The noise e that each measurement implies. Its squares sum to PEtab's χ²."""
        e = np.full(y.shape, np.nan)
        with np.errstate(all="ignore"):
            for rows, _, unit in self._groups:
                e[:, rows] = _residuals(measured[rows], y[:, rows], sigma[:, rows], unit)
        return e

    def least_squares(self, measured: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """Residuals r and then ln σ, such that the log density is about −Σ(r²/2 + ln σ) + const."""
        terms = np.zeros((len(y), 2, y.shape[1]))
        with np.errstate(all="ignore"):
            for rows, distribution, unit in self._groups:
                e = _residuals(measured[rows], y[:, rows], sigma[:, rows], unit)
                terms[:, 0, rows] = distribution.squarable(e)
                terms[:, 1, rows] = np.log(sigma[:, rows])
        return terms.reshape(len(y), -1)

    def log_density(self, measured: np.ndarray, y: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """The log density of the measurements on the linear scale; NaN where there is none."""
        total = np.zeros(len(y))
        with np.errstate(all="ignore"):
            for rows, distribution, unit in self._groups:
                m, scale = measured[rows], np.ascontiguousarray(sigma[:, rows])
                total -= distribution.penalty(_residuals(m, y[:, rows], scale, unit))
                total -= np.log(scale).sum(axis=1) + len(m) * distribution.log_normaliser
                if unit is not None:
                    total -= np.log(m * unit).sum()
        return total

    def draw(self, y: np.ndarray, sigma: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """Measurements, from standard normal draws. NaN where the noise model does not apply."""
        drawn = np.empty(y.shape)
        with np.errstate(all="ignore"):
            for rows, distribution, unit in self._groups:
                shift = sigma[:, rows] * distribution.from_normal(normal[:, rows])
                centre = y[:, rows]
                drawn[:, rows] = centre + shift if unit is None else centre * np.exp(unit * shift)
            drawn[(sigma < 0) | (self.is_log & (y <= 0))] = np.nan
        return drawn


def _residuals(m: np.ndarray, y: np.ndarray, sigma: np.ndarray, unit: float | None) -> np.ndarray:
    e = m - y if unit is None else np.log(m / y) / unit
    e /= sigma
    return e


def _indexer(indices: list[int]) -> slice | np.ndarray:
    """A slice where the rows lie together, as most do, so that they are not copied."""
    first, last = indices[0], indices[-1]
    return slice(first, last + 1) if last - first + 1 == len(indices) else np.array(indices)
