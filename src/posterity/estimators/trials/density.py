"""Mixed neural likelihood estimation (Boelts et al. 2022), for any mix of columns.

q(x | θ, c) = P(success | θ, c) · ∏ⱼ q(xⱼ | θ, c, the columns before j), with the discrete columns
first. Each factor is a `TrialLink`: a network for the chances of a column's atoms, and a mixture
(`johnson.py`) for its other values.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import final

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats, Seed, failed_rows, generator
from posterity.estimators.perceptron import Perceptron
from posterity.estimators.schedule import History
from posterity.estimators.trials import johnson
from posterity.estimators.trials.columns import UNKNOWN, Column, TrialInputs
from posterity.estimators.trials.sums import GroupSums, LinkTerms

SUCCESS = -1
"""The `index` of the link whose value is 1 for a success, and 0 for a failure."""


@final
@storable("trials.link")
@dataclass(frozen=True, eq=False)
class TrialLink:
    """One factor. Its mixture is for (value − a linear function of the inputs) / `scale`."""

    index: int
    column: Column
    network: Perceptron | None = None
    """None if the column never varies."""
    linear: Floats | None = None
    """The slopes, and last the intercept."""
    scale: float = 1.0

    def values(self, x: Floats) -> Floats:
        return np.where(failed_rows(x), 0.0, 1.0) if self.index == SUCCESS else x[:, self.index]

    def scaled(self, values: Floats) -> Floats:
        assert self.linear is not None
        return (self.column.modelled(values) - self.linear[-1]) / self.scale

    def shift(self, inputs: Floats) -> Floats:
        assert self.linear is not None
        return inputs @ (self.linear[:-1] / self.scale).astype(inputs.dtype)

    def outputs(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The log chances of the outcomes, and the mixture's shapes, with the rows last."""
        assert self.network is not None
        found = self.network.by_columns(inputs.T)
        logits, heads = np.split(found, [self.column.outcomes])
        if len(heads):
            heads[johnson.EDGES] += self.shift(inputs)
            heads = johnson.shapes(heads, np)
        return special.log_softmax(logits, axis=0) if len(logits) > 1 else 0 * logits, heads

    def draw(self, inputs: Floats, rng: np.random.Generator) -> Floats:
        column, atoms = self.column, np.r_[self.column.atoms, np.nan]
        if self.network is None:
            return np.full(len(inputs), atoms[0])
        log_chances, heads = self.outputs(inputs)
        codes = (rng.random(len(inputs)) > np.cumsum(np.exp(log_chances), axis=0)[:-1]).sum(axis=0)
        if self.linear is None:
            return atoms[codes]
        values = self.linear[-1] + self.scale * johnson.draw(heads.astype(np.float64), rng)
        values = np.exp(np.minimum(values, 700)) if column.logged else values
        if column.step:
            values = column.origin + column.step * np.round((values - column.origin) / column.step)
        return np.where(codes == len(column.atoms), values, atoms[codes])

    def factor(self, values: Floats, context: Floats) -> LinkTerms:
        """For `GroupSums`, where `context` holds this link's inputs other than θ."""
        codes = self.column.codes(values)
        if self.linear is None:
            return LinkTerms(self.outputs, context, codes)
        smooth = codes == len(self.column.atoms)
        with np.errstate(invalid="ignore"):
            scaled = np.where(smooth, np.clip(self.scaled(values), -1e9, 1e9), np.nan)
        stretch = np.log(self.scale) + (self.column.modelled(values) if self.column.logged else 0)
        step = self.column.step / self.scale
        log_jacobian = np.where(smooth & (step == 0), -stretch, 0)
        return LinkTerms(self.outputs, context, codes, scaled, step, log_jacobian)


@final
@storable("trials.density")
@dataclass(frozen=True, eq=False)
class TrialDensity:
    """What `fit_trial_density` returns. θ is on the linear scale, and x has a row for each trial.

    A value that no simulation had, in a column of categories, is left out as if it were missing.
    """

    links: tuple[TrialLink, ...]
    parameters: TrialInputs
    covariates: TrialInputs | None
    width: int
    """The number of values in a trial."""
    history: History = dataclasses.field(default_factory=History)

    def sums(
        self,
        x: ArrayLike,
        covariates: Floats | None = None,
        groups: NDArray[np.intp] | None = None,
        failures: bool = False,
    ) -> GroupSums:
        """Σ ln q(xᵢ | θ, cᵢ) over the trials of each group, as a quick function of their θ.

        `groups` numbers each trial's group from 0; by default all are one. A trial that is NaN
        throughout is missing, or with `failures` a simulation that failed.
        """
        rows = np.reshape(np.asarray(x, np.float64), (-1, self.width))
        groups = np.zeros(len(rows), np.intp) if groups is None else np.asarray(groups)
        kept = np.full(len(rows), True) if failures else ~failed_rows(rows)
        given = None if covariates is None else covariates[kept]
        factors = [
            link.factor(values, context)
            for link, values, context in self.contexts(rows[kept], given)
            if link.network is not None
        ]
        return GroupSums(self.parameters, factors, groups[kept], int(groups.max(initial=0)) + 1)

    def log_prob(self, x: ArrayLike, theta: Floats, covariates: Floats | None = None) -> Floats:
        """ln q(xᵢ | θᵢ, cᵢ) for each trial. θ is (..., trials, d)."""
        return self.sums(x, covariates, np.arange(theta.shape[-2]))(theta)

    def simulate(self, theta: Floats, seed: Seed = 0, covariates: Floats | None = None) -> Floats:
        """A trial for each row of θ, given that it succeeds."""
        rng, x = generator(seed, "trials"), np.empty((len(theta), self.width))
        inputs = [self.parameters(theta), self._covariate_inputs(covariates, len(theta))]
        for link in self.links:
            if link.index != SUCCESS:
                x[:, link.index] = link.draw(np.hstack(inputs), rng)
                inputs.append(link.column.inputs(x[:, link.index]))
        return x

    def unknown(self, x: Floats) -> NDArray[np.bool_]:
        """Which values of these trials are of a kind that no simulation had."""
        found = np.zeros(x.shape, bool)
        for link in self.links:
            if link.index != SUCCESS:
                found[:, link.index] = link.column.codes(x[:, link.index]) == UNKNOWN
        return found

    def contexts(
        self, x: Floats, covariates: Floats | None
    ) -> Iterator[tuple[TrialLink, Floats, Floats]]:
        """Each link with its values, and its inputs other than θ."""
        context, failed = self._covariate_inputs(covariates, len(x)), failed_rows(x)
        for link in self.links:
            if link.index == SUCCESS:
                yield link, link.values(x), context
                continue
            # No category is infinite, so a failed trial counts in no later link.
            values = np.where(failed, np.inf, link.values(x))
            yield link, values, context
            context = np.hstack([context, link.column.inputs(values)])

    def _covariate_inputs(self, covariates: Floats | None, count: int) -> Floats:
        if self.covariates is None:
            return np.empty((count, 0), np.float32)
        if covariates is None:
            raise TypeError("this density was fitted with covariates")
        return self.covariates(covariates)
