"""The files that one command writes in a folder. It never deletes or replaces any other.

Each command keeps a list of what it wrote, with checksums, in `.posterity-COMMAND.json`. A file
that has been edited since is left alone.
"""

import json
import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from posterity.archive import replacing
from posterity.errors import InputError
from posterity.inference.file_signatures import unlisted_files
from posterity.simulation.inspection.file_use import file_checksum

FORMAT = 1
_MOST_OTHER_NAMES = 1000

log = logging.getLogger("posterity")


class OutputFolder:
    """A command's files. It is created before the work, so that a clash of names wastes none.

    Args:
        folder: It is made if need be.
        command: Only the files that this command wrote are replaced.
        names: The files that the command expects to write. Nobody else may have taken them.
        overwrite: Whether finished results may be replaced.
        last: The file that marks results as finished. By default any does.
    """

    def __init__(
        self,
        folder: Path,
        command: str,
        names: Iterable[str],
        overwrite: bool,
        last: str | None = None,
    ) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file, not a folder")
        self.folder, self._command = folder, command
        self.written: list[Path] = []
        self._earlier = _files_of(folder, command)
        self._listed = {name: [checksum] for name, checksum in self._earlier.items()}
        for name in names:
            if os.path.lexists(folder / name) and name not in self._earlier:
                raise InputError(self._taken(name))
        found = [name for name in self._earlier if last in (None, name)]
        if found and not overwrite:
            raise InputError(
                f"{folder} holds finished results ({found[0]}). Choose another folder, or pass "
                "--overwrite (overwrite=True)"
            )
        self._last = last
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, name: str, writer: Callable[[Path], Any]) -> Path:
        """Have `writer` fill a scratch path, and give that its name. A failure names the file.

        The earlier results go once the first new file is whole, so the two are never mixed.
        """
        path = self._free_path(name)
        name = path.relative_to(self.folder).as_posix()
        try:
            with replacing(path) as scratch:
                writer(scratch)
                self._listed.setdefault(name, []).append(_checksum(scratch))
                self._save_list()
                self.clear(but=name)
        except InputError:
            raise
        except Exception as error:
            why = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
            raise OSError(f"cannot write {path}: {' '.join(why.split())}") from error
        self.written.append(path)
        return path

    def clear(self, but: str | None = None) -> None:
        """Delete the command's earlier results, and first the file that marks them as finished."""
        for name in sorted(self._earlier, key=lambda name: name != self._last):
            if name != but and self._is_earlier(self.folder / name):
                (self.folder / name).unlink()
                del self._listed[name]
        self._earlier = {}

    def _free_path(self, name: str) -> Path:
        """A name that someone else has taken meanwhile gets a number."""
        path = wanted = self.folder / name
        for number in range(1, _MOST_OTHER_NAMES):
            if not os.path.lexists(path) or self._is_earlier(path):
                if path != wanted:
                    log.warning("%s is someone else's, so %s is written instead.", wanted, path)
                return path
            path = wanted.with_stem(f"{wanted.stem}-{number}")
        raise InputError(self._taken(name))

    def _is_earlier(self, path: Path) -> bool:
        checksum = self._earlier.get(path.relative_to(self.folder).as_posix())
        return checksum is not None and checksum == _checksum(path)

    def _save_list(self) -> None:
        """It names a file's old and new checksums, so that a kill at any moment leaves it true."""
        with replacing(_list_path(self.folder, self._command)) as scratch:
            record = {"format": FORMAT, "files": self._listed}
            scratch.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")

    def _taken(self, name: str) -> str:
        commands = ("infer", "apply", "check", "compare", "demo")
        owners = [each for each in commands if name in _files_of(self.folder, each)]
        whose = (
            f"holds results of `posterity {owners[0]}`"
            if owners
            else f"was not written by `posterity {self._command}`, or has been edited since"
        )
        return (
            f"{self.folder / name} {whose}, so not even --overwrite replaces it. "
            "Move it, or choose another folder"
        )


def _list_path(folder: Path, command: str) -> Path:
    return folder / f".posterity-{command}.json"


def _files_of(folder: Path, command: str) -> dict[str, str]:
    """The checksum of each file that the command wrote here, and that is as it was left."""
    path = _list_path(folder, command)
    if path.exists():
        listed = _read_list(path)
        found = {name: _checksum(folder / name) for name in listed}
        return {name: checksum for name, checksum in found.items() if checksum in listed[name]}
    found = {name: _checksum(folder / name) for name in unlisted_files(folder, command)}
    return {name: checksum for name, checksum in found.items() if checksum}


def _read_list(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
        is_newer = record["format"] > FORMAT
        listed = {} if is_newer else {name: list(sums) for name, sums in record["files"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged; delete it, or choose another folder") from error
    if is_newer:
        raise InputError(f"{path} has format {record['format']}; upgrade Posterity")
    # The list may come from anyone, so names that lead out of the folder are ignored.
    root = path.parent.resolve()
    return {name: listed[name] for name in listed if (root / name).resolve().is_relative_to(root)}


def _checksum(path: Path) -> str:
    """Empty for anything but a plain file."""
    return file_checksum(path) if path.is_file() and not path.is_symlink() else ""
