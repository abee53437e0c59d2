"""Adaptive Hamiltonian Monte Carlo: a few long chains, for a posterior that no mixture fits.

A sweep is a Hamiltonian trajectory, some jumps of a block, and a jump of all parameters. The
kernels are refitted at ever longer intervals (Chimisov, Łatuszyński and Roberts 2018), to the
latest part of the trace. The first half of the chains descend from one ensemble, and the second
half from the other. Where gradients are costly, most trajectories follow a surrogate.
"""

from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from posterity.arrays import Floats
from posterity.samplers.block_gibbs import BlockJumps
from posterity.samplers.diagnostics import between_chains
from posterity.samplers.global_jumps import GlobalJumps
from posterity.samplers.hmc import Hamiltonian
from posterity.samplers.mcmc import mcmc
from posterity.samplers.metric import Metric
from posterity.samplers.particles import Particles, Tempered
from posterity.samplers.proposals import Proposal
from posterity.samplers.single_site import single_site, single_site_moves
from posterity.samplers.surrogate import NeuralSurrogate
from posterity.samplers.surrogate_hmc import SurrogateHamiltonian, surrogate_cost
from posterity.samplers.target import Target
from posterity.samplers.transport_map import box_map


@dataclass(frozen=True)
class AdaptationSettings:
    fewest_chains: int = 8
    """Fewer could not be compared with each other."""
    fewest_with_surrogate: int = 48
    """A step on a surrogate takes about as long for fewer chains."""
    surrogate_worth: float = 0.3
    """Of a true trajectory, for an accepted one on a surrogate, which fills a new part slowly."""
    most_chains: int = 64
    """A batch of so many wastes little time between solves, and more would be younger."""
    gradients_per_chain: int = 60_000
    """Each must be able to forget its start, and then to cross the posterior many times."""
    shortest_rounds: tuple[int, int] = (6, 18)
    """Sweeps between refits, without a surrogate and with one. The first metrics are poor, so they
    are soon replaced."""
    growth: float = 0.2
    """A round is this share of the sweeps so far, so that the adaptation diminishes."""
    burn_in: float = 0.35
    """The share of the trace that is dropped."""
    most_states: int = 24_000
    """With more, the trace is thinned, which bounds the memory."""
    most_waypoints: int = 2**20
    """The same for the coordinates of the points between them."""
    most_fitted: int = 12_000
    """Draws. The trace seldom holds as many effective ones."""
    jump_shares: tuple[float, float] = (0.08, 0.6)
    """The least and the most likelihoods for block jumps, for each one of HMC's."""
    rough_error: float = 0.2
    """In nats. The gradient of a less accurate density would lower the acceptance rate."""
    draws_per_parameter: int = 10
    """The fewest that a covariance is fitted to."""
    fitted_gradients: tuple[int, int] = (4, 40)
    """The fewest and the most for each parameter, at a refit."""
    fitting_share: float = 0.01
    """Between those, this share of all the gradients so far."""


SETTINGS = AdaptationSettings()


@dataclass(eq=False)
class LongChains:
    """Their present states and kernels, and their trace."""

    particles: Particles
    hmc: Hamiltonian
    jumps: BlockJumps
    seeds: Floats
    """The ensembles' draws, which stand in until the trace is long enough to fit to."""
    learned: SurrogateHamiltonian | None = None
    global_jumps: GlobalJumps = field(default_factory=GlobalJumps)
    sweeps: int = 0
    age: float = 0.0
    """In whole, true trajectories of each chain."""
    next_refit: int = SETTINGS.shortest_rounds[0]
    jump_share: float = SETTINGS.jump_shares[0]
    roughness: int = 0
    effective: float = 0.0
    """The draws of the slowest parameter, at the last refit."""
    spacing: int = 1
    states: list[Floats] = field(default_factory=list)
    """One for every `spacing` sweeps, with the log density as a last column."""
    waypoints: list[Floats] = field(default_factory=list)
    """For each of those, the points on the way there. They only serve to fit the kernels."""

    @classmethod
    def of(
        cls, pair: list[Particles], seeds: Floats, target: Target, rng: np.random.Generator
    ) -> "LongChains":
        """From as many of two ensembles' chains as the limit can keep going."""
        roughness = _choose_roughness(pair[0][:32], target)
        affordable = (
            (target.limit - target.spent) / target.gradient_cost / SETTINGS.gradients_per_chain
        )
        if surrogate_cost(target, SETTINGS.fewest_with_surrogate) is not None:
            affordable = max(affordable, SETTINGS.fewest_with_surrogate)
        half = int(np.clip(affordable, SETTINGS.fewest_chains, SETTINGS.most_chains)) // 8 * 4
        particles = Particles.join([_spread_out(each, half, rng) for each in pair])
        box, seeds = (
            box_map(target.prior),
            seeds[rng.permutation(len(seeds))[: SETTINGS.most_fitted]],
        )
        metric = Metric.fit(seeds, box, target, _gradients_to_fit(target))
        if learned := SurrogateHamiltonian.of(metric, len(particles), target):
            learned.refit(seeds, particles, target, rng)
        hmc = Hamiltonian(metric)
        return cls(particles, hmc, BlockJumps(box), seeds, learned, roughness=roughness)

    @property
    def trace(self) -> Floats:
        """Shaped (chains, draws, parameters and the log density)."""
        return np.stack(self.states, axis=1)

    @property
    def proposal(self) -> Proposal:
        return self.global_jumps.proposals[0]

    @property
    def surrogate(self) -> NeuralSurrogate | None:
        return self.learned.learner.surrogate if self.learned and self.learned.is_useful else None

    @property
    def kernels(self) -> list[Hamiltonian]:
        return [self.hmc, self.learned.hmc] if self.learned else [self.hmc]

    def advance(self, target: Target, rng: np.random.Generator) -> None:
        if self.sweeps >= self.next_refit:
            self.refit(target, rng)
        self.sweep(target, rng)

    def sweep(self, target: Target, rng: np.random.Generator) -> None:
        particles, density = self.particles, Tempered(target)
        target.roughness, target.owed = self.roughness, 0
        # What is really spent depends on where the chains are, and the count of jumps must not.
        if self.learned and self.surrogate:
            cost = len(particles) * self.learned.hmc.mean_steps * self.learned.mean_cost(target)
            waypoints = self.learned(particles, self.hmc, density, rng)
            self.age += SETTINGS.surrogate_worth * self.learned.accepted[-1]
        else:
            cost = len(particles) * self.hmc.mean_steps * target.gradient_cost
            self.hmc(particles, density, rng)
            waypoints, self.age = self.hmc.waypoints, self.age + self.hmc.length
            if self.learned:
                self.learned.unlearned.append(0)
        if single_site_moves(target.prior):
            deque(mcmc(particles, density, [single_site], target.prior.dim, rng), 0)
        if self.jumps.blocks:
            count = 1 + int(self.jump_share * cost / len(particles))
            deque(mcmc(particles, density, [self.jumps], count, rng), 0)
        # Annealing starts far from the posterior, where all would be doubted.
        with target.guided_by(self.surrogate and replace(self.surrogate, most_doubt=np.inf)):
            self.global_jumps(particles, target, cost, self.sweeps, rng)
        self.sweeps += 1
        if self.sweeps % self.spacing == 0:
            self.states.append(np.column_stack([particles.u, particles.log_target]))
            self.waypoints.append(waypoints)

    def refit(self, target: Target, rng: np.random.Generator) -> None:
        self._drop_burn_in()
        target.owed = 0  # A checkpoint does not hold it.
        self.roughness = _choose_roughness(self.particles, target)
        trace = np.concatenate(self.waypoints, axis=1)
        u = np.concatenate(trace)[rng.permutation(trace[..., 0].size)[: SETTINGS.most_fitted]]
        seeds = self.seeds[: max(SETTINGS.draws_per_parameter * u.shape[1] - len(u), 0)]
        between = between_chains(self.trace[..., :-1])
        self.effective = float(len(trace) / between.max())
        drawn = np.vstack([u, seeds])
        others = [np.vstack([*trace[1 - fold :: 2], seeds]) for fold in range(2)]
        slowness, variances = between**2 / np.sum(between**2), np.maximum(drawn.var(axis=0), 1e-300)
        efficiency = self._refit_trajectories(drawn, variances, slowness, target, rng)
        if self.jumps.blocks:
            own = self.jumps.efficiencies(variances, slowness) @ self.jumps.odds
            # Successive jumps mostly undo each other, so their distance overstates their use.
            share = 0.15 * own / (efficiency + 1e-300)
            self.jump_share = float(np.clip(share, *SETTINGS.jump_shares))
        self.jumps.refit(others, slowness, rng)
        if not len(seeds):
            with target.guided_by(self.surrogate):
                self.global_jumps.refit(trace, self.hmc.metric, efficiency, target, rng)
        # Sweeps that mostly anneal cost more, and the end is near.
        growth = SETTINGS.growth / max(self.global_jumps.annealing_share, 1)
        shortest = SETTINGS.shortest_rounds[self.surrogate is not None]
        self.next_refit = self.sweeps + max(shortest, int(growth * self.sweeps))

    def _refit_trajectories(
        self,
        u: Floats,
        variances: Floats,
        slowness: Floats,
        target: Target,
        rng: np.random.Generator,
    ) -> float:
        """Gives the efficiency of the better kind."""
        efficiencies = [float(k.travel.efficiency(variances) @ slowness) for k in self.kernels]
        if not self.surrogate:
            self.hmc.adapt_length(slowness / variances)
        if self.learned:
            self.learned.refit(u, self.particles, target, rng)
        with target.guided_by(self.surrogate):
            metric = Metric.fit(u, self.jumps.box, target, _gradients_to_fit(target), warped=True)
        for each in self.kernels:
            each.metric = metric
            each.travel.fade(0.7)
        return max(efficiencies)

    def _drop_burn_in(self) -> None:
        """And every other state, if there are many."""
        kept = int(np.ceil((1 - SETTINGS.burn_in) * self.sweeps / self.spacing))
        self.states, self.waypoints = self.states[-kept:], self.waypoints[-kept:]
        if len(self.states) * len(self.particles) > SETTINGS.most_states:
            self.states, self.spacing = self.states[::-2][::-1], 2 * self.spacing
            self.waypoints = self.waypoints[::-2][::-1]
        room = max(SETTINGS.most_waypoints // (len(self.states) * self.particles.u.size), 1)
        self.waypoints = [each[:, :: -max(each.shape[1] // room, 1)] for each in self.waypoints]
        self.global_jumps.forget(SETTINGS.burn_in * self.sweeps)
        if self.learned:
            del self.learned.unlearned[: -int((1 - SETTINGS.burn_in) * self.sweeps)]


def _choose_roughness(particles: Particles, target: Target) -> int:
    """Set the target's to the greatest whose density still follows the true one."""
    box = box_map(target.prior)
    true = particles.log_target - box.log_jacobian(particles.u)
    for roughness in range(target.most_roughness, -1, -1):
        target.roughness = roughness
        if roughness:
            errors = target.with_gradient(box.forward(particles.u), box)[0] - true
            if (
                np.quantile(np.abs(np.fmax(errors, -1e9) - np.median(errors)), 0.8)
                < SETTINGS.rough_error
            ):
                break
    return target.roughness


def _gradients_to_fit(target: Target) -> int:
    affordable = SETTINGS.fitting_share * target.spent / target.gradient_cost
    return 32 + int(np.clip(affordable, *np.multiply(SETTINGS.fitted_gradients, target.prior.dim)))


def _spread_out(particles: Particles, count: int, rng: np.random.Generator) -> Particles:
    """Most at random, and then each time the farthest, lest a mode among them get none."""
    z = particles.u / np.maximum(particles.u.std(axis=0), 1e-300)
    chosen, nearest = [], np.full(len(z), np.inf)
    for index, row in enumerate(rng.permutation(len(z))[:count]):
        chosen.append(row if index < 0.8 * count else nearest.argmax())
        nearest = np.minimum(nearest, np.abs(z - z[chosen[-1]]).max(axis=1))
    return particles[rng.permutation(chosen)]
