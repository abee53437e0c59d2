"""The zip around a tree. Each size that it states is checked against the size of the file."""

import json
import logging
import math
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from posterity.archive.atomic import replacing
from posterity.archive.migrations import FORMAT, migrate
from posterity.archive.own_parts import by_label
from posterity.archive.tree import Decoder, Encoder
from posterity.errors import InputError

HEADER = "posterity.json"
_FREE_BYTES, _MOST_EXPANSION = 2**22, 20
"""A file may unpack to so many bytes, plus so many times its size."""
_NPY_HEADERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, TokenError, SyntaxError, OverflowError),
    *(LookupError, TypeError, ValueError, RuntimeError, AttributeError),
)

log = logging.getLogger("posterity")


def save(path: str | Path, kind: str, value: Any) -> None:
    """Write `value` as a file of this kind, such as "posterior"."""
    encoder = Encoder()
    header = json.dumps({"format": FORMAT, "kind": kind, "value": encoder.encode(value)})
    # A long header may pack so well that `load` would refuse it.
    packing = zipfile.ZIP_DEFLATED if len(header) <= _FREE_BYTES else zipfile.ZIP_STORED
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as file:
        file.writestr(HEADER, header, packing)
        for name, array in encoder.arrays.items():
            with file.open(name, "w", force_zip64=True) as entry:
                np.save(entry, array, allow_pickle=False)


def load(path: str | Path, kind: str, parts: Iterable[Any] = ()) -> Any:
    """Read what `save` wrote. `parts` are the user's own classes, functions and objects in it."""
    try:
        with zipfile.ZipFile(path) as file:
            entries = _Entries(file, Path(path).stat().st_size)
            header = _current(entries.header(), kind)
            decoder = Decoder(entries.array, by_label(parts))
            value = decoder.decode(header["value"])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except RecursionError:
        raise InputError(f"{path}: damaged, or not a saved {kind} (nested too deeply)") from None
    except _DAMAGE as error:
        raise InputError(f"{path}: damaged, or not a saved {kind} ({error!r:.200})") from error
    if header["format"] == 1 and decoder.unprobed:
        log.warning(
            "%s is from Posterity 0.1.0, which recorded nothing of what your %s computed. Its "
            "answers hold only if that has not changed.",
            path,
            " and ".join(dict.fromkeys(decoder.unprobed)),
        )
    return value


def _current(header: dict[str, Any], kind: str) -> dict[str, Any]:
    if header["format"] > FORMAT:
        raise InputError(
            f"it has format {header['format']}, and this release reads up to {FORMAT}; "
            "upgrade Posterity"
        )
    if header["kind"] != kind:
        raise InputError(f"it holds a saved {header['kind']:.40}, not the {kind} asked for")
    migrate(header, header["format"])
    return header


class _Entries:
    """The entries of a zip, each of which can be read once."""

    def __init__(self, file: zipfile.ZipFile, size: int) -> None:
        self._file, self._most = file, _FREE_BYTES + _MOST_EXPANSION * size
        self._unread = {entry.filename: entry for entry in file.infolist()}
        if (unpacked := sum(entry.file_size for entry in file.infolist())) > self._most:
            raise ValueError(f"its {size:,} bytes would unpack to {unpacked:,}")

    def header(self) -> Any:
        entry = self._take(HEADER)
        with self._file.open(entry) as stream:
            return json.loads(stream.read(entry.file_size))

    def array(self, name: str) -> np.ndarray:
        entry = self._take(name)
        with self._file.open(entry) as stream:
            shape, _, dtype = _NPY_HEADERS[npy.read_magic(stream)](stream)
            stated, held = math.prod(shape) * dtype.itemsize, entry.file_size - stream.tell()
            # An array without bytes can still have more rows than any loop could visit.
            if stated != held or math.prod(max(side, 1) for side in shape) > self._most:
                raise ValueError(f"{name} has the shape {shape}, and holds {held:,} bytes")
            stream.seek(0)
            return npy.read_array(stream, allow_pickle=False)

    def _take(self, name: str) -> zipfile.ZipInfo:
        entry = self._unread.pop(name, None)
        if entry is None:
            raise ValueError(f"{name} is missing, or is named twice")
        # The other methods unpack a whole block at once, whatever size is asked for.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{name} is packed by another method than deflate")
        return entry
