"""Runs a problem's simulator and likelihood, seeded and counted."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from posterity.arrays import Floats, Seed, failed_rows, generator
from posterity.simulation.problem import Problem


class Runner:
    """The one way in which methods and checks call the user's code.

    Random streams depend only on the seed, the `stream`, the number of the call and the index.
    """

    def __init__(
        self,
        problem: Problem,
        *,
        seed: Seed = 0,
        limit: int | None = None,
        stream: str = "fit",
        workers: int | None = None,
        timeout: float | None = None,
        client: Any = None,
        store: Any = None,
    ) -> None:
        self.problem = problem
        self.limit = limit
        self.workers = workers
        self.spent = 0
        """Simulations run so far."""
        self.failed = 0
        self.evaluations = 0
        """Likelihoods evaluated so far."""
        self._rng = generator(seed, stream)

    @property
    def remaining(self) -> int:
        """How many more simulations the limit allows. Asking for more is our own fault."""
        return 2**62 if self.limit is None else self.limit - self.spent

    def from_prior(self, n: int) -> tuple[Floats, Floats]:
        """The next `n` pairs (θ, x) from the prior. They are the same for every method."""
        theta = self.problem.prior.sample(n, self._rng)
        return theta, self.simulate(theta)

    def simulate(self, theta: Floats) -> Floats:
        """Summarised simulations, shaped (n, *problem.x_shape). A failure is NaN throughout."""
        return self.problem.summarise(self.simulate_raw(theta))

    def simulate_raw(self, theta: Floats) -> Floats:
        """Simulations as the simulator gives them, shaped (n, *problem.data_shape)."""
        if len(theta) > self.remaining:
            raise RuntimeError("a method asked for more simulations than its budget")
        run = self.problem.simulator
        data = run(theta, self._rng) if self.problem.batched else [run(t, self._rng) for t in theta]
        data = np.asarray(data, dtype=np.float64).reshape(len(theta), *self.problem.data_shape)
        self.spent += len(theta)
        self.failed += int(failed_rows(data).sum())
        return data

    def log_likelihood(self, theta: Floats) -> Floats:
        """The log likelihood of each row; never NaN."""
        run: Any = self.problem.likelihood
        self.evaluations += len(theta)
        if self.problem.compiled and self.workers != 1 and len(theta) > 64:
            with ThreadPoolExecutor(2) as pool:
                values = np.concatenate(list(pool.map(run, np.array_split(theta, 2))))
        else:
            values = np.asarray(run(theta) if self.problem.batched else [run(t) for t in theta])
        return np.where(np.isnan(values), -np.inf, values).reshape(len(theta))
