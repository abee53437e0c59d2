"""The command `simulate`: a problem's data at given parameters, and its prior predictive bands."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from posterity.arrays import Floats, as_count, failed_rows, generator
from posterity.checks import BAND_LEVELS
from posterity.errors import InputError
from posterity.petab import PetabProblem
from posterity.robust import column_quantiles
from posterity.simulation import Problem, Runner
from posterity.simulation.shards import Shards
from posterity.tables.writing import write_table
from posterity.text import quoted, suggestion

_P = TypeVar("_P", bound=Problem)
_MOST_DRAWS, _FEWEST_DRAWS = 1_000, 50
_PYTHON_DRAWS = 200
"""For a simulator of unknown cost: five draws lie beyond each end of a 95% band."""
_NOMINAL_MICROSECONDS = 5e6
"""The time that a compiled model's draws should take, by its estimate of its own work."""
_DEFAULT_VALUES, _VALUES_AT_ONCE = 2**26, 2**22
"""Bound the disk and the memory that large datasets take."""
_SYNTHETIC = "synthetic_measurements.tsv"


@dataclass(frozen=True)
class PredictiveBands:
    """Quantiles at `BAND_LEVELS` of the simulations that succeeded, and why the others failed."""

    bands: Floats | None
    draws: int
    failures: Mapping[str, int]

    @property
    def failed_share(self) -> float:
        return sum(self.failures.values()) / self.draws


@dataclass(frozen=True)
class SimulationAt:
    """The data at one θ. `noise_free` is the prediction, or one stochastic trajectory.

    `faults` says why the noise model does not apply to it, if it does not.
    """

    synthetic: Floats
    noise_free: Floats | None
    bands: Floats | None
    log_likelihood: float | None
    chi2: float | None
    faults: Sequence[str]

    def tables(self, problem: Problem) -> dict[str, Callable[[Path], None]]:
        """What writes the noise-free values, if there are any, and the noisy ones."""
        if not isinstance(problem, PetabProblem) or self.noise_free is None:
            values = self.synthetic.ravel().tolist()
            names = problem.data_names or [f"x{index + 1}" for index in range(len(values))]
            return {_SYNTHETIC: lambda path: write_table(path, names, [values])}
        write = problem.write_measurements
        tables: dict[str, Callable[[Path], None]] = {
            "simulations.tsv": partial(write, values=self.noise_free, column="simulation")
        }
        if not np.isnan(self.synthetic).all():
            tables[_SYNTHETIC] = partial(write, values=self.synthetic)
        return tables


def chosen_values(problem: Problem, table: Path | None, settings: Iterable[str]) -> Floats | None:
    """The nominal θ, changed by a parameter table and then by "name=value" settings.

    None if nothing was asked for and there are no nominal values to use.
    """
    names, settings = problem.prior.names, list(settings)
    if isinstance(problem, PetabProblem):
        theta = problem.source.parameters.read_values(table) if table else problem.nominal
    elif table:
        raise InputError("a parameter table is for PEtab problems; give each value as name=value")
    else:
        theta = np.full(len(names), np.nan)
    for name, value in named_values(names, settings).items():
        theta[names.index(name)] = value
    missing = [name for name, value in zip(names, theta, strict=True) if np.isnan(value)]
    if missing and (table or settings):
        raise InputError(f"no value is given for {', '.join(missing)}")
    return None if missing else theta


def named_values(names: Sequence[str], settings: Iterable[str]) -> dict[str, float]:
    """The values of "name=value" settings."""
    values = {}
    for setting in settings:
        name, _, value = map(str.strip, setting.rpartition("="))
        if name not in names:
            why = f"{quoted(name)} is not an estimated parameter{suggestion(name, names)}"
            raise InputError(f"{quoted(setting)}: {why if name else 'write name=value'}")
        values[name] = _finite(value, setting)
    return values


def _finite(text: str, setting: str) -> float:
    try:
        if np.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise InputError(f"{quoted(setting)}: {quoted(text)} is not a finite number")


def why_no_prior(problem: Problem) -> str:
    """Why the problem can be simulated only at given values; empty if it has a prior."""
    return problem.source.parameters.no_prior if isinstance(problem, PetabProblem) else ""


def default_draws(problem: Problem) -> int:
    """Enough for smooth bands, and fewer where a simulation is costly or large."""
    most = _PYTHON_DRAWS
    if not why_no_prior(problem) and problem.work is not None:
        most = min(int(_NOMINAL_MICROSECONDS / problem.work), _MOST_DRAWS)
    return max(min(most, _DEFAULT_VALUES // math.prod(problem.x_shape)), _FEWEST_DRAWS)


def prior_predictive(
    problem: Problem, draws: int, seed: int, workers: int | None
) -> PredictiveBands:
    """Simulate from the prior."""
    theta = problem.prior.sample(as_count(draws, "draws"), generator(seed, "prior"))
    return _predictive(_uncensored(problem), theta, seed, workers)


def simulate_at(
    problem: Problem, theta: Floats, draws: int, seed: int, workers: int | None
) -> SimulationAt:
    """Simulate at θ. Bands come from `draws` runs, unless the noise model gives them exactly."""
    if not isinstance(problem, PetabProblem):
        synthetic, noise_free, reasons = problem.simulate(theta, seed), None, []
    else:
        # The same stream gives both the same trajectory.
        synthetic = problem.simulator(theta[None], generator(seed, "trial"))[0]
        noise_free = problem.simulator.noise_free(theta[None], generator(seed, "trial"))[0][0]
        reasons = list(problem.failures(theta, generator(seed, "trial")))
    if np.isnan(synthetic).all() and (noise_free is None or np.isnan(noise_free).all()):
        raise InputError(": ".join(["the simulation at the given values failed", *reasons]))
    log_likelihood = float(problem.log_likelihood(theta)) if problem.has_likelihood else None
    chi2 = None
    if isinstance(problem, PetabProblem) and problem.has_likelihood:
        chi2 = float(np.sum(problem.residuals(theta) ** 2))
    bands = bands_at(problem, theta, draws, seed, workers)
    return SimulationAt(synthetic, noise_free, bands, log_likelihood, chi2, reasons)


def bands_at(
    problem: Problem, theta: Floats, draws: int, seed: int, workers: int | None
) -> Floats | None:
    """The data's quantiles at θ, from the noise model or `draws` runs. None if there are none."""
    if isinstance(problem, PetabProblem) and problem.has_likelihood:
        return _uncensored(problem).quantiles(theta, BAND_LEVELS)
    if not draws or problem.simulator is None:
        return None
    return _predictive(_uncensored(problem), np.tile(theta, (draws, 1)), seed, workers).bands


def _uncensored(problem: _P) -> _P:
    """Bands show where the values lie, which a censored range would hide."""
    if not isinstance(problem, PetabProblem) or problem.censoring is None:
        return problem
    simulator = replace(problem.simulator, noise=problem.simulator.noise.uncensored())
    return type(problem)(problem.source, simulator, problem.observed)


def _predictive(problem: Problem, theta: Floats, seed: int, workers: int | None) -> PredictiveBands:
    runner = Runner(problem, seed=seed, workers=workers, limit=len(theta))
    size = math.prod(problem.x_shape)
    count = math.ceil(len(theta) * size / _VALUES_AT_ONCE)
    # Simulations come by rows and quantiles go by columns, so large ones wait on disk in tiles.
    tiles, across, lost = Shards(on_disk=count > 1), min(count, size), []
    for part in np.array_split(theta, min(count, len(theta))):
        x = runner.simulate(part).reshape(-1, size)
        lost.append(failed_rows(x))
        for tile in np.array_split(x[~lost[-1]], across, axis=1):
            tiles.append(np.empty((len(tile), 0)), np.ascontiguousarray(tile))
    failed, reasons = np.concatenate(lost), Counter(runner.failures.reasons)
    if isinstance(problem, PetabProblem) and failed.any():
        # Its solver knows why. A stochastic failure need not happen a second time.
        reasons = problem.failures(theta[failed], seed)
        reasons += {"the simulation failed by chance": int(failed.sum()) - reasons.total()}
    bands = None if failed.all() else _bands(tiles, across)
    return PredictiveBands(bands, len(theta), dict(reasons.most_common()))


def _bands(tiles: Shards, across: int) -> Floats:
    """Each column's quantiles, from rows of tiles that are `across` tiles wide."""
    blocks = (
        np.concatenate([tiles[index][1] for index in range(first, len(tiles), across)])
        for first in range(across)
    )
    return np.hstack([column_quantiles(block, BAND_LEVELS) for block in blocks])
