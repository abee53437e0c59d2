"""A sampler's or a training's state on disk, as JSON and arrays. An unusable one is ignored."""

import logging
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from posterity import archive
from posterity.archive.registry import is_record, stored_fields
from posterity.errors import InputError

FORMAT = 7
"""Raise it when a saved class changes its fields, or their meaning."""
_SECONDS_APART = 20.0

log = logging.getLogger("posterity")


class Checkpoint:
    """Saves trees of lists, dicts, arrays, random generators and the dataclasses in `classes`.

    Without a path it keeps nothing.
    """

    def __init__(self, path: Path | None, classes: Iterable[type]) -> None:
        self.path, self._classes = path, {each.__name__: each for each in classes}
        self._due = 0.0
        self._loaded: list[Any] = []

    @property
    def is_due(self) -> bool:
        return self.path is not None and time.monotonic() >= self._due

    def save(self, state: Any) -> None:
        if self.path is not None:
            archive.save(self.path, "checkpoint", {"format": FORMAT, "state": _plain(state)})
            self._due = time.monotonic() + _SECONDS_APART

    def load(self) -> Any:
        """What an earlier run saved last, or None."""
        if not self._loaded:
            self._loaded.append(self._read())
        return self._loaded[0]

    def _read(self) -> Any:
        if self.path is None or not self.path.exists():
            return None
        try:
            saved = archive.load(self.path, "checkpoint")
            if saved["format"] == FORMAT:
                return self._built(saved["state"])
            cause = f"{self.path}: it has format {saved['format']}, and this release reads {FORMAT}"
        except InputError as error:
            cause = str(error)
        except (LookupError, TypeError, ValueError) as error:
            cause = f"{self.path}: damaged ({error!r:.200})"
        log.warning("The checkpoint is not used, and the run starts afresh. %s", cause)
        return None

    def _built(self, node: Any) -> Any:
        match node:
            case {"generator": state}:
                bits = np.random.PCG64()
                bits.state = state
                return np.random.Generator(bits)
            case {"class": name, "values": values}:
                return self._classes[name](**self._built(values))
            case dict():
                return {key: self._built(value) for key, value in node.items()}
            case list() | tuple():
                return type(node)(map(self._built, node))
        return node


def _plain(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        return {"generator": value.bit_generator.state}
    if is_record(value):
        values = {each.name: getattr(value, each.name) for each in stored_fields(value)}
        return {"class": type(value).__name__, "values": _plain(values)}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return type(value)(map(_plain, value)) if isinstance(value, list | tuple) else value
