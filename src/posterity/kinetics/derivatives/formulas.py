"""The kernels that differentiate one Rosenbrock step, from a model's compiled rates.

A stage solves (σ − J) k = f(Y) + …, so its derivative solves, on the same factors,

    (σ − J) dk = df(Y) + dJ·k + ….
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity.formulas.expressions import ZERO, Expr, substitute, total
from posterity.kinetics.layout import Field, Register, state_slot
from posterity.kinetics.lowering.calculus import adjoints, gradients, tangents
from posterity.kinetics.lowering.elimination import Elimination, Step, compiled_or_tabled
from posterity.kinetics.machine.rodas import STAGES
from posterity.kinetics.program import Dynamics
from posterity.kinetics.tape import assemble, disassemble, slot_symbol, slots_in


@dataclass(frozen=True)
class StepKernel:
    """A tape, and the table that completes it."""

    tape: np.ndarray
    table: np.ndarray


class StepFormulas:
    """In these kernels, the slots from `n_slots` on are those of the shadow."""

    def __init__(self, dynamics: Dynamics) -> None:
        self._n = n = dynamics.n_states
        self._elimination = Elimination(n, map(tuple, dynamics.pattern.tolist()))
        self._factors = dict(zip(self._elimination.entries, dynamics.factors.tolist(), strict=True))
        written = disassemble(dynamics.rates)
        self._rates = [written[slot] for slot in self._slots(Field.SOLVED)]

        stages = [*self._values(Field.STAGE), slot_symbol(Register.STAGE_TIME)]
        starts = [*self._values(Field.VALUE), slot_symbol(Register.TIME)]
        at_start = substitute(self._rates, dict(zip(stages, starts, strict=True)))
        columns = {variable: column for column, variable in enumerate(starts)}
        self._jacobian = {
            (row, columns[variable]): slope
            for row, gradient in enumerate(gradients(at_start, starts))
            for variable, slope in gradient.items()
            if slope.op != "number"
        }
        self._time_slopes = {i: self._jacobian.pop((i, j)) for i, j in [*self._jacobian] if j == n}
        self._entries = {entry: dynamics.n_slots + k for k, entry in enumerate(self._jacobian)}
        self.n_slots = dynamics.n_slots + len(self._entries)
        read = set(slots_in(self._rates))
        self._constants = [slot for slot in dynamics.variables.tolist() if slot in read]

    @cached_property
    def forward(self) -> dict[str, StepKernel]:
        """`matrix` gives dJ, once in a step. `stage` adds to the shadow's `SOLVED`, and solves."""
        slopes = [*self._jacobian.values(), *self._time_slopes.values()]
        time_slots = [state_slot(row, Field.TIME_SLOPE) for row in self._time_slopes]
        targets = [*self._entries.values(), *time_slots]
        moved = tangents(slopes, self._shadows(Field.VALUE))
        matrix = {self.n_slots + slot: d for slot, d in zip(targets, moved, strict=True)}

        right = tangents(self._rates, self._shadows(Field.STAGE))
        for row, slot in zip(self._time_slopes, time_slots, strict=True):
            right[row] += self._shadow(slot) * slot_symbol(Register.SLOPE_WEIGHT)
        increments = self._values(Field.SOLVED)
        for (i, j), slot in self._entries.items():
            right[i] += self._shadow(slot) * increments[j]
        vector = [self.n_slots + slot for slot in self._slots(Field.SOLVED)]
        sums = {slot: slot_symbol(slot) + f for slot, f in zip(vector, right, strict=True)}
        solve = self._elimination.solve_steps(self._factors, vector)
        return {"matrix": self._kernel(matrix), "stage": self._kernel(sums, solve)}

    @cached_property
    def backward(self) -> dict[str, StepKernel]:
        """For each stage `solve` and `stage`, and then once in a step `products` and `matrix`."""
        vector = [self.n_slots + slot for slot in self._slots(Field.SOLVED)]
        solve = self._elimination.solve_steps(self._factors, vector, transposed=True)
        weights = zip(self._rates, map(slot_symbol, vector), strict=True)
        stage = self._pulled(list(weights), Field.STAGE)

        # Each entry of J has the weight Σ uᵢkⱼ over the stages; a `Step` takes that from zero.
        products = [
            Step(self.n_slots + slot, -1, self._pairs(i, j))
            for (i, j), slot in self._entries.items()
        ]
        seeds = [
            (self._jacobian[entry], -self._shadow(slot)) for entry, slot in self._entries.items()
        ]
        for row, slope in self._time_slopes.items():
            seeds.append((slope, self._shadow(state_slot(row, Field.TIME_SLOPE))))
        return {
            "solve": self._kernel({}, solve),
            "stage": self._kernel(stage),
            "products": self._kernel({step.target: ZERO for step in products}, products),
            "matrix": self._kernel(self._pulled(seeds, Field.VALUE)),
        }

    def _pairs(self, i: int, j: int) -> list[int]:
        fields = range(Field.INCREMENTS, Field.INCREMENTS + STAGES)
        return [s for f in fields for s in (state_slot(j, f), self.n_slots + state_slot(i, f))]

    def _pulled(self, seeds: Sequence[tuple[Expr, Expr]], field: Field) -> dict[int, Expr]:
        """The shadow's new values. All are added to, but for a stage's point, which starts anew."""
        shadows = self._shadows(field)
        found = adjoints(seeds, shadows)
        fresh = set(self._values(Field.STAGE))
        return {
            slots_in([shadow])[0]: total(
                [ZERO if value in fresh else shadow, found.get(value, ZERO)]
            )
            for value, shadow in shadows.items()
            if value in found or value in fresh
        }

    def _kernel(self, values: Mapping[int, Expr], steps: Sequence[Step] = ()) -> StepKernel:
        used = [slot for step in steps for slot in (step.target, step.scale, *step.terms)]
        contents = {slot: slot_symbol(slot) for slot in dict.fromkeys(used) if slot >= 0}
        results, table = compiled_or_tabled(steps, contents | dict(values))
        changed = [(slot, f) for slot, f in results.items() if f is not slot_symbol(slot)]
        places = {slot_symbol(slot): slot for slot in slots_in(f for _, f in changed)}
        return StepKernel(assemble(changed, places), table)

    def _slots(self, field: Field) -> list[int]:
        return [state_slot(k, field) for k in range(self._n)]

    def _values(self, field: Field) -> list[Expr]:
        return [slot_symbol(slot) for slot in self._slots(field)]

    def _shadow(self, slot: int) -> Expr:
        return slot_symbol(self.n_slots + slot)

    def _shadows(self, field: Field) -> dict[Expr, Expr]:
        """Of the states in one field, and of the constants."""
        return {slot_symbol(s): self._shadow(s) for s in (*self._slots(field), *self._constants)}
