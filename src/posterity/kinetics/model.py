"""A reaction network with rules and events, free of any file format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from posterity.formulas.expressions import Expr, symbol


def rate_of(name: str) -> Expr:
    """The symbol for another symbol's rate of change."""
    return symbol(f"rateOf({name})")


@dataclass(frozen=True)
class Species:
    """In formulas its symbol is an amount if `is_amount`, and otherwise a concentration."""

    compartment: str
    is_amount: bool = False


@dataclass(frozen=True)
class Reaction:
    """`rate` is in extent over time; `changes` is the net amount for each unit of extent."""

    rate: Expr
    changes: Mapping[str, Expr]
    reversible: bool = False


@dataclass(frozen=True)
class Event:
    """Assignments made at the moment when `trigger` turns true, with SBML's options."""

    name: str
    trigger: Expr
    assignments: Mapping[str, Expr]
    priority: Expr | None = None
    initially_true: bool = True
    persistent: bool = True
    values_from_trigger_time: bool = True


@dataclass(frozen=True)
class Model:
    """Equations over named symbols.

    A symbol is either computed at all times, by one of the `rules` or as the rate of one of the
    `reactions`, or it starts at its formula in `initial`. From there it moves by one of the
    `rates`, by reactions or by events, or else it stays.
    """

    initial: Mapping[str, Expr]
    species: Mapping[str, Species] = field(default_factory=dict)
    compartments: Sequence[str] = ()
    reactions: Mapping[str, Reaction] = field(default_factory=dict)
    rules: Mapping[str, Expr] = field(default_factory=dict)
    rates: Mapping[str, Expr] = field(default_factory=dict)
    events: Sequence[Event] = ()

    @property
    def kinds(self) -> dict[str, str]:
        """Each symbol as "species", "compartment", "parameter" or "computed" (never settable)."""
        return {
            **dict.fromkeys(self.initial, "parameter"),
            **dict.fromkeys(self.compartments, "compartment"),
            **dict.fromkeys(self.species, "species"),
            **dict.fromkeys([*self.rules, *self.reactions], "computed"),
        }
