"""What to simulate and what to read off: experiments made of periods, and readings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from posterity.formulas.expressions import Expr, Formula, symbol


@dataclass(frozen=True)
class Period:
    """A part of an experiment. It lasts until the next one starts.

    A `start` of minus infinity, allowed in the first period only, runs the model from time 0 to
    its steady state; the next period then sets the clock.

    `changes` maps species, compartments and parameters to new values, in the units that the
    symbol has in the model's formulas. In the first period they replace initial values before the
    initial assignments are evaluated, and may use inputs and time only. In later periods they are
    all evaluated from the old state and assigned together. Whatever is not named keeps its value.
    """

    start: float
    changes: Mapping[str, Formula] = field(default_factory=dict)


@dataclass(frozen=True)
class Experiment:
    """Periods in order of time."""

    periods: Sequence[Period]


@dataclass(frozen=True)
class Output:
    """Formulas that are read together, such as an observable and its noise.

    They may use the model's symbols, inputs, time and the `placeholders`, which each reading fills.

    `negligible` has, for each formula, the size below which its relative error does not matter,
    such as that of its noise. By default it is `atol / rtol`.
    """

    formulas: Sequence[Formula]
    placeholders: Sequence[str] = ()
    negligible: Sequence[Formula] = ()


@dataclass(frozen=True)
class Reading:
    """One evaluation of an output. A `time` of infinity is the last period's steady state.

    `experiment` and `output` are positions in the design. `bindings` has a formula for each of
    the output's placeholders, most often a number or the name of an input.
    """

    experiment: int
    time: float
    output: int
    bindings: Sequence[Formula] = ()


@dataclass(frozen=True)
class Design:
    """All that one run of the solver does for one vector of inputs.

    `inputs` names the columns of that vector. An input or one of the `constants` that has the name
    of a model symbol replaces that symbol's initial value. Every output has as many formulas as
    the others.
    """

    inputs: Sequence[str]
    experiments: Sequence[Experiment]
    outputs: Sequence[Output]
    readings: Sequence[Reading]
    constants: Mapping[str, float] = field(default_factory=dict)
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Of the inputs, where they are known. They serve only to refuse a design."""


DATUM = symbol("the datum of a reading")


def formula_of_reading(position: int) -> Expr:
    """The symbol for the value of one of an output's formulas."""
    return symbol(f"formula {position} of a reading")


@dataclass(frozen=True)
class Term:
    """A formula of `DATUM` and `formula_of_reading`, to be added up over some readings."""

    formula: Expr
    readings: np.ndarray
    """Their positions in the design."""
    data: np.ndarray
    """A number for each."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "readings", np.ascontiguousarray(self.readings, np.int32))
        object.__setattr__(self, "data", np.ascontiguousarray(self.data, np.float64))
