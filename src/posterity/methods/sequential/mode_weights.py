"""Whether separate modes have the right weights, by ABC model choice with regression adjustment.

Ranks hardly feel the weight of one mode among many, and a network that is calibrated under its
proposal g can still miss how g's height differs between modes, which π/g then turns into an error.

So each mode is taken as a model (Beaumont 2008). Among the simulations nearest to the observation,
weighted by π/g, the share ȳ came from the mode. If that differs from the posterior's weight, the
tolerance may be the cause. The estimator's own weight z(x) then serves as the covariate:

    ȳ + b (z(xₒ) − z̄),    where b is the slope of y on z.

b is one if the estimator's weights follow the data rightly, and zero if their changes are noise.
A pass needs this estimate to be both close to the posterior's weight and well determined.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import special

from posterity.arrays import Floats
from posterity.distance import Distance
from posterity.estimators import Fitted
from posterity.methods.base import Context
from posterity.methods.sequential.search import TemperedBatch
from posterity.methods.tempered_proposal import normals_by_mode
from posterity.mixture import StudentMixture
from posterity.results import DRAWS, Finding, Fit
from posterity.samplers.weights import effective_size, normalised
from posterity.simulation.datasets import Pairs, simulations_per_dataset
from posterity.simulation.missing import has_pattern


@dataclass(frozen=True)
class ModeWeightSettings:
    factor: float = 1.5
    """The error in a mode's odds that must be ruled out: of two equal modes, 60% for one."""
    errors: float = 1.65
    """Standard errors of a one-sided 95% bound."""
    harmless_mass: float = 0.04
    """The modes in doubt may hold this much together, which hardly moves a quantile."""
    cases_in_mode: int = 800
    """The nearest simulations that are wanted of a light mode. They fix its weight to about 5%."""
    nearest_share: float = 0.5
    """The most that is used of all the simulations, so that the test stays local."""
    uncapped_share: float = 0.99
    """Of their weights π/g. A lower cap would hide the very differences that are looked for."""
    likelihood_power: float = 0.5
    """A likelihood is tested with π/g to this power, which keeps far more cases effective.
    An emulator's faults owe nothing to g, and those of its mean with a posterior estimator half."""
    regressed: tuple[int, int] = (400, 4000)
    """The cases at which the estimator is asked for z: at first, and if only noise leaves doubt."""
    draws: int = 32
    """For each of those and each mode, twice. The slope uses both, or noise would lower it."""


SETTINGS = ModeWeightSettings()

_Draws = Callable[[Floats, int], tuple[Floats, Floats]]
"""For m datasets and a count n, θ shaped (m, n, d), and the log weights with which it stands
for the posterior of each under the proposal."""
_LogRatio = Callable[[Floats], Floats]


def of_posterior(
    fit: Fit,
    fitted: Fitted,
    pairs: Pairs,
    context: Context,
    log_ratio: _LogRatio,
    log_weights: Floats | float = 0.0,
) -> Fit:
    """The fit with a finding, if it has several modes, for an estimator of the posterior.

    `log_ratio` is ln g/π of the proposal under which it learned these pairs, with `log_weights`.
    """
    rng = context.rng("mode-weights")

    def draws(x: Floats, n: int) -> tuple[Floats, Floats]:
        return fitted.sample(x, n, rng), np.zeros((len(x), n))

    usable = np.where(fitted.accepts(pairs.x), log_weights, -np.inf)
    return _tested(fit, draws, pairs, usable, log_ratio, context, rng)


def of_likelihood(
    fit: Fit,
    log_likelihood: Callable[[Floats, Floats], Floats],
    batch: TemperedBatch,
    context: Context,
) -> Fit:
    """As `of_posterior`, for a learned likelihood of rows of θ and one simulation."""
    rng, pairs, proposal = context.rng("mode-weights"), batch.pairs, batch.proposal

    def draws(x: Floats, n: int) -> tuple[Floats, Floats]:
        theta = proposal.sample(len(x) * n, rng).reshape(len(x), n, -1)
        return theta, np.fmax([*map(log_likelihood, theta, x)], -1e30)

    usable = np.full(len(pairs), -np.inf)
    # The errors of single simulations add up over replicates, so none is like the observation.
    if simulations_per_dataset(context.problem) == 1:
        usable[has_pattern(pairs.x, np.isnan(_observed(pairs, context)))] = 0
    return _tested(
        fit, draws, pairs, usable, proposal.log_ratio, context, rng, SETTINGS.likelihood_power
    )


def _tested(
    fit: Fit,
    draws: _Draws,
    pairs: Pairs,
    log_weights: Floats,
    log_ratio: _LogRatio,
    context: Context,
    rng: np.random.Generator,
    power: float = 1.0,
) -> Fit:
    """Under the prior g · (π/g)^power. Pairs that cannot be used have no weight."""
    prior, theta = context.problem.prior, fit.distribution.sample(DRAWS, rng)
    if (modes := normals_by_mode(prior.to_real(theta, rng), rng)) is None:
        return fit
    labels = partial(_labels, modes, prior.to_real)
    shares = np.maximum(normalised((1 - power) * log_ratio(theta)) @ labels(theta), 1 / DRAWS)
    if len(rows := np.flatnonzero(log_weights > -np.inf)):
        observed = _observed(pairs, context)
        rows = rng.permutation(rows[_nearest(pairs.x[rows], observed, shares)])
        log_factors = -power * log_ratio(pairs.theta[rows])
        log_cap = np.quantile(log_factors, SETTINGS.uncapped_share)
        cases = labels(pairs.theta[rows]), log_weights[rows] + np.minimum(log_factors, log_cap)

        def twice(x: Floats, n: int) -> Floats:
            """Two independent estimates of z, each from `n` draws."""
            theta, logs = draws(x, 2 * n)
            logs = logs + np.minimum(-power * log_ratio(theta), log_cap)
            weights = special.softmax(logs.reshape(len(x), 2, n), axis=2)
            return np.einsum("min,mink->imk", weights, labels(theta).reshape(len(x), 2, n, -1))

        finding = weights_finding(shares, *shares_among(*cases))
        for count in SETTINGS.regressed if finding.is_fault else ():
            x, n = pairs.x[rows[:count]], SETTINGS.draws * len(shares)
            at_observed = twice(observed[None], len(x) * n // 8).mean(axis=0)[0]
            parts = np.array_split(x, -(-len(x) // SETTINGS.regressed[0]))
            both = np.concatenate([twice(part, n) for part in parts], axis=1)
            estimates, errors = adjusted_shares(*cases, both, at_observed)
            finding = weights_finding(shares, estimates, errors)
            is_off = weights_finding(shares, estimates, 0 * errors).is_fault
            if not finding.is_fault or is_off or len(x) == len(rows):
                break
    elif 1 - shares.max() > SETTINGS.harmless_mass:
        message = f"The weights of the posterior's {len(shares)} separate modes cannot be tested."
        advice = "Narrow the prior to one mode, or use 'snpe'."
        finding = Finding("mode-weights", "doubtful", message, advice, basis="none")
    else:
        return fit
    return dataclasses.replace(fit, findings=(*fit.findings, finding))


def _labels(
    modes: StudentMixture, to_real: Callable[[Floats], Floats], theta: Floats
) -> NDArray[np.bool_]:
    """From θ shaped (..., d) to its likeliest mode, one-hot in the last axis."""
    distances = modes.squared_distances(to_real(theta.reshape(-1, modes.dim)))
    likeliest = modes.memberships(distances)[0].argmax(axis=0).reshape(theta.shape[:-1])
    return np.equal.outer(likeliest, np.arange(len(modes.weights)))


def _observed(pairs: Pairs, context: Context) -> Floats:
    """The observation as one of the datasets. If they are single, it may have rows of NaN too."""
    return np.fmax.reduce(context.problem.x_observed.reshape(-1, *pairs.x.shape[1:]))


def _nearest(x: Floats, observed: Floats, shares: Floats) -> NDArray[np.intp]:
    lightest = max(shares.min(), min(SETTINGS.harmless_mass, 1 / len(shares)))
    count = min(SETTINGS.cases_in_mode / lightest, SETTINGS.nearest_share * len(x))
    return np.argsort(Distance.fit(x, observed, 0.5, robust=True)(x))[: int(np.ceil(count))]


def shares_among(came_from: NDArray[np.bool_], log_weights: Floats) -> tuple[Floats, Floats]:
    """Each mode's ȳ among the weighted cases in rows, and its standard error."""
    weights = normalised(log_weights)
    mean = weights @ came_from
    # A mode without any cases has an error too.
    least = 1 / effective_size(log_weights)
    return mean, np.maximum(np.sqrt(weights**2 @ np.square(came_from - mean)), least)


def adjusted_shares(
    came_from: NDArray[np.bool_], log_weights: Floats, twice: Floats, at_observed: Floats
) -> tuple[Floats, Floats]:
    """`shares_among`, adjusted by one slope for all the modes.

    `twice` holds two independent estimates of z for the first cases.
    """
    (mean, errors), count = shares_among(came_from, log_weights), twice.shape[1]
    weights = normalised(log_weights[:count])
    centre = weights @ twice.mean(axis=0)
    first, second = twice - centre
    z, precisions = (first + second) / 2, 1 / (centre * (1 - centre) + 1e-3)
    squares, products = (first * second) @ precisions, (z * (came_from[:count] - mean)) @ precisions
    spread = max(weights @ squares, 1e-12)
    slope = np.clip(weights @ products / spread, 0, 1)
    # The slope lies between zero and one, so its variance is at most that of a coin.
    slope_variance = min(weights**2 @ np.square(products - slope * squares) / spread**2, 0.25)
    offset = at_observed - centre
    variances = errors**2 + slope**2 * (weights**2 @ np.square(z)) + slope_variance * offset**2
    return mean + slope * offset, np.sqrt(variances)


def weights_finding(shares: Floats, estimates: Floats, errors: Floats) -> Finding:
    """For modes with these `shares` of the posterior."""
    bounds = np.clip(estimates + SETTINGS.errors * errors * np.array([[-1], [1]]), 1e-9, 1 - 1e-9)
    shifts = np.abs(special.logit(bounds) - special.logit(shares)).max(axis=0)
    in_doubt = ~(shifts <= np.log(SETTINGS.factor))
    # The odds of a mode that holds most of the mass only repeat those of the others.
    if shares.max() > 0.5:
        in_doubt[shares.argmax()] = False
    values = {"ratios": estimates / shares, "errors": errors / shares}
    if np.maximum(shares, bounds[1])[in_doubt].sum() <= SETTINGS.harmless_mass:
        message = f"Simulations near the observation bear out the weights of {len(shares)} modes."
        return Finding("mode-weights", "passed", message, values=values)
    worst = np.argmax(in_doubt * np.abs(bounds - shares).max(axis=0))
    low, high = bounds[:, worst] / shares[worst]
    message = (
        f"The weights of the posterior's {len(shares)} separate modes are in doubt: simulations "
        f"near the observation give one of them {low:.2f} to {high:.2f} times its weight."
    )
    advice = "Raise simulations, or narrow the prior to one mode."
    return Finding("mode-weights", "doubtful", message, advice, values)
