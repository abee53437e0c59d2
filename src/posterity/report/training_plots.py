"""The training curves of a run's networks."""

import numpy as np
from matplotlib.figure import Figure

from posterity.errors import InputError
from posterity.report.style import DATA, POSTERIOR, grid, plain, styled
from posterity.results import Posterior

_ENDINGS = {
    "converged": "stopped gaining",
    "max_steps": "reached its most steps",
    "deadline": "ran out of time",
    "end of data": "ran out of simulations",
}


def has_training(posterior: Posterior) -> bool:
    return bool(posterior.run.get("details", {}).get("training"))


def plot_training(posterior: Posterior) -> Figure:
    """The loss on held-out simulations against the step, for each network behind the posterior."""
    if not has_training(posterior):
        raise InputError(f"this posterior, by {posterior.method!r}, has no record of a training")
    curves = posterior.run["details"]["training"]
    with styled():
        figure, axes = grid(len(curves), size=(4.2, 2.6), left=0.7)
        for axis, (label, curve) in zip(axes, curves.items(), strict=True):
            steps, losses = np.array(curve["steps"]), np.array(curve["losses"], float)
            best = int(np.where(np.isfinite(losses), losses, np.inf).argmin())
            axis.plot(steps, losses, color=POSTERIOR)
            axis.plot(steps[best], losses[best], "o", color=DATA, markersize=4, label="kept")
            # The first steps gain far more than the rest, and would flatten them.
            later = losses[1:][np.isfinite(losses[1:])]
            if len(later) > 3 and (span := 3 * (np.quantile(later, 0.8) - losses[best])) > 0:
                top = min(losses[best] + span, np.nanmax(losses) + 0.05 * span)
                axis.set_ylim(losses[best] - 0.08 * (top - losses[best]), top)
            title = f"{label}: {_ENDINGS.get(curve['stopped'], curve['stopped'])}"
            axis.set(xlabel="step", ylabel="held-out loss", title=plain(title.capitalize(), 60))
            axis.legend(loc="best")
    return figure
