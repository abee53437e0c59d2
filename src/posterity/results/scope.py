"""Where a posterior claims to hold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.results.distributions import Conditional, Distribution
from posterity.results.verdict import Finding


@storable("scope")
@dataclass(frozen=True, eq=False)
class Scope:
    """The datasets on which a posterior can be tested, and the method's own findings on it.

    `kind` is "prior" if it serves any dataset of the prior, "region" if only those of `region`
    that are `near`, and "dataset" if its own alone. The other fields are as in `Fit`.
    """

    kind: Literal["prior", "region", "dataset"]
    findings: tuple[Finding, ...] = ()
    """The method's own checks, which only another run could repeat."""
    exact: bool = False
    conditional: Conditional | None = None
    """None if the posterior's distribution holds it already, so that a file has it only once."""
    region: Distribution | None = None
    near: Callable[[Floats], Any] | None = None
