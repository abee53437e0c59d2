"""The content of a problem's files: its identity, and the form in which saved results carry it."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from posterity.errors import InputError
from posterity.petab.manifest import FileSet, Manifest
from posterity.petab.tables import read_bytes

Snapshot = dict[str, Any]
"""A manifest as lists and dicts, with an array of bytes in place of each file's path."""


def take(manifest: Manifest) -> Snapshot:
    """Read the files of a manifest."""
    files = {"parameters": manifest.parameters, "sets": list(map(asdict, manifest.file_sets))}
    snapshot = {"version": manifest.version, "files": _mapped(files, _content)}
    snapshot |= {"arguments": manifest.arguments} if manifest.arguments else {}
    plots = list(map(_content_if_any, manifest.visualizations))
    return snapshot | ({"visualizations": plots} if plots else {})


def digest_of(snapshot: Snapshot) -> str:
    """A hash that does not depend on the files' names."""
    hashes = _mapped(snapshot["files"], lambda content: hashlib.sha256(content).hexdigest())
    text = json.dumps([snapshot["version"], hashes], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def restore(snapshot: Snapshot, folder: Path) -> Manifest:
    """Write the files into a folder. They are numbered, so a snapshot cannot choose a path."""
    numbers = count(1)

    def written(content: np.ndarray) -> Path:
        if _draws_on_other_files(content.tobytes()):
            raise InputError("a saved problem names a model outside itself")
        path = folder / f"stored-file-{next(numbers)}"
        path.write_bytes(content.tobytes())
        return path

    files = _mapped(snapshot["files"], written)
    file_sets = [FileSet(**paths) for paths in files["sets"]]
    plots = _mapped(snapshot.get("visualizations", []), written)
    version, arguments = snapshot["version"], snapshot.get("arguments")
    return Manifest(folder, version, files["parameters"], file_sets, plots, arguments)


def _content(path: Path) -> np.ndarray:
    content = read_bytes(path)
    if _draws_on_other_files(content):
        content = _flattened(path)
    return np.frombuffer(content, np.uint8)


def _content_if_any(path: Path) -> np.ndarray:
    try:
        return _content(path)
    except InputError:
        return np.empty(0, np.uint8)


def _draws_on_other_files(content: bytes) -> bool:
    # Without its zero bytes, UTF-16 is searched as well.
    return bool(re.search(rb"[<:]externalModelDefinition\s", content.replace(b"\0", b"")))


def _flattened(path: Path) -> bytes:
    """A composed model, with the other files that it draws in."""
    import libsbml

    from posterity.kinetics.sbml.document import open_document

    try:
        return libsbml.writeSBMLToString(open_document(path)).encode()
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None


def _mapped(tree: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(tree, dict):
        return {key: _mapped(value, function) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [_mapped(item, function) for item in tree]
    return function(tree)
