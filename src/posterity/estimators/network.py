"""A mapping and a density with their weights: the JAX side of an estimator."""

import dataclasses
from typing import Any, final

import equinox as eqx
import jax
import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.errors import InputError
from posterity.estimators.batches import Rows
from posterity.estimators.densities import Density, Sizes
from posterity.estimators.law import Law
from posterity.estimators.layers import Fixed, Weights, is_fixed
from posterity.estimators.mappings import Mapping
from posterity.estimators.scores import Score
from posterity.estimators.whitening import Whitening


@final
@storable("estimator.network")
class Network(eqx.Module):
    """q(θ | x) for one encoded θ and one encoded x; `jax.vmap` makes batches.

    `weights` has the entries "mapping" and "density". The density models z, which is θ after
    the `whitening`.
    """

    density: Density = eqx.field(static=True)
    mapping: Mapping = eqx.field(static=True)
    weights: dict[str, Weights]
    fixed_frame: Fixed

    @classmethod
    def build(
        cls,
        density: Density,
        mapping: Mapping,
        rows: Rows,
        linear_start: bool,
        pairs: int,
        rng: np.random.Generator,
    ) -> "Network":
        """An untrained network for encoded `rows`, out of `pairs` in all."""
        theta, x = rows["theta"], rows["x"]
        linear = mapping.linear_features(x)
        if linear_start:
            whitening = Whitening.around(density.numbered, linear, theta, density.whitens)
        else:
            whitening = Whitening.identity(linear.shape[1], theta.shape[1])
        weights = mapping.init(rng, x.shape[1:], pairs)
        features = eqx.filter_eval_shape(lambda w, one: mapping.apply(w, one), weights, x[0])
        if len(features.shape) != 1:
            raise InputError(f"a mapping must give a vector for one dataset, not {features.shape}")
        z = np.asarray(whitening.forward(theta, linear))
        sizes = Sizes(theta.shape[1], features.shape[0], pairs, mapping.interacts, z)
        both = {"mapping": weights, "density": density.init(rng, sizes)}
        return cls(density, mapping, both, Fixed(whitening))

    def warmed(self, earlier: "Network") -> "Network":
        """This network with an earlier one's hidden layers, as a start on rescaled pairs.

        Layers that begin at zero stay so: what they held was in the old units.
        """
        shapes = [jax.tree.map(np.shape, each.weights) for each in (self, earlier)]
        if jax.tree.leaves(shapes[0]) != jax.tree.leaves(shapes[1]):
            return self

        def chosen(new: Any, old: Any) -> Any:
            return old if eqx.is_array(new) and new.ndim > 1 and np.any(new[..., :-1, :]) else new

        weights = jax.tree.map(chosen, self.weights, earlier.weights, is_leaf=is_fixed)
        return Network(self.density, self.mapping, weights, self.fixed_frame)

    @property
    def whitening(self) -> Whitening:
        return self.fixed_frame.value

    @property
    def dim(self) -> int:
        return len(self.whitening.intercept)

    def features(self, x: Array) -> Array:
        """The mapping's summary of x."""
        return self.mapping.apply(self.weights["mapping"], x)

    def parameters(self, x: Array) -> Any:
        """The density's p."""
        return self.density.condition(self.weights["density"], self.features(x), self.dim)

    def law(self, x: Array) -> Law:
        """The distribution of z."""
        return self.density.law(self.parameters(x), self.dim)

    def inside(self, theta: Array, x: Array) -> Array:
        """z for θ: the whitening at x."""
        return self.whitening.forward(theta, self.mapping.linear_features(x[None])[0])

    def outside(self, z: Array, x: Array) -> Array:
        """θ for z: the inverse of that whitening."""
        return self.whitening.inverse(z, self.mapping.linear_features(x[None])[0])

    def log_prob(self, theta: Array, x: Array) -> Array:
        """ln q(θ | x)."""
        return self.law(x).log_prob(self.inside(theta, x)) + self.whitening.log_jacobian()


@final
@dataclasses.dataclass(frozen=True)
class Scored:
    """A score as a loss for `train`."""

    score: Score

    def __call__(self, network: Network, batch: Rows, key: Array) -> Array:
        def one(theta: Array, x: Array, key: Array) -> Array:
            return self.score.loss(network.law(x), network.inside(theta, x), key)

        return jax.vmap(one)(batch["theta"], batch["x"], jax.random.split(key, len(batch["x"])))
