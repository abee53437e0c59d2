"""The test for a steady state: every |dx/dt| / |x| is below a threshold."""

from posterity.kinetics.layout import Field, Register
from posterity.kinetics.machine.ir import BOOL, Value
from posterity.kinetics.machine.lanes import Lanes

LONGEST_WAIT = 1e18

# Rounding leaves relative rates of about 1e-16 times the fastest rate constant.
_ABOVE_ROUNDING = 1e-14
_STRICTEST_RATE, _LOOSEST_RATE = 1e-15, 1e-9
# Growth by a power of time has a relative rate that fades too, but not against the time gone by.
_CHANGE_IN_ELAPSED_TIME = 1e-4


def is_at_rest(lanes: Lanes, asked: Value) -> Value:
    """Of the lanes that are `asked`, those in which every state's relative rate is negligible.

    The rates are those of the last step's first stage, in which the fast modes are damped.
    """
    memory = lanes.memory
    rate = (memory[Register.FASTEST] * _ABOVE_ROUNDING).at_least(_STRICTEST_RATE)
    rate = rate.at_most(_LOOSEST_RATE).at_most(_CHANGE_IN_ELAPSED_TIME / memory[Register.ELAPSED])
    allowed = rate / memory[Register.SHIFT]
    floor = memory[Register.FLOOR] / memory[Register.RTOL]
    at_rest = lanes.fn.variable(asked, BOOL)
    for state in lanes.states():
        value, change = state[Field.VALUE], state[Field.INCREMENTS]
        state[Field.PEAK] = asked.where(state[Field.PEAK].at_least(abs(value)), state[Field.PEAK])
        size = abs(value) + floor * state[Field.SCALE].at_most(state[Field.PEAK])
        at_rest.set(at_rest.get() & (abs(change) <= allowed * size))
    return at_rest.get()
