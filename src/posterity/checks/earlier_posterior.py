"""Whether an earlier posterior, known only by its draws, determines the prior well enough.

Its density was fitted to those draws. The new posterior is reweighted by q′/q for rival fits q′ to
half of them, and must not move: a sensitivity analysis by importance sampling (Smith and Gelfand
1992). Nor may it lie in the tail, where all the fits extrapolate alike.
"""

import numpy as np

from posterity.arrays import Floats, same_data
from posterity.checks.thresholds import THRESHOLDS
from posterity.priors import Prior, editing
from posterity.priors.fitted import FittedPosterior
from posterity.results import Finding
from posterity.samplers.weights import normalised
from posterity.text import listed

_CHECK = "earlier posterior"
_ADVICE = "Infer from both datasets in one problem, under the first prior."
_MOST_IN_TAIL = 0.2


def earlier_posterior_findings(
    theta: Floats, prior: Prior, observed: Floats | None
) -> list[Finding]:
    """For draws of the new posterior. There are none unless a part of the prior is a posterior."""
    findings = []
    for part in [] if prior.entries else editing.factors(prior):
        if not isinstance(fitted := part.structure, FittedPosterior):
            continue
        findings += [Finding(_CHECK, "doubtful", doubt, _ADVICE) for doubt in fitted.doubts]
        own = theta[:, [prior.names.index(name) for name in part.names]]
        findings.append(_sensitivity(fitted, own, prior.to_real(theta), prior.names))
        if same_data(fitted.observed, observed):
            message = "The prior is the posterior of these very data, so they count twice."
            findings.append(Finding(_CHECK, "note", message))
    return findings


def _sensitivity(
    fitted: FittedPosterior, own: Floats, u: Floats, names: tuple[str, ...]
) -> Finding:
    if (share := float(fitted.is_in_tail(own).mean())) > _MOST_IN_TAIL:
        message = (
            f"{share:.0%} of this posterior lies in the far tail of the earlier one, which has "
            "too few draws there to serve as a prior. The two datasets may disagree."
        )
        return Finding(_CHECK, "doubtful", message, _ADVICE, {"in_tail": share})
    varies = u.std(axis=0) > 0
    z = (u - u.mean(axis=0))[:, varies] / u.std(axis=0)[varies]
    weights = np.array([normalised(ratios) for ratios in fitted.rival_log_ratios(own)])
    shifts = weights @ z
    log_widths = np.log(np.maximum(weights @ z**2 - shifts**2, 1e-12)) / 2
    errors = np.maximum(_rms(shifts) / THRESHOLDS.shift, _rms(log_widths) / THRESHOLDS.log_width)
    values = {"in_tail": share, "severity": float(errors.max())}
    if errors.max() <= 1:
        message = "The earlier posterior's draws determine the prior wherever this one lies."
        return Finding(_CHECK, "passed", message, values=values)
    moved = np.array(names)[varies][errors > 1].tolist()
    message = (
        "The earlier posterior's draws leave the prior's shape open where this one lies: other "
        f"densities that fit them as well move {listed(moved)}."
    )
    return Finding(_CHECK, "doubtful", message, _ADVICE, values)


def _rms(values: Floats) -> Floats:
    return np.sqrt(np.square(values).mean(axis=0))
