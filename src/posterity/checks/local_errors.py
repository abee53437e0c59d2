"""A posterior's errors at one dataset, from new simulations at its own draws.

A fit over the whole prior may have seen no simulation within a narrow posterior, and nor have its
rivals. But there most simulators are nearly linear, so a regression on a few hundred new
simulations is a strong rival.

Each draw θ gets a simulated dataset x, and the draws are split into pools. Weighting the θ of x's
pool by the fit's likelihood, or by q(θ | x) / π(θ), gives a mean m(x) and a variance. If the fit is
right, nothing in x predicts θ − m(x), and its mean square is that variance. A ridge regression
estimates both errors. The posterior acts as the prior of these test cases, so they hold the data's
information twice, and only the second half can be in error. So the posterior's own error is about
√2 times theirs.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from posterity.arrays import Floats, failed_rows
from posterity.checks.emulated_error import log_ratios
from posterity.checks.encompassing import ENCOMPASSING
from posterity.checks.estimated_errors import EstimatedErrors
from posterity.checks.features import LogScale, as_rows
from posterity.checks.information import CHECK
from posterity.checks.reductions import significant_ridge
from posterity.checks.searching import PARAMETER_REACH
from posterity.errors import UnsupportedError
from posterity.results import Conditional, Distribution, Finding, Learning
from posterity.simulation import ProblemSpec, Runner
from posterity.simulation.missing import as_observed, has_pattern

PoolLikelihood = Callable[[Floats, Floats], Floats]
"""Log likelihoods (m, n) of a pool of n θ for each of m datasets, each up to a constant."""


@dataclass(frozen=True)
class LocalSettings:
    pool: int = 64
    """Each dataset needs the fit's density at so many θ."""
    simulations: tuple[int, int] = (256, 1024)
    """For one posterior. With 20 values, these give its means to 0.4 and to 0.2 sds."""
    most_values: int = 256
    """Of a dataset. A regression on more would find nothing in so few simulations."""
    datasets: tuple[int, int] = (3, 5)
    """On which a trained model is tested, each with the fewest simulations."""
    faulty_datasets: int = 2
    """So many of those make it doubtful. One may be among the fifth that are allowed to be off."""
    unseen_share: float = 0.3
    """Of a mean's estimated error: what a linear fit misses, as measured on known posteriors."""
    width_margin: float = 2.0
    """The standard errors by which a width's error is taken to be smaller than it was measured."""
    least_variance: float = 0.05
    """Of a pool, over the posterior's. It keeps a count that is nearly certain from deciding."""
    value_reach: float = 3.0
    """In sds: how far the scale of the data is linear."""


LOCAL = LocalSettings()
_ADVICE = "Use the method 'auto' on each dataset that matters, or raise simulations about fourfold."


def pool_likelihood(
    conditional: Conditional | None, learning: Learning, problem: ProblemSpec
) -> PoolLikelihood | None:
    """The learned one, or that of a network for the whole prior. None if the test cannot run."""
    learned, size = learning.log_likelihood, problem.x_observed.size
    if problem.replicates or problem.groups is not None or size > LOCAL.most_values:
        return None
    if conditional is None:
        return learned and (lambda pools, x: np.array(list(map(learned, pools, x))))

    of_network = partial(log_ratios, conditional, prior=problem.prior)
    try:
        of_network(problem.prior.sample(1, seed=0)[None], np.nan_to_num(problem.x_observed)[None])
    except UnsupportedError:
        return None
    return of_network


def local_errors(
    posterior: Distribution,
    observed: Floats,
    log_likelihood: PoolLikelihood,
    runner: Runner,
    count: int,
    rng: np.random.Generator,
) -> EstimatedErrors | None:
    """From `count` simulations in whole pools. None if too few give datasets like the observed."""
    theta = posterior.sample(count, seed=rng)
    if not np.isfinite(theta).all():
        return None
    x, missing = as_observed(runner.simulate(theta), observed), np.isnan(observed)
    # Selecting on x alone biases no pool's weights.
    cases = np.flatnonzero(has_pattern(x, missing) & ~failed_rows(x))
    if len(cases) < LOCAL.simulations[0] // 2:
        return None
    scaled = LogScale.of(theta, PARAMETER_REACH)(theta)
    scaled = (scaled - scaled.mean(axis=0)) / np.maximum(scaled.std(axis=0), 1e-9)
    pools, members = (each.reshape(-1, LOCAL.pool, theta.shape[1]) for each in (theta, scaled))
    own = cases // LOCAL.pool
    logs = log_likelihood(pools[own], x[cases])
    weights = special.softmax(np.clip(np.nan_to_num(logs, nan=-1e30), -1e30, 1e30), axis=1)
    means = np.einsum("cm,cmd->cd", weights, members[own])
    variances = np.einsum("cm,cmd->cd", weights, np.square(members[own] - means[:, None]))
    rows = as_rows(np.concatenate([x[cases], observed[None]]))[:, ~missing.ravel()]
    values = np.nan_to_num(LogScale.of(rows[:-1], LOCAL.value_reach)(rows))
    # At the observation m(x) is the posterior's own mean, which is zero on this scale.
    features = np.hstack([values, np.vstack([means, np.zeros(theta.shape[1])])])
    return _regressed(runner.problem.prior.names, scaled[cases] - means, variances, features)


def _regressed(
    names: Sequence[str], errors: Floats, variances: Floats, features: Floats
) -> EstimatedErrors:
    """θ has unit variance. The last row of the `features` is the observation's."""
    floor = np.maximum(LOCAL.least_variance - variances.mean(axis=0), 0)
    usual, limit = variances.mean(axis=0) + floor, ENCOMPASSING.largest_error
    z = np.clip(errors / np.sqrt(usual), -limit, limit)
    line, surplus = significant_ridge(features[:-1], z), np.square(z) - variances / usual
    margin = LOCAL.width_margin * surplus.std(axis=0) / np.sqrt(len(z))
    excess = surplus.mean(axis=0) - np.clip(surplus.mean(axis=0), -margin, margin)
    # What the regression leaves of z's variance is the true variance over the fit's.
    explained = np.maximum(np.square(z).mean(axis=0) - line.errors, 0)
    left = np.maximum(1 + excess - explained, 0.01)
    # From the test cases' errors to the posterior's: see the √2 in the file's opening.
    gain, doubling = 1 / left, np.clip(1 / usual, 1, 2)
    widths = np.sqrt(np.maximum(1 + (gain - 1) * doubling, 0.25))
    units = gain * np.sqrt(doubling) / np.maximum(widths, 1)
    shifts, of_fit = line(features[-1]), np.sqrt(left * (1 - line.freedom + 1 / len(z)))
    shift_noise = np.hypot(of_fit, LOCAL.unseen_share * shifts)
    return EstimatedErrors(names, units * shifts, units * shift_noise, widths, 0 * widths)


def local_findings(errors: EstimatedErrors | None) -> list[Finding]:
    """A fault, or nothing. Only the wider search of `information.py` can report a pass."""
    if errors is None or errors.status == "passed":
        return []
    lead = "New simulations at the posterior's own draws show that it is in error"
    values = {"chance": errors.chance, "shifts": errors.shifts, "widths": errors.widths}
    message = f"{lead}. {errors.described()}"
    return [Finding(CHECK, errors.status, message, _ADVICE, values, basis="cases")]


def findings_over_datasets(tests: Iterable[EstimatedErrors | None]) -> list[Finding]:
    """For a trained model, from the errors at a few test datasets."""
    statuses = [errors.status for errors in tests if errors is not None]
    faulty = sum(status != "passed" for status in statuses)
    if faulty < LOCAL.faulty_datasets:
        return []
    message = (
        "New simulations at the posterior's own draws show that it is in error for "
        f"{faulty} of {len(statuses)} test datasets."
    )
    values = {"datasets": len(statuses), "faulty": faulty}
    return [Finding(CHECK, "doubtful", message, _ADVICE, values, basis="cases")]
