"""What either way of sampling arrives at."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.results import Finding
from posterity.samplers.target import Source

POOL = 10_000
ADVICE = "Raise simulations, the limit on likelihood evaluations, or narrow the prior."


@dataclass(frozen=True, eq=False)
class Answer:
    """Distinct draws of u, and a way to `more`. Where there is none, `stand_in` serves."""

    u: Floats
    more: Callable[[int, np.random.Generator], Floats] | None
    stand_in: Source
    log_evidence: float | None
    error: float | None
    findings: tuple[Finding, ...]
    details: dict[str, Any]
