"""Checkpoints of training.

A checkpoint is named by a hash of all that decides the fit: the data, the first weights, the
options, the random state, and the compiled text of the loss. So each of a run's fits has its own,
and none is used for another fit. Resuming draws the batches so far again without training on them,
which leaves the caller's random generator and stream exactly as they were.
"""

import hashlib
import logging
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, final

import equinox as eqx
import jax
import numpy as np

from posterity.checkpointing import checkpoint_path, is_checkpointing
from posterity.errors import InputError
from posterity.estimators.batches import Rows, key_bits
from posterity.estimators.descent import Descent
from posterity.estimators.schedule import SCHEDULE, Assessment
from posterity.estimators.soap import SOAP
from posterity.samplers.checkpoint import Checkpoint
from posterity.version import VERSION

log = logging.getLogger("posterity")


@final
@dataclass
class TrainingProgress:
    """What a checkpoint holds besides the optimiser's state."""

    assessments: list[Assessment] = field(default_factory=list)
    best: list[np.ndarray] | None = None
    """The averaged weights that did best on the held-out rows."""
    stopped: str = ""
    runs: int = 0
    checksum: int = 0
    """Of a stream's batches so far, which the checkpoint's name cannot cover."""


@final
class ResumableRuns:
    """The runs of batches for `descent`, which it brings to its checkpoint if there is one."""

    def __init__(
        self,
        runs: Iterator[tuple[Rows, int]],
        rng: np.random.Generator,
        descent: Descent,
        identity: Callable[[], list[Any]],
        is_stream: bool,
    ) -> None:
        self._runs, self._rng, self._descent = runs, rng, descent
        self._sums_batches = is_stream and is_checkpointing()
        path = None
        if is_checkpointing():
            path = checkpoint_path(
                _hash(VERSION, SOAP, SCHEDULE, rng.bit_generator.state, identity())
            )
        self._checkpoint = Checkpoint(path, (TrainingProgress, Assessment))
        self.progress = TrainingProgress()
        if (saved := self._checkpoint.load()) is None:
            return
        progress, snapshot = saved
        for _ in range(progress.runs):
            self.next()
        if path is not None and self.progress.checksum != progress.checksum:
            path.unlink()
            raise InputError(
                "the simulations differ from those on which training was interrupted, so its "
                "checkpoint has been deleted; run the same call again to train afresh"
            )
        self.progress = progress
        descent.restore(*snapshot)
        log.info("Resuming training from a checkpoint, after %s steps.", f"{descent.step:,}")

    def next(self) -> tuple[Rows, int, np.ndarray] | None:
        """Stacked batches, their number and their key; None at the end of a stream."""
        batches, steps = next(self._runs, ({}, 0))
        self.progress.runs += 1
        if self._sums_batches:
            for values in (np.array(steps), *batches.values()):
                self.progress.checksum = zlib.crc32(values.tobytes(), self.progress.checksum)
        return (batches, steps, key_bits(self._rng)) if steps else None

    def save(self, now: bool) -> None:
        """Write the checkpoint now, or else if the last one is old."""
        if self._checkpoint.is_due or (now and is_checkpointing()):
            self._checkpoint.save((self.progress, self._descent.snapshot()))


def _hash(*trees: Any) -> str:
    total = hashlib.sha256()
    for leaf in jax.tree.leaves(trees):
        if eqx.is_array(leaf):
            total.update(f"{leaf.dtype}{leaf.shape}".encode())
            total.update(np.ascontiguousarray(leaf).data)
        else:
            total.update(f"{leaf!r};".encode())
    return total.hexdigest()[:32]
