"""The options of training, and its schedule: reduce-on-plateau with early stopping.

When the held-out loss stalls the learning rate is lowered, and when only the training loss falls
the weight decay is raised. Training ends when neither helps (Prechelt 1998).
"""

import math
from dataclasses import dataclass
from typing import final

import numpy as np

from posterity.archive import storable
from posterity.arrays import as_count, is_number
from posterity.errors import InputError
from posterity.estimators.batches import Rows


@final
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
        for option in ("learning_rate", "weight_decay", "patience", "held_out"):
            value = getattr(self, option)
            if not (is_number(value) or (option == "weight_decay" and value is None)):
                raise InputError(f"{option} must be a number, not {value!r}")
        if not (0 < self.learning_rate < math.inf and self.patience > 0):
            raise InputError(f"learning_rate and patience must be positive; got {self}")
        if not 0 <= (self.weight_decay or 0) < math.inf:
            raise InputError(f"weight_decay must be zero or more, not {self.weight_decay}")
        if not 0 < self.held_out < 1:
            raise InputError(f"held_out is a share between 0 and 1, not {self.held_out}")


@final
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


@final
@dataclass(frozen=True)
class ScheduleSettings:
    rates: tuple[float, ...] = (1.0, 0.3, 0.08)
    """The learning rate at each stage, as a share of the first."""
    cool_down: float = 0.3
    """Over this last share of the most steps the rate falls to zero, for fits that never stall."""
    steps: tuple[int, int] = (4_000, 20_000)
    steps_per_root: float = 20.0
    """The most steps are so many times √rows, within `steps`: time grows slower than the data."""
    decay: float = 35.0
    """The decay starts at this times √batch / rows, and so acts as one prior on the weights."""
    decay_factor: float = 2.5
    most_raises: int = 5
    """Together these let the decay rise a hundredfold."""
    tolerance: float = 0.004
    """The least change in a loss that counts, as a share of its spread between rows."""
    overfit_gap: float = 4.0
    """The tolerances by which the two losses must part: the training one is from few rows."""
    wait: float = 0.15
    overfit_wait: float = 0.05
    """The shares of the steps so far to wait for a gain, since gains come ever more slowly."""
    least_wait: int = 100
    """In steps at `batch`; up to four times as many for smaller batches, which are noisier."""
    longest_interval: int = 200
    """Steps between assessments: one epoch, or this many if that is longer."""
    batch: int = 256
    many_rows: int = 60_000
    """From this many rows the batch doubles, which makes each row cheaper."""
    set_batch: int = 64
    small_set: int = 8
    """The batch where each case is a set or series of more rows than `small_set`."""


SCHEDULE = ScheduleSettings()


def batch_size(count: int, example: Rows) -> int:
    """The default for `count` rows like `example`."""
    if any(values.ndim > 2 and values.shape[1] > SCHEDULE.small_set for values in example.values()):
        return SCHEDULE.set_batch
    return SCHEDULE.batch if count < SCHEDULE.many_rows else 2 * SCHEDULE.batch


@final
@dataclass(frozen=True)
class Assessment:
    """The loss on held-out rows and on some training rows, and the least change that counts."""

    step: int
    held_out: float
    training: float
    tolerance: float


@final
class Control:
    """The schedule. Its state follows from the assessments alone, so they can rebuild it."""

    def __init__(
        self, training: Training, count: int, batch: int, interval: int, first: Assessment
    ) -> None:
        self.finished = False
        steps = round(SCHEDULE.steps_per_root * count**0.5)
        self.limit = training.max_steps or int(np.clip(steps, *SCHEDULE.steps))
        decay = min(1.0, SCHEDULE.decay * batch**0.5 / count)
        self.decay = decay if training.weight_decay is None else training.weight_decay
        self._training = training
        least_wait = SCHEDULE.least_wait * np.clip(SCHEDULE.batch / batch, 1, 4)
        self._least_wait = max(3 * interval, least_wait)
        self._stage = self._raises = self._gained_at = self._changed_at = 0
        self._best = self._latest = first

    def rate(self, step: int) -> float:
        ending = (self.limit - step) / (SCHEDULE.cool_down * self.limit)
        return self._training.learning_rate * min(SCHEDULE.rates[self._stage], ending)

    def observe(self, now: Assessment) -> None:
        previous, self._latest, step = self._latest, now, now.step
        if now.held_out < self._best.held_out - now.tolerance:
            self._best, self._gained_at = now, step
            return
        quiet, patience = step - max(self._gained_at, self._changed_at), self._training.patience
        wait = patience * max(self._least_wait, SCHEDULE.wait * step)
        if self._overfits(previous, now) and quiet >= SCHEDULE.overfit_wait * step:
            self.decay *= SCHEDULE.decay_factor
            self._raises, self._changed_at = self._raises + 1, step
            # Nothing has beaten the starting point, and all that is being learned is noise.
            self.finished = self._gained_at == 0 and self._raises > patience and step >= wait
        elif quiet >= wait:
            in_vain = self._stage > 0 and self._gained_at <= self._changed_at
            self.finished = in_vain or self._stage == len(SCHEDULE.rates) - 1
            self._stage, self._changed_at = self._stage + (not self.finished), step

    def _overfits(self, previous: Assessment, now: Assessment) -> bool:
        if self._training.weight_decay is not None or self._raises == SCHEDULE.most_raises:
            return False
        gap = (now.held_out - now.training) - (self._best.held_out - self._best.training)
        diverging = now.training < previous.training and now.held_out >= previous.held_out
        return diverging and gap > SCHEDULE.overfit_gap * now.tolerance
