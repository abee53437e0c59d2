"""The public `Problem`: a `ProblemSpec`, with shortcuts to a runner and to the file readers."""

import copy
import dataclasses
import logging
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, Seed, as_parameters
from posterity.errors import InputError, UnsupportedError
from posterity.simulation.coords import for_shape
from posterity.simulation.covariates import as_covariates, paired_covariates
from posterity.simulation.data_files import read_observations
from posterity.simulation.fixed import FreeGradient, WithFixed, by_column, checked_values
from posterity.simulation.group_likelihood import PopulationLikelihood
from posterity.simulation.groups import member_prior
from posterity.simulation.jobs.chunks import Chunk, Grid
from posterity.simulation.objects import ObjectSummary
from posterity.simulation.runner import Runner
from posterity.simulation.spec import ProblemSpec
from posterity.text import quoted, suggestion

_FUNCTIONS_OF_THETA = ("simulator", "likelihood", "log_density")

log = logging.getLogger("posterity")


class Problem(ProblemSpec):
    """An inference problem.

    Args:
        prior: A `posterity.Prior`, or the `Posterior` of earlier data.
        simulator: `simulator(theta, rng)` returns one dataset, shaped as `observed`, for one θ. A
            simulation fails if it raises, returns None, is NaN throughout or holds an infinite
            value. Leave it out if there is a likelihood, or all simulations come from a file.
        observed: The data. NaN marks a missing value. If they have labels (pandas, xarray or a
            dict), so may whatever else stands for a dataset, and it is matched to them. The
            arrays of a dict may differ in shape, and are then packed into one flat vector.
        batched: Whether θ has shape (n, d) and the result n rows, for all the functions.
        log_likelihood: `log_likelihood(theta)` is ln p(observed | θ), without any randomness.
        gradient: `gradient(theta)` is the derivative of `log_likelihood` by each parameter.
            Without it, finite differences stand in, at two likelihoods for each parameter.
        summary: `summary(dataset)` reduces a dataset before any method sees it. With one, a
            dataset may be any object, and simulations may differ in length.
        structure: "flat", "set", "series" or "image": how the networks read one simulation. By
            default it is found out. For a dict of arrays, it may be a dict with some of its keys.
        data_names: A name for each value of a dataset, for reports and the columns of files.
            By default they are the labels of `observed`, if it has a name for each value.
        replicates: Whether the rows of `observed` are independent given θ. The simulator returns
            one such row. If it returns a whole set, the first row is used, and a set whose rows
            prove to be sorted or dependent is refused. `summary` sees single rows.
        batch_size: The most rows for one batched call. The default is 1,000.
        version: Your own label for the state of your code. Stored simulations are then reused for
            as long as it stays the same, whatever else changes in the functions.
        coords: A table with a row for each value of `observed`, in columns such as time, subject
            and observable. Plots take their axes and panels from it, and ArviZ its labels. By
            default they are the named indexes of `observed`.
        covariates: With `replicates`, a table of numbers with a row for each trial: what was set
            and not measured, such as a stimulus. Then `simulator(theta, rng, covariates)` returns
            one trial for one such row; batched, it gets a row for each row of θ.
        log_density: `log_density(theta, x)` is ln p(x | θ) for any dataset x, before its summary,
            or for one replicate. With `covariates` it takes them too. Batched, each argument has a
            row for each row of θ. It gives the problem its likelihood, corrects trained
            estimators, and is tested against the simulator.
        groups: With `replicates` and a `Varying` prior, the label of each row's group. The
            simulator and `log_density` then see one group's values, with a column for each entry
            of the prior's dict. The problem's own θ and datasets are those of all the groups.
    """

    member: Self | None

    def simulate(
        self, theta: ArrayLike, seed: Seed = 0, workers: int | None = None, covariates: Any = None
    ) -> Floats:
        """A noisy dataset, or one replicate, for each θ. A failed simulation is NaN throughout.

        `covariates` has a row for each θ; by default they take the problem's trials in turn.
        One θ, or `workers=1`, runs in this process, where a debugger can see it.
        """

        def simulate(runner: Runner, rows: Floats) -> Floats:
            if covariates is None:
                return runner.simulate_raw(rows)
            return runner.simulate_raw(rows, as_covariates(covariates, len(rows), *self._columns()))

        return self._evaluate(simulate, theta, seed, workers)

    def pointwise_log_likelihood(self, theta: ArrayLike) -> Floats:
        """ln p(row | θ) of each replicate, in a last axis: 0 if it is missing, −∞ for a failure."""
        function: Callable[[Floats], Floats]
        if isinstance(self.likelihood, PopulationLikelihood):
            function = self.likelihood.by_row
        elif self.log_density is None or not self.replicates:
            raise UnsupportedError("a likelihood for each row needs log_density and replicates")
        else:
            function = self.dataset_likelihood(self.observed, self.covariates, pointwise=True)
        job = dataclasses.replace(
            self.likelihood_job(), function=function, shape=(len(self.observed),)
        )

        def terms(rows: Floats) -> Floats:
            values = job.run(Chunk((0, 0), Grid(self.batch_size), 0, rows)).values
            return np.where(np.isnan(values), -np.inf, values)

        return self._for_rows(terms, theta)

    def log_likelihood(self, theta: ArrayLike, workers: int | None = None) -> Floats:
        """ln p(observed | θ) for each θ. A failure is −∞."""
        return self._evaluate(Runner.log_likelihood, theta, 0, workers)

    def gradient(self, theta: ArrayLike, workers: int | None = None) -> Floats:
        """∂ ln L / ∂θ for each θ, on the linear scale. A failure is NaN throughout."""
        return self._evaluate(Runner.gradient, theta, 0, workers)

    def predict(self, theta: ArrayLike) -> Floats:
        """The noise-free data for each θ."""
        raise UnsupportedError("only a PEtab problem can predict without noise")

    def observing(self, observed: Any, covariates: Any = None) -> "Problem":
        """The same design with other data, and with their `covariates` if those differ too.

        A `log_likelihood`, which is tied to the old data, is dropped. A `log_density` is kept.
        """
        if isinstance(self.summary, ObjectSummary) and type(observed) is not np.ndarray:
            observed = self.summary.of_data(observed, self.replicates)
        data, given = self.as_data(observed), self.covariates
        if self.member is not None and self.groups is not None:
            if data.size != self.observed.size:
                raise InputError(f"observed has shape {data.shape}, not {self.observed.shape}")
            other = self.member.observing(data, covariates)
            other._become_population(self.prior, self.groups)
            return other
        if covariates is not None:
            given = paired_covariates(covariates, observed, len(data), *self._columns())
        other = Problem(
            self.prior,
            self.simulator,
            data,
            covariates=given,
            log_density=self.log_density,
            batched=self.batched,
            summary=self.summary,
            replicates=self.replicates,
            batch_size=self.batch_size if self.batched else None,
            version=self.version,
        )
        if other.data_shape != self.data_shape:
            raise InputError(
                f"observed has shape {other.observed.shape}, not {self.observed.shape}"
            )
        other.data_names, other.axes, other.structure = self.data_names, self.axes, self.structure
        other.covariate_names, other.density_rows = self.covariate_names, self.density_rows
        if self.log_density is not None:
            other.likelihood = other.dataset_likelihood(other.observed, other.covariates)
        other.coords = (
            for_shape(self.coords, other.observed.shape) if self.replicates else self.coords
        )
        if other.summary_axes != self.summary_axes:
            other.x_observed, other.summary_axes = other._summarised_observation(self.summary_axes)
        return other

    def fix(self, /, **values: float) -> Self:
        """The problem with these parameters held at these values, and the others left to infer.

        Your functions still get all of θ. A joint prior is conditioned on the values. A block
        takes a list of them.
        """
        from posterity.priors import editing

        names = self.prior.names
        held = checked_values(by_column(values, names, self.prior.blocks), names, "fix")
        other = copy.copy(self)
        parts = editing.given(editing.factors(self.prior), held)
        other.prior = editing.product(parts, [name for name in names if name not in held])
        if self.member is not None and self.groups is not None:
            member = self.member.fix(**held)
            if member.log_density is not None:
                member.likelihood = member.dataset_likelihood(member.observed, member.covariates)
            member._become_population(other.prior, self.groups)
            return member
        template = np.array([held.get(name, np.nan) for name in names])
        for attribute in _FUNCTIONS_OF_THETA:
            if (function := getattr(self, attribute)) is not None:
                setattr(other, attribute, WithFixed(function, template))
        if self.likelihood_gradient is not None:
            whole = WithFixed(self.likelihood_gradient, template)
            other.likelihood_gradient = FreeGradient(whole, names)
        if self.version is not None:  # Else other values would find these simulations.
            other.version = f"{self.version}, with {sorted(held.items())}"
        return other

    def with_prior(self, prior: Any) -> Self:
        """The problem with another prior for some or all of its parameters. The rest keep theirs.

        Give a `Prior`, a dict of distributions, or an earlier `Posterior`, of which the
        parameters that this problem shares are taken.
        """
        from posterity.priors import editing
        from posterity.results.next_prior import as_prior

        new, other = as_prior(prior, self.prior.names), copy.copy(self)
        for name in new.group_names:
            if name not in self.prior.names:
                near = suggestion(name, self.prior.names)
                raise InputError(f"prior: {quoted(name)} is not a parameter of the problem{near}")
        if self.member is None or self.groups is None:
            if new.hierarchy is not None:
                raise InputError("prior: a Varying parameter needs a problem that has groups")
            other.prior = editing.replaced(self.prior, new)
            return other
        whole, other = editing.replaced(self.prior, new), copy.copy(self.member)
        if whole.group_names != self.prior.group_names:
            raise InputError("prior: each parameter must keep its shape")
        other.prior = member_prior(whole)
        other._become_population(whole, self.groups)
        return other

    def read_observations(self, path: Path) -> dict[str, Floats]:
        """The named datasets in a file, each shaped as `observed`, with NaN for what is missing."""
        return read_observations(
            Path(path), self.data_shape, self.data_names, self.replicates, self.axes
        )

    def _columns(self) -> tuple[tuple[str, ...] | None, int]:
        """The names and the number of the covariates."""
        if self.covariates is None:
            raise InputError("covariates: this problem has none")
        return self.covariate_names, self.covariate_count

    def _evaluate(
        self,
        method: Callable[[Runner, Floats], Floats],
        theta: ArrayLike,
        seed: Seed,
        workers: int | None,
    ) -> Floats:
        theta = as_parameters(theta, self.prior.names)
        is_many = theta.size > self.prior.dim
        runner = Runner(self, seed=seed, workers=workers, stops_early=False, isolate=is_many)
        result = self._for_rows(partial(method, runner), theta)
        for name, failures in (
            ("The simulator", runner.failures),
            ("log_likelihood", runner.likelihood_failures),
            ("gradient", runner.gradient_failures),
        ):
            if failures.traceback:
                log.warning("%s", failures.describe(name, self))
        return result

    def _for_rows(self, function: Callable[[Floats], Floats], theta: ArrayLike) -> Floats:
        """A function of a matrix of θ, for θ with any leading axes."""
        theta = as_parameters(theta, self.prior.names)
        result = function(theta.reshape(math.prod(theta.shape[:-1]), self.prior.dim))
        return result.reshape(theta.shape[:-1] + result.shape[1:])


def checked_problem(problem: Any) -> Problem:
    if not isinstance(problem, Problem):
        raise InputError(
            f"problem must be a posterity.Problem, not {type(problem).__name__}; "
            "posterity.load reads one from a file"
        )
    return problem


def refuse_population(problem: Problem, call: str) -> None:
    """Its density grows without bound as a spread and the groups' differences shrink together."""
    if problem.prior.hierarchy is not None:
        raise UnsupportedError(
            f"{call} needs a best point, and a population has none; use infer, or give the "
            "Varying parameters ordinary priors"
        )
