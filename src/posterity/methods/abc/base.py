"""The options and the ending that the ABC methods share."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.methods.abc import findings, pilot
from posterity.methods.abc.adjustment import adjusted
from posterity.methods.abc.datasets import Datasets, default_budget
from posterity.methods.abc.region import FEWEST, Region, distances
from posterity.methods.abc.search import Accepted, Source
from posterity.methods.abc.smoothing import smooth
from posterity.methods.abc.summaries import Learned, Scaled
from posterity.methods.base import Context, Method
from posterity.methods.options import (
    check_choice,
    check_estimator,
    check_number,
)
from posterity.results import DRAWS, Finding, Fit
from posterity.samplers.pseudo_marginal import RUNS, Particles
from posterity.simulation import Problem

FEWEST_DATASETS = 200
FEWEST_PARTICLES = 4 * RUNS * FEWEST
_GAUSSIAN_REACH = 4.0


def root_share(source: Source, factor: float) -> int:
    """A count that grows as the root of the budget, so that both bias and noise shrink."""
    budget = source.remaining
    return max(min(round(factor * math.sqrt(budget)), budget // 6), FEWEST_PARTICLES)


def should_learn(values: int, targets: int) -> bool:
    """Whether there are too many values for a plain distance to tell datasets apart."""
    return values > max(2 * targets, 6)


@dataclass(frozen=True, kw_only=True)
class Summarising(Method):
    """A method that compares datasets through summaries.

    Args:
        summaries: "given" compares the data, or the problem's `summary` of them. "regression"
            learns one summary for each parameter by ridge regression, again in every generation.
            "network" learns posterior means once, with a neural estimator. "auto" is "given" for
            up to six values or two for each parameter, and otherwise "regression".
        estimator: A `posterity.Estimator` whose posterior means are the summaries.
    """

    summaries: Literal["auto", "given", "regression", "network"] = "auto"
    estimator: Any = None

    def __post_init__(self) -> None:
        check_choice(self, "summaries", "auto", "given", "regression", "network")
        check_estimator(self)
        if self.estimator is not None and self.summaries not in ("auto", "network"):
            raise InputError(f"estimator: summaries={self.summaries!r} does not use one")

    @property
    def uses_network(self) -> bool:
        return self.summaries == "network" or self.estimator is not None

    def default_simulations(self, problem: Problem) -> int:
        return default_budget(problem)

    def prepare(self, context: Context, floor: float | None = None) -> tuple[Datasets, Region]:
        """The source of datasets, with any network trained, and a region that accepts them all."""
        datasets = Datasets(context)
        datasets.require(FEWEST_DATASETS * (1 + self.uses_network), self.name)
        pilot.find_gaps([datasets])
        if self.uses_network:
            from posterity.methods.abc.network import learn_summaries

            learn_summaries(datasets, self.estimator)
        elif self.summaries == "given" or floor is not None:
            pilot.require_room(datasets)
        else:
            pilot.shorten([datasets])
        learned = self.summaries == "regression"
        if self.summaries == "auto" and floor is None:
            learned = should_learn(len(datasets.observed), datasets.prior.dim)
        return datasets, Region(learned, root_share(datasets, 40), floor)

    def summary_findings(
        self, datasets: Datasets, region: Region, missed: float = 0.0
    ) -> tuple[Finding, ...]:
        learned = [ball.summary for ball in region.balls if isinstance(ball.summary, Learned)]
        reduced = learned or self.uses_network or datasets.cost > 1
        return (findings.summary_finding(learned, missed),) if reduced else ()


@dataclass(frozen=True, kw_only=True)
class Abc(Summarising):
    """Approximate Bayesian computation (Marin et al. 2012), in two independent runs.

    The answer is the posterior given the summaries, which is wider than that given the data unless
    they are sufficient. See `Summarising` for their options.

    Args:
        adjustment: "heteroscedastic" corrects each particle's place and spread by regression on its
            summaries, "linear" only its place, and "none" neither.
        kernel: How a particle's weight falls with its distance.
        tolerance: The kernel's radius, or a Gaussian one's standard deviation, as a Euclidean
            distance between the unscaled summaries. By default, distances are scaled and the
            tolerance is as low as the budget allows.
    """

    keeps_chains: ClassVar[bool] = False
    """Whether the particles are the states of long chains, which ArviZ should see as such."""

    adjustment: Literal["heteroscedastic", "linear", "none"] = "heteroscedastic"
    kernel: Literal["epanechnikov", "uniform", "gaussian"] = "epanechnikov"
    tolerance: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "adjustment", "heteroscedastic", "linear", "none")
        check_choice(self, "kernel", "epanechnikov", "uniform", "gaussian")
        if self.tolerance is not None:
            check_number(self, "tolerance", 0)
            if self.summaries == "regression" or self.uses_network:
                raise InputError("tolerance: learned summaries have no units to state it in")

    @abstractmethod
    def accept(self, datasets: Datasets, region: Region, rng: np.random.Generator) -> Accepted:
        """Narrow the region, and return particles from the prior restricted to it."""

    def run(self, context: Context) -> Fit:
        reach = _GAUSSIAN_REACH if self.kernel == "gaussian" else 1.0
        floor = None if self.tolerance is None else reach * self.tolerance
        datasets, region = self.prepare(context, floor)
        rng, prior = context.rng(self.name), datasets.prior
        accepted = self.accept(datasets, region, rng)
        far = findings.out_of_reach(accepted.particles.x, datasets.observed)
        particles, summaries = self.corrected(accepted.particles, datasets, region, bool(far))
        distribution = smooth(particles, prior, rng)
        size = accepted.efficiency * particles.size
        log_density = distribution.mixture.log_prob(particles.u)
        missed = findings.share_missed(particles, rng) if region.learned else 0.0
        found = (
            far or findings.tolerance_finding(particles, summaries, log_density, size, prior.names),
            findings.agreement_of_runs(particles, accepted.efficiency, prior),
            *self.summary_findings(datasets, region, missed),
        )
        if floor is not None and not region.is_narrowest:
            found += (findings.tolerance_not_reached(region.tolerance / reach),)
        details = {
            "tolerance": region.tolerance / reach,
            "summaries": summaries.shape[1],
            "particles": len(particles),
            "effective_particles": round(size),
        }
        chains = particles.in_order(DRAWS, prior, rng) if self.keeps_chains else None
        return Fit(
            distribution,
            findings=found,
            simulated=datasets.examples,
            details=details,
            chains=chains,
        )

    def corrected(
        self, particles: Particles, datasets: Datasets, region: Region, far: bool
    ) -> tuple[Particles, Floats]:
        """The particles weighted by the kernel and adjusted, and their summaries."""
        summaries = region.summary(particles.x)
        if not np.isfinite(summaries).all():
            summaries = Scaled.fit(particles.x)(particles.x)
        particles = self._kernel_weighted(particles, distances(summaries), region.tolerance)
        kept = particles.weight > 0
        particles, summaries = particles[kept], summaries[kept]
        # Far from the observation, a regression would only extrapolate.
        if self.adjustment == "none" or far:
            return particles, summaries
        spread_too = self.adjustment == "heteroscedastic"
        covariates = summaries
        if region.learned:
            # The last generation's simulations are the most, and the nearest, to learn from.
            covariates = np.hstack([summaries, region.refit(particles)(particles.x)])
        u = adjusted(particles.u, covariates, particles.weight, heteroscedastic=spread_too)
        moved = replace(particles, u=u)
        inside = np.isfinite(datasets.prior.log_prob_real(u))
        if min(map(len, moved[inside].by_run())) < FEWEST:
            return particles, summaries
        return moved[inside], summaries[inside]

    def _kernel_weighted(self, particles: Particles, distance: Floats, radius: float) -> Particles:
        if self.kernel == "uniform" or not 0 < radius < np.inf:
            return particles
        squared = np.square(distance / radius)
        if self.kernel == "gaussian":
            return particles.weighted(
                particles.weight * np.exp(-(_GAUSSIAN_REACH**2) / 2 * squared)
            )
        weighted = particles.weighted(particles.weight * np.maximum(1 - squared, 0))
        # Discrete data can put nearly all the particles on the rim, where this kernel is zero.
        pairs = zip(weighted.by_run(), particles.by_run(), strict=True)
        return weighted if all(new.size > old.size / 5 for new, old in pairs) else particles
