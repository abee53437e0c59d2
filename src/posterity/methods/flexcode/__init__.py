"""FlexCode: a conditional density as an orthonormal series, whose coefficients are regressed."""

from posterity.methods.flexcode.method import FlexCode

__all__ = ["FlexCode"]
