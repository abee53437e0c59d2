"""A prior, a simulator and data: all that a method may know of the user's science."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, Seed, as_data, failed_rows
from posterity.errors import InputError
from posterity.labels import Axes, axes_of, shares_labels
from posterity.packing import PackedArray, packing_axes, parts_of
from posterity.simulation import arguments
from posterity.simulation.coords import checked_coords, with_groups
from posterity.simulation.covariates import covariate_names, paired_covariates, with_covariates
from posterity.simulation.density import DatasetLikelihood, rows_per_call
from posterity.simulation.group_likelihood import PopulationLikelihood
from posterity.simulation.groups import (
    Groups,
    PopulationSimulator,
    member_prior,
)
from posterity.simulation.inspection.object_graph import digest
from posterity.simulation.jobs.job import Job
from posterity.simulation.objects import Summarised, object_summary
from posterity.simulation.structure import OfParts, Structure, checked_structure, for_replicates
from posterity.simulation.summaries import summarise, summarise_observation

if TYPE_CHECKING:
    from posterity.priors import Prior


@storable("layout")
@dataclass(frozen=True)
class Layout:
    """What each value of a flat dataset measures, for plots and for checks by observable."""

    observables: tuple[str, ...]
    conditions: tuple[str, ...]
    times: tuple[float, ...]


class ProblemSpec:
    """The value behind `Problem`, which lists the arguments. It runs nothing and reads no file.

    The runner, the methods and the checks see only this, so every call of the simulator or the
    likelihood goes through a `Runner` as a `Job`, and is seeded, counted and stored.
    """

    compiled = False
    """Whether the callables are cheap machine code that frees the GIL, and so run on threads."""
    work: float | None = None
    """The nominal microseconds that one likelihood takes: the same on every machine."""
    layout: Layout | None = None
    censoring: Floats | None = None
    """For each value, the (lower, upper) range that it is only known to lie in; NaN if measured."""
    initial_prior: "Prior | None" = None
    """Where optimisers should start, if not from the prior. It never enters inference."""
    counterparts: Sequence[Sequence[int]] = ()
    """Sets of parameters that each have one role, in different experiments."""
    groups: Groups | None = None
    """Of a population: the group of each row of `observed`."""
    member: "ProblemSpec | None" = None
    """Of a population in Python: the same rows as replicates under one group's values."""

    def __init__(
        self,
        prior: "Prior",
        simulator: Callable[..., Any] | None = None,
        observed: Any = None,
        *,
        batched: bool = False,
        log_likelihood: Callable[[Floats], Any] | None = None,
        gradient: Callable[[Floats], Any] | None = None,
        summary: Callable[[Floats], Any] | None = None,
        data_names: Sequence[str] | None = None,
        replicates: bool = False,
        batch_size: int | None = None,
        version: str | None = None,
        coords: Any = None,
        covariates: Any = None,
        log_density: Callable[..., Any] | None = None,
        structure: str | Mapping[str, str] | None = None,
        groups: Any = None,
    ) -> None:
        self.prior = prior = arguments.prior(prior)
        arguments.groups(groups, prior, replicates, log_likelihood or gradient)
        if groups is not None:
            self.prior = member_prior(prior)
        given = () if covariates is None else ("covariates",)
        self.simulator = arguments.function(simulator, "simulator", "theta", "rng", *given)
        self.log_density = arguments.function(log_density, "log_density", "theta", "x", *given)
        self.likelihood = arguments.function(log_likelihood, "log_likelihood", "theta")
        self.likelihood_gradient = arguments.function(gradient, "gradient", "theta")
        if gradient is not None and log_likelihood is None and log_density is None:
            raise InputError("gradient needs the log_likelihood that it is the derivative of")
        self.summary = arguments.function(summary, "summary", "data")
        self.batched = arguments.flag(batched, "batched")
        self.replicates = arguments.flag(replicates, "replicates")
        observed, packing = self._as_one_array(observed, structure)
        self.observed = arguments.observation(observed, self.replicates)
        size = math.prod(self.data_shape)
        self.axes: Axes = packing or axes_of(observed, "observed")[self.replicates :]
        """The labels of one simulation, to which `as_data` matches others."""
        self.data_names = arguments.data_names(data_names, size)
        if self.data_names is None:
            self.data_names = arguments.names_from_labels(observed, self.axes, size)
        elif shares_labels(self.axes, self.data_names):
            self.axes = ()
            self.observed = arguments.observation(self.as_data(observed), self.replicates)
        self.batch_size = arguments.batch_size(batch_size, self.batched, self.compiled, size)
        labels = observed if self.axes or data_names is None else self.observed
        self.coords = checked_coords(coords, labels, self.observed.shape, self.replicates)
        """What each observed value belongs to, by column, for plots and ArviZ."""
        self.version = None if version is None else str(version)
        self.covariates: Floats | None = None
        """What was set on each trial, a row for each. Methods see it as the last columns of x."""
        self.covariate_names = None if covariates is None else covariate_names(covariates)
        if covariates is not None:
            if not self.replicates:
                raise InputError("covariates are for trials, which need replicates=True")
            self.covariates = paired_covariates(covariates, observed, len(self.observed))
        self.density_rows = rows_per_call(batch_size and self.batch_size, self.data_shape)
        """The most rows for one batched call of `log_density`."""
        if self.likelihood is None and log_density is not None:
            self.likelihood = self.dataset_likelihood(self.observed, self.covariates)
        x_observed, summary_axes = self._summarised_observation(())
        self.summary_axes: Axes = summary_axes
        """The labels that the summary gives its values."""
        self.x_observed: Floats = x_observed
        """The observation as methods see it: summarised, and with `replicates` one row each."""
        stated = for_replicates(structure) if self.replicates else structure
        self.structure: Structure = checked_structure(stated, self._summary_shape, self.parts)
        """That of one simulation after its summary, as far as the user has stated it."""
        if groups is not None:
            self._become_population(prior, Groups.of(groups, observed, len(self.observed)))

    def _become_population(self, prior: "Prior", groups: Groups) -> None:
        """Become the problem of the whole population, whose one dataset is all the rows."""
        member, self.prior = copy.copy(self), prior.for_groups(groups.labels)
        assert self.prior.hierarchy is not None
        self.member, self.groups, columns = member, groups, self.prior.hierarchy.group_columns
        if member.simulator is not None:
            self.simulator = PopulationSimulator(
                member.simulation_job(summarised=False),
                member.batch_size,
                columns[groups.index],
                member.covariates,
                ~failed_rows(self.observed),
            )
        if isinstance(member.likelihood, DatasetLikelihood):
            self.likelihood = PopulationLikelihood(member.likelihood, groups, columns)
        self.replicates, self.batched, self.summary_axes = False, True, ()
        self.summary = self.log_density = self.covariates = self.covariate_names = None
        self.batch_size = arguments.batch_size(None, True, False, 64 * self.observed.size)
        self.x_observed, self._summary_shape = self.observed, self.observed.shape
        self.data_names, self.coords = (
            None,
            with_groups(self.coords, groups, member.data_names, self.observed.shape),
        )

    def __repr__(self) -> str:
        names = ", ".join(self.prior.names)
        return f"<{type(self).__name__} of {names}, with data of shape {self.observed.shape}>"

    @property
    def data_shape(self) -> tuple[int, ...]:
        """The shape of one simulation."""
        return self.observed.shape[self.replicates :]

    @property
    def x_shape(self) -> tuple[int, ...]:
        """The shape of one simulation after its summary, and with its covariates."""
        return self.x_observed.shape[self.replicates :]

    @property
    def parts(self) -> tuple[PackedArray, ...]:
        """If a dataset is a dict of unlike arrays, those that each flat one is packed from."""
        return parts_of(self.axes)

    @property
    def covariate_count(self) -> int:
        return 0 if self.covariates is None else self.covariates.shape[1]

    @property
    def has_likelihood(self) -> bool:
        return self.likelihood is not None

    @property
    def value_names(self) -> tuple[str, ...]:
        """What each value of a flat, summarised simulation belongs to."""
        numbered = (f"covariate {index + 1}" for index in range(self.covariate_count))
        return (*self._own_value_names, *(self.covariate_names or numbered))

    @property
    def _own_value_names(self) -> tuple[str, ...]:
        if self.member is not None:
            own = (f"value {index + 1}" for index in range(self.observed[0].size))
            return tuple(self.member.data_names or own) * len(self.observed)
        if self.summary is None and self.layout is not None:
            return self.layout.observables
        if self.summary is None and self.data_names is not None:
            return self.data_names
        if self.parts:
            return tuple(part.name for part in self.parts for _ in range(math.prod(part.shape)))
        kind = "value" if self.summary is None else "summary"
        count = math.prod(self.x_shape) - self.covariate_count
        return tuple(f"{kind} {index + 1}" for index in range(count))

    def as_data(self, value: Any, argument: str = "observed") -> Floats:
        """One dataset or several as an array. Any labels are matched to those of `observed`."""
        return as_data(value, argument, self.axes, (self.member or self).data_names)

    def summarise(self, data: Floats) -> Floats:
        """The summaries of a batch of datasets."""
        return summarise(self.summary, self.batched, data, self.summary_axes)

    def dataset_likelihood(
        self, data: Floats, covariates: Floats | None = None, pointwise: bool = False
    ) -> DatasetLikelihood:
        """`log_density` as the likelihood of any dataset, before its summary."""
        assert self.log_density is not None
        rows = data if self.replicates else data[None]
        return DatasetLikelihood(
            self.log_density, rows, covariates, self.batched, self.density_rows, pointwise
        )

    def failures(self, theta: ArrayLike, seed: Seed = 0) -> Counter[str]:
        """How many simulations at θ fail for each reason, if the model itself can tell why."""
        return Counter()

    def unsolved(self, theta: Floats, seed: Seed = 0) -> np.ndarray:
        """For each row of θ, why a solver gave up though the model may be sound; else empty."""
        return np.full(len(theta), "")

    def tightened(self) -> Self | None:
        """The same problem solved more accurately, if it has tolerances left to tighten."""
        return None

    def fingerprint(self) -> str:
        """A text that changes whenever stored simulations would no longer be this problem's."""
        if self.member is not None and self.groups is not None:
            return digest(self.member.fingerprint(), self.prior_draws(), self.groups.index)
        code: tuple[Any, ...]
        code = (self.simulator, self.summary) if self.version is None else (self.version,)
        shapes = (self.data_shape, self.x_shape, self.batch_size, self.replicates)
        if self.version is not None and any(each.kind in (str, float) for each in self.axes):
            # With a version no stored simulation is repeated, so nothing else shows a new order.
            code += (repr([each.labels for each in self.axes]),)
        code += () if self.covariates is None else (self.covariates,)
        return digest(self.prior.names, self.prior_draws(), repr(shapes), *code)

    def prior_draws(self) -> list[str]:
        # They stand for the prior in the fingerprint, rounded so that they agree between machines.
        return [f"{value:.9g}" for value in self.prior.sample(64, seed=0).ravel()]

    def simulation_job(self, summarised: bool) -> Job:
        """The simulator, as workers call it."""
        if self.simulator is None:
            raise InputError(
                "this problem has no simulator, so it needs simulations from a file, and a method "
                "that learns from the prior alone, such as npe"
            )
        return Job(
            self.simulator,
            self.data_shape,
            self.batched,
            self.compiled,
            whole_set=len(self.observed) if self.replicates and self.covariates is None else 0,
            summary=self.summary if summarised else None,
            summary_shape=self._summary_shape,
            parameters=self.prior.names,
            axes=self.axes,
            data_names=self.data_names,
            summary_axes=self.summary_axes,
            may_vary=self.summary is not None and not self.replicates,
        )

    def likelihood_job(self) -> Job:
        """The likelihood, as workers call it."""
        if self.likelihood is None:
            raise InputError("this problem has no likelihood")
        is_density = isinstance(self.likelihood, DatasetLikelihood | PopulationLikelihood)
        return Job(
            self.likelihood,
            (),
            self.batched,
            self.compiled,
            is_simulator=False,
            parameters=self.prior.names,
            label="log_density" if is_density else "log_likelihood",
        )

    def group_likelihood_job(self) -> Job | None:
        """For a population with a likelihood, each group's term of it."""
        if not isinstance(self.likelihood, PopulationLikelihood):
            return None
        shape = (len(self.likelihood.groups.labels),)
        return replace(self.likelihood_job(), function=self.likelihood.by_group, shape=shape)

    def misfit_job(self) -> Job | None:
        """If the likelihood is made of residuals, a quick, rough form of it to guide a search.

        A row holds the log likelihood, the residuals r and as many log scales s, such that the
        first is about −Σ(r²/2 + s) plus a constant. A failure is −∞ and then zeros.
        """
        return None

    def gradient_job(self) -> Job | None:
        """The user's own gradient, as workers call it."""
        if self.likelihood_gradient is None:
            return None
        return Job(
            self.likelihood_gradient,
            (self.prior.dim,),
            self.batched,
            self.compiled,
            is_simulator=False,
            parameters=self.prior.names,
            data_names=self.prior.names,
            label="gradient",
        )

    def derivatives_job(self, information: bool, looser: float = 1.0) -> Job | None:
        """The likelihood's derivatives by θ, if the model computes them along with it.

        A row holds the log likelihood, its gradient and, if asked, the flattened Gauss–Newton
        matrix JᵀJ, where J is the Jacobian of the r and s of `misfit_job`. A failure is −∞ and
        then zeros. Without `information`, `looser` is a factor on the solver's relative tolerance.
        """
        return None

    def derivatives_cost(self, information: bool, looser: float = 1.0) -> float:
        """How many likelihoods one row of `Runner.derivatives` counts as."""
        if information and self.misfit_job() is not None:
            return self.prior.dim + 1
        return 2 * self.prior.dim + 1 if self.likelihood_gradient is None else 2

    def _as_one_array(self, observed: Any, structure: Any) -> tuple[Any, Axes]:
        """An object becomes its summary. A dict of unlike arrays is packed, and has these axes."""
        summary = object_summary(self.summary, observed, self.batched, self.replicates)
        if summary is not None:
            if self.log_density is not None:
                raise InputError("log_density needs data that are arrays; give a log_likelihood")
            self.summary, observed = summary, summary.of_data(observed, self.replicates)
            if self.simulator is not None:
                self.simulator = Summarised(self.simulator, summary.function)
        always = isinstance(structure, Mapping) and self.summary is None
        if not (axes := packing_axes(observed, "observed", self.replicates, always)):
            return observed, ()
        if self.log_density is not None:
            self.log_density = OfParts(self.log_density, parts_of(axes))
        return as_data(observed, "observed", axes), axes

    def _summarised_observation(self, axes: Axes) -> tuple[Floats, Axes]:
        rows = self.observed if self.replicates else self.observed[None]
        rows, axes = summarise_observation(self.summary, self.batched, rows, axes)
        self._summary_shape = rows.shape[1:]
        return with_covariates(rows, self.covariates) if self.replicates else rows[0], axes
