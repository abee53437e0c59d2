"""Jumps of long chains to fresh draws of a mixture, which weigh the modes and give the evidence.

While the mixture fits within about ten nats, it is cheapest to try many draws (`multiple_try.py`).
Beyond that, one draw at a time is annealed (`annealing.py`). The even chains use a fit to the odd
chains' trace, and the reverse, since a fit to a chain's own past would drive it out of its mode.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.mixture import StudentMixture, fit_mixture
from posterity.samplers.annealing import LEAPFROG_STEPS, Annealing
from posterity.samplers.diagnostics import between_chains
from posterity.samplers.metric import Metric
from posterity.samplers.multiple_try import multiple_try
from posterity.samplers.particles import Particles, Tempered
from posterity.samplers.proposals import Proposal, component_count
from posterity.samplers.target import Target
from posterity.samplers.weights import bridged_evidence


@dataclass(frozen=True)
class JumpSettings:
    try_shares: tuple[float, float, float] = (0.05, 0.3, 1.5)
    """Draws to try for each likelihood of HMC's: while annealing, to see when it can stop; while
    they are not needed; and while they are."""
    needed_beyond: float = 0.09
    """They are needed if the log evidence has a greater standard error, or if they mix well."""
    useful_share: float = 0.1
    """That takes this share of HMC's squared jump distance for the same cost. Successive
    trajectories undo each other in part, and independent draws do not."""
    most_tried: int = 2**21
    """Coordinates at a time, which bounds the memory."""
    useful_rate: float = 1e-5
    """Jumps for each draw that is tried. With fewer, annealing does better."""
    annealing_shares: tuple[float, float] = (0.25, 3.0)
    """Likelihoods for each one of HMC's: usually, and once only the evidence is lacking."""
    most_temperatures: int = 600
    """A checkpoint has to wait for an annealed jump to end."""
    fewest_annealings: int = 8
    """The limit must pay for so many at the usual share."""
    most_components: tuple[int, int] = (12, 48)
    """For annealing, which needs the gradient of each at every step; and for tries."""
    draws_per_component: int = 16
    """For each parameter, of a mixture for tries."""
    most_fitted: int = 16_000
    """Draws. Half of a trace seldom holds more."""
    own_share: float = 0.5
    """Of a chain's share of the mixture, for a component of its own, where it needs one."""
    most_works: int = 100_000
    """With more, every other jump's are dropped, which bounds the memory."""


SETTINGS = JumpSettings()


@dataclass(eq=False)
class GlobalJumps:
    """The kernel. It takes an even number of chains, and does nothing before its first fit."""

    proposals: list[Proposal] = field(default_factory=list)
    annealing: Annealing | None = None
    wants_evidence: bool = False
    """Whether the chains have mixed, so that annealing may take most of the likelihoods."""
    try_share: float = SETTINGS.try_shares[2]
    credit: float = 0.0
    """The likelihoods that annealing may spend."""
    tried: float = 0.0
    moved: float = 0.0
    works: list[Floats] = field(default_factory=list)
    """Of each jump, the chains' forward and backward log weights."""
    sweeps: list[int] = field(default_factory=list)
    """When each was."""

    @property
    def annealing_share(self) -> float:
        return SETTINGS.annealing_shares[self.wants_evidence] if self.annealing else 0.0

    def __call__(
        self,
        particles: Particles,
        target: Target,
        cost: float,
        sweep: int,
        rng: np.random.Generator,
    ) -> None:
        """Spend the jumps' share of what this sweep's trajectories `cost`."""
        if not self.proposals:
            return
        density, share = Tempered(target), self.try_share
        tries = 1 + int(min(share * cost / len(particles), SETTINGS.most_tried / particles.u.size))
        works, moved, _ = multiple_try(particles, density, self.proposals, tries, rng)
        self.tried, self.moved = self.tried + tries * len(particles), self.moved + moved
        if self.annealing is not None:
            self.credit += self.annealing_share * cost
            if self.credit <= 0:
                return
            before, works = target.spent, self.annealing(particles, density, rng)
            self.credit -= target.spent - before
        self.works.append(works)
        self.sweeps.append(sweep)

    def evidence(self, rows: np.ndarray | slice = slice(None)) -> tuple[float, float]:
        """Its logarithm by bridge sampling, and its standard error, from these chains' jumps.

        The error is that of independent jumps (Shirts et al. 2003), or if it is larger, what the
        scatter between the chains shows.
        """
        forward, backward = np.array(self.works)[..., rows].transpose(1, 0, 2)
        level = bridged_evidence(np.clip(backward.ravel(), -1e100, 1e100), forward.ravel())
        there, back = special.expit(forward - level), special.expit(level - backward)
        independent = 1 / max(there.sum(), 1e-4) - 1 / forward.size
        slope = max(np.sum(there * (1 - there) + back * (1 - back)), 1e-2)
        between = np.square((there - back).sum(axis=0)).sum() / slope**2
        return level, float(np.sqrt(max(independent, between)))

    def evidence_gain(self) -> tuple[float, float]:
        """From the earlier half of the jumps to the later, and its standard error."""
        if len(self.works) < 2:
            return 0.0, np.inf
        middle = len(self.works) // 2
        early, late = (
            replace(self, works=half).evidence()
            for half in (self.works[:middle], self.works[middle:])
        )
        return late[0] - early[0], float(np.hypot(early[1], late[1]))

    def forget(self, before: float) -> None:
        """The jumps of earlier sweeps, but never the last."""
        old = sum(at < before for at in self.sweeps[:-1])
        del self.sweeps[:old], self.works[:old]
        if sum(each.size for each in self.works) > SETTINGS.most_works:
            self.sweeps, self.works = self.sweeps[::-2][::-1], self.works[::-2][::-1]

    def refit(
        self, trace: Floats, metric: Metric, rival: float, target: Target, rng: np.random.Generator
    ) -> None:
        """To (chains, draws, d). Annealing shares the trajectories' `metric`.

        `rival` is their efficiency, as `Travel` has it. An independent draw's is a half.
        """
        # The rate is for gradients of about two likelihoods. A surrogate's anneal for less.
        saving = min(target.gradient_cost / 2, 1) if target.surrogate else 1
        is_direct = self.moved * saving >= SETTINGS.useful_rate * self.tried
        mixes_well = self.moved / 2 >= SETTINGS.useful_share * rival * self.tried
        is_needed = mixes_well or not self.works or self.evidence()[1] > SETTINGS.needed_beyond
        self.try_share = SETTINGS.try_shares[is_direct * (1 + is_needed)]
        self.tried, self.moved = self.tried / 4, self.moved / 4
        # A warp speeds trajectories, but it crowds a flat tail into a spike that mixtures miss.
        box = replace(metric.box, warp=None) if is_direct else metric.box
        w = box.forward(np.concatenate(trace)).reshape(trace.shape)
        mixtures = [_covering_mixture(w[k::2], w[1 - k :: 2], is_direct, rng) for k in range(2)]
        self.proposals = [Proposal(box, each) for each in mixtures]
        if is_direct:
            self.annealing = None
            return
        self.annealing = self.annealing or Annealing.of(mixtures, metric)
        each = 2 * len(trace) * LEAPFROG_STEPS * target.gradient_cost
        most = SETTINGS.annealing_shares[0] * target.limit / 2 / SETTINGS.fewest_annealings / each
        self.annealing.refit(mixtures, metric, int(min(most, SETTINGS.most_temperatures)))


def _covering_mixture(
    served: Floats, others: Floats, is_direct: bool, rng: np.random.Generator
) -> StudentMixture:
    """A fit to the `others`' traces, and a component for each chain that it would miss.

    Without one, a chain alone in a light mode would never be offered a way out, and none would be
    offered a way into a heavy one.
    """
    each, dim = np.concatenate([served, others]), served.shape[2]
    w = np.concatenate(others)[rng.permutation(others.size // dim)[: SETTINGS.most_fitted]]
    effective = len(others) / np.median(between_chains(others))
    most = SETTINGS.most_components[is_direct]
    count = component_count(effective, dim, most, correlated=True)
    count = max(count, min(len(w) // (SETTINGS.draws_per_component * dim), most))
    whole = fit_mixture(w, rng, components=count, df=12 + dim, iterations=12)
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
