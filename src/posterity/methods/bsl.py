"""Bayesian synthetic likelihood (Price et al. 2018): pseudo-marginal MCMC on π(θ) N(sₒ; μ̂, Σ̂).

`abc/synthetic_likelihood.py` has the estimate.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.checks.rivals import RIVALS
from posterity.errors import InputError
from posterity.methods.abc import findings, synthetic_likelihood
from posterity.methods.abc.acceptance import AcceptanceRegion
from posterity.methods.abc.base import SummaryMethod, reduces, root_share
from posterity.methods.abc.density_estimation import fit_proposals, smooth
from posterity.methods.abc.discrete import with_rare_values
from posterity.methods.abc.normality import normality
from posterity.methods.abc.proposal_table import ProposalTable
from posterity.methods.abc.rival_search import RivalSearch
from posterity.methods.abc.runs import RUNS, by_run, chain_draws, resampled_by_run
from posterity.methods.abc.simulator import SummarySimulator
from posterity.methods.abc.synthetic_likelihood import SyntheticLikelihood
from posterity.methods.abc_smc import AbcSmc
from posterity.methods.base import Context
from posterity.methods.options import check_choice, check_count, check_number
from posterity.mixture import StudentMixture, joined
from posterity.results import Finding, Fit
from posterity.samplers.particles import Particles, WeightedParticles
from posterity.samplers.pseudo_marginal import IndependenceOrWalk, PseudoMarginal
from posterity.samplers.trace import SparseTrace, traced
from posterity.simulation import ProblemSpec
from posterity.simulation.datasets import Datasets


@dataclass(frozen=True)
class BslSettings:
    warm_up_share: float = 0.2
    """Of the budget, for the ABC run that finds the starts, the proposals and the summaries."""
    fewest_datasets: int = 1000
    """The warm-up's share of these is the least that ABC needs."""
    probe_share: float = 0.04
    """Of the budget, for tuning `per_step`, and again for the check of normality."""
    noise: float = 1.5
    """The standard deviation of the log estimate. Chains mix best for their cost from 1 to 2."""
    jumps: float = 0.8
    """Each estimate is dear, so most proposals are independent draws."""
    wider: float = 1.15
    """Than the particles, so that the proposals reach their tails."""
    phases: tuple[float, ...] = (0.9, 0.8, 0.0)
    """The share of the steps that is left after each of two burn-ins, and after sampling."""
    table_size: float = 16
    """Times the root of the number of datasets: the nearest, which rival estimators search."""
    fewest_steps: int = 4
    """For a chain. With fewer it is little but its start."""


SETTINGS = BslSettings()


@storable("method.bsl")
@dataclass(frozen=True, kw_only=True)
class Bsl(SummaryMethod):
    """Metropolis–Hastings on a normal fitted to the summaries at each step (Price et al. 2018).

    It is right where the summaries are close to normal. The chains run as one batch, from a short
    `abc-smc` run. `SummaryMethod` has the options for the summaries.

    Args:
        unbiased: Whether to use the unbiased estimator of the normal density, or the plain one.
            By default it is unbiased, unless there is shrinkage.
        shrinkage: How far to pull the summaries' correlations towards zero, from 0 to 1. It saves
            simulations, and changes the target unless they are independent.
        per_step: The datasets simulated for each estimate. By default, the fewest that keep the
            standard deviation of its logarithm below 1.5.
        chains: How many; by default, as many as can each take about 100 steps.
    """

    name = "bsl"
    uses_prior_simulations = False

    unbiased: bool | None = None
    shrinkage: float = 0.0
    per_step: int | None = None
    chains: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "unbiased", None, True, False)
        check_number(self, "shrinkage", 0, 1)
        check_count(self, "per_step", 3)
        check_count(self, "chains", 4 * RUNS)
        if self.unbiased and self.shrinkage:
            raise InputError("shrinkage: a shrunken estimate cannot be unbiased")

    def default_simulations(self, problem: ProblemSpec) -> int:
        return super().default_simulations(problem) * int(np.clip(problem.prior.dim // 2, 1, 5))

    def run(self, context: Context) -> Fit:
        Datasets(context.runner).require(SETTINGS.fewest_datasets, self.name)
        simulator, region = self.prepare(context)
        rng, prior = context.rng(self.name), simulator.prior
        probes = synthetic_likelihood.SETTINGS.probes
        probe = int(np.clip(SETTINGS.probe_share * simulator.remaining / probes, 10, 500))
        start, far = _warm_up(simulator, region, rng)
        unbiased = not self.shrinkage if self.unbiased is None else self.unbiased
        estimate = SyntheticLikelihood.of(
            simulator, region, start.particles, unbiased, self.shrinkage, rng
        )
        simulator.reserved, trace, search = probes * probe, None, None
        if not context.out_of_time:
            trace, estimate, search = self._sample(self._tuned(estimate, start, probe), start, rng)
        simulator.reserved = 0
        if trace is None:
            found, sample = [far or _NO_CHAIN], start
        else:
            sample, efficiency = trace.visits()
            found = [findings.agreement_of_runs(sample, efficiency, prior)]
            found.append(normality(estimate.probed(sample, 0 if context.out_of_time else probe)))
        answer = smooth(sample, prior, rng)
        if trace is not None:
            found += self.summary_findings(answer, start, search, simulator, region)
        return Fit(
            answer,
            findings=tuple(found),
            simulated=simulator.examples,
            details={"per_step": estimate.n, "summaries": estimate.width, "states": len(sample)},
            chains=None if trace is None else chain_draws(sample, prior, rng),
        )

    def _tuned(
        self, estimate: SyntheticLikelihood, start: WeightedParticles, probe: int
    ) -> SyntheticLikelihood:
        """The estimate with its number of simulations, chosen by resampling a pilot."""
        if self.per_step is not None:
            if self.per_step < estimate.fewest:
                raise InputError(
                    f"per_step: {estimate.width} summaries need at least {estimate.fewest}"
                )
            return dataclasses.replace(estimate, n=self.per_step)
        pilot = estimate.probed(start, probe)
        n = 10 + round(2 * estimate.width * (1 - self.shrinkage))
        most = min(probe, estimate.simulator.remaining // 500)
        while n < most and estimate.noise(pilot, n) > SETTINGS.noise:
            n = round(1.4 * n)
        return dataclasses.replace(estimate, n=n)

    def _sample(
        self, estimate: SyntheticLikelihood, start: WeightedParticles, rng: np.random.Generator
    ) -> tuple[SparseTrace | None, SyntheticLikelihood, RivalSearch | None]:
        """Burn in, refitting the proposals and the summaries; sample; and search for what is lost.

        There is no trace if a run never finds a positive estimate.
        """
        simulator, total = estimate.simulator, estimate.affordable
        count = self.chains or int(np.clip(total // 100, 8 * RUNS, 1000))
        if total < (fewest := SETTINGS.fewest_steps * count):
            raise InputError(
                f"simulations: {count} chains at {estimate.n * simulator.datasets.cost:,} "
                "simulations a step use up this budget at once; raise it, or use fewer summaries "
                "or shrinkage"
            )
        proposals = fit_proposals(start, SETTINGS.wider, rng)
        states = dataclasses.replace(resampled_by_run(start, count, rng), x=None)
        states = _estimated(states, estimate)
        for left in SETTINGS.phases:
            mixtures = [with_rare_values(each, simulator.prior) for each in proposals]
            table = None if left else _table(estimate)
            trace = _run_chains(states, estimate, mixtures, left * total, table, rng)
            if not _revive(states, rng):
                return None, estimate, None
            if not left:
                break
            visits, _ = trace.visits()
            if min(run.effective for run in by_run(visits)) > 10 * simulator.prior.dim:
                proposals = fit_proposals(visits, SETTINGS.wider, rng)
            if estimate.affordable > fewest and estimate.region.learned:
                before, estimate = estimate, estimate.relearned(start.particles)
                states = states if estimate is before else _estimated(states, estimate)
        if table is None or table.is_empty:
            return trace, estimate, None
        proposal = dataclasses.replace(joined(mixtures, [1] * RUNS), df=mixtures[0].df)
        accepted = table.accepted(simulator.prior, proposal)
        return trace, estimate, RivalSearch.of(accepted, table.training, simulator)


_NO_CHAIN = Finding(
    "chains",
    "failed",
    "The chains found no positive synthetic likelihood in time, so this is their ABC warm-up.",
    "Raise the number of simulations, or try 'abc-smc'.",
)


def _density(estimate: SyntheticLikelihood) -> PseudoMarginal:
    log_prior = estimate.simulator.prior.log_prob_real
    return PseudoMarginal(log_prior, estimate, lambda: estimate.affordable)


def _estimated(states: Particles, estimate: SyntheticLikelihood) -> Particles:
    """The states, with fresh estimates of their likelihoods."""
    return _density(estimate).holding(states, estimate(states.u)[0])


def _table(estimate: SyntheticLikelihood) -> ProposalTable | None:
    """For the rest of the budget, if the summaries may lose information."""
    if not reduces(estimate.simulator, estimate.region):
        return None
    spared = round(RIVALS.most_pairs / max(SETTINGS.jumps * estimate.affordable, 1))
    size = root_share(estimate.simulator, SETTINGS.table_size)
    return ProposalTable(size, int(np.clip(spared, 1, estimate.n // 3)))


def _run_chains(
    states: Particles,
    estimate: SyntheticLikelihood,
    mixtures: list[StudentMixture],
    left: float,
    table: ProposalTable | None,
    rng: np.random.Generator,
) -> SparseTrace:
    """Until the budget has only this many estimates `left`. The table gets those of the jumps."""
    recorded = _density(dataclasses.replace(estimate, table=table))

    def in_step(states: Particles, density: PseudoMarginal, rng: np.random.Generator) -> None:
        """All the chains jump, or all walk."""
        jumps = rng.random() < SETTINGS.jumps
        IndependenceOrWalk(mixtures, float(jumps))(states, recorded if jumps else density, rng)

    def is_done(_: SparseTrace) -> bool:
        return estimate.affordable <= left or estimate.simulator.context.out_of_time

    kernel = IndependenceOrWalk(mixtures, SETTINGS.jumps) if table is None else in_step
    return traced(states, _density(estimate), kernel, is_done, rng)


def _revive(states: Particles, rng: np.random.Generator) -> bool:
    """Move the chains at zero likelihood to others of their runs. False if a run has no others."""
    for run in range(RUNS):
        own, alive = states.chain % RUNS == run, np.isfinite(states.log_target)
        if not (own & alive).any():
            return False
        dead = np.flatnonzero(own & ~alive)
        states[dead] = states[rng.choice(np.flatnonzero(own & alive), len(dead))]
    return True


def _warm_up(
    simulator: SummarySimulator, region: AcceptanceRegion, rng: np.random.Generator
) -> tuple[WeightedParticles, Finding | None]:
    """Adjusted ABC particles, and what is wrong with them. This also fits the summaries."""
    simulator.reserved = round((1 - SETTINGS.warm_up_share) * simulator.remaining)
    abc = AbcSmc(particles=root_share(simulator, 2))
    sample, _ = abc.accept(simulator, region, rng)
    far = findings.out_of_reach(sample.particles.x, simulator.observed)
    region.remember(sample.particles)
    accepted = abc.weighted(sample, region)
    return accepted.sample if far else accepted.adjusted(simulator.prior)[0], far
