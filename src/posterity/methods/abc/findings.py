"""The evidence that ABC can give for itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.methods.abc.region import distances
from posterity.priors import Prior
from posterity.results import Finding
from posterity.samplers.agreement import Run, agreement
from posterity.samplers.metropolis import Particles

_LARGE = 0.5
"""A shift in standard deviations, or about the share of the variance, that must not pass."""
_SMALL = 0.15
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
        """Regress on s and ρ², which carry the tolerance's bias to second order."""
        distance = distances(summaries)
        if not distance.any():
            return cls(*np.zeros((2, quantities.shape[1])))
        weights, top = weights / weights.sum(), distance.max()
        covariates = np.column_stack([summaries / top, (distance / top) ** 2])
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
        status = "failed" if surely.max() > _LARGE else "doubtful"
        return Finding("tolerance", status, message, _MORE, values)  # type: ignore[arg-type]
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
    return Finding("tolerance", "doubtful", message, "Raise the number of simulations.")


def summary_finding(informative: bool) -> Finding:
    """What the user should know when we, not they, chose the summaries."""
    if not informative:
        message = "The learned summaries predict nothing of the parameters."
        advice = "Give the problem a summary, or use a neural method."
        return Finding("summaries", "doubtful", message, advice)
    message = (
        "The data were reduced to a few summaries. Whatever those miss makes this posterior "
        "wider than the full data would."
    )
    return Finding("summaries", "note", message)
