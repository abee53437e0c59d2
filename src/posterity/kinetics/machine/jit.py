"""LLVM modules into callable machine code for this CPU, by way of the disk cache."""

import ctypes
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from posterity.archive import cache as disk
from posterity.kinetics.machine.ir import CodeModule

Code: TypeAlias = Callable[..., None]
"""A function of addresses and integers, which runs without the GIL."""

_LLVM_LOCK = threading.Lock()


@dataclass(frozen=True)
class Cpu:
    """A CPU, by LLVM's names for it and for its features."""

    cpu: str
    features: str

    @property
    def register_width(self) -> int:
        """The number of doubles in a vector register."""
        present = self.features.split(",")
        return 8 if "+avx512f" in present else 4 if "+avx" in present else 2

    def machine(self) -> llvm.TargetMachine:
        """LLVM's code generator for this CPU."""
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        return target.create_target_machine(self.cpu, self.features, opt=2, jit=True)


@cache
def host() -> Cpu:
    """The CPU that this process runs on."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name then implies them.
        features = ""
    return Cpu(llvm.get_host_cpu_name(), features)


class Library:
    """Loaded machine code, which lives as long as this object.

    `write` is called only if the cache lacks `identity`, which must determine its result.
    """

    def __init__(
        self, target: Cpu, write: Callable[[], CodeModule], *identity: bytes | str, optimise: bool
    ) -> None:
        platform = (llvmlite.__version__, llvm.get_process_triple(), repr(target))
        key = disk.key(*platform, *identity, packages=("formulas", "kinetics"))
        with _LLVM_LOCK:
            stored = disk.load(key)
            if stored is None:
                code = object_code(write(), target.machine(), optimise=optimise)
                stored = {"code": np.frombuffer(code, np.uint8)}
                disk.store(key, stored)
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine())
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(stored["code"].tobytes()))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        """Where a function starts."""
        return self._engine.get_function_address(name)

    def function(self, name: str, n_words: int) -> Code:
        """A function to call from Python. It keeps this library alive."""
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * n_words)(self.address(name))
        vars(function)["library"] = self
        return function


def object_code(module: CodeModule, machine: llvm.TargetMachine, *, optimise: bool) -> bytes:
    """Compile a module. Code from a tape needs only its variables put into registers."""
    with llvm.create_context() as context, llvm.parse_assembly(str(module), context) as parsed:
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_unrolling = options.loop_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        if optimise:
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
        passes.run(parsed, builder)
        return machine.emit_object(parsed)
