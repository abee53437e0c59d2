"""An emulator of a fit's own simulations: the strongest rival in the search for lost information.

A network that is too small for its task is calibrated, has stopped learning, and may still beat all
the rivals that have a closed form. A likelihood is often far simpler to learn than its posterior.
"""

import dataclasses
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from posterity.arrays import Floats, failed_rows
from posterity.methods.base import Context
from posterity.methods.responsive import responsive_values
from posterity.methods.stacked_likelihood import StackedLikelihood, can_emulate
from posterity.results import Learning
from posterity.simulation.missing import Mask, masked

log = logging.getLogger("posterity")


@dataclass(frozen=True)
class RivalEmulatorSettings:
    pairs: tuple[int, int] = (1000, 20_000)
    """Successful ones: the fewest that it needs, and the most that it learns from."""
    overfitted: int = 10_000
    """A network overfits up to so many pairs, so that its learning curve shows its error. With
    more, its training is long, and the whole mixture of emulators adds little to that."""
    held_out: float = 0.1
    """The share that weights that mixture."""


SETTINGS = RivalEmulatorSettings()


def ignored_values(theta: Floats, x: Floats, context: Context) -> Mask | None:
    """The values that an emulator should leave out. None if the data suit no emulator.

    The data must be flat, and every simulation that succeeds must lack the same values.
    """
    problem, succeeded = context.problem, ~failed_rows(x)
    if problem.replicates or problem.parts or problem.structure not in (None, "flat"):
        return None
    if succeeded.sum() < SETTINGS.pairs[0] or context.out_of_time:
        return None
    theta, x = theta[succeeded], x[succeeded]
    if (np.isfinite(x) != ~np.isnan(x[0])).any():
        return None
    ignored = ~responsive_values(theta, x)
    return ignored if can_emulate(ignored) else None


def with_rival_emulator(learning: Learning, context: Context) -> Learning:
    """It is fitted only if the checks ask for it. They are not bound by the fit's deadline."""
    context = dataclasses.replace(context, deadline=None)
    return dataclasses.replace(learning, emulator=partial(_fitted, learning, context))


def _fitted(
    learning: Learning, context: Context, has_curve: bool
) -> Callable[[Floats, Floats], Floats] | None:
    assert learning.pairs is not None
    is_long = learning.size > SETTINGS.overfitted
    theta, x = (each[: SETTINGS.pairs[1]] for each in learning.pairs)
    if (has_curve and not is_long) or (ignored := ignored_values(theta, x, context)) is None:
        return None
    log.info("Learning an emulator of the simulator, to test the fit against.")
    held = np.arange(len(x)) < SETTINGS.held_out * len(x)
    given = theta, masked(x, ignored), ignored, held, context
    return StackedLikelihood.fit(*given, is_quick=not is_long).log_likelihood
