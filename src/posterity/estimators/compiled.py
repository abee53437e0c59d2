"""Compiling, and calling compiled functions on a few fixed shapes so that they are reused."""

import functools
from collections.abc import Callable
from typing import Any, final

import equinox as eqx
import jax
import numpy as np

from posterity.estimators.executables import executable

_XLA_OPTIONS = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_backend_optimization_level": 1,
}
"""For quicker compiling and quicker steps of small networks on a CPU."""
_MOST_EXECUTABLES = 256
"""Of one function, in memory."""


@functools.cache
def _options() -> dict[str, Any]:
    """The compiler options that this release of XLA knows. They apply to our functions alone."""
    known = {}
    for option, value in _XLA_OPTIONS.items():
        try:
            jax.jit(lambda: None, compiler_options={option: value}).lower().compile()
        except jax.errors.JaxRuntimeError:
            continue
        known[option] = value
    return known


@final
@jax.tree_util.register_pytree_node_class
class Packed:
    """Any tree, flattened once into arrays and a hashable rest, so that passing it is cheap."""

    def __init__(self, arrays: list[Any], rest: tuple[Any, ...]) -> None:
        self.arrays, self.rest = arrays, rest

    @classmethod
    def of(cls, tree: Any) -> "Packed":
        leaves, structure = jax.tree.flatten(tree)
        arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
        others = tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves)
        return cls(jax.device_put(arrays), (structure, others))

    def unpack(self) -> Any:
        structure, others = self.rest
        pairs = zip(self.arrays, others, strict=True)
        return structure.unflatten([other if array is None else array for array, other in pairs])

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, ...]]:
        return self.arrays, self.rest

    @classmethod
    def tree_unflatten(cls, rest: tuple[Any, ...], arrays: Any) -> "Packed":
        return cls(list(arrays), rest)


@final
class Compiled:
    """`jax.jit` with our compiler options, put off until the first call, and cached on disk."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._executable = functools.lru_cache(_MOST_EXECUTABLES)(self._load)

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        if jax.default_backend() != "cpu" or any(isinstance(e, jax.core.Tracer) for e in leaves):
            return self._jitted(*arguments)
        types = tuple(map(jax.typeof, leaves))
        return self._executable(structure, types, jax.enable_x64.value)(*arguments)

    def _load(self, structure: Any, types: tuple[Any, ...], _x64: bool) -> Callable[..., Any]:
        shapes = [jax.ShapeDtypeStruct(t.shape, t.dtype, weak_type=t.weak_type) for t in types]
        return executable(self._jitted.lower(*structure.unflatten(shapes)), _options())

    def program(self, *arguments: Any) -> str:
        """The text of what it computes for such arguments, with the code of the user's parts."""
        return self._jitted.lower(*arguments).as_text()

    @functools.cached_property
    def _jitted(self) -> Any:
        @functools.wraps(self._function)
        def in_full_precision(*arguments: Any) -> Any:
            # A GPU would otherwise multiply with 10-bit mantissas, too few for a narrow posterior.
            with jax.default_matmul_precision("highest"):
                return self._function(*arguments)

        return jax.jit(in_full_precision, keep_unused=True, compiler_options=_options())


def compiled(function: Callable[..., Any]) -> Compiled:
    """`Compiled`, as a decorator."""
    return Compiled(function)


def padded(rows: np.ndarray, size: int, axis: int = 0) -> np.ndarray:
    """`rows`, repeated from the start up to `size`. Real rows cannot upset a network."""
    if rows.shape[axis] == size:
        return rows
    return np.take(rows, np.arange(size), axis=axis, mode="wrap")


def over_grid(
    function: Callable[[np.ndarray, np.ndarray], Any], x: np.ndarray, values: np.ndarray, block: int
) -> np.ndarray:
    """`function(x, values)` for m datasets with n values each, cut into blocks of `block` values.

    Whatever m and n are, the blocks have one of three shapes, so little is ever compiled.
    """
    m, n = values.shape[:2]
    across = 1 if n == 1 else min(block, 32) if n <= block // 2 else block
    down = max(1, min(block // across, 2**16 // max(1, x[0].size)))
    result = None
    for i in range(0, m, down):
        datasets, rows = padded(x[i : i + down], down), padded(values[i : i + down], down)
        pieces = [
            function(datasets, padded(rows[:, j : j + across], across, axis=1))
            for j in range(0, n, across)
        ]
        found = np.concatenate(pieces, axis=1)[: m - i, :n]
        if result is None:
            result = np.empty((m, *found.shape[1:]))
        result[i : i + down] = found
    assert result is not None
    return result
