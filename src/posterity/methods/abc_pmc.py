"""ABC by population Monte Carlo."""

from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.methods.abc.base import FEWEST_PARTICLES, Abc, root_share
from posterity.methods.abc.datasets import Datasets
from posterity.methods.abc.modes import fit_normals, modes
from posterity.methods.abc.region import Region
from posterity.methods.abc.search import Accepted, descend
from posterity.methods.options import check_count, check_number
from posterity.samplers.mixture import StudentMixture
from posterity.samplers.pseudo_marginal import Particles
from posterity.samplers.weights import normalised, resample

_MOST_BATCHES = 20_000
_MOST_ANCESTORS = 400


@storable("method.abc-pmc")
@dataclass(frozen=True, kw_only=True)
class AbcPmc(Abc):
    """Perturb the last generation, and weight by prior over proposal (Beaumont et al. 2009).

    The weights degenerate beyond about ten parameters. `Abc` has the other options.

    Args:
        particles: The population; by default, three times the root of the number of datasets.
        survival: The quantile of a generation's distances that becomes the next tolerance.
        spread: The perturbation's covariance, as a multiple of that of the particle's mode.
    """

    name = "abc-pmc"

    particles: int | None = None
    survival: float = 0.5
    spread: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count(self, "particles", FEWEST_PARTICLES)
        check_number(self, "survival", 0.05, 0.95)
        check_number(self, "spread", 0.01, 100)

    def accept(self, datasets: Datasets, region: Region, rng: np.random.Generator) -> Accepted:
        size = self.particles or root_share(datasets, 3)
        datasets.require(3 * size, f"{self.name} with {size:,} particles")

        def refill(survivors: Particles, last: bool) -> Accepted:
            runs = survivors.by_run()
            kernels = [_perturbation(run, self.spread, rng) for run in runs]
            wanted = np.inf if last else size - len(survivors)
            fresh = _importance_sample(datasets, region, kernels, wanted, size, rng)
            pooled = [_pooled(*pair) for pair in zip(runs, fresh.by_run(), strict=True)]
            return Accepted(Particles.join(pooled), moves=round(fresh.size))

        return descend(datasets, region, refill, size=size, share=self.survival, wanted=2 * size)


def _perturbation(run: Particles, spread: float, rng: np.random.Generator) -> StudentMixture:
    """Σⱼ wⱼ k(· | θⱼ): pick an ancestor by weight, and add normal noise."""
    factors = np.empty((len(run), run.u.shape[1], run.u.shape[1]))
    for rows in modes(run.u):
        factors[rows] = np.sqrt(spread) * fit_normals(run[rows], 1, rng).factors[0]
    # Thinning bounds the cost of the weights, which is otherwise quadratic.
    ancestors, copies = np.unique(
        resample(run.log_weights, _MOST_ANCESTORS, rng), return_counts=True
    )
    return StudentMixture(copies / copies.sum(), run.u[ancestors], factors[ancestors])


def _importance_sample(
    datasets: Datasets,
    region: Region,
    kernels: list[StudentMixture],
    wanted: float,
    size: int,
    rng: np.random.Generator,
) -> Particles:
    """Propose until `wanted` are accepted. Every attempt draws a new ancestor."""
    prior, start = datasets.prior, datasets.spent
    parts = [Particles.independent(np.empty((0, prior.dim)), np.empty((0, len(datasets.observed))))]
    for _ in range(_MOST_BATCHES):
        found = sum(map(len, parts))
        needed = (wanted - found) * (datasets.spent - start + 1) / (found + 1)
        each = int(min(np.clip(needed, size // 4, 4 * size), datasets.remaining)) // len(kernels)
        if found >= wanted or not each or datasets.context.out_of_time:
            break
        u = np.concatenate([kernel.sample(each, rng) for kernel in kernels])
        run = np.repeat(np.arange(len(kernels)), each)
        possible = np.isfinite(prior.log_prob_real(u))
        u, run = u[possible], run[possible]
        proposed = Particles(u, datasets.simulate(u), np.ones(len(u)), run)
        parts.append(proposed[region.accepts(proposed)])
    weighted = [
        run.weighted(normalised(prior.log_prob_real(run.u) - kernel.log_prob(run.u)))
        for run, kernel in zip(Particles.join(parts).by_run(), kernels, strict=True)
        if len(run)
    ]
    return Particles.join([parts[0], *weighted])


def _pooled(survivors: Particles, fresh: Particles) -> Particles:
    """Two samples of one target, each counting for its effective size."""
    parts = [part for part in (survivors, fresh) if len(part)]
    return Particles.join([p.weighted(p.weight / p.weight.sum() * p.size) for p in parts])
