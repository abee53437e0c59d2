"""The folder in which training keeps its checkpoints.

It belongs to the context rather than to an argument, so that no fit within a run can miss it.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

_SUFFIX = ".training-checkpoint"
_folder: ContextVar[Path | None] = ContextVar("checkpoint folder", default=None)


@contextlib.contextmanager
def checkpointing(folder: str | Path) -> Iterator[None]:
    """Within this block, every network's training is saved in `folder` as it goes.

    After an interruption the same block resumes, and gives what it would have given. The
    checkpoints are deleted when the block ends well.
    """
    folder = Path(folder)
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)
    for path in folder.glob(f"*{_SUFFIX}"):
        path.unlink()
    with contextlib.suppress(OSError):  # It was never made, or holds other files.
        folder.rmdir()


def is_checkpointing() -> bool:
    return _folder.get() is not None


def checkpoint_path(name: str) -> Path | None:
    folder = _folder.get()
    return None if folder is None else folder / f"{name}{_SUFFIX}"
