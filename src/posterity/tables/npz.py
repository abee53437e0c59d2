"""Arrays of numbers from NumPy's .npy and .npz files."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from posterity.arrays import Floats, as_data
from posterity.errors import InputError
from posterity.labels import Axis, Labelled, axis_of
from posterity.tables.numeric import refuse_too_many

ARRAY_FILES = (".npy", ".npz")


def with_names(path: Path, theta: Floats, names: Sequence[str] | None) -> Any:
    """An array of an .npz file, labelled by the file's `names` if it has them."""
    if names is None or (theta.ndim == 1 and len(names) == 1):
        return theta
    if theta.shape[-1:] != (len(names),):
        raise InputError(f"{path}: it has {len(names)} names, for an array of shape {theta.shape}")
    return Labelled(theta, (*map(Axis, theta.shape[:-1]), axis_of(names)))


def read_arrays(path: Path, *names: str) -> dict[str, Any]:
    """These arrays of an .npz file, and its list `names` if it has one. An .npy file holds x."""
    try:
        if path.suffix.lower() == ".npy":
            mapped = np.load(path, mmap_mode="r")
            refuse_too_many(path, mapped.size)
            return {"x": np.array(_numbers(mapped, str(path)))}
        with zipfile.ZipFile(path) as listing:
            refuse_too_many(path, sum(entry.file_size for entry in listing.infolist()) // 8)
        with np.load(path) as file:
            if not set(names) <= set(file):
                found = ", ".join(file) or "none"
                raise InputError(f"{path}: needs the arrays {', '.join(names)}, and has {found}")
            arrays = {name: _numbers(file[name], f"{path}: {name}") for name in names}
            return arrays | (
                {"names": file["names"].astype(str).ravel().tolist()} if "names" in file else {}
            )
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: damaged, or not arrays of numbers ({error})") from None


def _numbers(array: np.ndarray, what: str) -> Floats:
    if array.dtype.names:
        raise InputError(f"{what} holds records; save a plain array, or a table with a header")
    return as_data(array, what)
