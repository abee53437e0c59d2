"""The bins of a discrete parameter's histogram. Others would hold unequal numbers of values."""

import numpy as np

from posterity.arrays import Floats
from posterity.priors import Prior

_MOST_BINS = 60


def mass_bins(prior: Prior, name: str, low: float, high: float, beyond: int = 0) -> Floats | None:
    """Edges around the values from `low` to `high`, and so many more; None if it is continuous."""
    column = prior.names.index(name)
    if not prior.discrete[column]:
        return None
    least, most = prior.bounds[column]
    step = _spacing(prior, column)
    first, last = (least + step * np.rint((end - least) / step) for end in (low, high))
    first, last = max(first - beyond * step, least), min(last + beyond * step, most)
    count = round((last - first) / step) + 1
    together = -(-count // _MOST_BINS)
    return first + step * (together * np.arange(-(-count // together) + 1) - 0.5)


def _spacing(prior: Prior, column: int) -> float:
    """One, unless the values are not whole."""
    values = np.unique(prior.sample(200)[:, column])
    return float(np.diff(values).min()) if len(values) > 1 and (values % 1).any() else 1.0
