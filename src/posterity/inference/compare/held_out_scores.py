"""Held-out proper scores (Gneiting and Raftery 2007) of any q(θ | x), from its draws and density.

The mean of S(q(· | x), θ) over fresh pairs (θ, x) is least, in expectation, for the true posterior.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.arrays import Floats
from posterity.errors import InputError, UnsupportedError
from posterity.estimators.compiled import Packed, compiled
from posterity.estimators.law import DRAWS, QUANTILES, Law
from posterity.estimators.scores import Log, Score
from posterity.priors import Prior
from posterity.results import Conditional

_CASES_AT_ONCE = 250
_LEVELS = np.linspace(0.05, 0.95, 19)


def comparable_score(score: Score | str) -> Score:
    """The score, if it can judge every kind of posterior."""
    score = Score.resolve(score)
    if not _is_comparable(score):
        names = [name for name in Score.names() if _is_comparable(Score.resolve(name))]
        raise InputError(f"{score.name} cannot rank unlike methods; choose from {', '.join(names)}")
    return score


def _is_comparable(score: Score) -> bool:
    return isinstance(score, Log) or score.needs <= {DRAWS, QUANTILES}


@dataclass(frozen=True, eq=False)
class HeldOutScores:
    """Each test case's losses, and how far the marginals' coverage is from nominal."""

    losses: dict[str, Floats]
    coverage_error: float
    """The widest gap between a central interval's level and its coverage; negative if too low."""

    @classmethod
    def of(
        cls,
        conditional: Conditional,
        prior: Prior,
        cases: tuple[Floats, Floats],
        scores: tuple[Score, ...],
        rng: np.random.Generator,
    ) -> "HeldOutScores":
        """`log` is in the user's units, and the other scores in the prior's coordinates in ℝᵈ."""
        theta, x = cases
        parts: dict[str, list[Floats]] = {score.name: [] for score in scores}
        ranks = []
        for start in range(0, len(x), _CASES_AT_ONCE):
            rows = slice(start, start + _CASES_AT_ONCE)
            draws = conditional.sample(x[rows], Law.count, seed=rng)
            ranks.append((draws < theta[rows, None]).sum(axis=1) + rng.random(theta[rows].shape))
            real = [prior.to_real(each).astype(np.float32) for each in (draws, theta[rows])]
            bits = rng.integers(2**32, size=(len(draws), 2), dtype=np.uint32)
            for score in scores:
                if isinstance(score, Log):
                    parts["log"].append(_log_losses(conditional, theta[rows], x[rows]))
                else:
                    parts[score.name].append(
                        np.asarray(_losses(Packed.of(score), *real, bits), float)
                    )
        levels = np.abs(2 * np.concatenate(ranks) / (Law.count + 1) - 1)
        gaps = ((levels[..., None] <= _LEVELS).mean(axis=0) - _LEVELS).ravel()
        joined = {name: np.concatenate(each) for name, each in parts.items()}
        return cls(joined, float(gaps[np.abs(gaps).argmax()]))


def _log_losses(conditional: Conditional, theta: Floats, x: Floats) -> Floats:
    try:
        return -conditional.log_prob(theta, x)
    except UnsupportedError:
        return np.full(len(theta), np.nan)


class _Empirical(Law):
    """The distribution of some draws, in the form that a score takes."""

    def __init__(self, points: Array) -> None:
        self.points, (self.count, self.dim) = points, points.shape

    def draws(self, key: Array, n: int) -> tuple[Array, Array]:
        return jax.random.permutation(key, self.points)[:n], jnp.full(n, 1 / n)

    def draws_for(self, asked: int) -> int:
        return self.count // 2


@compiled
def _losses(score: Packed, draws: Array, truth: Array, bits: Array) -> Array:
    def one(draws: Array, truth: Array, bits: Array) -> Array:
        key = jax.random.wrap_key_data(bits, impl="threefry2x32")
        return score.unpack().loss(_Empirical(draws), truth, key)

    return jax.vmap(one)(draws, truth, bits)
