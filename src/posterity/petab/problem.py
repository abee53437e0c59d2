"""A PEtab problem as a `Problem`."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from posterity.arrays import Floats, Seed, as_parameters, generator
from posterity.errors import InputError, UnsupportedError
from posterity.petab.compiling import reopened, solvers_of
from posterity.petab.derivatives import Differentiated
from posterity.petab.export import write_petab
from posterity.petab.likelihood import Likelihood
from posterity.petab.measurements import Measurement
from posterity.petab.new_measurements import (
    is_measurement_table,
    read_observation,
    write_observation,
)
from posterity.petab.parameters import Parameters
from posterity.petab.population import group_log_likelihoods, groups_of, with_groups
from posterity.petab.reactions.new_tables import is_own_kind, read_own_kind
from posterity.petab.simulator import Simulator
from posterity.petab.snapshot import Snapshot, digest_of
from posterity.results.next_prior import as_prior
from posterity.simulation import Layout, Problem
from posterity.simulation.fixed import checked_values
from posterity.simulation.inspection.object_graph import digest
from posterity.simulation.jobs import Job

TIGHTEST_RTOL, TIGHTEST_ATOL = 1e-12, 1e-16
_TIGHTENING = 100
_ROUGHEST_RTOL, _LOOSEST_RTOL = 1e-4, 1e-3
"""The most for a search, and for gradients that only steer a proposal."""
_DRAWS_FOR_WORK = 32


@dataclass(frozen=True)
class ProblemFiles:
    """What a problem keeps of its files."""

    snapshot: Snapshot
    parameters: Parameters
    measurement_columns: Sequence[str]
    measurements: Sequence[Measurement]
    counterparts: Sequence[Sequence[str]]


class PetabProblem(Problem):
    """A PEtab problem, as `posterity.load` returns it.

    θ holds the estimated parameters in the order of the parameter table, on the linear scale. A
    dataset has one value for each row of the measurement table, in that order. Values outside the
    bounds are simulated as they are; only the prior knows the bounds.
    """

    compiled = True
    simulator: Simulator

    def __init__(self, source: ProblemFiles, simulator: Simulator, observed: Floats) -> None:
        has_density = not simulator.stochastic
        super().__init__(
            source.parameters.whole_prior,
            simulator,
            observed,
            batched=True,
            log_likelihood=Likelihood(simulator, observed) if has_density else None,
            data_names=_data_names(source.measurements),
        )
        self.source = source
        self.censoring = simulator.noise.censoring
        self.groups = groups_of(source.parameters, source.measurements)
        self.initial_prior = None if self.groups else source.parameters.initial_prior
        settings = [item.setting for item in source.measurements]
        self.layout = Layout(
            observables=tuple(setting.observable for setting in settings),
            conditions=tuple(setting.series for setting in settings),
            times=tuple(setting.time for setting in settings),
        )
        self.coords = {
            "observable": np.array(self.layout.observables, object),
            "condition": np.array(self.layout.conditions, object),
            "time": np.array(self.layout.times),
        }
        if self.groups is not None:
            self.coords["group"] = np.array(self.groups.labels, object)[self.groups.index]

    @property
    def nominal(self) -> Floats:
        """The table's nominal θ, with NaN where it has none. Inference never uses it."""
        nominal = self.source.parameters.nominal.copy()
        if (hierarchy := self.source.parameters.hierarchy) is None:
            return nominal
        theta = np.full(self.prior.dim, np.nan)
        theta[hierarchy.pooled_columns] = theta[hierarchy.group_columns] = nominal
        return theta

    @cached_property
    def counterparts(self) -> list[list[int]]:  # type: ignore[override]
        """Columns of θ that set one target in different conditions, and have the same priors."""
        prior, initial = self.prior, self.initial_prior or self.prior
        columns, sets = {name: k for k, name in enumerate(prior.names)}, defaultdict(list)
        for target, names in enumerate(self.source.counterparts):
            for name in filter(prior.marginals.__contains__, names):
                priors = digest(prior.marginals[name], initial.marginals.get(name))
                sets[target, prior.scales[columns[name]], priors].append(columns[name])
        return list(sets.values())

    @cached_property
    def work(self) -> float:  # type: ignore[override]
        """The nominal microseconds for one simulation from the prior, from counts of steps."""
        return self.simulator.cost(self.prior.sample(_DRAWS_FOR_WORK, seed=0))

    def predict(self, theta: ArrayLike) -> Floats:
        """The noise-free value of each measurement. A failed simulation is NaN throughout."""
        return self._for_rows(lambda rows: self._deterministic(rows)[0], theta)

    def sensitivities(self, theta: ArrayLike) -> Floats:
        """The derivatives of `predict` by θ, in a last axis. A failure is NaN throughout."""
        return self._for_rows(Differentiated(self.simulator, self.observed).sensitivities, theta)

    def quantiles(self, theta: ArrayLike, levels: ArrayLike) -> Floats:
        """For one θ, quantiles of each measurement's distribution: a row for each level."""
        arguments = self._deterministic(as_parameters(theta, self.prior.names).reshape(1, -1))
        normal, y, sigma, *df = np.broadcast_arrays(ndtri(np.reshape(levels, (-1, 1))), *arguments)
        return self.simulator.noise.draw(y, sigma, normal, *df)

    def pointwise_log_likelihood(self, theta: ArrayLike) -> Floats:
        """Each measurement's term of the log likelihood: 0 if it is missing, −∞ on a failure."""
        if not self.has_likelihood:
            raise UnsupportedError("stochastic dynamics have no likelihood")
        terms = partial(self.simulator.pointwise_log_likelihood, self.observed)
        return self._for_rows(terms, theta)

    def residuals(self, theta: ArrayLike) -> Floats:
        """Each measurement's distance from its prediction, in units of the noise's scale.

        Logarithmic observables are compared on their own scale. The squares sum to PEtab's χ².
        A count or a censored measurement has its deviance residual, which is 0 well inside a range.
        """
        residuals = partial(self.simulator.noise.residuals, self.observed)
        return self._for_rows(lambda rows: residuals(*self._deterministic(rows)), theta)

    def log_objective_prior(self, theta: ArrayLike) -> Floats:
        """The prior term of PEtab's objective: log densities of θ, where priors are not flat."""
        return self.source.parameters.log_objective_prior(as_parameters(theta, self.prior.names))

    def failures(self, theta: ArrayLike, seed: Seed = 0) -> Counter[str]:
        """How many of the simulations at θ fail, for each reason."""
        theta = as_parameters(theta, self.prior.names)
        rows = theta.reshape(math.prod(theta.shape[:-1]), self.prior.dim)
        return self.simulator.failures(rows, generator(seed))

    def unsolved(self, theta: Floats, seed: Seed = 0) -> np.ndarray:
        return self.simulator.unsolved(theta, generator(seed))

    def tightened(self) -> "PetabProblem | None":
        """The problem with both tolerances 100 times smaller, down to 1e-12 and 1e-16."""
        old = self.simulator.options
        rtol = min(old.rtol, max(old.rtol / _TIGHTENING, TIGHTEST_RTOL))
        atol = min(old.atol, max(old.atol / _TIGHTENING, TIGHTEST_ATOL))
        if self.simulator.stochastic or np.allclose((rtol, atol), (old.rtol, old.atol), atol=0):
            return None
        tighter = dataclasses.replace(self.simulator, options=old._replace(rtol=rtol, atol=atol))
        return PetabProblem(self.source, tighter, self.observed)

    def group_likelihood_job(self) -> Job | None:
        if self.groups is None or not self.has_likelihood:
            return None
        function = partial(group_log_likelihoods, self.simulator, self.observed, self.groups)
        return Job(function, (len(self.groups.labels),), True, True, is_simulator=False)

    def misfit_job(self) -> Job | None:
        if not self.has_likelihood:
            return None
        misfit = partial(self._rough.misfit, self.observed)
        return Job(misfit, (1 + 2 * self.simulator.size,), True, True, is_simulator=False)

    def derivatives_job(self, information: bool, looser: float = 1.0) -> Job | None:
        if not self.has_likelihood:
            return None
        d = self.prior.dim
        if information:
            function = Differentiated(self._rough, self.observed).gauss_newton
        else:
            function = Differentiated(self._loosened(looser, _LOOSEST_RTOL), self.observed).gradient
        return Job(function, (1 + d + information * d * d,), True, True, is_simulator=False)

    def derivatives_cost(self, information: bool, looser: float = 1.0) -> float:
        own = Differentiated(self.simulator, self.observed)
        solved = self._rough if information else self._loosened(looser, _LOOSEST_RTOL)
        roughness = solved.options.rtol / self.simulator.options.rtol
        # Steps grow as the fifth root of the tolerance, but many end on a measurement anyway.
        cost = own.cost(information) * roughness ** (-0.15 if information else -0.1)
        return cost + (own.matrix_microseconds / self.work if information else 0)

    def as_data(self, value: Any, argument: str = "observed") -> Floats:
        """Datasets as this problem's simulations would report them, with censored values alike."""
        values = super().as_data(value, argument)
        is_shaped = values.shape[-1:] == self.observed.shape
        return self.simulator.noise.reported(values) if is_shaped else values

    def observing(self, observed: ArrayLike, covariates: Any = None) -> "PetabProblem":
        """The same design with other measurements and their likelihood. NaN marks a missing one.

        A value within its row's censored range stands for that whole range.
        """
        if covariates is not None:
            raise InputError("covariates: this problem has none")
        values = self.as_data(observed)
        if values.shape != self.observed.shape:
            raise InputError(f"observed has shape {values.shape}, not {self.observed.shape}")
        noise = self.simulator.noise
        impossible = np.isinf(values) | (noise.is_log & (values <= 0))
        is_no_count = (values < 0) | (values > np.floor(values))
        impossible |= noise.is_count & is_no_count & ~noise.is_censored(values)
        if impossible.any():
            row = int(impossible.argmax())
            name = _data_names(self.source.measurements)[row]
            raise InputError(f"observed: the noise model of {name} cannot give {values[row]:g}")
        return PetabProblem(self.source, self.simulator, values.copy())

    def fix(self, /, **values: float) -> Self:
        """The problem with these parameters of the table held at these linear values."""
        table = self.source.parameters
        held = checked_values(values, self.prior.names, "fix", also=table.fixed)
        return self._with_parameters(table.fixing(held)) if held else self

    def with_prior(self, prior: Any, groups: Mapping[str, Any] | None = None) -> Self:
        """The problem with a `Prior`, a dict of distributions or a `Posterior` as its prior.

        Parameters that it lacks keep theirs. For the others the table's bounds no longer hold.
        One that the table fixes becomes estimated, unless the prior is a posterior. A `Varying`
        one differs between the conditions or experiments, or between their `groups`.
        """
        new = as_prior(prior, self.prior.names)
        return self._with_parameters(self.source.parameters.with_prior(new), groups)

    def read_observations(self, path: Path) -> dict[str, Floats]:
        """A new measurement table of the same design, named after its file; or rows of datasets."""
        path, source = Path(path), self.source
        if not is_measurement_table(path):
            if is_own_kind(path, source.snapshot):
                return {path.stem: read_own_kind(path, source.snapshot, source.parameters)}
            datasets = super().read_observations(path)
            return {name: self.simulator.noise.reported(x) for name, x in datasets.items()}
        return {path.stem: read_observation(path, source.snapshot["version"], source.measurements)}

    def bundle(self) -> dict[str, Any]:
        """The files and options as plain values and arrays, for `posterity.petab.unbundle`."""
        table = self.source.parameters
        changes = {"prior": self.prior, "fixed": dict(table.fixed)}
        changes |= {"groups": dict(table.groups)} if self.groups else {}
        return {
            "snapshot": self.source.snapshot,
            **({"parameters": changes} if table.is_changed else {}),
            "observed": self.observed,
            **({} if self.censoring is None else {"censoring": self.censoring}),
            **self.simulator.options._asdict(),
        }

    def write_measurements(
        self, path: str | Path, values: ArrayLike, column: str = "measurement"
    ) -> None:
        """Write the measurement table with other values. A simulation table's is "simulation"."""
        columns, known = self.source.measurement_columns, self.source.measurements
        given = super().as_data(values, "values")
        if given.shape != self.observed.shape:
            raise InputError(f"values has shape {given.shape}, not {self.observed.shape}")
        write_observation(Path(path), columns, known, given, column)

    def to_petab(
        self, folder: str | Path, *, extended: bool = False, overwrite: bool = False
    ) -> Path:
        """Write a problem of `from_model` as PEtab 2, and return its YAML file.

        What PEtab cannot say is refused by name. With `extended`, count and Student noise are
        written as Posterity alone reads them.
        """
        parts = self.source.snapshot, self.source.parameters, self.observed
        return write_petab(Path(folder), *parts, extended=extended, overwrite=overwrite)

    def fingerprint(self) -> str:
        """Covers what was compiled from the files, and so no measured value, label or comment."""
        simulator = self.simulator
        programs = [solver.to_arrays() for solver in simulator.solvers]
        noise = [tuple(model) for model in simulator.noise.models]
        rest = simulator.rows, noise, self.prior.names, self._laws(), tuple(simulator.options)
        return f"petab:{digest(programs, repr(rest))}"

    def _laws(self) -> list[Any]:
        """What stands for the prior in the fingerprint."""
        if self.source.parameters.is_changed:
            return self.prior_draws()
        priors = self.prior.marginals.values()
        return [(type(prior).__name__, *dataclasses.astuple(prior)) for prior in priors]

    def _with_parameters(self, new: Parameters, groups: Any = None) -> Self:
        """Fixed values are compiled in, so that they cost no derivatives."""
        old, snapshot, simulator = self.source.parameters, self.source.snapshot, self.simulator
        is_grouped = new.population or old.population or groups is not None
        if is_grouped or (new.prior.names, new.fixed) != (old.prior.names, old.fixed):
            with reopened(snapshot, new) as opened:
                new = (study := with_groups(opened, groups)).parameters
                solvers = solvers_of(study, digest_of(snapshot), simulator.options.dynamics)
            simulator = dataclasses.replace(simulator, solvers=solvers)
        source = dataclasses.replace(self.source, parameters=new)
        return type(self)(source, simulator, self.observed)

    @property
    def _rough(self) -> Simulator:
        """Good enough to guide a search."""
        return self._loosened(_TIGHTENING, _ROUGHEST_RTOL)

    def _loosened(self, factor: float, most: float) -> Simulator:
        old = self.simulator.options
        rtol = max(old.rtol, min(old.rtol * factor, most))
        return dataclasses.replace(self.simulator, options=old._replace(rtol=rtol))

    def _deterministic(self, theta: Floats) -> tuple[Floats, ...]:
        if self.simulator.stochastic:
            raise UnsupportedError("stochastic dynamics have no single prediction; use simulate")
        return self.simulator.noise_free(theta, generator(0))


def _data_names(measurements: Iterable[Measurement]) -> list[str]:
    seen: Counter[str] = Counter()
    names = []
    for item in measurements:
        setting = item.setting
        series = f"{setting.series}, " if setting.series else ""
        name = f"{setting.observable}[{series}t={setting.time:g}]"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return names
