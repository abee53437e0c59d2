"""The terms from which users write the formulas of a `Model` by hand."""

from posterity.formulas.expressions import TIME, apply, number, piecewise, symbol

__all__ = ["TIME", "apply", "number", "piecewise", "symbol"]
