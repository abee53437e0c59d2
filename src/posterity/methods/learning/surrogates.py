"""From a learned likelihood or ratio to a posterior, by the same sampler that `exact` uses."""

import dataclasses
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats, Seed, failed_rows, generator
from posterity.methods.base import Context
from posterity.methods.learning import pairs
from posterity.methods.learning.conflict import with_simulations
from posterity.methods.learning.regions import Region, truncation_finding
from posterity.priors import Prior
from posterity.results import Finding, Fit
from posterity.samplers.particles import Tempered
from posterity.samplers.posterior import sample_posterior
from posterity.samplers.smc import tempered_smc
from posterity.samplers.target import RealPrior, Target

LogLikelihood = Callable[[Floats], Floats]

_MOST_ROWS, _FEWEST_EVALUATIONS = 1_500_000, 100_000
_LEAST_SECONDS = 5.0
_CUT_OFF, _EDGE = 0.001, 0.01
"""The outermost shares of a region: where a surrogate is not believed, and where barely."""
_PER_REPLICATE = 400
"""The error goes as √(replicates / simulations); this keeps it near a quarter of an sd."""
_PARTICLES, _SWEEPS = 1500, 6


def held_out_count(x: Floats) -> int:
    """How many of the simulations x to keep from training, to calibrate the surrogate on."""
    survivors = max(np.mean(~failed_rows(x)), 0.01)
    return min(int(np.clip(len(x) // 25, 250, 500) / survivors), len(x) // 4)


def surrogate_fit(
    region: Region,
    log_likelihood: LogLikelihood,
    seed: Seed,
    findings: Sequence[Finding] = (),
    rows: int = 1,
    deadline: float | None = None,
) -> Fit:
    """The posterior of a surrogate learned in `region`, which is `Region(prior)` for one round.

    `rows` is the number of replicates that each evaluation sums over. `findings` are the
    surrogate's own. No evidence is reported, since the surrogate's error in it is unknown.
    """
    rng, source, target = generator(seed, "surrogate"), region.prior, log_likelihood
    if region.mixture is not None:
        trial = _log_density(region, region.sample(10_000, rng))
        floor, edge = np.quantile(trial, [_CUT_OFF, _EDGE])
        source = _as_prior(region)

        def target(theta: Floats) -> Floats:
            values = log_likelihood(theta) - region.log_taper(theta)
            return np.where(_log_density(region, theta) > floor, values, -np.inf)

    if deadline is not None:
        deadline = max(deadline, time.monotonic() + _LEAST_SECONDS)
    evaluations = max(_MOST_ROWS // rows, _FEWEST_EVALUATIONS)
    fit = sample_posterior(source, target, rng=rng, evaluations=evaluations, deadline=deadline)
    found = [*findings, *map(_readvised, fit.findings)]
    if region.mixture is not None:
        at_edge = _log_density(region, fit.distribution.sample(2000, rng)) < edge
        found.append(truncation_finding(float(at_edge.mean())))
    details = {"surrogate_evaluations": fit.details["likelihood_evaluations"]}
    return Fit(fit.distribution, findings=tuple(found), details=details)


def learned_from(fit: Fit, x: Floats, context: Context) -> Fit:
    """The fit, with what the checks need to know of the single simulations x behind it.

    Calibration tests one simulation at a time, so it cannot see an error that replicates add up.
    """
    findings, rows = fit.findings, pairs.simulations_per_dataset(context.problem)
    survivors, needed = int((~failed_rows(x)).sum()), _PER_REPLICATE * rows
    if rows > 1 and survivors < needed:
        message = (
            f"The fit's error adds up over the {rows:,} replicates, and {survivors:,} simulations "
            "are too few to keep it small."
        )
        advice = f"Raise simulations until the last fit learns from {needed:,}."
        findings += (Finding("replicates", "doubtful", message, advice),)
    return with_simulations(dataclasses.replace(fit, findings=findings), context, x, whole=False)


def rough_draws(region: Region, log_likelihood: LogLikelihood, n: int, seed: Seed) -> Floats:
    """`n` draws, with repeats, of the posterior under `region`: enough to place the next one."""
    rng, prior = generator(seed), _as_prior(region)
    path = Tempered(Target(prior, log_likelihood), source := RealPrior(prior))
    start = path.at(source.sample(_PARTICLES, rng))
    if not np.isfinite(start.log_target).any():
        return region.sample(n, rng)
    return prior.from_real(deque(tempered_smc(start, path, _SWEEPS, rng), 1)[0].resampled(n, rng).u)


def _readvised(finding: Finding) -> Finding:
    """The sampler's advice is about likelihood evaluations, which are not the user's to set."""
    advice = "The learned likelihood may be rough: raise simulations, or use 'snpe'."
    return dataclasses.replace(finding, advice=advice) if finding.advice else finding


def _log_density(region: Region, theta: Floats) -> Floats:
    """On ℝᵈ, where it says how closely simulations lie."""
    return region.log_prob(theta) - region.prior.log_jacobian(theta)


def _as_prior(region: Region) -> Prior:
    return region.prior if region.mixture is None else Prior(_Mapped(region), region.prior.names)


@dataclass(frozen=True)
class _Mapped:
    """A region with its prior's map to ℝᵈ, as a joint prior."""

    region: Region

    def __getattr__(self, name: str) -> object:
        owner = self.region if name in ("sample", "log_prob") else self.region.prior
        return getattr(owner, name)
