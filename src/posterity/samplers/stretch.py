"""The stretch move (Goodman and Weare 2010), for many small ensembles side by side.

A walker u goes to v + z (u − v), where v is another walker and z has the density 1/√z on (½, 2),
with the chance z^(d−1) π(new) / π(old). It needs no tuning, and finds a posterior's shape from a
small ball around one of its points.
"""

from collections.abc import Callable

import numpy as np

from posterity.arrays import Floats

_RADII = 0.3 ** np.arange(1, 13)
_TRIALS = 5
"""The radii that are tried for the first ball, and the directions for each."""


def spread_from(
    centres: Floats,
    log_density: Callable[[Floats], Floats],
    walkers: int,
    sweeps: int,
    rng: np.random.Generator,
) -> Floats:
    """(sweeps, walkers, targets, d) positions, from a centre in each of the targets.

    `log_density` takes (n, targets, d) and gives (n, targets).
    """
    count, dim = centres.shape
    steps = _RADII[:, None, None, None] * rng.standard_normal((len(_RADII), _TRIALS, count, dim))
    found = log_density((centres + steps).reshape(-1, count, dim)).reshape(steps.shape[:-1])
    is_level = np.median(found, axis=1) > log_density(centres[None]) - dim
    radii = _RADII[np.where(is_level.any(axis=0), is_level.argmax(axis=0), -1)]
    u = centres + radii[:, None] * rng.standard_normal((walkers, count, dim))
    level, trace = log_density(u), []
    halves = np.array_split(np.arange(walkers), 2)
    for _ in range(sweeps):
        for moving, resting in (halves, halves[::-1]):
            size = len(moving), count
            others = u[rng.choice(resting, size), np.arange(count)]
            z = (1 + rng.random(size)) ** 2 / 2
            proposed = others + z[..., None] * (u[moving] - others)
            new = log_density(proposed)
            accepted = new + (dim - 1) * np.log(z) + rng.exponential(size=size) > level[moving]
            u[moving] = np.where(accepted[..., None], proposed, u[moving])
            level[moving] = np.where(accepted, new, level[moving])
        trace.append(u.copy())
    return np.array(trace)
