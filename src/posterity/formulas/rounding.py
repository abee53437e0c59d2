"""Keeping exact cases exact: log10(1000) is 3, and floor(0.3 / 0.1) is 3 too.

The operation `snap(x, unit)` is x, unless x misses a whole multiple of the unit only by rounding.
Then it is that multiple. `functions` puts it after logarithms and powers, and before each floor
and comparison.
"""

import numpy as np

SNAP_RELATIVE = 2.0**-48
"""Of x: 16 to 32 units in the last place."""
SNAP_MOST = 2.0**-10
"""Of the unit, so that a very large x keeps its remainder."""


def snap(x: float, unit: float) -> float:
    """The value of the operation on numbers."""
    multiple = np.rint(np.divide(x, unit)) * unit
    return multiple if abs(x - multiple) < min(SNAP_RELATIVE * abs(x), SNAP_MOST * abs(unit)) else x
