"""What ODEs and jumps have in common in a lane: variables in slots, events and switches."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from posterity.formulas.expressions import TIME, ZERO, Expr, apply, in_order, substitute, total
from posterity.kinetics.layout import LOOSEST, Field, Register, state_slot
from posterity.kinetics.lowering.errors import error_of, unless_moved
from posterity.kinetics.lowering.events import EVENTS_DUE
from posterity.kinetics.lowering.hoisting import constant_parts
from posterity.kinetics.lowering.scales import scale_of
from posterity.kinetics.lowering.slots import Slots, field_of, register
from posterity.kinetics.lowering.snaps import without_idle_snaps
from posterity.kinetics.lowering.switches import Switches, with_instants, with_plain_clocks
from posterity.kinetics.lowering.system import System
from posterity.kinetics.program import TAPES, Dynamics
from posterity.kinetics.tape import assemble, slots_read

Lowered: TypeAlias = tuple[Dynamics, list[Expr]]
"""With the formulas, over the system's variables, that its `loaded` slots start from."""


class Lane:
    """`rates` are the formulas that drive the states, with numbers put in and switches held."""

    def __init__(
        self, system: System, fixed: Mapping[Expr, Expr], rates: Sequence[Expr], *, stochastic: bool
    ) -> None:
        self._system, self._fixed, self._stochastic = system, fixed, stochastic
        self.states = list(system.rates)
        events = system.events
        self.live_rates, triggers = self._prepared(rates), self._prepared(events.triggers)
        flow = {} if stochastic else dict(zip(self.states, self.live_rates, strict=True))
        self.triggers, instants = with_instants(triggers, flow)
        self.effects = [
            dict(zip(e, self._prepared([*e.values()]), strict=True)) for e in events.effects
        ]
        flags = [events.fired, events.tied, self._assigns_errors()]
        updates = self._prepared([*events.updates.values(), *flags])
        self._updates = substitute(updates, dict(zip(triggers, self.triggers, strict=True)))
        self.switches = Switches(self.live_rates, self.triggers, self.states, instants)
        self.rates = self.switches.frozen(self.live_rates)
        self._constants: list[Expr] = []

        places: dict[Expr, int] = {register(which): which for which in Register}
        places |= {TIME: Register.TIME, EVENTS_DUE: Register.EVENTS_DUE}
        places |= {state: state_slot(k) for k, state in enumerate(self.states)}
        for field in set(Field) - {Field.VALUE}:
            places |= {field_of(s, field): state_slot(k, field) for k, s in enumerate(self.states)}
        self.slots = Slots(places, state_slot(len(self.states)))
        self._saved = {*system.carried, *system.sampled_errors.values()}
        variables = dict.fromkeys([*system.variables, *system.sampled_errors.values()])
        self._loaded = [v for v in system.variables if v not in fixed]
        self._loaded += [v for v in variables if v in fixed and v in self._saved]
        self.slots.add([*self._loaded, *self.switches.held.values()])

    def _assigns_errors(self) -> Expr:
        errors = {} if self._stochastic else {state: error_of(state) for state in self.states}
        return total(
            due * unless_moved(ZERO, [(value, 0)], errors, register(Register.RTOL) * LOOSEST)
            for due, value in self._system.events.assigned
        )

    def _prepared(self, formulas: Sequence[Expr]) -> list[Expr]:
        continuous = [TIME] if self._stochastic else [TIME, *self.states]
        formulas = without_idle_snaps(substitute(formulas, self._fixed), continuous)
        return with_plain_clocks(formulas, self.states)

    def hoist(self, formulas: Sequence[Expr]) -> None:
        """Take their constant parts out of the steps.

        What no event or switch changes is computed for whole blocks of rows, and loaded. The rest
        is computed after each round of events.
        """
        lasting = set(self._loaded) - self._saved
        leaves = (node for node in in_order(formulas) if not node.args and node.op != "number")
        changing = [leaf for leaf in leaves if leaf not in lasting]
        for group, moving in (self._loaded, changing), (self._constants, [TIME, *self.states]):
            parts = constant_parts(formulas, moving)
            group += [part for part in parts if part.args and part not in self.slots.places]
            self.slots.add(group)

    def at_stage(self) -> dict[Expr, int]:
        """The slots, with the states and time of a stage in place of the current ones."""
        stages = {state: state_slot(k, Field.STAGE) for k, state in enumerate(self.states)}
        return self.slots.places | stages | {TIME: Register.STAGE_TIME}

    def tape(self, values: Mapping[Expr, Expr]) -> np.ndarray:
        """A tape that gives symbols these values."""
        return assemble([(self.slots[name], f) for name, f in values.items()], self.slots.places)

    def dynamics(
        self,
        n_counted: int,
        watched: Iterable[Expr] = (),
        is_split: bool = False,
        **tapes: np.ndarray,
    ) -> Lowered:
        """Complete the method's own tapes with those for events and switches."""
        system, slots = self._system, self.slots
        hoisted = set(self._constants)
        places = {node: slot for node, slot in slots.places.items() if node not in hoisted}
        flags = [Register.FIRED, Register.TIED, Register.UNRESOLVED]
        targets = [*slots.table(system.events.updates).tolist(), *flags]
        fire = list(zip(targets, self._updates, strict=True)) if system.events.updates else []
        tapes |= {"fire": assemble(fire, places), "refresh": assemble(self._refreshed(), places)}
        read = slots_read(tapes[name] for name in TAPES if name in tapes)
        kept = {*self._saved, *map(scale_of, self.states)}
        loaded = [value for value in self._loaded if value in kept or slots[value] in read]
        dynamics = Dynamics(
            stochastic=self._stochastic,
            n_states=len(self.states),
            n_counted=n_counted,
            n_slots=slots.count,
            loaded=slots.table(loaded),
            variables=slots.table([*loaded, *self.switches.held.values(), *self._constants]),
            sampled=slots.table(system.sampled),
            sampled_errors=slots.table(system.sampled_errors.values()),
            carried=slots.table(system.carried),
            watched=slots.table(watched),
            is_split=is_split,
            **tapes,
        )
        return dynamics, [self._fixed.get(value, value) for value in loaded]

    def _refreshed(self) -> list[tuple[int, Expr]]:
        live = {held: node for node, held in self.switches.held.items()}
        live[register(Register.CLOCK)] = self.switches.next_clock()
        new = {old: apply("select", EVENTS_DUE, value, old) for old, value in live.items()}
        new |= zip(self._constants, substitute(self._constants, new), strict=True)
        return [(self.slots[node], value) for node, value in new.items()]
