"""When training slows down and when it stops."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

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

    learning_rate: float = 6e-3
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


class Assessment(NamedTuple):
    """The loss on held-out rows and on some training rows, and the least change that counts."""

    held_out: float
    training: float
    tolerance: float


class Control:
    """Steers training by its assessments.

    While only the training rows gain, the network is overfitting and the weight decay is raised.
    When neither kind gains, the learning rate is lowered. Training ends when that stops helping.
    """

    _RATES = (1.0, 0.3, 0.08)
    _RAISE = 2.5
    _MOST_RAISES = 5

    def __init__(
        self, training: Training, count: int, batch: int, interval: int, first: Assessment
    ) -> None:
        self.finished = False
        self.limit = training.max_steps or min(max(round(20 * count**0.5), 4_000), 20_000)
        # This scaling makes the decay act as one fixed prior on the weights.
        decay = min(1.0, 35 * batch**0.5 / count)
        self.decay = decay if training.weight_decay is None else training.weight_decay
        self._training = training
        # Small batches are noisier, and take more steps to show a gain.
        self._least_wait = max(3 * interval, 100 * np.clip(256 / batch, 1, 4))
        self._stage = self._raises = self._gained_at = self._changed_at = 0
        self._best = self._latest = first

    def rate(self, step: int) -> float:
        """The learning rate, which also falls to zero over the last part of the limit."""
        ending = (self.limit - step) / (0.3 * self.limit)
        return self._training.learning_rate * min(self._RATES[self._stage], ending)

    def observe(self, step: int, now: Assessment) -> None:
        previous, self._latest = self._latest, now
        if now.held_out < self._best.held_out - now.tolerance:
            self._best, self._gained_at = now, step
            return
        quiet, patience = step - max(self._gained_at, self._changed_at), self._training.patience
        wait = patience * max(self._least_wait, 0.15 * step)
        if self._overfits(previous, now) and quiet >= 0.05 * step:
            self.decay *= self._RAISE
            self._raises, self._changed_at = self._raises + 1, step
            # Nothing has beaten the starting point, and all that is being learned is noise.
            self.finished = self._gained_at == 0 and self._raises > patience and step >= wait
        elif quiet >= wait:
            in_vain = self._stage > 0 and self._gained_at <= self._changed_at
            self.finished = in_vain or self._stage == len(self._RATES) - 1
            self._stage, self._changed_at = self._stage + (not self.finished), step

    def _overfits(self, previous: Assessment, now: Assessment) -> bool:
        if self._training.weight_decay is not None or self._raises == self._MOST_RAISES:
            return False
        gap = (now.held_out - now.training) - (self._best.held_out - self._best.training)
        diverging = now.training < previous.training and now.held_out >= previous.held_out
        return diverging and gap > 4 * now.tolerance
