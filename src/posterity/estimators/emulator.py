"""A learned likelihood q(x | θ) (Papamakarios et al. 2019): an estimator with θ and x swapped."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity import archive
from posterity.arrays import Floats, Seed, as_parameters, failed_rows, generator
from posterity.errors import InputError
from posterity.estimators.estimator import Estimator, Prepared
from posterity.estimators.fitted import Fitted
from posterity.estimators.inputs import as_pairs, as_simulations
from posterity.priors import Prior


@archive.storable("estimator.emulator")
@dataclass(frozen=True, eq=False)
class Emulator:
    """p(x | θ), given that the simulation succeeds and has a value in every modelled column.

    Columns that never vary, or that the observation lacks, are left out. Counts and other values
    on a lattice get a mass function. If simulations can fail, multiply by the probability of
    `complete`, or the posterior will ignore what failure says about θ.
    """

    fitted: Fitted
    """The modelled columns, given the `features` of θ."""
    prior: Prior
    columns: np.ndarray
    """Which entries of a dataset are modelled, in a dataset's shape."""
    filler: Floats
    """The constant of each column that is left out, or NaN."""

    @classmethod
    def fit(
        cls,
        estimator: Estimator,
        theta: ArrayLike,
        x: ArrayLike,
        prior: Prior,
        seed: Seed = 0,
        *,
        observed: ArrayLike | None = None,
        start: "Emulator | None" = None,
        **options: Any,
    ) -> "Emulator":
        """Fit `estimator` to x given θ. `options` are those of `Estimator.fit`.

        `observed` is one dataset, or several; a column that any of them lacks is left out.
        """
        parts, swapped = cls._swapped(estimator, theta, x, prior, observed, start, options)
        return cls(estimator.fit(seed=seed, **swapped), prior, *parts)

    @classmethod
    def prepare(
        cls,
        estimator: Estimator,
        theta: ArrayLike,
        x: ArrayLike,
        prior: Prior,
        seed: Seed = 0,
        *,
        observed: ArrayLike | None = None,
    ) -> tuple["Emulator", Prepared]:
        """All of `fit` but the training; see `Estimator.prepare`."""
        parts, swapped = cls._swapped(estimator, theta, x, prior, observed, None, {})
        prepared = estimator.prepare(seed=seed, **swapped)
        return cls(prepared.fitted, prior, *parts), prepared

    @staticmethod
    def _swapped(
        estimator: Estimator,
        theta: ArrayLike,
        x: Any,
        prior: Prior,
        observed: ArrayLike | None,
        start: "Emulator | None",
        options: dict[str, Any],
    ) -> tuple[tuple[np.ndarray, Floats], dict[str, Any]]:
        theta, x = as_pairs(theta, x, estimator.mapping, prior.names)
        columns, filler = layout(x, observed)
        if start is not None and not np.array_equal(columns, start.columns):
            start, options = None, {**options, "rescale": False}
        complete = np.isfinite(x[:, columns]).all(axis=1)
        # The estimator leaves out a pair whose data are NaN, along with its weight and extras.
        real = np.where(complete[:, None], prior.to_real(theta), np.nan)
        target = np.where(complete[:, None], x[:, columns], 0)
        names = [f"x{index}" for index in np.flatnonzero(columns)]
        swapped = {"theta": target, "x": real, "names": names, "start": start and start.fitted}
        return (columns, filler), {**swapped, **options}

    def features(self, theta: ArrayLike) -> Floats:
        """What the network sees of θ: the prior's real coordinates."""
        return self.prior.to_real(theta)

    def complete(self, x: ArrayLike) -> np.ndarray:
        """Which of a batch of datasets have a finite value in every modelled column."""
        return np.asarray(np.isfinite(self._modelled(x)).all(axis=1))

    def log_likelihood(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """ln p(x | θ) for each θ. Several datasets in x are independent, and their logs add."""
        theta, values = as_parameters(theta, self.prior.names), self._modelled(x)
        real = self.features(theta.reshape(-1, self.prior.dim))
        grid = np.broadcast_to(values, (len(real), *values.shape))
        return self._log_prob(grid, real).sum(axis=1).reshape(theta.shape[:-1])

    def log_prob(self, x: ArrayLike, theta: ArrayLike) -> Floats:
        """ln p(x | θ) for paired rows, or for many datasets and one θ."""
        return self._log_prob(self._modelled(x), self.features(theta))

    def simulate(self, theta: ArrayLike, seed: Seed = 0) -> Floats:
        """One dataset for each θ."""
        theta = as_parameters(theta, self.prior.names)
        real = self.features(theta.reshape(-1, self.prior.dim))
        values = self.fitted.sample(real, 1, generator(seed, "emulator"))[:, 0]
        x = np.repeat(self.filler[None], len(real), axis=0)
        x[:, self.columns] = self.fitted.targets.on_lattice(values)
        return x.reshape(theta.shape[:-1] + self.columns.shape)

    def save(self, path: str | Path) -> None:
        """Write a file for `posterity.load_estimator`."""
        archive.save(path, "estimator", self)

    def _modelled(self, x: ArrayLike) -> Floats:
        return as_simulations(x, self.columns.shape, "x")[:, self.columns]

    def _log_prob(self, values: Floats, real: Floats) -> Floats:
        if np.isnan(values).any():
            raise InputError("x lacks a value that the emulator models; fit it with observed=x")
        steps = self.fitted.targets.steps
        return self.fitted.log_prob(values, real) + np.log(steps[steps > 0]).sum()


def layout(x: Floats, observed: ArrayLike | None) -> tuple[np.ndarray, Floats]:
    """The columns to model, and the constant or NaN of each of the others."""
    if failed_rows(x).all():
        raise InputError("every simulation failed, so there is nothing to emulate")
    low, high = np.fmin.reduce(x, axis=0), np.fmax.reduce(x, axis=0)
    columns = low < high
    if observed is not None:
        columns &= ~np.isnan(as_simulations(observed, x.shape[1:], "observed")).any(axis=0)
    if not columns.any():
        raise InputError("no column of x both varies and is observed")
    return columns, np.where(low == high, low, np.nan)
