"""A random stream for each simulation, whichever generator the simulator draws from."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

Key: TypeAlias = tuple[int, int]

GLOBAL_GENERATORS = (np.random.random.__self__, random.random.__self__)  # type: ignore[attr-defined]
"""The objects behind `np.random.normal` and `random.gauss`."""


class Streams(ISpawnableSeedSequence):
    """The streams of one key. Philox is counter-based, so moving to one takes a microsecond."""

    def __init__(self, key: Key) -> None:
        self.key = key
        self._counter = [0, 0, 0, 0]
        self._start = {
            "bit_generator": "Philox",
            "state": {"counter": self._counter, "key": key},
            "buffer": (0, 0, 0, 0),
            "buffer_pos": 4,
            "has_uint32": 0,
            "uinteger": 0,
        }
        self._bits: Any = np.random.Philox(self)  # type: ignore[arg-type]
        self._rng = np.random.Generator(self._bits)

    def at(self, start: int, stop: int) -> np.random.Generator:
        """The generator for the simulator call that makes rows `start` to `stop`."""
        self._counter[2:] = start, stop
        self._bits.state = self._start
        return self._rng

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return np.zeros(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        """What `rng.spawn` calls. Children follow from the stream, and not from earlier calls."""
        return np.random.SeedSequence(self._rng.integers(2**63, size=2)).spawn(n_children)


class OtherGenerators:
    """The generators that a simulator may use instead of its `rng`: global ones, and its own.

    Workers would each start from a copy of them and repeat the same noise, so they are seeded too.
    """

    def __init__(self, own: Sequence[Any]) -> None:
        candidates = (*GLOBAL_GENERATORS, *own)
        unique = {id(each): each for each in candidates if type(each) is not random.SystemRandom}
        self._generators = list(unique.values())

    def seed(self, key: Key, start: int, stop: int) -> None:
        for position, each in enumerate(self._generators):
            words = np.array([*key, start, stop, position], np.uint64).view(np.uint32)
            if isinstance(each, np.random.Generator):
                each.bit_generator.state = type(each.bit_generator)(words).state
            else:
                each.seed(words.tobytes() if isinstance(each, random.Random) else words)

    def states(self) -> list[Any]:
        return [_state(each) for each in self._generators]

    def have_moved(self, states: list[Any]) -> bool:
        return not all(map(_same, states, self.states()))

    @contextmanager
    def restored(self) -> Iterator[list[Any]]:
        """Leave the user's generators as they were found. Gives their present states."""
        states = self.states()
        try:
            yield states
        finally:
            for each, state in zip(self._generators, states, strict=True):
                if isinstance(each, np.random.Generator):
                    each.bit_generator.state = state
                else:
                    (each.setstate if isinstance(each, random.Random) else each.set_state)(state)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state(False)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict):
        return all(_same(first[name], second[name]) for name in first)
    return np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second
