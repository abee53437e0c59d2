"""Neural importance sampling (Dax et al. 2023): from an approximate posterior to the exact one.

Draws of q get the weights w = p(θ) p(x | θ) / q(θ), whose mean is the evidence. Where they are too
uneven, sequential Monte Carlo tempers from q to the posterior.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats, Seed, as_count, generator
from posterity.checks.budget import default_check_simulations
from posterity.checks.checking import require_parameters
from posterity.checks.importance import importance_weights, weight_diagnostics
from posterity.checks.judging import judge
from posterity.errors import InputError
from posterity.priors import Prior
from posterity.results import DRAWS, Distribution, Finding, Fit, Pool, Posterior, Verdict
from posterity.samplers.importance import distinct_draws, weigh_or_temper
from posterity.samplers.particles import WeightedParticles
from posterity.samplers.proposals import Blend
from posterity.samplers.target import Exhausted, RealPrior, Target
from posterity.samplers.weights import pareto_k
from posterity.simulation import Problem, Runner


@dataclass(frozen=True)
class CorrectionSettings:
    particles: int = DRAWS * 5 // 4
    """A quarter more than a posterior needs, as those that stay repeats are dropped."""
    sweeps: int = 12
    """The most Metropolis sweeps at each temperature. Few, since q starts near the posterior."""
    prior_share: float = 0.05
    """Of the defensive mixture with the prior, which bounds w at the cost of 5% of the draws."""
    fewest_effective: int = 400
    """They give a mean to 0.05 standard deviations."""


CORRECTION = CorrectionSettings()
_UNSEEN = Finding(
    "untested", "note", "Importance weights cannot restore a mode in which no draw ever falls."
)


def importance_correct(
    posterior: Posterior,
    problem: Problem,
    *,
    evaluations: int = 1_000_000,
    seed: Seed = 0,
    workers: int | None = None,
) -> Posterior:
    """The exact posterior and its evidence, with `posterior` as the proposal (Dax et al. 2023).

    It needs `problem`'s likelihood, of which it spends at most `evaluations`, and a posterior with
    a density. The finding "weights" holds that posterior's efficiency and Pareto k. Where plain
    weights are too uneven, tempering bridges the gap. If that fails too, the posterior comes back
    as it was, with a finding that says so.
    """
    if not problem.has_likelihood:
        raise InputError("importance correction needs a problem that has a likelihood")
    require_parameters(posterior.names, problem)
    size = CORRECTION.particles
    limit = as_count(evaluations, "evaluations", 4 * size)
    rng, prior = generator(seed, "correction"), problem.prior
    runner = Runner(problem, seed=seed, limit=default_check_simulations(problem), workers=workers)
    estimate = posterior.distribution
    values = weight_diagnostics(importance_weights(estimate, estimate.sample(DRAWS, rng), runner))
    facts = f"efficiency {values['efficiency']:.1%}, Pareto k {values['pareto_k']:.2f}"
    shares = np.array([1 - CORRECTION.prior_share, CORRECTION.prior_share])
    proposal = Blend((_InRealSpace(estimate, prior), RealPrior(prior)), shares)

    def corrected(target: Target, rng: np.random.Generator) -> tuple[WeightedParticles, Floats]:
        sample = weigh_or_temper(proposal, target, size, CORRECTION.sweeps, rng)
        return sample, prior.from_real(distinct_draws(sample, target, size, rng))

    try:
        sample, theta = corrected(Target(prior, runner.log_likelihood, limit - DRAWS), rng)
        is_sound = sample.has_sound_weights and sample.effective >= CORRECTION.fewest_effective
    except Exhausted:
        is_sound = False
    if not is_sound or len(theta) < DRAWS:
        message = f"The posterior is too far off to be corrected ({facts}), and is unchanged."
        failure = Finding("weights", "failed", message, "Use method 'exact'.", values)
        return dataclasses.replace(
            posterior, verdict=Verdict((*posterior.verdict.findings, failure))
        )

    def draw_more(n: int, rng: np.random.Generator) -> Floats:
        batches = -(-n // DRAWS) + 1
        targets = (Target(prior, runner.log_likelihood, limit) for _ in range(batches))
        return np.concatenate([corrected(target, rng)[1] for target in targets])[:n]

    def density(theta: Floats) -> Floats:
        u, inside = prior.to_real(theta), prior.log_prob(theta) > -np.inf
        exact = Target(prior, runner.log_likelihood)(u) - sample.log_evidence
        return np.where(inside, exact + np.nan_to_num(prior.log_jacobian(theta)), -np.inf)

    message = (
        f"Corrected by the likelihood ({facts}); the result has {sample.effective:,.0f} effective "
        f"draws and Pareto k {pareto_k(sample.log_weights):.2f}."
    )
    findings = (Finding("weights", "passed", message, values=values), _UNSEEN)
    fit = Fit(Pool(theta, draw_more, density), findings=findings, exact=True)
    return Posterior(
        fit.distribution,
        prior.names,
        prior,
        problem.observed,
        judge(fit, runner, seed),
        f"{posterior.method}, corrected",
        sample.log_evidence,
        sample.error,
        posterior.run | {"correction": values | {"likelihoods": runner.evaluations}},
        problem.simulate,
        fit.scope,
        problem=problem,
    )


@dataclass(frozen=True)
class _InRealSpace:
    """A distribution over θ as a sampler's `Source`, through the prior's map to ℝᵈ."""

    distribution: Distribution
    prior: Prior

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        return self.prior.to_real(self.distribution.sample(max(n, 1), seed=rng), rng)[:n]

    def log_prob(self, u: Floats) -> Floats:
        theta = self.prior.from_real(u)
        density, usable = np.full(len(u), -np.inf), np.isfinite(theta).all(axis=1)
        if usable.any():
            theta = theta[usable]
            with np.errstate(invalid="ignore"):
                ratio = self.distribution.log_prob(theta) - self.prior.log_prob(theta)
                density[usable] = ratio + self.prior.log_prob_real(u[usable])
        return np.where(np.isfinite(density), density, -np.inf)
