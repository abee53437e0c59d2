"""One run to a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from posterity.errors import InputError


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder and hold it. The system frees the lock when a run is killed."""
    from filelock import FileLock, Timeout  # Slow to import, and workers never need it.

    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"{folder}: another run is using this folder") from None
    try:
        yield
    finally:
        lock.release()
