"""Whether a network's training simulations cover a dataset. Calibration sees none of this.

Prior–data conflict. Take a standard normal prior and a posterior N(μ, σ²). The data then lie
r = |μ|σ/√(1 − σ²) standard deviations of their noise from what the posterior simulates. Wherever a
method puts its n simulations, at most n·Φ(−r) of those near the posterior reach the data.

Extrapolation. A network that extrapolates falls short, and then understates r. So the simulations
beyond each observed value are also counted: k of n has the chance (k + 1)/(n + 1) on each side.

Replicates. A surrogate's error adds up over them, as √(replicates / simulations). That is measured
(`checks/summed_error.py`), and this count stands in only where there is no simulator to do so.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.archive import storable
from posterity.arrays import Floats, failed_rows, generator
from posterity.methods.base import Context
from posterity.methods.tempered_proposal import nearest_normal
from posterity.priors import Prior
from posterity.results import Conditioned, Finding, Fit
from posterity.simulation.datasets import simulations_per_dataset
from posterity.text import listed


@dataclass(frozen=True)
class TrainingSetSettings:
    """The thresholds of the three tests."""

    false_alarms: float = 0.002
    """The share of honest datasets that each test of conflict may doubt."""
    draws: int = 2000
    """Enough to know a posterior's mean and standard deviation to about 2% of the latter."""
    screening_draws: int = 32
    """Enough to clear a posterior that is nowhere near a conflict, as most are."""
    fewest_reaching: int = 150
    """With fewer, posteriors of a normal mean were seen to be over a quarter of an sd off."""
    least_distance: float = 1.5
    """Of r. A posterior that is merely piled against a bound gives up to about 1.3."""
    most_variance: float = 0.5
    """Of the prior's. A wider posterior says too little of the noise to divide by 1 − σ²."""
    simulations_per_replicate: int = 400
    """This keeps a surrogate's summed error near a quarter of a standard deviation."""
    examples: int = 1000
    """The datasets that the checks hold the observation against: as many as their test cases."""


SETTINGS = TrainingSetSettings()


@storable("training-set")
@dataclass(frozen=True, eq=False)
class TrainingSet:
    """What those tests need of the training simulations, which is small enough to be saved."""

    spent: int
    """All the simulations of the fit."""
    successes: int
    """The datasets that did not fail, among those that it last learned from."""
    replicates: int
    """In the problem's own dataset."""
    single: bool
    """Whether each dataset was one simulation, and not a whole set of replicates."""
    set_size: int
    """The mean number of simulations in a dataset."""
    counts: np.ndarray
    """For each value of a flat simulation, how many simulations have it."""
    lowest: Floats
    highest: Floats
    """The extremes of each value, as deep as any count that could raise a doubt."""
    value_names: tuple[str, ...]
    centre: Floats
    scale: Floats
    """The prior's mean and standard deviations on ℝᵈ."""
    is_measured: bool = False
    """Whether the error of the sum over replicates is measured, and not told from their count."""

    @classmethod
    def of(
        cls, x: Floats, context: Context, single: bool = False, measured: bool = False
    ) -> "TrainingSet":
        """For the datasets x, in which the failed ones are NaN."""
        problem = context.problem
        rows = x.reshape(-1, math.prod(problem.x_shape))
        successes = int((~failed_rows(x)).sum())
        set_size = max(round((~failed_rows(rows)).sum() / max(successes, 1)), 1)
        depth = min(int(SETTINGS.false_alarms / 2 * len(rows)) + set_size, len(rows))
        if given := problem.covariate_count:  # They are no data, so nothing is held against them.
            rows = np.where(np.arange(rows.shape[1]) < rows.shape[1] - given, rows, np.nan)
        centre, factor = nearest_normal(problem.prior, context.rng("conflict"))
        return cls(
            context.runner.spent,
            successes,
            simulations_per_dataset(problem),
            single,
            set_size,
            (~np.isnan(rows)).sum(axis=0),
            _smallest(rows, depth),
            -_smallest(-rows, depth),
            problem.value_names,
            centre,
            np.linalg.norm(factor, axis=1),
            measured and problem.simulator is not None,
        )

    def checked(self, fits: Sequence[Fit], x: Floats, prior: Prior, seed: int) -> list[Fit]:
        """The posteriors of the datasets x, each with any doubts that these tests raise."""
        sets = x.reshape(len(x), -1, len(self.counts))
        present = ~failed_rows(x.reshape(-1, len(self.counts))).reshape(len(x), -1)
        # Most datasets are cleared here, all at once.
        in_tails = (sets < np.fmax.reduce(self.lowest)) | (sets > np.fmin.reduce(self.highest))
        suspects = self._suspects([fit.distribution for fit in fits], prior, seed)
        checked = list(fits)
        for index, fit in enumerate(fits):
            rows, distances = sets[index, present[index]], np.zeros(prior.dim)
            found = self.replicate_findings(len(rows))
            if suspects[index]:
                rng = generator(seed, "conflict", "draws")
                theta = fit.distribution.sample(SETTINGS.draws, rng)
                distances = self._distances(*self._moments(theta, prior))
            if (conflicts := bool(distances.any())) or in_tails[index].any():
                extrapolation = self._extrapolation(rows, conflicts)
                found += extrapolation or self._conflict(distances, len(rows), prior.names)
            if found:
                checked[index] = dataclasses.replace(fit, findings=(*fit.findings, *found))
        return checked

    def replicate_findings(self, replicates: int | None = None) -> tuple[Finding, ...]:
        """A doubt if the model's error is summed over too many: by default, the problem's own."""
        replicates = self.replicates if replicates is None else replicates
        needed = SETTINGS.simulations_per_replicate * replicates
        if self.is_measured or not self.single or replicates <= 1 or self.successes >= needed:
            return ()
        message = (
            f"The fit's error adds up over the {replicates:,} replicates, and {self.successes:,} "
            "simulations are too few to keep it small."
        )
        advice = f"Raise simulations until the last fit learns from {needed:,}."
        return (Finding("replicates", "doubtful", message, advice),)

    def _suspects(self, posteriors: Sequence[Any], prior: Prior, seed: int) -> np.ndarray:
        """Which may be in conflict. One network clears most by a few draws, all in one call."""
        if not isinstance(posteriors[0], Conditioned):
            return np.ones(len(posteriors), bool)
        x, rng = np.stack([each.x for each in posteriors]), generator(seed, "conflict")
        theta = posteriors[0].conditional.sample(x, SETTINGS.screening_draws, seed=rng)
        offset, sd = self._moments(theta, prior)
        error = 4 / math.sqrt(SETTINGS.screening_draws)  # Four standard errors.
        return self._distances(offset + error * sd, (1 + error) * sd).max(axis=1) > 0

    def _moments(self, theta: Floats, prior: Prior) -> tuple[Floats, Floats]:
        """|μ| and σ, of draws along the last axis but one."""
        u = prior.to_real(theta.reshape(-1, prior.dim), seed=0).reshape(theta.shape)
        z = (u - self.centre) / self.scale
        return np.abs(z.mean(axis=-2)), z.std(axis=-2)

    def _distances(self, offset: Floats, sd: Floats) -> Floats:
        """r for each parameter whose posterior the prior would hardly give, and zero for others."""
        surprise = offset / np.sqrt(1 - np.minimum(sd**2, SETTINGS.most_variance))
        threshold = -special.ndtri(SETTINGS.false_alarms / 2 / len(self.centre))
        return np.where(surprise > threshold, surprise * sd, 0)

    def _conflict(
        self, distances: Floats, replicates: int, names: tuple[str, ...]
    ) -> tuple[Finding, ...]:
        """A doubt if, at these values of r, too few simulations reach the data."""
        count = self.spent / (1 if self.single else self.replicates)
        if self.single:  # The replicates share the conflict among them.
            distances = distances / np.sqrt(max(replicates, 1))
        shares = special.ndtr(-distances)
        unseen = (distances > SETTINGS.least_distance) & (count * shares < SETTINGS.fewest_reaching)
        if not unseen.any():
            return ()
        reaching = count * max(shares[unseen].min(), 1e-15)
        message = (
            f"The data conflict with the prior of {listed(np.array(names)[unseen].tolist())}: even "
            f"at the posterior, only about one simulation in {count / reaching:,.0f} reaches them, "
            "so the answer rests on a tail of the noise that the fit has hardly seen."
        )
        advice = (
            "Widen the prior, unless it was meant to exclude these data; otherwise it takes at "
            f"least {SETTINGS.fewest_reaching / reaching:,.1f} times as many simulations."
        )
        return (Finding("conflict", "doubtful", message, advice, {"reaching": reaching}),)

    def _extrapolation(self, rows: Floats, conflicts: bool) -> tuple[Finding, ...]:
        """A doubt if fewer simulations reach a value than chance explains, or none in a conflict.

        The rows of a set share their θ, so they count as one simulation together.
        """
        low, high = (side.reduce(rows, initial=np.nan) for side in (np.fmin, np.fmax))
        tested = ~np.isnan(low) & (np.fmin.reduce(self.lowest) < np.fmax.reduce(self.highest))
        reaching = np.minimum((self.lowest <= low).sum(axis=0), (self.highest >= high).sum(axis=0))
        reaching, counts = reaching // self.set_size, self.counts // self.set_size
        chance = 2 * len(rows) * tested.sum() * (reaching + 1) / (counts + 1)
        # That half of the rows lie beyond all simulations has at most twice the chance of one.
        is_out = (rows < np.fmin.reduce(self.lowest)) | (rows > np.fmax.reduce(self.highest))
        of_half = np.where(is_out.mean(axis=0) >= 0.5, 4 * tested.sum() / (counts + 1), 1)
        chance = np.minimum(chance, of_half)
        beyond = tested & ((chance <= SETTINGS.false_alarms) | (conflicts & (reaching == 0)))
        if not beyond.any():
            return ()
        names = np.resize(self.value_names, len(beyond))[beyond].tolist()
        fewest = int(reaching[beyond].min())
        message = (
            f"The data conflict with the prior: {fewest:,} of the fit's {self.successes:,} "
            f"simulations reach the observation in {listed(list(dict.fromkeys(names)))}, so the "
            "answer is an extrapolation."
        )
        advice = "Check the data and the prior; if both are right, use 'snpe' or raise simulations."
        return (Finding("conflict", "doubtful", message, advice, {"reaching": fewest}),)


def examples_for_checks(x: Floats) -> Floats:
    """A few of the training datasets, for `Fit.simulated`."""
    return x[-SETTINGS.examples :].copy()


def with_training_checks(
    fit: Fit, x: Floats, context: Context, single: bool = False, measured: bool = False
) -> Fit:
    """A sequential method's fit, held against the datasets x that it last learned from."""
    problem, training_set = context.problem, TrainingSet.of(x, context, single, measured)
    (fit,) = training_set.checked([fit], problem.x_observed[None], problem.prior, context.seed)
    # Single replicates cannot show whether a set is typical, so the checks then simulate their own.
    are_datasets = not (single and problem.replicates)
    return dataclasses.replace(fit, simulated=examples_for_checks(x) if are_datasets else None)


def _smallest(rows: Floats, count: int) -> Floats:
    """Of each column, in no order. NaN counts as the largest."""
    return np.partition(rows, count - 1, axis=0)[:count].copy()
