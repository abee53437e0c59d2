"""XLA's machine code, kept on disk so that the next process does not compile it again.

JAX has a cache of its own, but that is a global setting, and would take in the user's functions.
Its `serialize_executable` writes a pickle, so only XLA's own bytes are kept here.
"""

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import jaxlib
import llvmlite.binding as llvm
import numpy as np

from posterity.archive import cache


def executable(lowered: Any, options: dict[str, Any]) -> Callable[..., Any]:
    """What `lowered.compile()` gives. `options` are those that it was lowered with."""
    program, device = lowered.as_text(), jax.devices()[0]
    main = next(op for op in lowered.compiler_ir().body.operations if hasattr(op, "arguments"))
    # A callback holds an address in this process, and JAX may pass constants as further arguments.
    if "callback" in program or len(main.arguments) != lowered.in_tree.num_leaves:
        return lowered.compile()
    key = cache.key(_platform(), repr(options), program, packages=())
    if (stored := cache.load(key)) is None:
        compiled = lowered.compile()
        code = device.client.serialize_executable(compiled.runtime_executable())
        cache.store(key, {"code": np.frombuffer(code, np.uint8)})
        return compiled
    loaded = device.client.deserialize_executable(stored["code"].tobytes(), [device])
    outputs = lowered.out_tree

    def call(*arguments: Any) -> Any:
        leaves = jax.tree.leaves(arguments)
        arrays = [each if isinstance(each, jax.Array) else jax.device_put(each) for each in leaves]
        return outputs.unflatten(loaded.execute(arrays))

    return call


@functools.cache
def _platform() -> str:
    """All else that decides the machine code. XLA cuts a loop up by the number of cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    features = ""
    with suppress(RuntimeError):
        features = llvm.get_host_cpu_features().flatten()
    versions = jax.__version__, jaxlib.__version__
    return repr((*versions, llvm.get_host_cpu_name(), features, cores, os.environ.get("XLA_FLAGS")))
