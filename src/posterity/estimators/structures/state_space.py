"""The score of an auxiliary model as features (Gallant and Tauchen 1996), for uneven series.

With irregular times or gaps, what a pair of values says depends on the values around it, which no
spectrum or lagged product knows. A Kalman filter does. The model is x(t) = μ + C z(t) + noise,
where z joins independent planar diffusions of unit variance,

    dz = A z dt + dW,    A = −λ I + [[a, ω], [−ω, −a]],    |a| < λ.

One of them is any stationary linear diffusion in two dimensions, such as a damped oscillator, and
their sums approach any stationary covariance (Foreman-Mackey et al. 2017). It is fitted once, to
the observation. Its score there is nearly sufficient for Gaussian series that resemble that one.
"""

from dataclasses import dataclass
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators.compiled import compiled
from posterity.estimators.structures.bank import Blocks


@final
@dataclass(frozen=True)
class StateSpaceSettings:
    batch: int = 16
    """Datasets in one compiled call, or the starts of a fit, whose likelihood has many modes."""
    steps: int = 150
    rate: float = 0.15
    """Of Adam (Kingma and Ba 2015). The rate falls to zero."""
    fitted_rows: int = 1000
    """They bound the time of a fit, which need only come near the best."""
    least_noise: float = 1e-4
    """A variance, as a share of the channel's. Single precision resolves little less."""
    penalty: float = 0.02
    """Times the squared coefficients, in nats. It settles those that the data leave open."""
    difference: float = 0.01
    most_multiplied: int = 18
    """The scores whose products are features."""


STATE_SPACE = StateSpaceSettings()


@final
@storable("bank.state-space")
@dataclass(frozen=True, eq=False)
class StateSpace:
    """A series is (channels, steps), with NaN for gaps, and its times are (1, steps)."""

    centre: Floats
    scale: Floats
    interval: float
    """The units of the values and of time."""
    coefficients: Floats
    whitening: Floats
    """Of the score, by the observed information. The best determined directions come first."""

    @classmethod
    def fit(cls, x: Floats, times: Floats) -> "StateSpace":
        """To one series, by maximum likelihood, with as many planes as Schwarz's criterion asks."""
        centre, spread = np.nanmean(x, axis=1, keepdims=True), np.nanstd(x, axis=1, keepdims=True)
        interval = float(np.ptp(times)) / (x.shape[1] - 1) or 1.0
        units = np.nan_to_num(centre), np.where(spread > 0, spread, 1), interval
        # The stretch with the most values.
        size, known = min(STATE_SPACE.fitted_rows, x.shape[1]), (~np.isnan(x)).sum(axis=0)
        rows = np.convolve(known, np.ones(size), "valid").argmax() + np.arange(size)
        series = _arranged(x[None, :, rows], times[None, :, rows], *units)
        fewest, price = (len(x) + 1) // 2, np.log(known[rows].sum() + 1) / 2
        fits = [_climbed(_starts(len(x), planes), *series) for planes in (fewest, fewest + 1)]
        best = max(fits, key=lambda fit: fit[1] - price * len(fit[0]))[0]
        steps = STATE_SPACE.difference * np.eye(len(best))
        above, below = (_evaluated(best[:, None] + each, *series)[1:] for each in (steps, -steps))
        information = np.nan_to_num(below - above) / (2 * STATE_SPACE.difference)
        sizes, axes = np.linalg.eigh((information + information.T) / 2)
        return cls(*units, best, (axes / np.sqrt(np.abs(sizes) + 1))[:, ::-1])

    def blocks(self, x: Floats, times: Floats) -> Blocks:
        """For several series. The best coefficients of each are a score over an information.

        That information varies too, which the products of the scores make up for.
        """
        series = _arranged(x, times, self.centre, self.scale, self.interval)
        scores = _evaluated(self.coefficients[:, None], *series)[1:].T @ self.whitening
        first, second = np.triu_indices(min(scores.shape[1], STATE_SPACE.most_multiplied))
        return {
            "scores of a state-space model": scores,
            "products of those scores": scores[:, first] * scores[:, second],
        }


def _arranged(
    x: Floats, times: Floats, centre: Floats, scale: Floats, interval: float
) -> tuple[Floats, Floats]:
    """(steps, channels, datasets), and the (steps, datasets) intervals before them."""
    intervals = np.diff(times[:, 0], prepend=times[:, 0, :1]) / interval
    return np.clip((x - centre) / scale, -1e6, 1e6).T, intervals.T


def _climbed(points: Floats, z: Floats, intervals: Floats) -> tuple[Floats, float]:
    """The best point that Adam reaches from these, and its penalised log likelihood."""
    settings, best = STATE_SPACE, points
    highest, mean, square = np.full(points.shape[1], -np.inf), 0 * points, 0 * points
    for step in range(settings.steps):
        found = _evaluated(points, z, intervals)
        value = found[0] - settings.penalty * np.square(points).sum(axis=0)
        best, highest = np.where(value > highest, points, best), np.fmax(value, highest)
        slopes = np.nan_to_num(found[1:], posinf=0, neginf=0) - 2 * settings.penalty * points
        mean, square = 0.8 * mean + 0.2 * slopes, 0.95 * square + 0.05 * slopes**2
        points = points + settings.rate * (1 - step / settings.steps) * mean / (square**0.5 + 1e-3)
    return best[:, highest.argmax()], float(highest.max())


def _evaluated(*given: Floats) -> Floats:
    """`_with_slopes` in batches of one size. The arrays' last axes broadcast."""
    size, count = STATE_SPACE.batch, max(each.shape[-1] for each in given)
    arrays = [np.ascontiguousarray(each, np.float32) for each in given]
    found = [
        _with_slopes(*(each.take(rows, -1, mode="wrap") for each in arrays))
        for rows in np.arange(-(-count // size) * size).reshape(-1, size)
    ]
    return np.hstack(found)[:, :count].astype(np.float64)


def _starts(channels: int, planes: int) -> Floats:
    """(coefficients, starts), in the order of `_log_likelihood`."""
    rng, size = np.random.default_rng(0), STATE_SPACE.batch
    turns = rng.choice([-1, 1], (planes, size)) * np.exp(rng.uniform(-3, 1, (planes, size)))
    loadings = np.eye(channels, 2 * planes).reshape(-1, 1)
    loadings = 0.8 * loadings + rng.normal(0, 0.2, (len(loadings), size))
    rates, zeros = rng.uniform(-3, 0, (planes, size)), np.zeros((channels, size))
    return np.vstack([rates, 0 * rates, turns, zeros, zeros - 1.5, loadings])


@compiled
def _with_slopes(coefficients: Array, z: Array, intervals: Array) -> Array:
    values, pull = jax.vjp(lambda each: _log_likelihood(each, z, intervals), coefficients)
    return jnp.vstack([values, pull(jnp.ones_like(values))[0]])


def _log_likelihood(coefficients: Array, z: Array, intervals: Array) -> Array:
    """By the Kalman filter, a channel at a time. The last axis of each array is the datasets'."""
    channels, size = z.shape[1:]
    planes = (len(coefficients) - 2 * channels) // (3 + 2 * channels)
    edges = np.cumsum([planes] * 3 + [channels] * 2)
    log_rate, skew, turn, level, log_noise, loadings = jnp.split(coefficients, edges)
    noise = jnp.exp(2 * log_noise) + STATE_SPACE.least_noise
    loadings, identity = loadings.reshape(channels, -1, size), jnp.eye(2 * planes)[..., None]
    transitions = _transitions(jnp.exp(log_rate), jnp.tanh(skew), turn, intervals[:, None])

    def moved(matrix: Array, rows: Array) -> Array:
        pairs = rows.reshape(planes, 2, -1, size)
        both = matrix[:, :, 0, None] * pairs[:, None, 0] + matrix[:, :, 1, None] * pairs[:, None, 1]
        return both.reshape(rows.shape)

    def step(state: Any, row: Any) -> tuple[Any, Any]:
        (mean, spread), (matrix, values, known), total = state, row, 0.0
        mean = moved(matrix, mean)
        spread = identity + moved(matrix, moved(matrix, spread - identity).swapaxes(0, 1))
        for at, loading in enumerate(loadings):
            shared = (spread * loading).sum(axis=1)
            variance = (shared * loading).sum(axis=0) + noise[at]
            error = values[at] - level[at] - (mean * loading).sum(axis=0)
            gain = shared * (known[at] / variance)
            mean, spread = mean + gain * error, spread - gain[:, None] * shared
            total -= 0.5 * known[at] * (jnp.log(variance) + error * error / variance)
        return (mean, spread), total

    start = jnp.zeros((2 * planes, size)), identity * jnp.ones(size)
    rows = transitions, jnp.nan_to_num(z), 1.0 - jnp.isnan(z)
    return jax.lax.scan(step, start, rows)[1].sum(axis=0)


def _transitions(rate: Array, skew: Array, turn: Array, intervals: Array) -> Array:
    """exp(A t) = e^(−λt) (cosh(st) I + sinh(st) (A + λ I) / s), where s² = a² − ω²."""
    a = rate * skew
    square = a * a - turn * turn
    root = jnp.sqrt(jnp.abs(square) + 1e-8)
    decay, angle = -rate * intervals, root * intervals
    slow, parted = jnp.exp(decay + jnp.where(square > 0, angle, 0)), jnp.expm1(-2 * angle) / 2
    even = slow * jnp.where(square > 0, 1 + parted, jnp.cos(angle))
    odd = slow * jnp.where(square > 0, -parted, jnp.sin(angle)) / root
    rows = [even + odd * a, odd * turn], [-odd * turn, even - odd * a]
    return jnp.stack([jnp.stack(row, axis=2) for row in rows], axis=2)
