"""Groups of segments, each solved without the states that stay at zero in it.

A condition mostly leaves out some ligands or drugs, and with them every complex that they form.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from posterity.formulas.expressions import ONE, ZERO, Expr, in_order, substitute
from posterity.kinetics.lowering.scales import scale_of
from posterity.kinetics.lowering.system import System
from posterity.kinetics.lowering.timeline import Segment

_STEP_OVERHEAD, _GROUP_OVERHEAD = 6, 3
"""What a step costs beyond its states, in states; and a group's idle lanes, in segments."""
_MOST_VARIANTS = 6
"""Each is compiled."""
_MOST_PATTERNS = 64
"""Of zeros at the start. Past this, further segments are taken to need every state."""


@dataclass(frozen=True)
class Variant:
    """Segments, the system that they need, and the variables that are one number in all of them."""

    segments: Sequence[Segment]
    system: System
    fixed: Mapping[Expr, Expr]


@dataclass(frozen=True)
class _Cluster:
    segments: tuple[Segment, ...]
    moving: frozenset[Expr]

    @property
    def cost(self) -> int:
        return (len(self.segments) + _GROUP_OVERHEAD) * (len(self.moving) + _STEP_OVERHEAD)

    def __or__(self, other: "_Cluster") -> "_Cluster":
        return _Cluster(self.segments + other.segments, self.moving | other.moving)


def variants_of(system: System, segments: Sequence[Segment]) -> list[Variant]:
    """For ODEs. The segments must be in order of their levels."""
    groups = _alike(system, segments) or [_Cluster((), frozenset(system.rates))]
    while len(groups) > 1:
        a, b = min(combinations(groups, 2), key=lambda pair: _cost_of_joining(*pair))
        if _cost_of_joining(a, b) > 0 and len(groups) <= _MOST_VARIANTS:
            break
        groups = [a | b, *(group for group in groups if group is not a and group is not b)]
    return [variant(system, group.segments, group.moving) for group in groups]


def variant(system: System, segments: Sequence[Segment], moving: Iterable[Expr]) -> Variant:
    """The one in which only these states leave zero."""
    columns = zip(*(segment.values for segment in segments), strict=True)
    always_loaded = {*system.carried, *map(scale_of, system.rates)}
    fixed = {
        variable: values[0]
        for variable, values in zip(system.variables, columns, strict=False)
        if variable not in always_loaded and values[0].op == "number" and len(set(values)) == 1
    }
    zeros = system.rates.keys() - moving
    fixed |= dict.fromkeys(zeros, ZERO)
    fixed |= {error: ZERO for state, error in system.sampled_errors.items() if state in zeros}
    rates = {state: rate for state, rate in system.rates.items() if state not in zeros}
    return Variant(segments, replace(system, rates=rates), fixed)


def _cost_of_joining(a: _Cluster, b: _Cluster) -> int:
    return (a | b).cost - a.cost - b.cost


def _alike(system: System, segments: Sequence[Segment]) -> list[_Cluster]:
    """The segments by the states that leave zero."""
    users = defaultdict(list)
    for state, rate in system.rates.items():
        for node in in_order([rate]):
            if node in system.rates:
                users[node].append(state)
    by_start: dict[frozenset[tuple[Expr, Expr]], frozenset[Expr]] = {}
    groups: dict[frozenset[Expr], list[Segment]] = defaultdict(list)
    zero_ends: dict[Expr, Expr] = {}
    for segment in segments:
        values = zip(system.variables, substitute(segment.values, zero_ends), strict=True)
        start = frozenset(
            (variable, value)
            for variable, value in values
            if variable not in system.events.updates
            and (value is ZERO or (value is ONE and variable not in system.rates))
        )
        if start not in by_start and len(by_start) < _MOST_PATTERNS:
            by_start[start] = _moving(system.rates, users, dict(start))
        moving = by_start.get(start, frozenset(system.rates))
        groups[moving].append(segment)
        for variable, end in zip(system.carried, segment.ends, strict=False):
            if variable in system.rates and variable not in moving:
                zero_ends[end] = ZERO
    return [_Cluster(tuple(own), moving) for moving, own in groups.items()]


def _moving(
    rates: Mapping[Expr, Expr], users: Mapping[Expr, Sequence[Expr]], known: dict[Expr, Expr]
) -> frozenset[Expr]:
    """The states that are not zero throughout, if the variables start at these `known` numbers."""
    doubtful = dict.fromkeys(state for state in rates if state in known)
    while doubtful:
        state, _ = doubtful.popitem()
        if substitute([rates[state]], known)[0] is not ZERO:
            del known[state]
            doubtful |= dict.fromkeys(user for user in users.get(state, ()) if user in known)
    return frozenset(rates.keys() - known.keys())
