"""Stated limits on models. The largest published PEtab models use a small part of each."""

from posterity.errors import InputError

FILE_BYTES = 100_000_000
NESTING = 2_000
"""Levels of XML in an SBML file. Each further operand of a sum or product counts as a level."""
STATES = 5_000
OPERATIONS = 1_000_000
"""Distinct operations in the formulas, and again in the Jacobian."""
ELIMINATION_TERMS = 10_000_000
"""Multiplications in one factorisation of the Jacobian."""
READOUT_OPERATIONS = 50_000_000
"""In the formulas of all readings together."""


def require_at_most(count: int, limit: int, what: str) -> None:
    """Refuse a count past its limit."""
    if count > limit:
        raise InputError(f"the model is past the limit of {limit:,} {what}")
