"""What `fit` minimises, as a function of the free parameters' `Coordinates`."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from posterity.arrays import Floats
from posterity.differences import central_differences
from posterity.errors import UnsupportedError
from posterity.petab import PetabProblem
from posterity.priors import LogUniform, ParameterScaleUniform, Prior, Uniform
from posterity.priors.blocks import Product
from posterity.priors.coordinates import Coordinates
from posterity.priors.fitted import FittedPosterior
from posterity.priors.scales import log_stretch
from posterity.samplers.trust_region import BFGS_STEPS, Objective
from posterity.simulation import ProblemSpec, Runner
from posterity.text import listed

_FLAT = (Uniform, LogUniform, ParameterScaleUniform)
_DIFFERENCE = 1e-4


class FitObjective:
    """The negative log likelihood, plus the negative log density of each prior that is not flat.

    A `fixed` parameter has no prior term of its own, and may lie outside its bounds. Without
    `priors` no parameter has one, and the prior only says which θ are possible.
    """

    def __init__(self, runner: Runner, fixed: Mapping[str, float], priors: bool = True) -> None:
        self.runner, self.problem, self.fixed = runner, runner.problem, fixed
        prior = self.problem.prior
        self.free = np.flatnonzero([name not in fixed for name in prior.names])
        if stuck := [prior.names[column] for column in self.free if prior.dequantised[column]]:
            raise UnsupportedError(
                f"an optimiser cannot move {listed(stuck)}, being discrete or on a simplex; fix "
                "such parameters, or use infer and the posterior's mode()"
            )
        self.coordinates = Coordinates.of(prior).of_columns(self.free)
        self._template = np.array([fixed.get(name, np.nan) for name in prior.names])
        with_terms = [prior.names[column] for column in self.free] if priors else []
        self._terms = _prior_terms(self.problem, with_terms)
        self._is_joint, self._has_priors = not prior.marginals, priors
        cost = self.problem.derivatives_cost
        gradient = self._gradient if cost(True) >= BFGS_STEPS * cost(False) else None
        sets = [
            np.flatnonzero(np.isin(self.free, each)).tolist() for each in self.problem.counterparts
        ]
        self.objective = Objective(
            self._value, self.coordinates.box, self._derivatives, gradient, sets
        )

    def theta(self, z: Floats) -> Floats:
        """All the parameters, the fixed ones too."""
        theta = np.tile(self._template, (len(z), 1))
        theta[:, self.free] = self.coordinates.to_theta(z)
        return theta

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        """Start points."""
        theta = (self.problem.initial_prior or self.problem.prior).sample(n, rng)[:, self.free]
        return self.coordinates.from_theta(np.clip(theta, *self.coordinates.bounds.T))

    def neg_log_prior(self, z: Floats) -> Floats:
        if self._is_joint:
            values = -_joint_term(self.problem.prior, self.theta(z))
            return values if self._has_priors else np.where(values < np.inf, 0.0, np.inf)
        return self._own_terms(z).sum(axis=1)

    def _value(self, z: Floats) -> Floats:
        values, theta = self.neg_log_prior(z), self.theta(z)
        inside = np.isfinite(values) & np.isfinite(theta).all(axis=1)
        values[inside] -= self.runner.log_likelihood(theta[inside])
        return np.where(inside, values, np.inf)

    def _gradient(self, z: Floats) -> Floats:
        return self._derivatives(z, information=False)[0]

    def _derivatives(self, z: Floats, information: bool = True) -> tuple[Floats, Floats | None]:
        theta, free = self.theta(z), self.free
        stretch = self.coordinates.stretch(theta[:, free])
        _, gradients, matrices = self.runner.derivatives(theta, information)
        slopes, curvatures = self._prior_derivatives(z)
        if matrices is not None:
            matrices = matrices[:, free[:, None], free] * stretch[:, None] * stretch[:, :, None]
            matrices += curvatures[:, None] * np.eye(len(free))
        return slopes - gradients[:, free] * stretch, matrices

    def _prior_derivatives(self, z: Floats) -> tuple[Floats, Floats]:
        """The slope and the curvature along each coordinate, by differences inside the box."""
        (n, d), (low, high) = z.shape, self.objective.box.T
        centres = np.clip(z, low + 2 * _DIFFERENCE, high - 2 * _DIFFERENCE)
        if self._is_joint:
            slopes = central_differences(
                self.neg_log_prior, centres, _DIFFERENCE, self.objective.box
            )[1]
            return np.nan_to_num(slopes), np.zeros((n, d))
        shifted = np.concatenate([centres + _DIFFERENCE, centres - _DIFFERENCE, centres])
        above, below, centre = self._own_terms(shifted).reshape(3, n, d)
        with np.errstate(invalid="ignore"):
            found = np.array([(above - below) / 2, (above + below - 2 * centre) / _DIFFERENCE])
        slopes, curvatures = np.where(np.isfinite(found), found, 0) / _DIFFERENCE
        return slopes, np.maximum(curvatures, 0)

    def _own_terms(self, z: Floats) -> Floats:
        """Each parameter's part of `neg_log_prior`, for an independent prior."""
        terms, theta = np.zeros(z.shape), self.theta(z)
        for place, log_density in self._terms.items():
            terms[:, place] -= log_density(theta)
        return terms


def _joint_term(prior: Prior, theta: Floats) -> Floats:
    """With an earlier posterior it is the density on the scales, where a blank prior is flat."""
    density = prior.log_prob(theta)
    if isinstance(prior.structure, FittedPosterior | Product):
        with np.errstate(invalid="ignore"):
            density += sum(map(log_stretch, prior.to_scale(theta).T, prior.scales))
    return density


def _prior_terms(problem: ProblemSpec, names: list[str]) -> dict[int, Callable[[Floats], Floats]]:
    """By their place in `names`, the independent priors' log densities, as functions of all θ."""
    if isinstance(problem, PetabProblem):
        table = problem.source.parameters
        return {
            place: dataclasses.replace(table, stated=(name,)).log_objective_prior
            for place, name in enumerate(names)
            if name in table.stated
        }
    marginals = problem.prior.marginals
    return {
        place: partial(_of_column, marginals[name].log_prob, problem.prior.names.index(name))
        for place, name in enumerate(names)
        if name in marginals and not isinstance(marginals[name], _FLAT)
    }


def _of_column(function: Callable[[Floats], Floats], column: int, theta: Floats) -> Floats:
    return function(theta[:, column])
