"""A runner whose simulations are reduced to features as they arrive, so that none is held whole."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.simulation.missing import Mask, masked
from posterity.simulation.runner import Runner
from posterity.simulation.shards import Shards
from posterity.simulation.spec import ProblemSpec

_PIECE = 2**22
"""The values that are simulated at a time: 32 MiB."""


class PilotedRunner(Runner):
    """Stands for the `inner` runner, and shares its state. It serves a pilot's pairs once more.

    So a method that looks at the first simulations of the prior still gets the very same ones.
    """

    inner: Runner
    pilot: tuple[Floats, Floats]

    def __init__(self, inner: Runner, theta: Floats, x: Floats) -> None:
        vars(self).update(inner=inner, problem=inner.problem, pilot=(theta, x))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["inner"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            vars(self)[name] = value
        else:
            setattr(self.inner, name, value)

    @property
    def spent(self) -> int:
        return self.inner.spent - len(self.pilot[0])

    def from_prior(self, n: int) -> tuple[Floats, Floats]:
        parts = [(self.pilot[0][:n], self.pilot[1][:n])]
        self.pilot = self.pilot[0][n:].copy(), self.pilot[1][n:].copy()
        n -= len(parts[0][0])
        for size in self._sizes(n):
            theta, x = self.inner.from_prior(size)
            parts.append((theta, self._reduced(theta, x)))
            if len(theta) < size:
                break
        theta, x = map(np.concatenate, zip(*parts, strict=True))
        return theta, x

    def simulate(self, theta: Floats, covariates: Floats | None = None) -> Floats:
        self.pilot = self.pilot[0][:0], self.pilot[1][:0]
        pieces = np.split(np.arange(len(theta)), np.cumsum(self._sizes(len(theta)))[:-1])
        given = ((theta[at], None if covariates is None else covariates[at]) for at in pieces)
        return np.concatenate([self._reduced(t, self.inner.simulate(t, c)) for t, c in given])

    def adopt(self, theta: Floats, x: Floats) -> Floats:
        return self._reduced(theta, self.inner.adopt(theta, x))

    def _sizes(self, n: int) -> list[int]:
        return [n] if n else []

    def _reduced(self, theta: Floats, x: Floats) -> Floats:
        return x


class ReducedRunner(PilotedRunner):
    """The runner of `problem`, whose data are `reduce` of the inner runner's under the `mask`.

    One in `stride` simulations also waits on disk as it was, for the checks.
    """

    reduce: Callable[[Floats], Floats]
    mask: Mask
    stride: int
    kept: Shards

    def __init__(
        self,
        inner: Runner,
        theta: Floats,
        x: Floats,
        problem: ProblemSpec,
        reduce: Callable[[Floats], Floats],
        mask: Mask,
        stride: int,
    ) -> None:
        kept = Shards(True, None if inner._store is None else inner._store.root)
        vars(self).update(reduce=reduce, mask=mask, stride=stride, kept=kept)
        super().__init__(inner, theta, self._reduced(theta, x))
        self.problem = problem

    def whole(self, theta: Floats, most: int) -> tuple[np.ndarray, Floats]:
        """The rows of the first `most` of these θ whose datasets were kept, and those datasets."""
        places: dict[bytes, list[tuple[int, int]]] = defaultdict(list)
        for shard in range(len(self.kept)):
            for row, each in enumerate(self.kept.theta(shard)):
                places[each.tobytes()].append((shard, row))
        found = [(at, *own.pop()) for at, t in enumerate(theta) if (own := places[t.tobytes()])]
        rows, shards, within = np.array(found[:most], np.intp).reshape(-1, 3).T
        x = np.empty((len(rows), *self.inner.problem.x_shape))
        for shard in np.unique(shards):
            x[shards == shard] = self.kept[shard][1][within[shards == shard]]
        return rows, x

    def _sizes(self, n: int) -> list[int]:
        """In whole batches, which leaves each simulation as it would be."""
        raw = self.inner.problem
        size = max(_PIECE // math.prod(raw.x_shape) // raw.batch_size, 1) * raw.batch_size
        return [min(size, n - start) for start in range(0, n, size)]

    def _reduced(self, theta: Floats, x: Floats) -> Floats:
        x = masked(x, self.mask)
        self.kept.append(theta[:: self.stride], x[:: self.stride])
        return self.reduce(x)
