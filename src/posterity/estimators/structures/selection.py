"""Which structure the data have, by held-out comparison.

Each structure that the shape allows is scored by how well a regression on its features predicts
the θ of held-out pairs. A more complex one is taken only if it clearly beats the simpler ones.
"""

import math
from dataclasses import dataclass, field
from typing import Any, final

import numpy as np

from posterity.arrays import Floats, failed_rows
from posterity.estimators.structures.bank import Bank
from posterity.estimators.structures.catalogue import bank_for
from posterity.estimators.structures.projection import held_out_gains
from posterity.estimators.structures.vectors import MOST_VALUES, PartsBank
from posterity.packing import PackedArray, unpacked
from posterity.simulation.structure import Structure, possible_structures


@final
@dataclass(frozen=True)
class StructureSelectionSettings:
    fewest_values: int = 48
    """A flat network learns the structure of fewer by itself."""
    few_values: int = 200
    """Up to so many it does far better than the regression that stands for it, unless the budget is
    too small to give the comparison half its pairs."""
    over_network: tuple[float, float] = (0.08, 0.04)
    """The margin by which to beat it there: so many nats, and this share of its own gain."""
    over_bank: tuple[float, float] = (0.03, 0.04)
    """Likewise, to beat any other simpler choice."""
    errors: float = 2.0
    """So many standard errors of the difference add to either."""
    values: int = 2**21
    pairs: tuple[int, int] = (300, 1000)
    """The comparison takes as many pairs as hold so many values, within these bounds."""
    fewest_pairs: int = 40


SELECTION = StructureSelectionSettings()


@final
@dataclass(frozen=True, eq=False)
class Choice:
    """A structure, or one for each array of a dict, and the bank that reads it."""

    structure: str | dict[str, str]
    bank: Bank
    gains: dict[str, Any] = field(default_factory=dict)
    """The held-out nats of each structure that was tried, nested by key for a dict."""

    @property
    def is_flat(self) -> bool:
        """Whether a flat network should read the values as they are."""
        names = self.structure.values() if isinstance(self.structure, dict) else [self.structure]
        return set(names) == {"flat"} and math.prod(self.bank.shape) <= MOST_VALUES


def is_open(shape: tuple[int, ...], parts: tuple[PackedArray, ...] = ()) -> bool:
    """Whether such datasets are large enough for their structure to matter."""
    sizes = [math.prod(each.shape) for each in parts] or [math.prod(shape)]
    return max(sizes) >= SELECTION.fewest_values


def pairs_to_compare(shape: tuple[int, ...]) -> int:
    return int(np.clip(SELECTION.values // math.prod(shape), *SELECTION.pairs))


def choose(
    theta: Floats, x: Any, stated: Structure = None, parts: tuple[PackedArray, ...] = ()
) -> Choice:
    """For the first of these pairs, where `stated` leaves anything open."""
    count = pairs_to_compare(x.shape[1:])
    rows = np.flatnonzero(~failed_rows(x))[:count]
    theta, x = theta[rows], np.asarray(x[rows], np.float64)
    if not parts:
        assert not isinstance(stated, dict)
        return _for_array(theta, x, stated)
    named = stated if isinstance(stated, dict) else {part.name: stated for part in parts}
    each = {key: _for_array(theta, own, named.get(key)) for key, own in unpacked(x, parts).items()}
    bank = PartsBank(x.shape[1:], {key: one.bank for key, one in each.items()})
    gains = {key: one.gains for key, one in each.items() if one.gains}
    return Choice({key: str(one.structure) for key, one in each.items()}, bank, gains)


def _for_array(theta: Floats, x: Floats, stated: str | None) -> Choice:
    x = x[:, None] if x.ndim == 1 else x
    shape, kept = x.shape[1:], ~failed_rows(x)
    if stated is not None or not is_open(shape):
        return Choice(stated or "flat", bank_for(stated or "flat", x))
    banks = {name: bank_for(name, x) for name in possible_structures(shape)}
    is_small, richest = math.prod(shape) <= SELECTION.few_values, [*banks][-1]
    if kept.sum() < SELECTION.fewest_pairs:
        return Choice(name := "flat" if is_small else richest, banks[name])
    gains = {name: held_out_gains(theta[kept], f(x)[kept], f.widths) for name, f in banks.items()}
    # Neither of these two holds the other, so only the better one goes on.
    ordered = [name for name in ("series", "image") if name in banks]
    best, richest = "flat", max(ordered, key=lambda name: gains[name].mean(), default=richest)
    is_ample = is_small and len(x) >= SELECTION.pairs[1] // 2
    for name in dict.fromkeys([*(name for name in banks if name not in ordered), richest]):
        margin = SELECTION.over_network if is_ample and best == "flat" else SELECTION.over_bank
        best = name if _beats(gains[name], gains[best], margin) else best
    # A flat network would learn nothing from many values in which a regression finds nothing.
    if not is_small and not _beats(gains[best], 0 * gains[best], SELECTION.over_network):
        best = richest
    return Choice(best, banks[best], {name: float(each.mean()) for name, each in gains.items()})


def _beats(gains: Floats, simpler: Floats, margin: tuple[float, float]) -> bool:
    lead = gains - simpler
    chance = SELECTION.errors * lead.std() / len(lead) ** 0.5
    return bool(lead.mean() > margin[0] + margin[1] * simpler.mean() + chance)
