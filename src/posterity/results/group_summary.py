"""The table of a population's groups, and how far each is drawn towards the others."""

from typing import TYPE_CHECKING

import numpy as np

from posterity.arrays import Floats
from posterity.priors.hierarchy import Hierarchy
from posterity.results.summary import STATISTICS, statistics

if TYPE_CHECKING:
    import pandas as pd


def deviations(hierarchy: Hierarchy, theta: Floats) -> Floats:
    """Of each group from the typical values, in the population's sds: (n, varying, groups)."""
    law = hierarchy.law(theta)
    return (hierarchy.effects(theta) - law.mean) / law.sd


def group_table(hierarchy: Hierarchy, theta: Floats) -> "pd.DataFrame":
    """`Posterior.group_summary`, of these draws."""
    import pandas as pd

    rows = statistics(theta[:, hierarchy.size :]).reshape(
        len(hierarchy.varying), -1, len(STATISTICS)
    )
    levels = [hierarchy.labels, list(hierarchy.varying)]
    index = pd.MultiIndex.from_product(levels, names=["group", "parameter"])
    table = pd.DataFrame(np.concatenate(rows.swapaxes(0, 1)), index, STATISTICS)
    return table.assign(shrinkage=_shrinkage(hierarchy, theta).T.ravel())


def mean_shrinkage(hierarchy: Hierarchy, theta: Floats) -> dict[str, float]:
    """For each varying parameter, over the groups."""
    return dict(zip(hierarchy.varying, _shrinkage(hierarchy, theta).mean(axis=1), strict=True))


def _shrinkage(hierarchy: Hierarchy, theta: Floats) -> Floats:
    """The share of the population's variance that is left in a group's posterior."""
    variance = np.square(hierarchy.law(theta).sd).mean(axis=0)
    phi = hierarchy.effects(theta)
    left = np.minimum(phi.var(axis=0), (phi - hierarchy.law(theta).mean).var(axis=0))
    return np.minimum(left / variance, 1)
