"""CARL: a calibrated classifier as a likelihood ratio, with its maximum and its intervals."""

from posterity.methods.carl.method import Carl

__all__ = ["Carl"]
