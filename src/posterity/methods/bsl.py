"""Bayesian synthetic likelihood."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.errors import InputError
from posterity.methods.abc import findings, synthetic
from posterity.methods.abc.base import Summarising, root_share
from posterity.methods.abc.datasets import Datasets
from posterity.methods.abc.likelihood import PROBES, SyntheticLikelihood
from posterity.methods.abc.modes import fit_guides
from posterity.methods.abc.region import Region
from posterity.methods.abc.smoothing import smooth
from posterity.methods.abc_smc import AbcSmc
from posterity.methods.base import Context
from posterity.methods.options import (
    check_choice,
    check_count,
    check_number,
)
from posterity.results import DRAWS, Finding, Fit
from posterity.samplers.pseudo_marginal import RUNS, Chains, Particles
from posterity.simulation import Problem

_FEWEST_DATASETS = 1000
_WARM_UP_SHARE = 0.2
_NOISE = 1.5
"""The standard deviation to aim for in the log likelihood's estimate."""
_JUMPS = 0.8
_WIDER = 1.15
_FEWEST_STEPS = 4
_MOST_SWEEPS = 20_000


@storable("method.bsl")
@dataclass(frozen=True, kw_only=True)
class Bsl(Summarising):
    """Metropolis–Hastings on a normal fitted to the summaries at each step (Price et al. 2018).

    It is right where the summaries are close to normal. The chains run as one batch, from a short
    `abc-smc` run. `Summarising` has the options for the summaries.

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

    def default_simulations(self, problem: Problem) -> int:
        return super().default_simulations(problem) * int(np.clip(problem.prior.dim // 2, 1, 5))

    def run(self, context: Context) -> Fit:
        Datasets(context).require(_FEWEST_DATASETS, self.name)
        datasets, region = self.prepare(context)
        rng, prior = context.rng(self.name), datasets.prior
        probe = int(np.clip(datasets.remaining // (25 * PROBES), 10, 500))
        start, far = _warm_up(datasets, region, rng)
        unbiased = not self.shrinkage if self.unbiased is None else self.unbiased
        estimate = SyntheticLikelihood.of(datasets, region, start, unbiased, self.shrinkage, rng)
        datasets.reserved = PROBES * probe
        chains = None
        if not context.out_of_time:
            estimate = self._tuned(estimate, start, probe)
            chains, estimate = self._sample(estimate, start, rng)
        datasets.reserved = 0
        if chains is None:
            found, particles = [far or _NO_CHAIN], start
        else:
            particles = chains.visits()
            found = [findings.agreement_of_runs(particles, chains.efficiency(), prior)]
            size = 0 if context.out_of_time else probe
            found.append(synthetic.normality(estimate.probed(particles, size)))
        return Fit(
            smooth(particles, prior, rng),
            findings=(*found, *self.summary_findings(datasets, region)),
            simulated=datasets.examples,
            details={"per_step": estimate.n, "summaries": estimate.width, "states": len(particles)},
            chains=None if chains is None else particles.in_order(DRAWS, prior, rng),
        )

    def _tuned(
        self, estimate: SyntheticLikelihood, start: Particles, probe: int
    ) -> SyntheticLikelihood:
        """The estimate with its number of simulations, chosen by resampling a pilot."""
        if self.per_step is not None:
            if self.per_step < estimate.fewest:
                raise InputError(
                    f"per_step: {estimate.width} summaries need at least {estimate.fewest}"
                )
            return dataclasses.replace(estimate, n=self.per_step)
        pilot, n = (
            estimate.probed(start, probe),
            10 + round(2 * estimate.width * (1 - self.shrinkage)),
        )
        most = min(probe, estimate.datasets.remaining // 500)
        while n < most and estimate.noise(pilot, n) > _NOISE:
            n = round(1.4 * n)
        return dataclasses.replace(estimate, n=n)

    def _sample(
        self, estimate: SyntheticLikelihood, start: Particles, rng: np.random.Generator
    ) -> tuple[Chains | None, SyntheticLikelihood]:
        """Burn in twice, refitting proposals and summaries, then sample.

        There are no chains if a run never finds a positive estimate.
        """
        datasets = estimate.datasets
        count = self.chains or int(np.clip(estimate.affordable // 100, 8 * RUNS, 1000))
        if estimate.affordable < _FEWEST_STEPS * count:
            raise InputError(
                f"simulations: {count} chains at {estimate.n * datasets.cost:,} simulations a step "
                "use up this budget at once; raise it, or use fewer summaries or shrinkage"
            )
        guides, states = fit_guides(start, _WIDER, rng), start.resampled(count, rng)
        values, x = estimate(states.u)
        states = Particles(states.u, x, states.weight, states.run)
        log_prior, total = datasets.prior.log_prob_real, estimate.affordable
        for left in (0.9, 0.8, 0.0):
            chains = Chains(states, values, guides, log_prior, estimate, jumps=_JUMPS)
            for _ in range(_MOST_SWEEPS):
                if estimate.affordable <= left * total or datasets.context.out_of_time:
                    break
                chains.step(rng, estimate.affordable)
            if (rows := _living(chains, rng)) is None:
                return None, estimate
            states, values = chains.states[rows], chains.log_likelihood[rows]
            visits = chains.visits()
            if left and min(run.size for run in visits.by_run()) > 10 * datasets.prior.dim:
                guides = fit_guides(visits, _WIDER, rng)
            if left and estimate.affordable > _FEWEST_STEPS * count and estimate.region.learned:
                estimate = estimate.relearned(start)
                values = estimate(states.u)[0]
        return chains, estimate


_NO_CHAIN = Finding(
    "chains",
    "failed",
    "The chains found no positive synthetic likelihood in time, so this is their ABC warm-up.",
    "Raise the number of simulations, or try 'abc-smc'.",
)


def _living(chains: Chains, rng: np.random.Generator) -> np.ndarray | None:
    """Where each chain goes on from: if it is still at zero likelihood, another of its run."""
    alive, run = np.isfinite(chains.log_likelihood), chains.states.run
    if len(np.unique(run[alive])) < RUNS:
        return None
    rows = np.arange(len(alive))
    for row in rows[~alive]:
        rows[row] = rng.choice(np.flatnonzero(alive & (run == run[row])))
    return rows


def _warm_up(
    datasets: Datasets, region: Region, rng: np.random.Generator
) -> tuple[Particles, Finding | None]:
    """Adjusted ABC particles, and what is wrong with them. This also fits the summaries."""
    datasets.reserved = round((1 - _WARM_UP_SHARE) * datasets.remaining)
    abc = AbcSmc(particles=root_share(datasets, 2))
    particles = abc.accept(datasets, region, rng).particles
    far = findings.out_of_reach(particles.x, datasets.observed)
    region.remember(particles)
    return abc.corrected(particles, datasets, region, bool(far))[0], far
