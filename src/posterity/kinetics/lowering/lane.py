"""What ODEs and jumps have in common in a lane: variables in slots, events and switches."""

from collections.abc import Mapping, Sequence

import numpy as np

from posterity.kinetics.expressions import TIME, Expr, apply, in_order, substitute
from posterity.kinetics.layout import Field, Register, state_slot
from posterity.kinetics.lowering.events import UNSETTLED
from posterity.kinetics.lowering.hoisting import constant_parts
from posterity.kinetics.lowering.scales import scale_of
from posterity.kinetics.lowering.slots import Slots, register
from posterity.kinetics.lowering.switches import Switches, with_plain_clocks
from posterity.kinetics.lowering.system import System
from posterity.kinetics.program import Dynamics
from posterity.kinetics.tape import assemble


class Lane:
    """`rates` are the formulas that drive the states, with numbers put in and switches held."""

    def __init__(self, system: System, fixed: Mapping[Expr, Expr], rates: Sequence[Expr]) -> None:
        self._system, self._fixed = system, fixed
        self.states = list(system.rates)
        events = system.events
        self._updates = self._prepared([*events.updates.values(), events.fired, events.tied])
        rates = self._prepared(rates)
        self.switches = Switches(rates, self._prepared(events.triggers), self.states)
        self.rates = self.switches.frozen(rates)
        self.resets: dict[Expr, Expr] = {}  # registers to set whenever the lane settles
        self._constants: list[Expr] = []

        places: dict[Expr, int] = {register(which): which for which in Register}
        places |= {TIME: Register.TIME, UNSETTLED: Register.UNSETTLED}
        places |= {state: state_slot(k) for k, state in enumerate(self.states)}
        places |= {scale_of(s): state_slot(k, Field.SCALE) for k, s in enumerate(self.states)}
        self.slots = Slots(places, state_slot(len(self.states)))
        self._loaded = [variable for variable in system.variables if variable not in fixed]
        self.slots.add([*self._loaded, *self.switches.held.values()])

    def _prepared(self, formulas: Sequence[Expr]) -> list[Expr]:
        return with_plain_clocks(substitute(formulas, self._fixed), self.states)

    def hoist(self, formulas: Sequence[Expr]) -> None:
        """Have their constant parts computed whenever the lane settles, and not in each step."""
        parts = constant_parts(formulas, [TIME, *self.states])
        self._constants += [part for part in parts if part.args and part not in self.slots.places]
        self.slots.add(self._constants)

    def at_stage(self) -> dict[Expr, int]:
        """The slots, with the states and time of a stage in place of the current ones."""
        stages = {state: state_slot(k, Field.STAGE) for k, state in enumerate(self.states)}
        return self.slots.places | stages | {TIME: Register.STAGE_TIME}

    def dynamics(self, *, stochastic: bool, **kernels: np.ndarray) -> Dynamics:
        """Complete the kernels with the tapes for events and switches."""
        system, slots, switches = self._system, self.slots, self.switches
        hoisted = set(self._constants)
        places = {node: slot for node, slot in slots.places.items() if node not in hoisted}
        targets = [*slots.table(system.events.updates).tolist(), Register.FIRED, Register.TIED]
        fire = list(zip(targets, self._updates, strict=True)) if system.events.updates else []
        watch = [(Register.CROSSED, switches.crossed())] if switches.watched else []
        watched = set(in_order(switches.watched))
        return Dynamics(
            stochastic=stochastic,
            n_states=len(self.states),
            n_slots=slots.count,
            loaded=slots.table(self._loaded),
            sampled=slots.table(system.sampled),
            carried=slots.table(system.carried),
            watched=slots.table(state for state in self.states if state in watched),
            fire=assemble(fire, places),
            refresh=assemble(self._refreshed(), places),
            watch=assemble(watch, places if stochastic else self.at_stage()),
            **kernels,
        )

    def _refreshed(self) -> list[tuple[int, Expr]]:
        live = {held: node for node, held in self.switches.held.items()} | self.resets
        live[register(Register.CLOCK)] = self.switches.next_clock()
        new = {old: apply("select", UNSETTLED, value, old) for old, value in live.items()}
        new |= zip(self._constants, substitute(self._constants, new), strict=True)
        return [(self.slots[node], value) for node, value in new.items()]
