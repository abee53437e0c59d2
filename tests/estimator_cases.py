"""Small models with known posteriors, and estimators that are quick to fit."""

import jax
import numpy as np

import posterity as po
from posterity.estimators import Estimator, Fixed, Training
from posterity.estimators.layers import is_fixed
from posterity.estimators.mappings import MLP
from posterity.priors import Normal

SMALL = MLP(width=16, depth=1)


def normal_prior(dim):
    return po.Prior({name: Normal(0, 1) for name in "abcdefgh"[:dim]})


def quick(density="gaussian", mapping=SMALL, score=None, steps=400, **options):
    return Estimator(density, mapping, score, training=Training(max_steps=steps), **options)


def model_g(count, seed=0):
    """θ ~ N(0, 1) and x ~ N(θ, 1), so that θ | x ~ N(x/2, 1/2)."""
    rng = np.random.default_rng(seed)
    theta = rng.standard_normal((count, 1))
    return theta, theta + rng.standard_normal((count, 1))


def shaken(fitted, size, seed=0):
    """An untrained estimator with noise in its weights, which gives it an arbitrary shape."""
    rng = np.random.default_rng(seed)

    def shake(leaf):
        if isinstance(leaf, Fixed):
            return leaf
        return (leaf + size * rng.standard_normal(leaf.shape)).astype(np.float32)

    return fitted.trained(jax.tree.map(shake, fitted.network, is_leaf=is_fixed), fitted.history)
