"""The evidence that ABC can give for itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.methods.abc.region import distances
from posterity.methods.abc.summaries import Learned
from posterity.priors import Prior
from posterity.results import Finding, Status
from posterity.samplers.agreement import Run, agreement
from posterity.samplers.pseudo_marginal import RUNS, Particles

_LARGE = 0.5
"""A shift in standard deviations, or about the share of the variance, that must not pass."""
_SMALL = 0.15
_FEWEST_BEYOND = 0.05
_LEAST_SKILL, _MOST_MISSED = 0.03, 0.2
_MOST_REGRESSED = 3000
_MOST_PRODUCTS = 300
_MORE = "Raise the number of simulations, or use fewer and better summaries."


def agreement_of_runs(particles: Particles, efficiency: float, prior: Prior) -> Finding:
    runs = [Run(run.u, run.log_weights, efficiency * run.size) for run in particles.by_run()]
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
        distance = distances(summaries)
        if not distance.any():
            return cls(*np.zeros((2, quantities.shape[1])))
        weights, top = weights / weights.sum(), distance.max()
        s = summaries / top
        first, second = np.triu_indices(s.shape[1])
        if len(first) < min(size / 8, _MOST_PRODUCTS):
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
    particles: Particles, summaries: Floats, log_density: Floats, size: float, names: Sequence[str]
) -> Finding:
    """Whether each mean, each variance and the mean log density would hold at zero tolerance."""
    if not distances(summaries).any():
        return Finding("tolerance", "passed", "The accepted summaries equal the observed ones.")
    if summaries.shape[1] > size / 2:
        message = "There are too many summaries to tell whether ABC's tolerance matters."
        return Finding("tolerance", "doubtful", message, _MORE)
    sides = [
        np.average(sign * summaries >= 0, axis=0, weights=particles.weight) for sign in (1, -1)
    ]
    if np.min(sides) < _FEWEST_BEYOND:
        message = "Nearly all the accepted simulations lie to one side of the observation."
        advice = "Raise the number of simulations, or take logarithms of data that span decades."
        return Finding("tolerance", "doubtful", message, advice)
    centred = particles.u - np.average(particles.u, axis=0, weights=particles.weight)
    z = centred / np.sqrt(np.average(centred**2, axis=0, weights=particles.weight) + 1e-300)
    # Scaled so that a posterior half as wide again as the truth changes each by 0.5.
    quantities = np.column_stack([z, 0.9 * z**2, 1.8 * log_density])
    found = Extrapolation.of(quantities, summaries, particles.weight, size)
    labels = [f"the {what} of {name}" for what in ("mean", "spread") for name in names]
    labels.append("the posterior's shape")
    values = {"changes": dict(zip(labels, found.changes.tolist(), strict=True))}

    surely = np.abs(found.changes) - 3.2 * found.errors
    if surely.max() > _SMALL:
        message = (
            f"ABC's tolerance is too wide: a lower one would change {labels[surely.argmax()]}."
        )
        status: Status = "failed" if surely[:-1].max() > _LARGE else "doubtful"
        return Finding("tolerance", status, message, _MORE, values)
    possibly = (np.abs(found.changes) + 1.65 * found.errors)[:-1]
    if not possibly.max() < _LARGE:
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


def summary_finding(learned: list[Learned], missed: float = 0.0) -> Finding:
    """What to know when we chose the summaries. They `missed` this share of a variance."""
    if learned and max(each.skill for each in learned) < _LEAST_SKILL:
        message = "The learned summaries predict nothing of the parameters."
        advice = "Give the problem a summary, or use a neural method."
        return Finding("summaries", "doubtful", message, advice)
    if missed > _MOST_MISSED:
        message = (
            f"The learned summaries lose information: the data still explain {missed:.0%} of the "
            "posterior's variance in one direction."
        )
        return Finding("summaries", "doubtful", message, _MORE)
    message = (
        "The data were reduced to a few summaries. Whatever those miss makes this posterior "
        "wider than the full data would."
    )
    return Finding("summaries", "note", message)


def share_missed(particles: Particles, rng: np.random.Generator) -> float:
    """How much of the particles' variance a fresh regression on their data can still explain."""
    count = int(np.clip(particles.size, 2 * RUNS, _MOST_REGRESSED))
    draws = particles.resampled(count, rng).distinct()
    return Learned.fit(draws.u, draws.x).skill if len(draws) > 2 * draws.u.shape[1] else 0.0
