"""When training slows down and when it stops."""

import math
from dataclasses import dataclass

from posterity.archive import storable
from posterity.arrays import as_count
from posterity.errors import InputError


@storable("estimator.training")
@dataclass(frozen=True)
class Training:
    """Options of the training loop. None lets the data's size decide.

    Training lowers its learning rate whenever the held-out score stalls, and stops by itself when
    that no longer helps, or after `max_steps`. A larger `patience` waits longer each time.
    """

    learning_rate: float = 3e-3
    weight_decay: float | None = None
    batch_size: int | None = None
    max_steps: int | None = None
    patience: float = 1.0
    held_out: float = 0.1

    def __post_init__(self) -> None:
        for option in ("batch_size", "max_steps"):
            if (value := getattr(self, option)) is not None:
                object.__setattr__(self, option, as_count(value, option))
        if not (0 < self.learning_rate < math.inf and self.patience > 0):
            raise InputError(f"learning_rate and patience must be positive; got {self}")
        if not 0 <= (self.weight_decay or 0) < math.inf:
            raise InputError(f"weight_decay must be zero or more, not {self.weight_decay}")
        if not 0 < self.held_out < 1:
            raise InputError(f"held_out is a share between 0 and 1, not {self.held_out}")


@storable("estimator.history")
@dataclass(frozen=True)
class History:
    """The held-out loss as training went on, in the network's coordinates, and why it ended."""

    steps: tuple[int, ...] = ()
    losses: tuple[float, ...] = ()
    stopped: str = "not started"
    """One of "converged", "max_steps", "deadline" and "end of data"."""

    @property
    def best(self) -> float:
        """The held-out loss of the weights that were kept."""
        return min(self.losses, default=math.inf)


class Plateaus:
    """Follows the held-out loss, and lowers the learning rate each time that it stalls."""

    _FACTORS = (1.0, 0.3, 0.08)

    def __init__(self, patience: float, least_wait: int) -> None:
        self._patience, self._least_wait = patience, least_wait
        self._stage = self._since = 0
        self._mark = math.inf

    @property
    def factor(self) -> float:
        return self._FACTORS[self._stage]

    @property
    def finished(self) -> bool:
        return self._stage == len(self._FACTORS)

    def stalled(self, step: int, loss: float, tolerance: float) -> bool:
        """Take note of a loss. Progress is a gain of at least `tolerance`."""
        if loss < self._mark - tolerance:
            self._mark, self._since = loss, step
        wait = max(self._least_wait, 0.2 * step) * (0.5 if self._stage else 1)
        if step - self._since < self._patience * wait:
            return False
        self._stage, self._since = self._stage + 1, step
        return True
