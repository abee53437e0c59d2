"""A small language for writing LLVM functions by running Python.

Arithmetic on a `Value` appends an instruction. Values are scalars or have one element for each
lane; scalars and Python numbers broadcast. The bodies of `when`, `loop`, `range` and `lanes_of`
run once, to be recorded.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import TypeAlias

REAL, INT, INT32, BOOL, ADDRESS = "double", "i64", "i32", "i1", "ptr"


def _operator(real: str, whole: str, *, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        a, b = self.fn.alike(self, other)[:: -1 if swap else 1]
        op = real if a.kind == REAL else whole
        op += " contract" if self.fn.fused and op in ("fadd", "fsub", "fmul") else ""
        return self.fn.emit(BOOL if "cmp" in op else a.kind, a.wide, f"{op} {a}, {b.text}")

    return method


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """A number or truth value in the function being written."""

    fn: Function
    kind: str
    wide: bool
    text: str

    __add__ = __radd__ = _operator("fadd", "add")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __sub__ = _operator("fsub", "sub")
    __rsub__ = _operator("fsub", "sub", swap=True)
    __truediv__ = __floordiv__ = _operator("fdiv", "sdiv")
    __rtruediv__ = _operator("fdiv", "sdiv", swap=True)
    __mod__ = _operator("frem", "srem")
    __lt__ = _operator("fcmp olt", "icmp slt")
    __le__ = _operator("fcmp ole", "icmp sle")
    __gt__ = _operator("fcmp ogt", "icmp sgt")
    __ge__ = _operator("fcmp oge", "icmp sge")
    equals = _operator("fcmp oeq", "icmp eq")
    __and__ = _operator("", "and")
    __or__ = _operator("", "or")
    __xor__ = _operator("", "xor")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "ashr")
    shifted_down = _operator("", "lshr")

    def __str__(self) -> str:
        return f"{self.fn.type(self.kind, self.wide)} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth value in Python; use when() or where()")

    def __neg__(self) -> Value:
        return self.fn.emit(REAL, self.wide, f"fneg {self}")

    def __invert__(self) -> Value:
        return self ^ 1

    def __abs__(self) -> Value:
        return self.intrinsic("fabs")

    def __getitem__(self, lane: Value | int) -> Value:
        return self.fn.emit(self.kind, False, f"extractelement {self}, {self.fn.index(lane)}")

    def with_lane(self, lane: int, element: Value) -> Value:
        """A copy with one element replaced."""
        return self.fn.emit(self.kind, True, f"insertelement {self}, {element}, i64 {lane}")

    def cast(self, how: str, kind: str) -> Value:
        """The result of one of LLVM's conversion instructions."""
        return self.fn.emit(kind, self.wide, f"{how} {self} to {self.fn.type(kind, self.wide)}")

    def intrinsic(self, name: str) -> Value:
        """One of LLVM's functions of a real number."""
        suffix = f"v{self.fn.width}f64" if self.wide else "f64"
        return self.fn.call_external(f"llvm.{name}.{suffix}", self)

    def where(self, yes: Operand, no: Operand) -> Value:
        """`yes` where this is true, and `no` elsewhere."""
        a, b = self.fn.alike(yes, no, wide=self.wide)
        choice = self.fn.emit(a.kind, a.wide, f"select {self}, {a}, {b}")
        if choice.wide:
            self.fn.choices.add(choice.text)
        return choice

    def as_number(self) -> Value:
        """1 where this is true, and 0 elsewhere."""
        number = self.where(1.0, 0.0)
        self.fn.truths[number.text] = self
        return number

    def is_true(self) -> Value:
        """Whether a number is not 0. It costs nothing after `as_number`."""
        known = self.fn.truths.get(self.text)
        return ~self.equals(0) if known is None else known

    def at_most(self, limit: Operand) -> Value:
        """The smaller of the two. A NaN here stays NaN."""
        return (self > limit).where(limit, self)

    def at_least(self, limit: Operand) -> Value:
        """The larger of the two. A NaN here stays NaN."""
        return (self < limit).where(limit, self)

    def bits(self) -> Value:
        """A mask over lanes as the bits of one integer."""
        return self._packed().cast("zext", INT)

    def any(self) -> Value:
        """Whether a mask holds in some lane."""
        return ~self._packed().equals(0)

    def _packed(self) -> Value:
        packed = f"i{self.fn.width}"
        return self.fn.emit(packed, False, f"bitcast {self} to {packed}")


Operand: TypeAlias = Value | float


@dataclass(frozen=True, eq=False, slots=True)
class Pointer:
    """An array of elements `stride` apart. Those of 32 bits are widened as they are read."""

    address: Value
    kind: str
    wide: bool = False
    stride: int = 1

    def __add__(self, index: Value | int) -> Pointer:
        fn = self.address.fn
        offset = fn.index(index if self.stride == 1 else index * self.stride)
        step = f"getelementptr {fn.type(self.kind, self.wide)}, {self.address}, {offset}"
        return Pointer(fn.emit(ADDRESS, False, step), self.kind, self.wide, self.stride)

    def __getitem__(self, index: Value | int) -> Value:
        return (self + index).get()

    def __setitem__(self, index: Value | int, value: Operand) -> None:
        (self + index).set(value)

    def get(self) -> Value:
        """The first element."""
        fn = self.address.fn
        load = f"load {fn.type(self.kind, self.wide)}, {self.address}, align 4"
        value = fn.emit(self.kind, self.wide, load)
        return value.cast("sext", INT) if self.kind == INT32 else value

    def set(self, value: Operand) -> None:
        """Replace the first element."""
        fn = self.address.fn
        # LLVM would make a choice between new and old a masked store, which AMD's CPUs run slowly.
        is_choice = isinstance(value, Value) and value.text in fn.choices
        store = "store volatile" if is_choice and self.address.text not in fn.stack else "store"
        fn.write(f"{store} {fn.coerce(value, self.kind, self.wide)}, {self.address}, align 4")

    def prefetch(self) -> None:
        """Ask for the first element's cache line, at any address."""
        fn = self.address.fn
        fn.module.declarations["prefetch"] = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
        fn.write(f"call void @llvm.prefetch.p0({self.address}, i32 0, i32 3, i32 1)")

    def lane(self, lane: Value | int) -> Pointer:
        """One lane of an array of vectors."""
        first = Pointer(self.address, self.kind) + lane
        return Pointer(first.address, self.kind, stride=self.address.fn.width)


class CodeModule:
    """Functions that are compiled together, for one number of lanes."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.functions: list[Function] = []
        self.declarations: dict[str, str] = {}

    def __str__(self) -> str:
        return "\n".join([*self.declarations.values(), *map(str, self.functions)])


class Function:
    """A function without a result, whose parameters are scalars of the given kinds.

    If it is `fused`, LLVM may round a product and the sum that takes it only once.
    """

    def __init__(
        self, module: CodeModule, name: str, kinds: Sequence[str], *, fused: bool = True
    ) -> None:
        self.fused = fused
        self.module, self.name, self.width = module, name, module.width
        self.parameters = [Value(self, kind, False, f"%p{i}") for i, kind in enumerate(kinds)]
        self.choices: set[str] = set()
        self.truths: dict[str, Value] = {}
        self.stack: set[str] = set()
        self._ids = count()
        self._entry: list[str] = []
        self._body: list[str] = []
        module.functions.append(self)

    def __str__(self) -> str:
        parameters = ", ".join(map(str, self.parameters))
        head = f"define void @{self.name}({parameters}) noinline nounwind {{"
        return "\n".join([head, *self._entry, *self._body, "ret void", "}"])

    def type(self, kind: str, wide: bool) -> str:
        """LLVM's name for a type."""
        return f"<{self.width} x {kind}>" if wide else kind

    def write(self, line: str) -> None:
        """Append an instruction that has no result."""
        self._body.append(line)

    def emit(self, kind: str, wide: bool, instruction: str) -> Value:
        """Append an instruction and return its result."""
        value = Value(self, kind, wide, f"%v{next(self._ids)}")
        self._body.append(f"{value.text} = {instruction}")
        return value

    def coerce(self, value: Operand, kind: str, wide: bool) -> Value:
        """A number or value, broadcast if need be."""
        if not isinstance(value, Value):
            text = f"0x{struct.pack('>d', value).hex()}" if kind == REAL else str(int(value))
            return Value(self, kind, wide, f"splat ({kind} {text})" if wide else text)
        if value.wide or not wide:
            return value
        blank = Value(self, value.kind, True, "poison")
        zeros = Value(self, INT32, True, "zeroinitializer")
        spread = f"shufflevector {blank.with_lane(0, value)}, {blank}, {zeros}"
        return self.emit(value.kind, True, spread)

    def alike(self, *operands: Operand, wide: bool = False) -> list[Value]:
        """The operands as values of one type. Numbers alone are real."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        kind = values[0].kind if values else REAL
        wide = wide or any(value.wide for value in values)
        return [self.coerce(operand, kind, wide) for operand in operands]

    def index(self, value: Value | int) -> Value:
        """A scalar integer."""
        return self.coerce(value, INT, False)

    def variable(self, initial: Operand, kind: str = REAL, wide: bool = True) -> Pointer:
        """Storage on the stack."""
        address = Value(self, ADDRESS, False, f"%v{next(self._ids)}")
        self._entry.append(f"{address.text} = alloca {self.type(kind, wide)}")
        self.stack.add(address.text)
        pointer = Pointer(address, kind, wide)
        pointer.set(initial)
        return pointer

    def call(self, callee: Function | Value, *arguments: Value) -> None:
        """Call a function of this module, or the one at an address."""
        name = f"@{callee.name}" if isinstance(callee, Function) else callee.text
        self.write(f"call void {name}({', '.join(map(str, arguments))})")

    def call_external(self, name: str, *arguments: Value) -> Value:
        """Call a function of LLVM or C whose result has the type of its first argument."""
        types = [self.type(argument.kind, argument.wide) for argument in arguments]
        self.module.declarations[name] = f"declare {types[0]} @{name}({', '.join(types)})"
        call = f"call {types[0]} @{name}({', '.join(map(str, arguments))})"
        return self.emit(arguments[0].kind, arguments[0].wide, call)

    def side_by_side(
        self, function: Callable[..., Value], calls: Sequence[Sequence[Value]]
    ) -> list[Value]:
        """The function of each set of operands, as one call on vectors that hold them all."""
        if len(calls) == 1:
            return [function(*calls[0])]
        # LLVM splits a power of two cleanly, and computes a repeated part once.
        padded = [*calls, *calls[: 2 ** (len(calls) - 1).bit_length() - len(calls)]]
        narrow, wide = self.width, self.width * len(padded)
        columns = [list(map(str, operands)) for operands in zip(*padded, strict=True)]
        self.width, joined = wide, []
        for column in columns:
            whole = Value(self, REAL, True, "poison")
            for k, text in enumerate(column):
                part = self._shuffle(text, text, [lane % narrow for lane in range(wide)])
                picks = [lane + wide * (lane // narrow == k) for lane in range(wide)]
                whole = self._shuffle(str(whole), str(part), picks)
            joined.append(whole)
        result, self.width = str(function(*joined)), narrow
        parts = (range(k * narrow, (k + 1) * narrow) for k in range(len(calls)))
        return [self._shuffle(result, result, part) for part in parts]

    def _shuffle(self, a: str, b: str, picks: Sequence[int]) -> Value:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        return self.emit(REAL, True, f"shufflevector {a}, {b}, {mask}")

    def label(self) -> str:
        """A new name for a place to jump to."""
        return f"b{next(self._ids)}"

    def place(self, label: str) -> None:
        """Put a label here."""
        self.write(f"br label %{label}\n{label}:")

    def jump_if(self, condition: Value, label: str) -> None:
        """Go to the label if a scalar condition holds."""
        onward = self.label()
        self.write(f"br {condition}, label %{label}, label %{onward}\n{onward}:")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Run the body if the condition holds, in any lane."""
        end = self.label()
        self.jump_if(~(condition.any() if condition.wide else condition), end)
        yield
        self.place(end)

    @contextmanager
    def loop(self) -> Iterator[tuple[str, str]]:
        """Repeat the body. Gives the labels of its top and of its exit."""
        top, end = self.label(), self.label()
        self.place(top)
        yield top, end
        self.write(f"br label %{top}\n{end}:")

    def range(self, start: Value | int, stop: Value | int) -> Iterator[Value]:
        """Run the body for each integer from `start` up to `stop`."""
        counter = self.variable(start, INT, wide=False)
        with self.loop() as (_, end):
            current = counter.get()
            self.jump_if(current >= stop, end)
            yield current
            counter.set(current + 1)

    def lanes_of(self, mask: Value) -> Iterator[Value]:
        """Run the body for each lane in which the mask holds."""
        left = self.variable(mask.bits(), INT, wide=False)
        with self.loop() as (_, end):
            bits = left.get()
            self.jump_if(bits.equals(0), end)
            yield self.call_external("llvm.cttz.i64", bits, self.coerce(1, BOOL, False))
            left.set(bits & (bits - 1))

    def cases(self, selector: Value, n: int) -> Iterator[int]:
        """Record the body for each of 0 … n − 1, and run the one that the selector names."""
        labels, end = [self.label() for _ in range(n)], self.label()
        table = " ".join(f"i64 {case}, label %{label}" for case, label in enumerate(labels))
        self.write(f"switch {selector}, label %{end} [{table}]")
        for case, label in enumerate(labels):
            self.write(f"{label}:")
            yield case
            self.write(f"br label %{end}")
        self.write(f"{end}:")
