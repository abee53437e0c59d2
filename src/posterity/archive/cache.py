"""Arrays kept on disk between runs, under a digest of all that they were made from.

An entry is an `.npz` archive followed by a checksum. The arrays are programs and machine code, so
nothing in an entry is parsed until all of it has matched.
"""

import hashlib
import io
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

MOST_BYTES = 512 * 2**20
_ENTRIES = "[0-9a-f]" * 64 + ".npz"
_CHECKSUM_BYTES = 64


def folder() -> Path:
    """`$POSTERITY_CACHE`, or else the user's cache folder. It is safe to delete."""
    return Path(os.environ.get("POSTERITY_CACHE") or platformdirs.user_cache_dir("posterity"))


def key(*parts: bytes | str, packages: tuple[str, ...] = ("formulas", "kinetics", "petab")) -> str:
    """A digest of the parts, and of the source of the `packages` of ours that process them."""
    return _digest(*map(_source_digest, packages), *parts)


def load(key: str) -> dict[str, np.ndarray] | None:
    """The arrays stored under the key, or None if they are absent or damaged."""
    path = folder() / f"{key}.npz"
    with suppress(OSError):
        os.utime(path)
    try:
        content = path.read_bytes()
    except OSError:
        return None
    archive, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    if checksum != _digest(key, archive).encode():
        return None
    with np.load(io.BytesIO(archive)) as stored:
        return dict(stored)


def store(key: str, arrays: Mapping[str, Any]) -> None:
    """Store the arrays atomically. A cache that cannot be written costs only time."""
    with suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        _prune(folder())
        with tempfile.TemporaryDirectory(dir=folder()) as scratch:
            np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
            draft, archive = Path(scratch, "draft.npz"), buffer.getvalue()
            draft.write_bytes(archive + _digest(key, archive).encode())
            draft.replace(folder() / f"{key}.npz")


@cache
def _prune(place: Path) -> None:
    """Once in a process, remove the entries past `MOST_BYTES` that have gone unused the longest."""
    with suppress(OSError):
        entries = {path: path.stat() for path in place.glob(_ENTRIES)}
        total = 0
        for path in sorted(entries, key=lambda path: -entries[path].st_mtime):
            total += entries[path].st_size
            if total > MOST_BYTES:
                path.unlink(missing_ok=True)


def _digest(*parts: bytes | str) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()


@cache
def _source_digest(package: str) -> str:
    files = sorted((Path(__file__).parents[1] / package).rglob("*.py"))
    return _digest(*(file.read_bytes() for file in files))
