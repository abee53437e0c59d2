"""The best parameters of a PEtab problem, by multi-start optimisation of PEtab's objective."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from posterity.arrays import Floats, Seed, as_count, generator
from posterity.errors import InputError
from posterity.inference.result_files import write_table
from posterity.petab import PetabProblem
from posterity.petab.parameters import Parameters
from posterity.priors import Prior
from posterity.samplers.optimise import minimise
from posterity.simulation import Problem
from posterity.simulation.progress import Bar

SAME_VALUE = 0.01
"""Searches whose objectives differ by less have found the same optimum."""

_FEWEST_STARTS, _MOST_STARTS = 20, 200
_ROUNDS_OF_STARTS = 100


@dataclass(frozen=True)
class Optima:
    """Where each search ended, best first. `theta` is (starts, d), on the linear scale.

    `neg_log_prior` sums the densities of θ, not of its logarithm, over the stated objective priors.
    One that is flat on the parameter's scale adds nothing, as a blank one does.
    """

    table: Parameters = field(repr=False)
    theta: Floats
    neg_log_likelihood: Floats
    neg_log_prior: Floats
    converged: np.ndarray
    evaluations: int

    @property
    def names(self) -> tuple[str, ...]:
        """The estimated parameters."""
        return self.table.prior.names

    @property
    def objective(self) -> Floats:
        """PEtab's objective: the sum of both terms."""
        return self.neg_log_likelihood + self.neg_log_prior

    @property
    def best(self) -> dict[str, float]:
        """The best parameters by name."""
        return dict(zip(self.names, self.theta[0].tolist(), strict=True))

    @property
    def times_found(self) -> int:
        """How many searches reached the best value. If only one did, there may be a better one."""
        return int(np.sum(self.objective < self.objective[0] + SAME_VALUE))

    def write_parameters(self, path: str | Path) -> None:
        """Write the problem's parameter table, with the best values as the nominal ones."""
        self.table.write(Path(path), self.theta[0])

    def write_searches(self, path: str | Path) -> None:
        """Write a table with a row for each search."""
        # Spaces keep these columns apart from any parameter's name.
        columns = {
            "objective value": self.objective,
            "negative log likelihood": self.neg_log_likelihood,
            "negative log prior": self.neg_log_prior,
            "has converged": self.converged,
            **dict(zip(self.names, self.theta.T, strict=True)),
        }
        rows = zip(*(values.tolist() for values in columns.values()), strict=True)
        write_table(Path(path), list(columns), rows)


def fit(
    problem: Problem,
    *,
    starts: int | None = None,
    seed: Seed = 0,
    workers: int | None = None,
) -> Optima:
    """Minimise PEtab's objective from `starts` draws of the initialization priors.

    By default there are 200 starts, and down to 20 where a search is dear.
    Without objective priors this is maximum likelihood. A draw at which the model cannot be solved
    is replaced. The reported values come from a last solve at tighter tolerances.
    """
    if not isinstance(problem, PetabProblem) or not problem.has_likelihood:
        raise InputError("fit needs a PEtab problem with deterministic dynamics")
    objective = partial(_objective, problem, workers)
    axes = _Axes.of(problem.prior)
    starts = _default_starts(problem) if starts is None else as_count(starts, "starts")
    points = _start_points(problem, objective, starts, generator(seed, "starts"))
    with closing(Bar("searches", len(points))) as bar:
        minima = minimise(
            lambda z: objective(axes.to_theta(z)),
            axes.from_theta(points),
            axes.from_theta(axes.bounds.T).T,
            on_finish=partial(bar.advance, 1),
        )
    theta = axes.to_theta(minima.points)
    neg_log_prior = 0.0 - problem.log_objective_prior(theta)
    tight = -(problem.tightened() or problem).log_likelihood(theta, workers)
    neg_log_likelihood = np.where(np.isfinite(tight), tight, minima.values - neg_log_prior)
    order = np.argsort(neg_log_likelihood + neg_log_prior, kind="stable")
    return Optima(
        problem.source.parameters,
        theta[order],
        neg_log_likelihood[order],
        neg_log_prior[order],
        minima.converged[order],
        minima.evaluations,
    )


def _default_starts(problem: PetabProblem) -> int:
    # A gradient costs about d likelihoods, and a search about d gradients.
    return int(np.clip(1e6 / (problem.work * problem.prior.dim**2), _FEWEST_STARTS, _MOST_STARTS))


def _objective(problem: PetabProblem, workers: int | None, theta: Floats) -> Floats:
    return -problem.log_likelihood(theta, workers) - problem.log_objective_prior(theta)


def _start_points(
    problem: PetabProblem, objective: Callable[[Floats], Floats], n: int, rng: np.random.Generator
) -> Floats:
    points = np.empty((0, problem.prior.dim))
    for _ in range(_ROUNDS_OF_STARTS):
        draws = (problem.initial_prior or problem.prior).sample(n, rng)
        draws = np.clip(draws, *problem.prior.bounds.T)
        points = np.concatenate([points, draws[np.isfinite(objective(draws))]])
        if len(points) >= n:
            break
    if not len(points):
        reasons = [reason for reason, _ in problem.failures(draws).most_common(1)]
        why = "".join(f": {reason}" for reason in reasons)
        raise InputError(f"the objective failed at all {n * _ROUNDS_OF_STARTS:,} start points{why}")
    return points[:n]


@dataclass(frozen=True)
class _Axes:
    """θ = origin + unit · sinh z: logarithmic over many decades, and linear near the origin.

    So a step in z suits any parameter, whatever its units and its scale, which version 2 lacks.
    """

    origin: Floats
    unit: Floats
    bounds: Floats

    @classmethod
    def of(cls, prior: Prior) -> "_Axes":
        low, high = prior.bounds.T
        spread = np.ptp(
            [marginal.quantile([0.01, 0.99]) for marginal in prior.marginals.values()], 1
        )
        origin = np.clip(0, low, high)
        at_zero = np.minimum(1, spread) * np.where((low < 0) & (high > 0), 1, 0.01)
        return cls(origin, np.where(origin, np.minimum(abs(origin), spread), at_zero), prior.bounds)

    def from_theta(self, theta: Floats) -> Floats:
        return np.arcsinh((theta - self.origin) / self.unit)

    def to_theta(self, z: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.clip(self.origin + self.unit * np.sinh(z), *self.bounds.T)
