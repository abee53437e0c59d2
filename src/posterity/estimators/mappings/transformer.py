"""Self-attention over the rows of a dataset (Vaswani et al. 2017): softmax(QKᵀ/√d) V."""

from typing import final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.arrays import Floats
from posterity.estimators.layers import Weights, affine, blocks, deep, matrix, perceptron, residual
from posterity.estimators.mappings.rows import Pooled, windows, with_times


def attention_block(rng: np.random.Generator, width: int) -> Weights:
    """The weights of `attend`."""
    mixing = matrix(rng, width, 3 * width), matrix(rng, width, width, gain=0.5)
    return (*mixing, blocks(rng, width, 1))


def attend(weights: Weights, tokens: Array, visible: Array, heads: int) -> Array:
    """One transformer block, with no notion of position.

    `visible` marks the tokens that may be attended to: shape (t,), or (t, t) with a row for each
    token that attends.
    """
    inward, outward, after = weights
    normed = tokens * jax.lax.rsqrt(1 + (tokens**2).mean(axis=1, keepdims=True))
    query, key, value = (
        affine(inward, normed).reshape(len(tokens), 3, heads, -1).transpose(1, 2, 0, 3)
    )
    logits = jnp.where(visible, query @ key.mT * query.shape[-1] ** -0.5, -1e9)
    mixed = (jax.nn.softmax(logits) @ value).transpose(1, 0, 2).reshape(tokens.shape)
    return residual(after, tokens + affine(outward, mixed))


@final
class Transformer(Pooled, name="transformer"):
    """Rows attend to each other before they are pooled (Vaswani et al. 2017).

    If `ordered`, each row is told its position, or its value in the column `time`, and the row
    before it, which attention is slow to single out. Otherwise the rows are exchangeable. The cost
    grows with the square of their number.
    """

    ordered: bool = True
    time: int | None = None
    width: int = 32
    depth: int = 2
    heads: int = 2

    def __post_init__(self) -> None:
        self._check_counts(width=1, depth=1, heads=1)
        self._check(self.width % self.heads == 0, "heads must divide width")
        self._check(self.ordered or self.time is None, "time is for ordered rows")

    def arrange(self, x: Floats) -> Floats:
        return with_times(x, self.time) if self.ordered else super().arrange(x)

    def init(self, rng: np.random.Generator, shape: tuple[int, ...], pairs: int) -> Weights:
        layers = [attention_block(rng, self.width) for _ in range(self.depth)]
        embedding = perceptron(rng, 2 * shape[1] if self.ordered else shape[1] - 1, self.width, 1)
        return embedding, layers, self._head(rng, self.width, shape[1])

    def apply(self, weights: Weights, x: Array) -> Array:
        embedding, layers, head = weights
        tokens = deep(embedding, windows(x, 2) if self.ordered else x[:, :-1])
        for layer in layers:
            tokens = attend(layer, tokens, x[:, -1] > 0, self.heads)
        return self._pool(head, tokens, x)
