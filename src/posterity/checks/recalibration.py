"""Local recalibration: Cal-PIT (Dey et al. 2022).

With r(α; x) the CDF of an estimate's PIT values given x, the true CDF is r(F(θ | x); x), where F is
the estimate's. Here r is a small conditional density of the normal scores z = Φ⁻¹(F(θ | x)). So it
is monotone by construction, and with several parameters it is joint.
"""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity.arrays import Floats, Seed, as_parameters, as_unlabelled, generator
from posterity.checks.arguments import as_conditional, parameter_names, usable_pairs
from posterity.checks.checking import check
from posterity.checks.sbc import SBC
from posterity.errors import InputError, UnsupportedError
from posterity.priors import Prior
from posterity.results import Conditional, Verdict


@dataclass(frozen=True)
class RecalibrationSettings:
    draws: int = 2000
    """For the quantiles of F at each x. Sixteen of them lie beyond the outermost knot."""
    fewest_pairs: int = 500
    """After those that SBC needs, this leaves 300 to fit r."""
    held_out: float = 0.25
    """The share of the pairs that judges the repair."""
    most_held_out: int = 1000
    """The usual number of test cases."""


RECALIBRATION = RecalibrationSettings()
_KNOTS = np.linspace(-2.4, 2.4, 13)
"""The normal scores at which F is taken from the draws."""


@dataclass(frozen=True, eq=False)
class _NormalScores:
    """At each x, a piecewise-linear map from θ to its normal score under the estimate."""

    conditional: Conditional
    prior: Prior | None
    seed: int

    def knots(self, x: Floats) -> Floats:
        """(m, d, knots). Every x gets the same seed, so that the map is a function of x alone."""
        knots = np.stack([self._knots_at(one) for one in x[:, None]])
        size = np.abs(knots).max(axis=2, keepdims=True) + 1e-100
        return knots + 1e-12 * size * np.arange(len(_KNOTS))

    def _knots_at(self, x: Floats) -> Floats:
        n = RECALIBRATION.draws
        draws = self.to_real(self.conditional.sample(x, n, seed=self.seed)[0])
        return np.sort(draws, axis=0)[(special.ndtr(_KNOTS) * n).astype(np.intp)].T

    def to_real(self, theta: Floats) -> Floats:
        return theta if self.prior is None else self.prior.to_real(theta)

    def forward(self, theta: Floats, knots: Floats) -> tuple[Floats, Floats]:
        """The scores, and the log Jacobian."""
        z, slopes = _interpolate(self.to_real(theta), knots, _KNOTS)
        own = 0 if self.prior is None else self.prior.log_jacobian(theta)
        return z, np.log(slopes).sum(axis=-1) + own

    def inverse(self, z: Floats, x: Floats) -> Floats:
        u, _ = _interpolate(z, _KNOTS, self.knots(x)[:, None])
        return u if self.prior is None else self.prior.from_real(u)


def _interpolate(values: Floats, source: Floats, target: Floats) -> tuple[Floats, Floats]:
    """Linear interpolation that continues its end pieces, and its slope."""
    source, target = (np.broadcast_to(k, (*values.shape, len(_KNOTS))) for k in (source, target))
    piece = (values[..., None] > source[..., 1:-1]).sum(axis=-1, keepdims=True)
    a0, a1, b0, b1 = (
        np.take_along_axis(knots, piece + step, axis=-1)[..., 0]
        for knots in (source, target)
        for step in (0, 1)
    )
    slopes = (b1 - b0) / (a1 - a0)
    return b0 + slopes * (values - a0), slopes


@dataclass(frozen=True, eq=False)
class Recalibrated:
    """What `recalibrate` returns: a conditional distribution with `sample` and `log_prob`."""

    scores: _NormalScores
    correction: Conditional
    dim: int
    verdict: Verdict = field(default_factory=Verdict)
    """From the pairs that were held out of the repair."""

    def sample(self, x: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        """(m, n, d) draws for m datasets."""
        x = _datasets(x)
        return self.scores.inverse(self.correction.sample(x, n, seed=seed), x)

    def log_prob(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        """The log density for paired rows, or for many θ and one dataset."""
        theta, x = as_parameters(theta, self.dim), _datasets(x)
        if len(x) not in (1, len(theta)):
            raise InputError(f"theta has {len(theta)} rows and x has {len(x)}")
        rows = x.reshape(len(x), -1)
        is_new = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
        knots = self.scores.knots(x[is_new])[is_new.cumsum() - 1]
        with np.errstate(invalid="ignore"):
            z, log_jacobian = self.scores.forward(theta, knots)
        inside = np.isfinite(z).all(axis=1) & np.isfinite(log_jacobian)
        density = self.correction.log_prob(np.where(inside[:, None], z, 0), x) + log_jacobian
        return np.where(inside, density, -np.inf)


def _datasets(x: ArrayLike) -> Floats:
    x = as_unlabelled(x, "x")
    return x.reshape(-1, 1) if x.ndim < 2 else x


def recalibrate(
    posterior: Any,
    theta: ArrayLike,
    x: ArrayLike,
    *,
    prior: Prior | None = None,
    estimator: Any = None,
    seed: int = 0,
) -> Recalibrated:
    """Repair an estimator, or a function (x, n, rng), with pairs that it has not seen.

    A quarter of the pairs, up to 1,000, is kept to judge the repair. `x` may hold more than the
    posterior uses. With a `prior`, draws stay within its bounds. `estimator` models the scores, and
    is by default a mixture.
    """
    from posterity.estimators import Estimator

    known = parameter_names(posterior, theta, None if prior is None else prior.names)
    theta, x = usable_pairs(theta, x, posterior, known)
    if len(x) < RECALIBRATION.fewest_pairs:
        raise InputError(
            f"recalibration needs {RECALIBRATION.fewest_pairs} pairs, and has {len(x)}"
        )
    order = generator(seed, "recalibration").permutation(len(x))
    count = np.clip(RECALIBRATION.held_out * len(x), SBC.fewest_cases, RECALIBRATION.most_held_out)
    held, used = np.split(order, [int(count)])
    scores = _NormalScores(
        as_conditional(posterior, known), prior or getattr(posterior, "prior", None), seed
    )
    if scores.prior is not None and scores.prior.dequantised.any():
        raise UnsupportedError("recalibrate cannot repair discrete parameters, or a simplex")
    z, _ = scores.forward(theta[used], scores.knots(x[used]))
    correction = (estimator or Estimator(density="mixture")).fit(z, x[used], seed=seed)
    repaired = Recalibrated(scores, correction, theta.shape[1])
    names = None if scores.prior is None else scores.prior.names
    verdict = check(repaired, pairs=(theta[held], x[held]), names=names, seed=seed)
    return dataclasses.replace(repaired, verdict=verdict)
