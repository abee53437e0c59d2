"""Where a command may write."""

from collections.abc import Iterable
from pathlib import Path

from posterity.errors import InputError


def new_files(folder: Path, names: Iterable[str], overwrite: bool) -> list[Path]:
    """Paths in the folder, which is made. Asked before the work, so that a refusal wastes none."""
    paths = [folder / name for name in names]
    for path in paths:
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; choose another --out, or pass --overwrite")
    folder.mkdir(parents=True, exist_ok=True)
    return paths
