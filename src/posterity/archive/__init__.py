"""The stored format: a zip of `posterity.json` and `.npy` arrays, with no pickle.

The JSON is a tree of plain values and of dataclasses marked `@storable`. Loading builds only those
classes, Equinox's layers, JAX's activations, and what the caller passes as `parts`.
"""

from posterity.archive.atomic import replacing
from posterity.archive.container import HEADER, load, save
from posterity.archive.migrations import FORMAT
from posterity.archive.registry import TRANSIENT, storable

__all__ = ["FORMAT", "HEADER", "TRANSIENT", "load", "replacing", "save", "storable"]
