"""Adaptive chains in one mode of a hierarchy, and their trace."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posterity.archive import TRANSIENT
from posterity.arrays import Floats
from posterity.mixture import StudentMixture
from posterity.results import Finding
from posterity.samplers.diagnostics import between_chains, convergence
from posterity.samplers.hierarchical.centred import move_centred
from posterity.samplers.hierarchical.group_modes import GroupModes, find_group_modes
from posterity.samplers.hierarchical.kernels import GroupChains
from posterity.samplers.hierarchical.starts import Start
from posterity.samplers.hierarchical.surrogate import GroupSurrogate
from posterity.samplers.hierarchical.target import GroupedTarget
from posterity.samplers.hit_and_run import HitAndRun
from posterity.samplers.mcmc import Travel
from posterity.samplers.pcn import CrankNicolson
from posterity.samplers.proposals import Proposal, component_count, refit_proposal
from posterity.samplers.transport_map import Shear, TransportMap


@dataclass(frozen=True)
class RunSettings:
    shortest_round: int = 8
    growth: float = 0.25
    """A round is this share of the sweeps so far, so that the adaptation diminishes."""
    longest_round: int = 200
    """Checkpoints and tests come only between rounds."""
    least_burn_in: int = 30
    burn_in: float = 0.15
    """The share of the trace that is dropped."""
    most_components: int = 6
    """The population has few parameters, and is seldom far from normal."""
    long_steps: tuple[float, ...] = (1.5, 4.0, 12.0)
    """In the population's standard deviations."""
    rich: float = 10.0
    """If the data are so many times as precise as the population, centred moves are enough."""
    tested_groups: int = 8
    """So many of the groups' values, the slowest, get the costly diagnostics."""
    group_limits: tuple[float, int] = (1.03, 200)
    """Their R-hat and effective size. Of thousands, some would miss the usual ones by chance."""


SETTINGS = RunSettings()


@dataclass(frozen=True, eq=False)
class SweepState:
    sweep: int
    u: Floats
    phi: Floats


@dataclass(frozen=True, eq=False)
class OrderedDraws:
    """Chain after chain."""

    u: Floats
    theta: Floats
    chain: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.u)

    def __getitem__(self, rows: Any) -> "OrderedDraws":
        return OrderedDraws(self.u[rows], self.theta[rows], self.chain[rows])

    def thinned(self, n: int, rng: np.random.Generator) -> "OrderedDraws":
        """Evenly. A repeated state is nudged, by far less than any draw could show."""
        own = self[((np.arange(n) + rng.random()) * len(self) / max(n, 1)).astype(int)]
        repeats = 1 + np.flatnonzero((own.theta[1:] == own.theta[:-1]).all(axis=1))
        own.theta[repeats, -1] *= 1 - 1e-10 * rng.random(len(repeats))
        return own


@dataclass(eq=False)
class _Test:
    sweeps: int
    population: Finding
    effective: float
    groups: Finding | None = None


@dataclass(eq=False)
class ModeRun:
    chains: GroupChains
    shape: StudentMixture
    """Laplace's approximation at the start."""
    pcn: CrankNicolson
    covariance: Floats
    """Of the population in ℝᵈ."""
    trace: list[SweepState] = field(default_factory=list)
    spacing: int = 1
    sweeps: int = 0
    spent: int = 0
    is_centred: bool = False
    _tested: _Test | None = field(default=None, metadata=TRANSIENT)

    @classmethod
    def of(cls, start: Start, target: GroupedTarget, rng: np.random.Generator) -> "ModeRun":
        chains = start.chains
        chains.modes = find_group_modes(target, chains.population[0], chains.phi[0], rng)
        proposal = Proposal(TransportMap.identity(start.shape.dim), start.shape)
        pcn, factor = (
            CrankNicolson(proposal, most_independent_share=0.9, overrelaxed_share=0.8),
            start.shape.factors[0],
        )
        return cls(chains, start.shape, pcn, factor @ factor.T)

    @property
    def kept(self) -> list[SweepState]:
        first = max(SETTINGS.least_burn_in, SETTINGS.burn_in * self.sweeps)
        return [each for each in self.trace if each.sweep > first]

    @property
    def held(self) -> int:
        return len(self.kept) * len(self.chains.u)

    @property
    def central(self) -> Floats:
        """The population that its proposal finds likeliest, of the latest ones."""
        u = np.concatenate([each.u for each in self.trace[-20:]])
        return u[np.fmax(self.pcn.proposal.log_prob(u), -np.inf).argmax()]

    def advance(self, target: GroupedTarget, size: int, rng: np.random.Generator) -> None:
        """One round. The trace is thinned so that it holds at most a few times `size` draws."""
        sweeps, before = SETTINGS.growth * self.sweeps, target.whole.spent
        if 0 < self.held < size:
            sweeps = min(sweeps, (size - self.held) / len(self.chains.u) / (1 - SETTINGS.burn_in))
        least = max(SETTINGS.shortest_round, 2 * self.chains.sweeps_per_fit)
        self.chains.pairs = []
        for _ in range(int(max(least, min(sweeps, SETTINGS.longest_round)))):
            self._sweep(target, min(1, SETTINGS.shortest_round / (self.sweeps + 1)), rng)
            if self.sweeps % self.spacing == 0:
                self.trace.append(SweepState(self.sweeps, self.chains.u, self.chains.phi))
        self.spent += target.whole.spent - before
        self.trace = self.kept if self.sweeps > 2 * SETTINGS.least_burn_in else self.trace
        if self.held > 2.2 * size:
            self.spacing *= 2
            self.trace = [each for each in self.trace if each.sweep % self.spacing == 0]
        self._refit(target, rng)

    def more(self, target: GroupedTarget, n: int, rng: np.random.Generator) -> Floats:
        """Further draws of θ, under the kernels as they stand."""
        own = deepcopy(replace(self, trace=[]))
        for _ in range(-(-n // len(self.chains.u))):
            for _ in range(self.spacing):
                own._sweep(target, 0.0, rng)
            own.trace.append(SweepState(own.sweeps, own.chains.u, own.chains.phi))
        return _ordered(own.trace, target).thinned(n, rng).theta

    def draws(self, target: GroupedTarget) -> OrderedDraws:
        return _ordered(self.kept or self.trace, target)

    def has_converged(self, target: GroupedTarget, effective: float) -> bool:
        """It is tested again only once the last test's effective size should have grown enough."""
        tested = self._tested
        if tested and tested.sweeps < self.sweeps < 0.9 * tested.sweeps * min(
            effective / max(tested.effective, 1), 2
        ):
            return False
        tested = self._test(target)
        return tested.effective >= effective and not any(f.is_fault for f in self.findings(target))

    def effective(self, target: GroupedTarget) -> float:
        return self._test(target).effective

    def findings(self, target: GroupedTarget) -> list[Finding]:
        tested = self._test(target)
        tested.groups = tested.groups or self._group_finding(target)
        return [tested.population, tested.groups]

    def _test(self, target: GroupedTarget) -> _Test:
        if self._tested is None or self._tested.sweeps != self.sweeps:
            u = np.stack([each.u for each in self.kept or self.trace], axis=1)
            finding = convergence(np.concatenate(u), target.hierarchy.population_names)
            self._tested = _Test(self.sweeps, finding, finding.values.get("ess_bulk", 0.0))
        return self._tested

    def _group_finding(self, target: GroupedTarget) -> Finding:
        phi = np.stack([each.phi.reshape(len(each.u), -1) for each in self.kept or self.trace], 1)
        between, names = between_chains(phi), target.whole.prior.names[target.hierarchy.size :]
        slowest = np.argsort(-between)[: SETTINGS.tested_groups]
        draws = np.concatenate(phi[..., slowest])
        finding = convergence(draws, [names[k] for k in slowest], *SETTINGS.group_limits)
        message = finding.message if finding.is_fault else f"In the groups, {finding.message}"
        return replace(finding, check="groups", message=message)

    def _sweep(self, target: GroupedTarget, gain: float, rng: np.random.Generator) -> None:
        chains, hierarchy = self.chains, target.hierarchy
        chains.move_groups(target, gain, rng)
        if self.sweeps % (3 if self.sweeps < 2 * SETTINGS.least_burn_in else 12) == 1:
            chains.move_population(target, self._long_steps(), rng)
        elif not self.is_centred or self.sweeps % 12 == 0:
            self.pcn.gain = gain
            chains.move_population(target, self.pcn, rng)
        # Where the move with z held is often accepted, centred ones add little.
        if self.is_centred or self.pcn.independent_share < 0.7 or self.sweeps % 3 == 1:
            chains.population = move_centred(target, chains.population, chains.phi, rng)
            u = hierarchy.population.to_real(chains.population)
            u[:, hierarchy.shared] = chains.u[:, hierarchy.shared]
            chains.u = u
        self.sweeps += 1

    def _long_steps(self) -> HitAndRun:
        """Of one parameter, with the others on their regression on it, and of many lengths.

        Under a proposal that is far too narrow, chains would spread so slowly that they agree.
        """
        sd = np.sqrt(np.maximum(np.diag(self.covariance), 1e-300))
        directions = self.covariance / sd[:, None]
        steps = np.concatenate([length * directions for length in SETTINGS.long_steps])
        odds = np.full(len(steps), 1 / len(steps))
        return HitAndRun(TransportMap.identity(len(directions)), steps, odds)

    def _refit(self, target: GroupedTarget, rng: np.random.Generator) -> None:
        chains, hierarchy = self.chains, target.hierarchy
        chains.refit()
        u = np.concatenate([each.u for each in self.trace if 3 * each.sweep > self.sweeps])
        self.covariance = np.cov(u.T)
        count = component_count(len(u) / 10, hierarchy.size, SETTINGS.most_components)
        self.pcn.proposal = refit_proposal(self.pcn.proposal, u, count, True, rng)
        pivots = np.einsum("njjg->njg", chains.transport(hierarchy).root)
        is_rich = np.mean(pivots**-2.0, axis=(0, 2)).max() < 1 / SETTINGS.rich
        self.is_centred = bool(is_rich and not len(hierarchy.shared) and target.shape[1] >= 10)


def _ordered(trace: list[SweepState], target: GroupedTarget) -> OrderedDraws:
    u = np.concatenate(np.stack([each.u for each in trace], axis=1))
    phi = np.stack([each.phi for each in trace], axis=1).reshape(-1, *target.shape)
    theta = target.hierarchy.joined(target.hierarchy.population.from_real(u), phi)
    return OrderedDraws(u, theta, np.arange(len(u)) // len(trace))


SAVED = (
    *(ModeRun, SweepState, GroupChains, GroupModes, GroupSurrogate, CrankNicolson, Travel),
    *(Proposal, StudentMixture, TransportMap, Shear),
)
