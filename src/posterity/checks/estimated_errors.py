"""From estimates of a posterior's errors to the chance that one is beyond the tolerances.

The errors of a mean and of a log width are taken to be normal about their estimates.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import special

from posterity.arrays import Floats
from posterity.checks.thresholds import describe_width
from posterity.results import Status
from posterity.text import listed


@dataclass(frozen=True)
class ErrorTolerances:
    """Errors and widths are in true posterior standard deviations."""

    shift: float = 0.75
    """A 90% interval that is this far off covers 81%."""
    chance: float = 0.1
    average_chance: float = 0.2
    """Of such an error in any parameter: the most for one dataset, and over all of them."""
    widths: tuple[float, float] = (0.83, 1.4)
    """Of the estimate of a width."""
    wrong_widths: tuple[float, float] = (0.8, 1.6)
    """Of the width itself, which count towards that chance."""
    failing_width: float = 2.0
    """A posterior fails at this width, or at twice the shift."""


TOLERANCES = ErrorTolerances()


@dataclass(frozen=True, eq=False)
class EstimatedErrors:
    """An entry for each parameter."""

    names: Sequence[str]
    shifts: Floats
    """The true mean less the posterior's."""
    shift_noise: Floats
    """The standard errors of the shifts."""
    widths: Floats
    """The posterior's over the true ones."""
    width_noise: Floats
    """The standard errors of their logarithms."""
    is_average: bool = False
    """Whether they are over all datasets."""

    @property
    def chance(self) -> float:
        return float(1 - np.prod(1 - self._chances))

    @property
    def is_misjudged(self) -> NDArray[np.bool_]:
        return (self.widths < TOLERANCES.widths[0]) | (self.widths > TOLERANCES.widths[1])

    @property
    def is_unresolved(self) -> bool:
        """Whether the worst fault is only that a width is uncertain."""
        return not (self._is_shifted | self.is_misjudged)[self._severities.argmax()]

    @property
    def status(self) -> Status:
        if not self._is_likely_off and not self.is_misjudged.any():
            return "passed"
        is_gross = self.widths.max() > TOLERANCES.failing_width
        return "failed" if is_gross or abs(self.shifts).max() > 2 * TOLERANCES.shift else "doubtful"

    def described(self) -> str:
        """A sentence on the worst faults."""
        worst = [i for i in np.argsort(-self._severities) if self._severities[i] >= 0.5]
        where = "On average" if self.is_average else "For these data"
        return f"{where}, {listed(list(map(self._fault, worst)), '; ', most=3)}."

    @cached_property
    def _of_shifts(self) -> Floats:
        beyond = np.array([self.shifts, -self.shifts]) - TOLERANCES.shift
        return special.ndtr(beyond / np.maximum(self.shift_noise, 1e-6)).sum(axis=0)

    @cached_property
    def _of_widths(self) -> Floats:
        low, high = np.log(np.divide.outer(TOLERANCES.wrong_widths, self.widths))
        return special.ndtr(np.array([low, -high]) / np.maximum(self.width_noise, 1e-6)).sum(axis=0)

    @property
    def _chances(self) -> Floats:
        return 1 - (1 - self._of_shifts) * (1 - self._of_widths)

    @property
    def _is_shifted(self) -> NDArray[np.bool_]:
        return self._of_shifts >= self._of_widths

    @property
    def _is_likely_off(self) -> bool:
        return self.chance > (TOLERANCES.average_chance if self.is_average else TOLERANCES.chance)

    @cached_property
    def _severities(self) -> Floats:
        shares = self._is_likely_off * self._chances / (self._chances.max() + 1e-12)
        return np.where(self.is_misjudged, 1 + self.widths, shares)

    def _fault(self, index: int) -> str:
        name, shift, spread = self.names[index], self.shifts[index], self.shift_noise[index]
        if self.is_misjudged[index]:
            return f"{name} is {describe_width(self.widths[index])}"
        if not self._is_shifted[index]:
            return f"the width of {name} is uncertain by about {self.width_noise[index]:.0%}"
        if abs(shift) <= spread:
            size = np.hypot(shift, spread)
            return f"{name} is likely to be off by about {size:.1f} standard deviations"
        side = "low" if shift > 0 else "high"
        return f"{name} is too {side} by about {abs(shift):.1f} standard deviations"
