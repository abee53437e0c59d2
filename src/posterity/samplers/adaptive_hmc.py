"""Adaptive Hamiltonian Monte Carlo: a few long chains, for a posterior that no mixture fits.

A sweep is a Hamiltonian trajectory and some block jumps, and now and then an annealed jump. The
kernels are refitted at ever longer intervals (Chimisov, Łatuszyński and Roberts 2018), to the
latest part of the trace. The first half of the chains descend from one ensemble, and the second
half from the other.
"""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from posterity.arrays import Floats
from posterity.mixture import StudentMixture, fit_mixture
from posterity.samplers.annealing import LEAPFROG_STEPS, Annealing
from posterity.samplers.block_gibbs import BlockJumps
from posterity.samplers.diagnostics import between_chains
from posterity.samplers.hmc import Hamiltonian
from posterity.samplers.mcmc import mcmc
from posterity.samplers.metric import Metric
from posterity.samplers.particles import Particles, Tempered
from posterity.samplers.proposals import Proposal, component_count
from posterity.samplers.single_site import single_site, single_site_moves
from posterity.samplers.target import Target
from posterity.samplers.transport_map import box_map, fit_transport_map


@dataclass(frozen=True)
class AdaptationSettings:
    fewest_chains: int = 8
    """Fewer could not be compared with each other."""
    most_chains: int = 64
    """A batch of so many wastes little time between solves."""
    gradients_per_chain: int = 60_000
    """Each must be able to forget its start, and then to cross the posterior many times."""
    shortest_round: int = 6
    """Sweeps between refits. The first metrics are poor, so they are soon replaced."""
    growth: float = 0.2
    """A round is this share of the sweeps so far, so that the adaptation diminishes."""
    burn_in: float = 0.35
    """The share of the trace that is dropped."""
    most_states: int = 24_000
    """With more, the trace is thinned, which bounds the memory."""
    most_fitted: int = 12_000
    """Draws. The trace seldom holds as many effective ones."""
    jump_shares: tuple[float, float] = (0.08, 0.6)
    """The least and the most likelihoods for block jumps, for each one of HMC's."""
    annealing_shares: tuple[float, float] = (0.25, 3.0)
    """The same for annealing: the first usually, and the second once only the evidence is
    lacking."""
    rough_error: float = 0.2
    """In nats. The gradient of a less accurate density would lower the acceptance rate."""
    most_temperatures: int = 200
    """A checkpoint has to wait for an annealed jump to end."""
    fewest_annealings: int = 16
    """The limit must pay for so many, since the evidence needs about ten."""
    draws_per_parameter: int = 10
    """The fewest that a covariance is fitted to."""
    most_components: int = 12
    """Annealing needs the gradient of each at every step."""
    most_regions: int = 24
    """Each one's metric costs gradients at every refit."""
    stiff: float = 100.0
    """Regions pay only where the gradients vary this much more than a normal posterior's."""
    own_share: float = 0.5
    """Of a chain's share of the mixture, for a component of its own, where it needs one."""


SETTINGS = AdaptationSettings()


@dataclass(eq=False)
class LongChains:
    """Their present states and kernels, and their trace."""

    particles: Particles
    hmc: Hamiltonian
    jumps: BlockJumps
    seeds: Floats
    """The ensembles' draws, which stand in until the trace is long enough to fit to."""
    annealing: Annealing | None = None
    sweeps: int = 0
    next_refit: int = SETTINGS.shortest_round
    jump_share: float = SETTINGS.jump_shares[0]
    wants_evidence: bool = False
    """Whether the chains have mixed, so that annealing may take most of the likelihoods."""
    annealing_credit: float = 0.0
    roughness: int = 0
    effective: float = 0.0
    """The draws of the slowest parameter, at the last refit."""
    spacing: int = 1
    states: list[Floats] = field(default_factory=list)
    """One for every `spacing` sweeps, with the log density as a last column."""
    annealed_at: list[int] = field(default_factory=list)

    @classmethod
    def of(
        cls, pair: list[Particles], seeds: Floats, target: Target, rng: np.random.Generator
    ) -> "LongChains":
        """From as many of two ensembles' chains as the limit can keep going."""
        roughness = _choose_roughness(pair[0][:32], target)
        affordable = (
            (target.limit - target.spent) / target.gradient_cost / SETTINGS.gradients_per_chain
        )
        half = int(np.clip(affordable, SETTINGS.fewest_chains, SETTINGS.most_chains)) // 8 * 4
        particles = Particles.join([_spread_out(each, half, rng) for each in pair])
        box, seeds = (
            box_map(target.prior),
            seeds[rng.permutation(len(seeds))[: SETTINGS.most_fitted]],
        )
        metric = Metric.fit(seeds, box, target, _gradients_to_fit(target), rng)
        return cls(particles, Hamiltonian(metric), BlockJumps(box), seeds, roughness=roughness)

    @property
    def annealing_share(self) -> float:
        return SETTINGS.annealing_shares[self.wants_evidence]

    @property
    def trace(self) -> Floats:
        """Shaped (chains, draws, parameters and the log density)."""
        return np.stack(self.states, axis=1)

    @property
    def proposal(self) -> Proposal:
        assert self.annealing is not None
        return Proposal(self.annealing.metric.box, self.annealing.mixtures[0])

    def advance(self, target: Target, rng: np.random.Generator) -> None:
        if self.sweeps >= self.next_refit:
            self.refit(target, rng)
        self.sweep(target, rng)

    def sweep(self, target: Target, rng: np.random.Generator) -> None:
        particles, density, before = self.particles, Tempered(target), target.spent
        target.roughness = self.roughness
        self.hmc.gain = min(1, 5 / np.sqrt(1 + self.sweeps))
        self.hmc(particles, density, rng)
        cost = target.spent - before
        if single_site_moves(target.prior):
            deque(mcmc(particles, density, [single_site], target.prior.dim, rng), 0)
        if self.jumps.blocks:
            count = 1 + int(self.jump_share * cost / len(particles))
            deque(mcmc(particles, density, [self.jumps], count, rng), 0)
        if self.annealing is not None:
            self.annealing_credit += self.annealing_share * cost
            if self.annealing_credit > 0:
                before = target.spent
                self.annealing(particles, density, rng)
                self.annealing_credit -= target.spent - before
                self.annealed_at.append(self.sweeps)
        self.sweeps += 1
        if self.sweeps % self.spacing == 0:
            self.states.append(np.column_stack([particles.u, particles.log_target]))

    def refit(self, target: Target, rng: np.random.Generator) -> None:
        self._drop_burn_in()
        self.roughness = _choose_roughness(self.particles, target)
        trace = self.trace[..., :-1]
        u = np.concatenate(trace)[rng.permutation(trace[..., 0].size)[: SETTINGS.most_fitted]]
        seeds = self.seeds[: max(SETTINGS.draws_per_parameter * u.shape[1] - len(u), 0)]
        count, between = _gradients_to_fit(target), between_chains(trace)
        self.effective = float(len(trace) / between.max())
        regions, box = self._regions(u, rng), self.jumps.box
        self.hmc.metric = Metric.fit(np.vstack([u, seeds]), box, target, count, rng, regions)
        others = [np.vstack([*trace[1 - fold :: 2], seeds]) for fold in range(2)]
        self._refit_jumps(others, between**2 / np.sum(between**2), rng)
        if not len(seeds):
            transport = fit_transport_map(u, np.full(len(u), 1 / len(u)), sheared=False)
            w = transport.forward(np.concatenate(trace)).reshape(trace.shape)
            least = 1 if regions is None else len(regions.mixture.weights) // 2
            mixtures = [_covering_mixture(w[k::2], w[1 - k :: 2], least, rng) for k in range(2)]
            metric = Metric.fit(u, transport, target, count, rng, regions)
            self.annealing = self.annealing or Annealing.of(mixtures, metric)
            each = 2 * len(trace) * LEAPFROG_STEPS * target.gradient_cost
            most = (
                SETTINGS.annealing_shares[0] * target.limit / 2 / SETTINGS.fewest_annealings / each
            )
            self.annealing.refit(mixtures, metric, int(min(most, SETTINGS.most_temperatures)))
        # Sweeps that mostly anneal cost more, and the end is near.
        growth = SETTINGS.growth * (1 + SETTINGS.annealing_shares[0]) / (1 + self.annealing_share)
        self.next_refit = self.sweeps + max(SETTINGS.shortest_round, int(growth * self.sweeps))

    def _regions(self, u: Floats, rng: np.random.Generator) -> Proposal | None:
        count = min(
            len(u) // (2 * SETTINGS.draws_per_parameter * u.shape[1]), SETTINGS.most_regions
        )
        if count < 2 or self.hmc.metric.stiffness[0].max() < SETTINGS.stiff:
            return None
        box = self.jumps.box
        return Proposal(box, fit_mixture(box.forward(u), rng, components=count, df=4))

    def _refit_jumps(self, folds: list[Floats], slowness: Floats, rng: np.random.Generator) -> None:
        if self.jumps.blocks:
            variances = np.maximum(np.vstack(folds).var(axis=0), 1e-300)
            own = self.jumps.efficiencies(variances, slowness) @ self.jumps.odds
            advantage = own / (self.hmc.travel.efficiency(variances) @ slowness + 1e-300)
            # Successive jumps mostly undo each other, so their distance overstates their use.
            self.jump_share = float(np.clip(0.15 * advantage, *SETTINGS.jump_shares))
        self.hmc.travel.fade(0.7)
        self.jumps.refit(folds, slowness, rng)

    def _drop_burn_in(self) -> None:
        """And every other state, if there are many."""
        kept = int(np.ceil((1 - SETTINGS.burn_in) * self.sweeps / self.spacing))
        self.states = self.states[-kept:]
        if len(self.states) * len(self.particles) > SETTINGS.most_states:
            self.states, self.spacing = self.states[::-2][::-1], 2 * self.spacing
        if self.annealing is not None:
            old = sum(at < SETTINGS.burn_in * self.sweeps for at in self.annealed_at[:-1])
            del self.annealed_at[:old], self.annealing.forward[:old], self.annealing.backward[:old]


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
    """Eight for each parameter, or at least two if that would take over a hundredth so far."""
    dim = target.prior.dim
    return 32 + int(np.clip(0.01 * target.spent / target.gradient_cost, 2 * dim, 8 * dim))


def _spread_out(particles: Particles, count: int, rng: np.random.Generator) -> Particles:
    """Most at random, and then each time the farthest, lest a mode among them get none."""
    z = particles.u / np.maximum(particles.u.std(axis=0), 1e-300)
    chosen, nearest = [], np.full(len(z), np.inf)
    for index, row in enumerate(rng.permutation(len(z))[:count]):
        chosen.append(row if index < 0.8 * count else nearest.argmax())
        nearest = np.minimum(nearest, np.abs(z - z[chosen[-1]]).max(axis=1))
    return particles[rng.permutation(chosen)]


def _covering_mixture(
    served: Floats, others: Floats, least: int, rng: np.random.Generator
) -> StudentMixture:
    """A fit to the `others`' traces, and a component for each chain that it would miss.

    Without one, a chain alone in a light mode would never be offered a way out, and none would be
    offered a way into a heavy one.
    """
    each, dim = np.concatenate([served, others]), served.shape[2]
    w = np.concatenate(others)[rng.permutation(others.size // dim)[: SETTINGS.most_fitted // 2]]
    effective = len(others) / np.median(between_chains(others))
    count = max(component_count(effective, dim, SETTINGS.most_components, correlated=True), least)
    whole = fit_mixture(w, rng, components=count, df=12 + dim, iterations=8)
    parts = [(whole.weights, whole.means, whole.factors)]
    within = np.atleast_2d(np.cov(np.concatenate(each - each.mean(axis=1, keepdims=True)).T))
    within += np.diag(1e-9 * w.var(axis=0) + 1e-30)

    def own_fit(w: Floats) -> StudentMixture:
        shrinkage = max(dim / (dim + len(np.unique(w[:, 0])) / 2), 0.1)
        centred = w - w.mean(axis=0)
        covariance = (1 - shrinkage) * centred.T @ centred / len(w) + shrinkage * within
        factor = np.linalg.cholesky(covariance).astype(np.float64)
        return StudentMixture(np.ones(1), w.mean(axis=0)[None], factor[None], whole.df)

    for chain in each:
        early, late = np.array_split(chain, 2)
        if np.mean(own_fit(early).log_prob(late) - whole.log_prob(late)) > np.log(len(each)):
            own = own_fit(chain)
            parts.append((own.weights * SETTINGS.own_share / len(each), own.means, own.factors))
    weights, means, factors = map(np.concatenate, zip(*parts, strict=True))
    return StudentMixture(weights / weights.sum(), means, factors, whole.df)
