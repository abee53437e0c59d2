"""A prior, a simulator and data: all that a method may know of the user's science."""

import inspect
import logging
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from posterity.archive import storable
from posterity.arrays import Floats, Seed, as_count, as_data, as_parameters
from posterity.errors import InputError, UnsupportedError
from posterity.labels import Axes, axes_of, shares_labels
from posterity.simulation import contents
from posterity.simulation.jobs import Job

if TYPE_CHECKING:
    from posterity.priors import Prior

_BATCH_SIZE = 1000
_COMPILED_BATCH_SIZE = 500
_MOST_BATCH_VALUES = 2**23

log = logging.getLogger("posterity")


@storable("layout")
@dataclass(frozen=True)
class Layout:
    """What each value of a flat dataset measures, for plots and for checks by observable."""

    observables: tuple[str, ...]
    conditions: tuple[str, ...]
    times: tuple[float, ...]


class Problem:
    """An inference problem.

    Args:
        prior: A `posterity.Prior`.
        simulator: `simulator(theta, rng)` returns one dataset, shaped as `observed`, for one θ. A
            simulation fails if it raises, returns None, is NaN throughout or holds an infinite
            value. Leave it out if there is a likelihood, or all simulations come from a file.
        observed: The data. NaN marks a missing value. If they have labels (pandas, xarray or a
            dict), so may whatever else stands for a dataset, and it is matched to them.
        batched: Whether θ has shape (n, d) and the result n rows, for all the functions.
        log_likelihood: `log_likelihood(theta)` is ln p(observed | θ), without any randomness.
        gradient: `gradient(theta)` is the derivative of `log_likelihood` by each parameter.
            Without it, finite differences stand in, at two likelihoods for each parameter.
        summary: `summary(dataset)` reduces a dataset before any method sees it.
        data_names: A name for each value of a dataset, for reports and the columns of files.
            By default they are the labels of `observed`, if it has a name for each value.
        replicates: Whether the rows of `observed` are independent given θ. The simulator returns
            one such row. If it returns a whole set, the first row is used, and a set whose rows
            prove to be sorted or dependent is refused. `summary` sees single rows.
        batch_size: The most rows for one batched call. The default is 1,000.
        version: Your own label for the state of your code. Stored simulations are then reused for
            as long as it stays the same, whatever else changes in the functions.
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

    def __init__(
        self,
        prior: "Prior",
        simulator: Callable[[Floats, np.random.Generator], Any] | None = None,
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
    ) -> None:
        self.prior = _checked_prior(prior)
        self.simulator = _checked_function(simulator, "simulator", "theta", "rng")
        self.likelihood = _checked_function(log_likelihood, "log_likelihood", "theta")
        self.likelihood_gradient = _checked_function(gradient, "gradient", "theta")
        if gradient is not None and log_likelihood is None:
            raise InputError("gradient needs the log_likelihood that it is the derivative of")
        self.summary = _checked_function(summary, "summary", "data")
        self.batched = _checked_flag(batched, "batched")
        self.replicates = _checked_flag(replicates, "replicates")
        self.observed = _checked_observation(observed, self.replicates)
        size = math.prod(self.data_shape)
        self.axes: Axes = axes_of(observed, "observed")[self.replicates :]
        """The labels of one simulation, to which `as_data` matches others."""
        self.data_names = _checked_names(data_names, size)
        if self.data_names is None:
            self.data_names = _own_names(observed, self.axes, size)
        elif shares_labels(self.axes, self.data_names):
            self.axes = ()
            self.observed = _checked_observation(self.as_data(observed), self.replicates)
        self.batch_size = self._checked_batch_size(batch_size)
        self.version = None if version is None else str(version)
        self.summary_axes: Axes = ()
        """The labels that the summary gives its values."""
        self.x_observed: Floats = self._summarised_observation()
        """The observation as methods see it: summarised, and with `replicates` one row each."""

    def __repr__(self) -> str:
        names = ", ".join(self.prior.names)
        return f"<{type(self).__name__} of {names}, with data of shape {self.observed.shape}>"

    @property
    def data_shape(self) -> tuple[int, ...]:
        """The shape of one simulation."""
        return self.observed.shape[self.replicates :]

    @property
    def x_shape(self) -> tuple[int, ...]:
        """The shape of one simulation after its summary."""
        return self.x_observed.shape[self.replicates :]

    @property
    def has_likelihood(self) -> bool:
        return self.likelihood is not None

    @property
    def value_names(self) -> tuple[str, ...]:
        """What each value of a flat, summarised simulation belongs to."""
        if self.summary is None and self.layout is not None:
            return self.layout.observables
        if self.summary is None and self.data_names is not None:
            return self.data_names
        kind = "value" if self.summary is None else "summary"
        return tuple(f"{kind} {index + 1}" for index in range(math.prod(self.x_shape)))

    def as_data(self, value: Any, argument: str = "observed") -> Floats:
        """One dataset or several as an array. Any labels are matched to those of `observed`."""
        return as_data(value, argument, self.axes, self.data_names)

    def summarise(self, data: Floats) -> Floats:
        """The summaries of a batch of datasets."""
        return summarise(self.summary, self.batched, data, self.summary_axes)

    def simulate(self, theta: ArrayLike, seed: Seed = 0, workers: int | None = None) -> Floats:
        """A noisy dataset for each θ. A failed simulation is NaN throughout.

        One θ, or `workers=1`, runs in this process, where a debugger can see it.
        """
        return self._evaluate("simulate_raw", theta, seed, workers)

    def log_likelihood(self, theta: ArrayLike, workers: int | None = None) -> Floats:
        """ln p(observed | θ) for each θ. A failure is −∞."""
        return self._evaluate("log_likelihood", theta, 0, workers)

    def gradient(self, theta: ArrayLike, workers: int | None = None) -> Floats:
        """∂ ln L / ∂θ for each θ, on the linear scale. A failure is NaN throughout."""
        return self._evaluate("gradient", theta, 0, workers)

    def predict(self, theta: ArrayLike) -> Floats:
        """The noise-free data for each θ."""
        raise UnsupportedError("only a PEtab problem can predict without noise")

    def failures(self, theta: ArrayLike, seed: Seed = 0) -> Counter[str]:
        """How many simulations at θ fail for each reason, if the model itself can tell why."""
        return Counter()

    def unsolved(self, theta: Floats, seed: Seed = 0) -> np.ndarray:
        """For each row of θ, why a solver gave up though the model may be sound; else empty."""
        return np.full(len(theta), "")

    def tightened(self) -> "Problem | None":
        """The same problem solved more accurately, if it has tolerances left to tighten."""
        return None

    def observing(self, observed: Any) -> "Problem":
        """The same design with other data. A likelihood tied to the old data is dropped."""
        other = Problem(
            self.prior,
            self.simulator,
            self.as_data(observed),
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
        other.data_names, other.axes = self.data_names, self.axes
        if other.summary_axes != self.summary_axes:
            other.summary_axes = self.summary_axes
            other.x_observed = other._summarised_observation()
        return other

    def read_observations(self, path: Path) -> dict[str, Floats]:
        """The named datasets in a file, each shaped as `observed`, with NaN for what is missing."""
        from posterity.simulation.files import read_observations

        return read_observations(
            Path(path), self.data_shape, self.data_names, self.replicates, self.axes
        )

    def fingerprint(self) -> str:
        """A text that changes whenever stored simulations would no longer be this problem's."""
        code: tuple[Any, ...]
        code = (self.simulator, self.summary) if self.version is None else (self.version,)
        draws = [f"{value:.9g}" for value in self.prior.sample(64, seed=0).ravel()]
        shapes = (self.data_shape, self.x_shape, self.batch_size, self.replicates)
        if self.version is not None and any(each.kind in (str, float) for each in self.axes):
            # No stored simulation is then repeated, which would show that its order has changed.
            code += (repr([each.labels for each in self.axes]),)
        return contents.digest(self.prior.names, draws, repr(shapes), *code)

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
            whole_set=len(self.observed) if self.replicates else 0,
            summary=self.summary if summarised else None,
            summary_shape=self.x_shape,
            parameters=self.prior.names,
            axes=self.axes,
            data_names=self.data_names,
            summary_axes=self.summary_axes,
        )

    def likelihood_job(self) -> Job:
        """The likelihood, as workers call it."""
        if self.likelihood is None:
            raise InputError("this problem has no likelihood")
        return Job(
            self.likelihood,
            (),
            self.batched,
            self.compiled,
            is_simulator=False,
            parameters=self.prior.names,
        )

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

    def derivatives_job(self, information: bool) -> Job | None:
        """The likelihood's derivatives by θ, if the model computes them along with it.

        A row holds the log likelihood, its gradient and, if asked, the flattened Gauss–Newton
        matrix JᵀJ, where J is the Jacobian of the r and s of `misfit_job`. A failure is −∞ and
        then zeros.
        """
        return None

    def derivatives_cost(self, information: bool) -> float:
        """How many likelihoods one row of `Runner.derivatives` counts as."""
        if information and self.misfit_job() is not None:
            return self.prior.dim + 1
        return 2 * self.prior.dim + 1 if self.likelihood_gradient is None else 2

    def _evaluate(self, what: str, theta: ArrayLike, seed: Seed, workers: int | None) -> Floats:
        from posterity.simulation.runner import Runner

        theta = as_parameters(theta, self.prior.names)
        is_many = theta.size > self.prior.dim
        runner = Runner(self, seed=seed, workers=workers, stops_early=False, isolate=is_many)
        result = self._for_rows(getattr(runner, what), theta)
        for name, failures in (
            ("The simulator", runner.failures),
            ("log_likelihood", runner.likelihood_failures),
            ("gradient", runner.gradient_failures),
        ):
            if failures.traceback:
                log.warning("%s", failures.describe(name, self))
        return result

    def _for_rows(self, function: Callable[[Floats], Floats], theta: ArrayLike) -> Floats:
        theta = as_parameters(theta, self.prior.names)
        result = function(theta.reshape(math.prod(theta.shape[:-1]), self.prior.dim))
        return result.reshape(theta.shape[:-1] + result.shape[1:])

    def _checked_batch_size(self, size: int | None) -> int:
        if size is not None and not self.batched:
            raise InputError("batch_size is for a simulator with batched=True")
        if size is not None:
            return as_count(size, "batch_size")
        if not self.batched:
            return 1
        most = _MOST_BATCH_VALUES // math.prod(self.data_shape)
        return max(1, min(_COMPILED_BATCH_SIZE if self.compiled else _BATCH_SIZE, most))

    def _summarised_observation(self) -> Floats:
        rows = self.observed if self.replicates else self.observed[None]
        if self.summary is not None:
            found = _summaries(self.summary, self.batched, rows)
            self.summary_axes = self.summary_axes or axes_of(found, "the summary")[1:]
            rows = _as_rows(found, rows, self.summary_axes)
        if rows.size == 0 or np.isnan(rows).all() or np.isinf(rows).any():
            raise InputError(
                "the summary of the observed data is empty, infinite or NaN throughout; "
                "if values are missing, the summary has to allow for NaN"
            )
        return rows if self.replicates else rows[0]


def summarise(
    summary: Callable[[Floats], Any] | None, batched: bool, data: Floats, axes: Axes = ()
) -> Floats:
    """The summaries of datasets that no simulator has just made, in the order of `axes`."""
    return data if summary is None else _as_rows(_summaries(summary, batched, data), data, axes)


def _summaries(summary: Callable[[Floats], Any], batched: bool, data: Floats) -> Any:
    try:
        return summary(data.copy()) if batched else [summary(row) for row in data.copy()]
    except Exception as error:
        raise InputError(f"the summary raised {type(error).__name__}: {error}") from error


def _as_rows(summaries: Any, data: Floats, axes: Axes) -> Floats:
    x = as_data(summaries, "the summary", axes)
    if x.shape[:1] != data.shape[:1]:
        raise InputError(
            f"with batched=True the summary must return a row for each dataset, but for shape "
            f"{data.shape} it returned {x.shape}"
        )
    return x[:, None] if x.ndim == 1 else x


def _checked_prior(prior: Any) -> "Prior":
    from posterity.priors import Prior  # Workers import this file, and start faster without SciPy.

    if not isinstance(prior, Prior):
        raise InputError(f"prior must be a posterity.Prior, not {type(prior).__name__}")
    return prior


def _checked_function(function: Any, name: str, *arguments: str) -> Any:
    if function is None:
        return None
    form = f"{name} must be a function of ({', '.join(arguments)})"
    if not callable(function):
        raise InputError(f"{form}, not {type(function).__name__}")
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Built-in functions may not state one.
        return function
    try:
        signature.bind(*arguments)
    except TypeError:
        raise InputError(f"{form}, but it takes {signature}") from None
    return function


def _checked_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _checked_observation(observed: Any, replicates: bool) -> Floats:
    values = np.array(as_data(observed, "observed"), ndmin=1)
    if values.size == 0 or np.isnan(values).all():
        raise InputError("observed holds no values")
    if np.isinf(values).any():
        place = np.argwhere(np.isinf(values))[0].tolist()
        raise InputError(f"observed{place} is infinite; use NaN for a missing value")
    return values[:, None] if replicates and values.ndim == 1 else values


def _own_names(observed: Any, axes: Axes, count: int) -> tuple[str, ...] | None:
    """The labels of `observed`, if each value has a text of its own. Times and dates are none."""
    indexes = observed.axes if hasattr(observed, "iloc") else [each.labels or () for each in axes]
    for labels in list(reversed(indexes))[: len(axes)]:
        is_one_each = len(set(labels)) == len(labels) == count
        if is_one_each and all(isinstance(label, str) and label for label in labels):
            return tuple(labels)
    return None


def _checked_names(names: Sequence[str] | None, count: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str) or not hasattr(names, "__len__") or len(names) != count:
        raise InputError(f"data_names must be a list of {count} names, one for each value")
    if not all(isinstance(name, str) and name for name in names):
        raise InputError("data_names must be strings that are not empty")
    name, uses = Counter(names).most_common(1)[0]
    if uses > 1:
        raise InputError(f"data_names holds {name!r} {uses} times")
    return tuple(names)
