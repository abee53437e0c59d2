"""Approximate Bayesian computation (reviewed by Marin et al. 2012): what all its variants share.

ABC's posterior is π(θ) ∫ K(‖s(x) − s(xₒ)‖ / ε) p(x | θ) dx, for summaries s, a kernel K and a
tolerance ε. A variant finds particles within ε. They are then weighted by K, adjusted by regression
and smoothed.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from posterity.arrays import Floats
from posterity.distance import KernelName, log_kernel, norms
from posterity.errors import InputError
from posterity.methods.abc import findings, pilot
from posterity.methods.abc.acceptance import AcceptanceRegion
from posterity.methods.abc.accepted import Accepted
from posterity.methods.abc.density_estimation import smooth
from posterity.methods.abc.discrete import regression_targets
from posterity.methods.abc.reference_table import PriorPredictive
from posterity.methods.abc.rival_search import RivalSearch
from posterity.methods.abc.runs import FEWEST_IN_RUN, RUNS, by_run, chain_draws
from posterity.methods.abc.simulator import SummarySimulator, default_budget
from posterity.methods.abc.summaries import Learned, Scaled
from posterity.methods.abc.support import supported_in_modes
from posterity.methods.base import Context, Method
from posterity.methods.options import check_choice, check_estimator, check_number
from posterity.results import Distribution, Finding, Fit
from posterity.samplers.particles import WeightedParticles
from posterity.simulation import ProblemSpec

FEWEST_PARTICLES = 4 * RUNS * FEWEST_IN_RUN
"""Two halvings of these leave each run its fewest."""
FEWEST_DATASETS = 5 * FEWEST_PARTICLES
_GAUSSIAN_REACH = 4.0
"""The standard deviations at which a Gaussian kernel is cut off."""


def root_share(source: PriorPredictive, factor: float) -> int:
    """A count that grows as the root of the budget, so that both bias and noise shrink."""
    budget = source.remaining
    return max(min(round(factor * math.sqrt(budget)), budget // 6), FEWEST_PARTICLES)


def should_learn(values: int, targets: int) -> bool:
    """Whether there are too many values for a plain distance to tell datasets apart."""
    return values > max(2 * targets, 6)


def reduces(simulator: SummarySimulator, region: AcceptanceRegion) -> bool:
    """Whether datasets are compared by summaries that the user did not choose."""
    return region.learned or not simulator.is_whole


@dataclass(frozen=True, kw_only=True)
class SummaryMethod(Method):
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

    def default_simulations(self, problem: ProblemSpec) -> int:
        return default_budget(problem)

    def prepare(
        self, context: Context, floor: float | None = None
    ) -> tuple[SummarySimulator, AcceptanceRegion]:
        """The simulator, with any network trained, and a region that accepts every dataset."""
        simulator = SummarySimulator(context)
        simulator.datasets.require(FEWEST_DATASETS * (1 + self.uses_network), self.name)
        pilot.unmask_informative([simulator])
        if self.uses_network:
            from posterity.methods.abc.network import learn_summaries

            learn_summaries(simulator, self.estimator)
        elif self.summaries == "given" or floor is not None:
            pilot.require_room(simulator)
        else:
            pilot.shorten([simulator])
        learned = self.summaries == "regression"
        if self.summaries == "auto" and floor is None:
            learned = should_learn(len(simulator.observed), simulator.prior.dim)
        targets = partial(regression_targets, simulator.prior)
        return simulator, AcceptanceRegion(learned, root_share(simulator, 40), floor, targets)

    def summary_findings(
        self,
        answer: Distribution,
        sample: WeightedParticles,
        search: RivalSearch | None,
        simulator: SummarySimulator,
        region: AcceptanceRegion,
    ) -> tuple[Finding, ...]:
        """`sample` is of adjusted particles, with their data."""
        if not reduces(simulator, region):
            return ()
        rng = simulator.context.rng("summary findings")
        learned = [each.summary for each in region.criteria if isinstance(each.summary, Learned)]
        unsearched = findings.not_searched(simulator.is_shortened)
        lost = search.finding(answer, rng) if search else unsearched
        return lost, findings.summary_finding(learned, sample, simulator.prior, rng)


@dataclass(frozen=True, kw_only=True)
class Abc(SummaryMethod):
    """Approximate Bayesian computation (Marin et al. 2012), in two independent runs.

    The answer is the posterior given the summaries, and given what rival estimators find that they
    lose. See `SummaryMethod` for their options.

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
    kernel: KernelName = "epanechnikov"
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
    def accept(
        self, simulator: SummarySimulator, region: AcceptanceRegion, rng: np.random.Generator
    ) -> tuple[WeightedParticles, float]:
        """Narrow the region, and return particles from the prior restricted to it.

        The number is the share of their effective size that correlation leaves.
        """

    def run(self, context: Context) -> Fit:
        floor = None if self.tolerance is None else self._reach * self.tolerance
        simulator, region = self.prepare(context, floor)
        rng, prior = context.rng(self.name), simulator.prior
        sample, efficiency = self.accept(simulator, region, rng)
        far = findings.out_of_reach(sample.particles.x, simulator.observed)
        accepted, search = self.weighted(sample, region), None
        # Far from the observation, a regression would only extrapolate.
        if not far and reduces(simulator, region):
            search = RivalSearch.of(accepted, region.remembered(sample.particles), simulator)
        sample, summaries = accepted.sample, accepted.summaries
        if self.adjustment != "none" and not far:
            informed = (search and search.informed) or accepted
            sample, rows = informed.adjusted(prior, self.adjustment == "heteroscedastic")
            summaries = summaries[rows]
        distribution = smooth(sample, prior, rng)
        size, tolerance = efficiency * sample.effective, region.tolerance / self._reach
        log_density = distribution.log_prob_real(sample.u)
        found: tuple[Finding, ...] = (
            far or findings.tolerance_finding(sample, summaries, log_density, size, prior.names),
            findings.agreement_of_runs(sample, efficiency, prior),
        )
        if not far:
            found += self.summary_findings(distribution, sample, search, simulator, region)
        if floor is not None and not region.is_narrowest:
            found += (findings.tolerance_not_reached(tolerance),)
        details = {
            "tolerance": tolerance,
            "summaries": summaries.shape[1],
            "particles": len(sample),
            "effective_particles": round(size),
        }
        return Fit(
            distribution,
            findings=found,
            simulated=simulator.examples,
            details=details,
            chains=chain_draws(sample, prior, rng) if self.keeps_chains else None,
        )

    def weighted(self, sample: WeightedParticles, region: AcceptanceRegion) -> Accepted:
        """The particles weighted by the kernel, and ready to be adjusted."""
        x = sample.particles.x
        summaries = region.summary(x)
        if not np.isfinite(summaries).all():
            summaries = Scaled.fit(x)(x)
        sample = self._kernel_weighted(sample, norms(summaries), region.tolerance)
        kept = sample.weights > 0
        accepted = Accepted.of(sample, summaries)[kept]
        if not region.learned:
            return accepted
        # The last generation's simulations are the most, and the nearest, to learn from.
        particles = accepted.sample.particles
        refitted = region.refit(particles)(particles.x)
        usable = supported_in_modes(refitted, accepted.summaries, accepted.sample)
        return accepted.with_covariates(refitted[:, usable])

    @property
    def _reach(self) -> float:
        """The region's radius, in units of the kernel's bandwidth."""
        return _GAUSSIAN_REACH if self.kernel == "gaussian" else 1.0

    def _kernel_weighted(
        self, sample: WeightedParticles, distances: Floats, radius: float
    ) -> WeightedParticles:
        if self.kernel == "uniform" or not 0 < radius < np.inf:
            return sample
        weighted = sample.reweighted(log_kernel(self.kernel, self._reach * distances / radius))
        # Discrete data can put nearly all the particles on the rim, where this kernel is zero.
        pairs = zip(by_run(weighted), by_run(sample), strict=True)
        is_spoilt = any(new.effective <= old.effective / 5 for new, old in pairs)
        return sample if is_spoilt and self.kernel == "epanechnikov" else weighted
