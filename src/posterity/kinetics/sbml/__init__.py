"""SBML files into models."""

from posterity.kinetics.sbml.components import read_sbml

__all__ = ["read_sbml"]
