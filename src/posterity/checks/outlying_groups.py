"""A note on groups that lie further from the typical values than a normal population allows."""

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.priors import Prior
from posterity.results import Finding
from posterity.results.group_summary import deviations
from posterity.text import listed

_FALSE_ALARMS = 0.01


def outlying_group_notes(theta: Floats, prior: Prior) -> list[Finding]:
    if prior.hierarchy is None:
        return []
    distances = np.median(deviations(prior.hierarchy, theta), axis=0).ravel()
    far = np.flatnonzero(np.abs(distances) > -special.ndtri(_FALSE_ALARMS / 2 / len(distances)))
    if not len(far):
        return []
    names = prior.names[prior.hierarchy.size :]
    texts = [
        f"{names[k]} ({distances[k]:+.1f} sds)" for k in far[np.argsort(-np.abs(distances[far]))]
    ]
    message = f"Some groups lie far outside the population, and widen it: {listed(texts, '; ')}."
    advice = "Check their data, or look for a covariate that sets them apart."
    return [Finding("outlying-groups", "note", message, advice, {"count": len(far)}, "model")]
