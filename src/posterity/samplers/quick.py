"""A quick posterior for a smooth likelihood with one mode: SMC, and then importance sampling.

Two short runs of tempered SMC start from the prior. If they end in the same single mode, a
defensive mixture around both is the proposal of importance sampling, whose evidence must agree with
theirs. It takes a third of the likelihoods of `posterior.py`, and declines whatever is harder.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.priors import Prior
from posterity.results import DRAWS, Finding, Fit, Pool
from posterity.samplers.importance import enlarged, parted, resampled_in_order, weigh
from posterity.samplers.particles import Particles, Tempered, WeightedParticles
from posterity.samplers.proposals import defended, fit_proposal
from posterity.samplers.smc import tempered_smc
from posterity.samplers.target import Exhausted, RealPrior, Target, posterior_log_density
from posterity.samplers.weights import pareto_k


@dataclass(frozen=True)
class QuickSettings:
    most_parameters: int = 10
    particles: int = 300
    sweeps: int = 3
    pilot: int = 1500
    least_efficiency: float = 0.25
    evidence_gap: float = 1.0
    mean_gap: float = 0.6
    """The most by which a run may differ from the weighted draws, in nats and in their sds."""


SETTINGS = QuickSettings()


def quick_posterior(
    prior: Prior,
    log_likelihood: Callable[[Floats], Floats],
    has_one_mode: Callable[[Floats], bool],
    rng: np.random.Generator,
    evaluations: int,
    deadline: float | None = None,
) -> Fit | None:
    """Draws that have passed their tests, or None. `has_one_mode` is asked of points in ℝᵈ."""
    if prior.dim <= SETTINGS.most_parameters:
        with suppress(Exhausted):
            return _sampled(Target(prior, log_likelihood, evaluations, deadline), has_one_mode, rng)
    return None


def _tempered(target: Target, rng: np.random.Generator) -> WeightedParticles:
    density = Tempered(target, source := RealPrior(target.prior))
    start = density.at(source.sample(SETTINGS.particles, rng))
    if np.isfinite(start.log_target).mean() < 0.2:
        raise Exhausted
    return deque(tempered_smc(start, density, SETTINGS.sweeps, rng), 1)[0]


def _sampled(
    target: Target, has_one_mode: Callable[[Floats], bool], rng: np.random.Generator
) -> Fit | None:
    prior, runs = target.prior, [_tempered(target, rng) for _ in range(2)]
    log_weights = np.log(np.concatenate([each.weights for each in runs]) + 1e-300)
    first = fit_proposal(Particles.join([each.particles for each in runs]).u, log_weights, rng, 2)
    pilot = weigh(defended([first], [RealPrior(prior)]), target, SETTINGS.pilot, rng)
    if not pilot.efficiency > SETTINGS.least_efficiency / 3:
        return None
    close = fit_proposal(pilot.u, pilot.log_weights, rng, 4)
    proposal = defended([close], [first])
    sample = weigh(proposal, target, SETTINGS.pilot, rng)
    if not sample.efficiency > SETTINGS.least_efficiency:
        return None
    sample = enlarged(sample, proposal, target, DRAWS, rng)
    is_efficient = sample.efficiency > SETTINGS.least_efficiency and sample.has_sound_weights
    if not is_efficient or not all(_agrees(each, sample) for each in (*runs, pilot)):
        return None

    def drawn(
        sample: WeightedParticles, n: int, rng: np.random.Generator
    ) -> tuple[Floats, NDArray[np.intp]]:
        u, parents = resampled_in_order(sample, n + n // 50 + 5, rng)
        u, rows = parted(u, close, unlimited, rng)
        return u, parents[rows]

    def more(n: int, rng: np.random.Generator) -> Floats:
        count = int(n / sample.efficiency) + SETTINGS.pilot
        u, _ = drawn(weigh(proposal, unlimited, count, rng), n, rng)
        return prior.from_real(rng.permutation(u)[:n])

    density = partial(posterior_log_density, prior, target.log_likelihood, sample.log_evidence)
    unlimited = replace(target, limit=np.inf, deadline=None)
    u, chain = drawn(sample, DRAWS, rng)
    if len(u) < DRAWS or not has_one_mode(u[::4]):
        return None
    values = {"effective": sample.effective, "pareto_k": pareto_k(sample.log_weights)}
    message = (
        f"Two independent runs agree, and the importance weights are sound "
        f"({values['effective']:,.0f} effective draws, Pareto k {values['pareto_k']:.2f})."
    )
    return Fit(
        Pool(prior.from_real(u), more, density, chain),
        findings=(Finding("weights", "passed", message, values=values),),
        details={"likelihood_evaluations": unlimited.spent},
    )


def _agrees(run: WeightedParticles, sample: WeightedParticles) -> bool:
    mean = sample.weights @ np.nan_to_num(sample.u)
    sd = np.sqrt(sample.weights @ np.square(np.nan_to_num(sample.u) - mean))
    is_near = (np.abs(run.weights @ np.nan_to_num(run.u) - mean) < SETTINGS.mean_gap * sd).all()
    return bool(is_near and abs(run.log_evidence - sample.log_evidence) < SETTINGS.evidence_gap)
