"""Giving formulas a place in memory."""

from collections.abc import Iterable, Mapping

import numpy as np

from posterity.formulas.expressions import Expr, symbol
from posterity.kinetics.layout import Field, Register
from posterity.kinetics.tape import assemble


def register(which: Register) -> Expr:
    """The symbol for a register."""
    return symbol(f"the register {which.name}")


def field_of(state: Expr, which: Field) -> Expr:
    """The symbol for a field of a state's record."""
    return symbol(f"the field {which.name} of {state.name}")


class Slots:
    """Which formula lies in which slot, and how many slots are taken."""

    def __init__(self, places: Mapping[Expr, int], count: int) -> None:
        self.places, self.count = dict(places), count

    def __getitem__(self, formula: Expr) -> int:
        return self.places[formula]

    def reserve(self, n: int) -> int:
        """The first of n new slots."""
        self.count += n
        return self.count - n

    def add(self, formulas: Iterable[Expr]) -> None:
        """Give consecutive slots to those that have none."""
        for formula in formulas:
            if formula not in self.places:
                self.places[formula] = self.reserve(1)

    def compute(self, formulas: Iterable[Expr]) -> np.ndarray:
        """Add the formulas, and return the tape that fills their slots."""
        new = [(self.reserve(1), f) for f in dict.fromkeys(formulas) if f not in self.places]
        tape = assemble(new, self.places)
        self.places |= {formula: slot for slot, formula in new}
        return tape

    def table(self, formulas: Iterable[Expr]) -> np.ndarray:
        """The slots of the formulas."""
        return np.array([self.places[formula] for formula in formulas], np.int32)
