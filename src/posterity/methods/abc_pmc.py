"""ABC by population Monte Carlo (Beaumont et al. 2009).

A generation proposes from q(θ) = Σⱼ wⱼ k(θ | θⱼ), the perturbed particles of the one before. It
keeps what has d(x) ≤ ε, with the weights π(θ) / q(θ).
"""

from dataclasses import dataclass

import numpy as np

from posterity.archive import storable
from posterity.methods.abc.acceptance import AcceptanceRegion
from posterity.methods.abc.base import FEWEST_PARTICLES, Abc, root_share
from posterity.methods.abc.density_estimation import fit_normals, modes
from posterity.methods.abc.runs import RUNS, by_run, independent
from posterity.methods.abc.simulator import SummarySimulator
from posterity.methods.abc.tolerances import Tolerances
from posterity.methods.options import check_count, check_number
from posterity.mixture import StudentMixture
from posterity.rejection import accepted_batches
from posterity.samplers.particles import Particles, WeightedParticles
from posterity.samplers.weights import log_mean_exp, resample

_MOST_ANCESTORS = 400
"""Bounds the cost of the weights, which is otherwise quadratic in the particles."""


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

    def accept(
        self, simulator: SummarySimulator, region: AcceptanceRegion, rng: np.random.Generator
    ) -> tuple[WeightedParticles, float]:
        size = self.particles or root_share(simulator, 3)
        simulator.datasets.require(3 * size, f"{self.name} with {size:,} particles")
        move = Perturbation(simulator, region, size, self.spread, rng)
        return Tolerances(simulator, region, move, self.survival, wanted=2 * size).descend(size)


@dataclass(eq=False)
class Perturbation:
    """A move that adds importance samples to the survivors, up to `size` particles."""

    simulator: SummarySimulator
    region: AcceptanceRegion
    size: int
    spread: float
    rng: np.random.Generator
    accepted: float = 0

    def __call__(self, survivors: WeightedParticles) -> WeightedParticles:
        return self._enlarged(survivors, max(self.size - len(survivors), 0))

    def last(self, sample: WeightedParticles) -> tuple[WeightedParticles, float]:
        return self._enlarged(sample, self.simulator.remaining), 1.0

    def _enlarged(self, sample: WeightedParticles, wanted: int) -> WeightedParticles:
        """In each run, the old and the new are two samples of one target."""
        runs, log_prior = by_run(sample), self.simulator.prior.log_prob_real
        proposals = [self._proposal(run) for run in runs]
        fresh = Particles.join([sample.particles[:0], *self._accepted(proposals, wanted)])
        new = [
            run.reweighted(log_prior(run.u) - proposal.log_prob(run.u))
            for run, proposal in zip(by_run(WeightedParticles.equal(fresh)), proposals, strict=True)
            if len(run)
        ]
        self.accepted = sum(run.effective for run in new)
        return WeightedParticles.join([_counted(part) for part in (*runs, *new)])

    def _proposal(self, run: WeightedParticles) -> StudentMixture:
        """Pick an ancestor by weight, and add normal noise that is shaped as its mode."""
        factors = np.empty((len(run), run.u.shape[1], run.u.shape[1]))
        for rows in modes(run.u):
            factors[rows] = np.sqrt(self.spread) * fit_normals(run[rows], 1, self.rng).factors[0]
        chosen = resample(run.log_weights, _MOST_ANCESTORS, self.rng)
        ancestors, copies = np.unique(chosen, return_counts=True)
        return StudentMixture(copies / copies.sum(), run.u[ancestors], factors[ancestors])

    def _accepted(self, proposals: list[StudentMixture], wanted: int) -> list[Particles]:
        """Every attempt draws a new ancestor, and the runs make equally many."""
        simulator = self.simulator

        def propose(size: int) -> Particles:
            each = min(size, simulator.remaining) // RUNS
            u = np.stack([proposal.sample(each, self.rng) for proposal in proposals], axis=1)
            particles = independent(u.reshape(-1, simulator.prior.dim))
            particles = particles[np.isfinite(simulator.prior.log_prob_real(particles.u))]
            particles.x = simulator.at(particles.u)
            return particles[self.region.accepts(particles)]

        def is_over() -> bool:
            return simulator.remaining < RUNS or simulator.context.out_of_time

        batches, parts = accepted_batches(propose, wanted, largest=4 * self.size), []
        while not is_over() and (part := next(batches, None)) is not None:
            parts.append(part)
        return parts


def _counted(part: WeightedParticles) -> WeightedParticles:
    """With weights that sum to its effective size, which is its due when samples are pooled."""
    return part.reweighted(np.log(part.efficiency) - log_mean_exp(part.log_weights))
