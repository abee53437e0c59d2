"""ABC's own checks: of its Monte Carlo error, its tolerance and its summaries.

The tolerance's bias is found by regressing moments of the particles on their summaries, to second
order, and extrapolating to the observed summaries.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.checks.information import CHECK
from posterity.distance import norms
from posterity.methods.abc.discrete import unsummarised_masses
from posterity.methods.abc.runs import RUNS, by_run, resampled_by_run
from posterity.methods.abc.summaries import Learned
from posterity.methods.abc.support import is_enclosed
from posterity.priors import Prior
from posterity.results import Finding, Status
from posterity.samplers.agreement import Run, agreement
from posterity.samplers.particles import WeightedParticles
from posterity.text import listed


@dataclass(frozen=True)
class AbcCheckSettings:
    large: float = 0.5
    """A shift in standard deviations, or about the share of the variance, that must not pass."""
    small: float = 0.15
    """A smaller one does not matter, even if it is certain."""
    surely: float = 3.2
    """Standard errors that chance exceeds in about one run of a hundred, over a few moments."""
    possibly: float = 1.65
    """Standard errors of a one-sided 95% bound."""
    fewest_beyond: float = 0.05
    """The share on each side of the observation, without which a regression extrapolates."""
    least_skill: float = 0.03
    """A share of variance that a regression on noise does not reach."""
    most_missed: float = 0.2
    """The share of a variance at which better summaries would narrow the posterior by a tenth."""
    extrapolation: float = 1.0
    """Of a learned summary, in units of its error. Data from the model nearly always give 0."""
    most_regressed: int = 3000
    """Particles; it bounds the time, as does the next."""
    most_products: int = 300


SETTINGS = AbcCheckSettings()
_MORE = "Raise the number of simulations, or use fewer and better summaries."
_OTHER_SUMMARY = "Give the problem a summary, or use a neural method."


def agreement_of_runs(sample: WeightedParticles, efficiency: float, prior: Prior) -> Finding:
    runs = [Run(run.u, run.log_weights, efficiency * run.effective) for run in by_run(sample)]
    return agreement(runs, prior.names)


def out_of_reach(x: Floats, observed: Floats) -> Finding | None:
    """A failure if the observation lies well outside the range of the accepted datasets."""
    low, high = np.fmin.reduce(x, axis=0), np.fmax.reduce(x, axis=0)
    gap = np.maximum(low, -high)
    outside = int(np.sum(gap > 0.5 * (high - low) + 1e-6 * np.abs(observed)))
    if not outside:
        return None
    return Finding(
        "tolerance",
        "failed",
        f"No simulation came near the observation: {outside} of its {len(observed)} values or "
        "summaries lie far outside even the nearest ones.",
        "Check that the simulator and the prior can produce these data; if so, raise the number "
        "of simulations.",
        subject="either",
    )


@dataclass(frozen=True, eq=False)
class Extrapolation:
    """How the means of some quantities would change at zero tolerance, with standard errors."""

    changes: Floats
    errors: Floats

    @classmethod
    def of(
        cls, quantities: Floats, summaries: Floats, weights: Floats, size: float
    ) -> "Extrapolation":
        """Regress on the summaries to second order, which carries most of the tolerance's bias."""
        distance = norms(summaries)
        if not distance.any():
            return cls(*np.zeros((2, quantities.shape[1])))
        weights, top = weights / weights.sum(), distance.max()
        s = summaries / top
        first, second = np.triu_indices(s.shape[1])
        if len(first) < min(size / 8, SETTINGS.most_products):
            covariates = np.hstack([s, s[:, first] * s[:, second]])
        else:
            covariates = np.column_stack([s, (distance / top) ** 2])
        centre = weights @ covariates
        x, y = covariates - centre, quantities - weights @ quantities
        covariance = (x.T * weights) @ x
        covariance += np.diag(1e-9 * (np.diag(covariance) + centre**2) + 1e-300)
        slopes = np.linalg.solve(covariance, (x.T * weights) @ y)
        leverage = centre @ np.linalg.solve(covariance, centre)
        variance = weights @ np.square(y - x @ slopes) / max(size - len(centre) - 1, 1e-9)
        return cls(-centre @ slopes, np.sqrt(leverage * variance + (size < len(centre) + 10)))


def tolerance_finding(
    sample: WeightedParticles,
    summaries: Floats,
    log_density: Floats,
    size: float,
    names: Sequence[str],
) -> Finding:
    """Whether each mean, each variance and the mean log density would hold at zero tolerance."""
    if not norms(summaries).any():
        return Finding("tolerance", "passed", "The accepted summaries equal the observed ones.")
    if summaries.shape[1] > size / 2:
        message = "There are too many summaries to tell whether ABC's tolerance matters."
        return Finding("tolerance", "doubtful", message, _MORE)
    weights = sample.weights
    sides = [weights @ (sign * summaries >= 0) for sign in (1, -1)]
    if np.min(sides) < SETTINGS.fewest_beyond or not is_enclosed(summaries, sample):
        message = "Nearly all the accepted simulations lie to one side of the observation."
        advice = "Raise the number of simulations, or take logarithms of data that span decades."
        return Finding("tolerance", "doubtful", message, advice)
    centred = sample.u - weights @ sample.u
    z = centred / np.sqrt(weights @ centred**2 + 1e-300)
    # Scaled so that a posterior half as wide again as the truth changes each by 0.5.
    quantities = np.column_stack([z, 0.9 * z**2, 1.8 * log_density])
    found = Extrapolation.of(quantities, summaries, weights, size)
    labels = [f"the {what} of {name}" for what in ("mean", "spread") for name in names]
    labels.append("the posterior's shape")
    values = {"changes": dict(zip(labels, found.changes.tolist(), strict=True))}

    surely = np.abs(found.changes) - SETTINGS.surely * found.errors
    if surely.max() > SETTINGS.small:
        message = (
            f"ABC's tolerance is too wide: a lower one would change {labels[surely.argmax()]}."
        )
        status: Status = "failed" if surely[:-1].max() > SETTINGS.large else "doubtful"
        return Finding("tolerance", status, message, _MORE, values)
    possibly = (np.abs(found.changes) + SETTINGS.possibly * found.errors)[:-1]
    if not possibly.max() < SETTINGS.large:
        message = (
            "The accepted simulations cannot rule out that a lower tolerance would change "
            f"{labels[possibly.argmax()]}."
        )
        return Finding("tolerance", "doubtful", message, _MORE, values)
    message = "Extrapolating ABC's tolerance to zero changes no mean or spread by much."
    return Finding("tolerance", "passed", message, values=values)


def tolerance_not_reached(reached: float) -> Finding:
    message = f"The budget reached a tolerance of {reached:.3g}, not the one asked for."
    return Finding("budget", "doubtful", message, "Raise the number of simulations.")


def not_searched(is_too_long: bool) -> Finding:
    if is_too_long:
        message = "The datasets are too long to search for what the summaries lose."
        return Finding(CHECK, "doubtful", message, _OTHER_SUMMARY, basis="cases")
    message = "There were too few simulations to search for what the summaries lose."
    return Finding(CHECK, "doubtful", message, "Raise the number of simulations.", basis="cases")


def summary_finding(
    learned: list[Learned], sample: WeightedParticles, prior: Prior, rng: np.random.Generator
) -> Finding:
    """On summaries that the user did not choose. `sample` is of adjusted particles with data."""
    if learned and (doubt := _doubt(learned, sample, prior, rng)):
        return Finding("summaries", "doubtful", *doubt)
    message = (
        "The data were reduced to a few summaries. Whatever those miss makes this posterior "
        "wider than the full data would."
    )
    return Finding("summaries", "note", message)


def _doubt(
    learned: list[Learned], sample: WeightedParticles, prior: Prior, rng: np.random.Generator
) -> tuple[str, str] | None:
    """A message and advice, if the summaries may have lost much, or extrapolate.

    The particles share the observed summaries, so whatever their data still predict was lost.
    """
    if max(each.skill for each in learned) < SETTINGS.least_skill:
        return "The learned summaries predict nothing of the parameters.", _OTHER_SUMMARY
    if max(each.extrapolation(sample.particles.x) for each in learned) > SETTINGS.extrapolation:
        message = (
            "The learned summaries extrapolate: they rest on statistics in which the observation "
            "lies beyond all the accepted simulations."
        )
        return message, f"Check that the simulator can produce such data. {_OTHER_SUMMARY}"
    count = int(np.clip(sample.effective, 2 * RUNS, SETTINGS.most_regressed))
    draws = WeightedParticles.equal(resampled_by_run(sample, count, rng)).distinct().particles
    missed = Learned.fit(draws.u, draws.x).skill if len(draws) > 2 * draws.u.shape[1] else 0.0
    if missed > SETTINGS.most_missed:
        return _lost(missed), _MORE
    if integers := unsummarised_masses(sample, prior):
        message = (
            f"The learned summaries hold the mean of {listed(integers)}, not each value's mass."
        )
        return message, _OTHER_SUMMARY
    return None


def _lost(share: float) -> str:
    return (
        f"The learned summaries lose information: the data still explain {share:.0%} of the "
        "posterior's variance in one direction."
    )
