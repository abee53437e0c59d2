"""How a dataset becomes the parameters of q."""

from posterity.estimators.mappings.base import Mapping
from posterity.estimators.mappings.own import Module, Summary
from posterity.estimators.mappings.rows import Sequence, Set
from posterity.estimators.mappings.structured import Image, Series, Structured
from posterity.estimators.mappings.transformer import Transformer
from posterity.estimators.mappings.vectors import MLP, Additive, Linear, SumsOfSquares

__all__ = [
    "MLP",
    "Additive",
    "Image",
    "Linear",
    "Mapping",
    "Module",
    "Sequence",
    "Series",
    "Set",
    "Structured",
    "Summary",
    "SumsOfSquares",
    "Transformer",
]
