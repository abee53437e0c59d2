"""A prior, a simulator and data: all that a method may know of the user's science."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, Seed, as_floats, as_parameters
from posterity.errors import InputError, UnsupportedError
from posterity.priors import Prior


@dataclass(frozen=True)
class Layout:
    """What each value of a flat dataset measures, for plots and for checks by observable."""

    observables: tuple[str, ...]
    conditions: tuple[str, ...]
    times: tuple[float, ...]


class Problem:
    """An inference problem.

    `simulator(theta, rng)` returns one dataset, shaped as `observed`, for one θ. With `batched`, θ
    has shape (n, d) and the result n rows. `log_likelihood(theta)` is called in the same way.
    `summary(dataset)` reduces one dataset (n of them, if `batched`) before any method sees it.
    With `replicates`, `observed` has independent rows and the simulator returns one such row.
    """

    compiled = False
    """Whether the callables are cheap machine code that frees the GIL, and so run on threads."""
    layout: Layout | None = None
    initial_prior: Prior | None = None
    """Where optimisers should start, if not from the prior. It never enters inference."""
    noise_parameters: tuple[str, ...] = ()
    """The parameters that change only how the hidden dynamics are observed."""

    def __init__(
        self,
        prior: Prior,
        simulator: Callable[[Floats, np.random.Generator], Any],
        observed: ArrayLike,
        *,
        batched: bool = False,
        log_likelihood: Callable[[Floats], Any] | None = None,
        summary: Callable[[Floats], Any] | None = None,
        data_names: Sequence[str] | None = None,
        replicates: bool = False,
    ) -> None:
        self.prior = prior
        self.simulator = simulator
        self.observed = np.atleast_1d(as_floats(observed, "observed"))
        self.batched = batched
        self.likelihood = log_likelihood
        self.summary = summary
        self.data_names = None if data_names is None else tuple(data_names)
        self.replicates = replicates
        if replicates and self.observed.ndim == 1:
            self.observed = self.observed[:, None]
        rows = self.summarise(self.observed if replicates else self.observed[None])
        self.x_observed: Floats = rows if replicates else rows[0]
        """The observation as methods see it: summarised, and with `replicates` one row each."""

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

    def summarise(self, data: Floats) -> Floats:
        """The summaries of a batch of datasets."""
        if self.summary is None:
            return data
        x = self.summary(data) if self.batched else [self.summary(row) for row in data]
        x = as_floats(x, "the summary")
        return x[:, None] if x.ndim == 1 else x

    def simulate(self, theta: ArrayLike, seed: Seed = 0, workers: int | None = None) -> Floats:
        """A noisy dataset for each θ. A failed simulation is NaN throughout."""
        from posterity.simulation.runner import Runner

        runner = Runner(self, seed=seed, workers=workers)
        return self._for_rows(runner.simulate_raw, theta)

    def log_likelihood(self, theta: ArrayLike, workers: int | None = None) -> Floats:
        """ln p(observed | θ) for each θ. A failure is −∞."""
        from posterity.simulation.runner import Runner

        if not self.has_likelihood:
            raise InputError("this problem has no likelihood")
        return self._for_rows(Runner(self, workers=workers).log_likelihood, theta)

    def predict(self, theta: ArrayLike) -> Floats:
        """The noise-free data for each θ."""
        raise UnsupportedError("only a PEtab problem can predict without noise")

    def tightened(self) -> "Problem | None":
        """The same problem solved more accurately, if it has tolerances left to tighten."""
        return None

    def observing(self, observed: ArrayLike) -> "Problem":
        """The same design with other data. A likelihood tied to the old data is dropped."""
        return Problem(
            self.prior,
            self.simulator,
            observed,
            batched=self.batched,
            summary=self.summary,
            data_names=self.data_names,
            replicates=self.replicates,
        )

    def read_observations(self, path: Path) -> dict[str, Floats]:
        """The named datasets in a file, each shaped as `observed`, with NaN for what is missing."""
        raise NotImplementedError

    def fingerprint(self) -> str:
        """A text that changes whenever stored simulations would no longer be this problem's."""
        raise NotImplementedError

    def _for_rows(self, function: Callable[[Floats], Floats], theta: ArrayLike) -> Floats:
        theta = as_parameters(theta, self.prior.dim)
        result = function(theta.reshape(-1, self.prior.dim))
        return result.reshape(theta.shape[:-1] + result.shape[1:])
