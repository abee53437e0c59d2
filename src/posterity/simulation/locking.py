"""A lock on a run's folder, so that two runs cannot share it."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from posterity.errors import InputError

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder and hold it. The system frees the lock when a run is killed.

    On a disk without locks, a file stands for the lock, and a killed run may leave it behind.
    """
    from filelock import FileLock, SoftFileLock, Timeout  # Slow to import, and not for workers.

    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    lock: Any = FileLock(folder / ".lock", thread_local=False)
    try:
        try:
            lock.acquire(timeout=0)
        except (OSError, NotImplementedError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            lock = SoftFileLock(folder / ".in-use", thread_local=False)
            lock.acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"{folder}: another run is using this folder, or was killed on a disk without file "
            f"locks. If none is running, delete {lock.lock_file} and repeat the command"
        ) from None
    try:
        yield
    finally:
        lock.release()
