"""The tempered proposal g ≈ π^(1−β) · p^β, from which a sequential method simulates.

It takes the place of the truncated prior of Deistler et al. (2022). A hard edge bends the posterior
of every simulation near it, and in ten dimensions nearly all are near it. This proposal has no
edge: it is a few times as wide as the posterior p where the data inform, and the prior π where they
do not. It is a mixture of normals on ℝᵈ, so it is drawn from directly, however narrow it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity import checks
from posterity.archive import storable
from posterity.arrays import Floats, Seed, generator
from posterity.methods.mixtures import Supported
from posterity.mixture import StudentMixture, fit_mixture, joined
from posterity.priors import Prior
from posterity.results import Finding
from posterity.samplers.weights import normalised


@dataclass(frozen=True)
class TemperingSettings:
    guard_share: float = 0.1
    guard_power: float = 0.35
    """That share has its β multiplied by this. It is wider, so a wrong step can be undone."""
    components: tuple[int, ...] = (1, 2, 4, 8)
    """The sizes that are tried for the mixture that stands for p."""
    trimmed_tail: float = 0.01
    trimmings: int = 3
    """A mode's normal is refitted so often, without the draws that lie in this tail of it."""
    volume_noise: float = 0.3
    """The most error in a mode's log volume that comes from a short fit and a few hundred draws."""
    far: float = 1.5
    steep: float = 1.3
    """A posterior conflicts with the prior if it lies this many of its deviations out, and ln π
    falls by this across one of its own. One that is merely piled against a bound has up to 1.15."""
    conflict_pull: float = 0.75
    """The share of tempering's pull towards the prior that is then kept. With none, π/g would be
    too steep to multiply a network's tails by."""
    blur: float = 0.3
    """In cells. Discrete values are blurred, so that tempering reaches their neighbours."""
    draws: int = 4000
    """For estimates of volumes and moments, which are then good to a few percent."""
    most_at_edge: float = 0.05
    """The share of a posterior that may lie at the proposal's edge, and pass."""


SETTINGS = TemperingSettings()


@storable("region")
@dataclass(frozen=True, eq=False)
class TemperedProposal:
    """A distribution over θ: `prior_share` of the prior, and the rest a mixture on ℝᵈ."""

    prior: Prior
    mixture: StudentMixture | None = None
    prior_share: float = 1.0
    inside: float = 1.0
    """The mixture's mass in the prior's support. It is below one only for some joint priors."""

    @classmethod
    def around(
        cls, prior: Prior, theta: Floats, power: float, seed: Seed, halved: bool = False
    ) -> "TemperedProposal":
        """With p the distribution of the draws `theta`, and β = `power`.

        `halved` draws count the likelihood twice, as they do if their proposal was p itself.
        """
        rng = generator(seed)
        u = _blurred(prior, theta, rng)
        if not (np.abs(u) < 1e100).all():
            return cls(prior)
        close, normal = _simplest_mixture(u, rng), nearest_normal(prior, rng)
        pull = 0.0
        if _conflicts(u, *normal):
            # Narrow components are pulled less than the bump that they share, and so overshoot.
            close, pull = fit_mixture(u, rng, components=1), SETTINGS.conflict_pull
        if halved:
            close = _tempered(close, *normal, 0.5)
        # Tempering pulls the means to the prior's, off the posterior. Only `pull` of that stays.
        parts = [_tempered(close, *normal, power * factor) for factor in (1, SETTINGS.guard_power)]
        parts = [replace(p, means=close.means + pull * (p.means - close.means)) for p in parts]
        mixture = joined(parts, [1 - SETTINGS.guard_share, SETTINGS.guard_share])
        trial = Supported(prior, mixture).trial(5 * SETTINGS.draws, rng)
        columns = trial[:, ~prior.discrete].T
        distinct = min((len(np.unique(column)) for column in columns), default=len(trial))
        if distinct < max(0.99 * len(trial), 20):
            # It lies outside the support, or so close to a bound that its draws coincide.
            return cls(prior)
        return cls(prior, mixture, 0.0, len(trial) / (5 * SETTINGS.draws))

    @classmethod
    def join(
        cls, proposals: Sequence["TemperedProposal"], counts: Sequence[int]
    ) -> "TemperedProposal":
        """The distribution of a pool with `counts` draws from each proposal."""
        shares = np.asarray(counts) / np.sum(counts)
        prior, tempered = proposals[0].prior, []
        for share, each in zip(shares, proposals, strict=True):
            if each.mixture is not None:
                tempered.append((each.mixture, share * (1 - each.prior_share), each.inside))
        if not tempered:
            return cls(prior)
        mixtures, masses, insides = zip(*tempered, strict=True)
        drawn = np.divide(masses, insides)
        prior_share = float(shares @ [each.prior_share for each in proposals])
        mixture = joined(list(mixtures), list(drawn))
        return cls(prior, mixture, prior_share, float(sum(masses) / drawn.sum()))

    @property
    def is_prior(self) -> bool:
        return self.mixture is None

    def sample(self, n: int, seed: Seed = 0) -> Floats:
        rng, mixture = generator(seed), self.mixture
        if mixture is None:
            return self.prior.sample(n, rng)
        plain = self.prior.sample(rng.binomial(n, self.prior_share), rng)
        tempered = Supported(self.prior, mixture, self.inside).sample(n - len(plain), rng)
        return rng.permutation(np.concatenate([plain, tempered]))

    def log_prob(self, theta: ArrayLike) -> Floats:
        density = self.prior.log_prob(theta)
        return np.where(density > -np.inf, density + self.log_ratio(theta), -np.inf)

    def log_ratio(self, theta: ArrayLike) -> Floats:
        """ln g/π, for θ in the prior's support; zero for any other."""
        theta = np.asarray(theta, dtype=np.float64)
        if self.mixture is None:
            return np.zeros(theta.shape[:-1])
        supported = Supported(self.prior, self.mixture, self.inside)
        with np.errstate(all="ignore"):
            ratio = supported.log_ratio(theta.reshape(-1, self.prior.dim))
            mixed = np.logaddexp(np.log(self.prior_share), np.log1p(-self.prior_share) + ratio)
        return np.where(np.isfinite(mixed), mixed, 0.0).reshape(theta.shape[:-1])

    def as_prior(self) -> Prior:
        """This as a joint prior, with its own prior's map to ℝᵈ."""
        return self.prior if self.is_prior else Prior(_WithPriorsMap(self), self.prior.names)

    def overlap(self, other: "TemperedProposal", seed: Seed) -> float:
        """The mass that two proposals have in common, from zero to one."""
        theta = self.sample(SETTINGS.draws // 2, seed)
        return float(np.exp(np.minimum(other.log_ratio(theta) - self.log_ratio(theta), 0)).mean())

    def log_volume(self, seed: Seed) -> float:
        """The log of the share of the prior that the proposal amounts to: −KL(g‖π)."""
        return -float(self.log_ratio(self.sample(SETTINGS.draws, seed)).mean())


@dataclass(frozen=True)
class _WithPriorsMap:
    proposal: TemperedProposal

    def __getattr__(self, name: str) -> object:
        return getattr(
            self.proposal if name in ("sample", "log_prob") else self.proposal.prior, name
        )


def edge_widening(u: Floats, is_at_edge: np.ndarray) -> float:
    """The largest ratio of a standard deviation of draws on ℝᵈ to that without those at the edge.

    A long tail may hold little mass and yet much of the width. If its last stretch before the edge
    still adds to that, so would the part that is cut off.
    """
    inner = u if is_at_edge.all() else u[~is_at_edge]
    varies = np.ptp(inner, axis=0) > 0
    return float(np.max(u[:, varies].std(axis=0) / inner[:, varies].std(axis=0), initial=1))


def truncation_finding(at_edge: float, widening: float = 1.0, most: float = 1.0) -> Finding:
    """Whether the posterior lies where the proposal simulated, with at `most` that `widening`."""
    message = f"{at_edge:.1%} of the posterior lies at the edge of the region that was simulated"
    values = {"at_edge": at_edge, "widening": widening}
    is_wide = widening > most
    message += f", and adds {widening - 1:.0%} to a width." if is_wide else "."
    if at_edge <= SETTINGS.most_at_edge and not is_wide:
        return Finding("truncation", "passed", message, values=values)
    advice = "More may lie beyond it: raise simulations, which allows more rounds."
    return Finding("truncation", "doubtful", message, advice, values)


def _blurred(prior: Prior, theta: Floats, rng: np.random.Generator) -> Floats:
    """The draws in ℝᵈ, with the edges of their cells rounded off by a step that keeps the prior."""
    u = prior.to_real(theta, rng)
    if prior.discrete.any():
        lower, upper = prior.cells(theta)
        step = SETTINGS.blur * np.minimum(upper - lower, 1) * prior.discrete
        u = np.sqrt(1 - step**2) * u + step * rng.standard_normal(u.shape)
    return u


def _conflicts(u: Floats, centre: Floats, factor: Floats) -> bool:
    """Whether a parameter lies far out in its prior, which falls steeply across its draws."""
    z = (u - centre) / np.linalg.norm(factor, axis=1)
    distance = np.abs(z.mean(axis=0))
    return bool(np.any((distance > SETTINGS.far) & (distance * z.std(axis=0) > SETTINGS.steep)))


def _simplest_mixture(u: Floats, rng: np.random.Generator) -> StudentMixture:
    """By Schwarz's criterion: tempering is exact only for components that do not share a bump.

    A component that spans several modes would favour some of them, by more than a network learns
    to undo. So where there are more modes than EM surely parts, each gets its own.
    """
    count, dim = u.shape
    price = (dim + 1) * (dim + 2) / 4 * np.log(count)
    fits = [fit_mixture(u, rng, components=each, iterations=25) for each in SETTINGS.components]
    best = max(fits, key=lambda fit: fit.log_prob(u).sum() - price * len(fit.weights))
    few = SETTINGS.components[-2]
    by_mode = normals_by_mode(u, rng) if len(best.weights) > few else None
    return best if by_mode is None or len(by_mode.weights) <= few else _evened(by_mode)


def _evened(modes: StudentMixture) -> StudentMixture:
    """With the log volumes shrunk to their mean (James and Stein 1961).

    Noise in a volume is noise in the proposal's height, and so in that mode's weight.
    """
    offsets = np.log(np.diagonal(modes.factors, axis1=1, axis2=2)).sum(axis=1)
    offsets -= offsets.mean()
    shrinkage = SETTINGS.volume_noise**2 / max(offsets.var(), SETTINGS.volume_noise**2)
    scales = np.exp(-shrinkage * offsets / modes.dim)
    return replace(modes, factors=scales[:, None, None] * modes.factors)


def normals_by_mode(u: Floats, rng: np.random.Generator) -> StudentMixture | None:
    """A normal for each separate mode of these draws, or None if they have only one."""
    u = u[(np.abs(u) < 1e100).all(axis=1)]
    modes = [u[rows] for rows in checks.find_modes(u)]
    if len(modes) < 2:
        return None
    if len(modes) > SETTINGS.components[-1]:  # One search stops at a dozen, so search each again.
        modes = [group[rows] for group in modes for rows in checks.find_modes(group)]
    return joined([_trimmed_normal(mode, rng) for mode in modes], [*map(len, modes)])


def _trimmed_normal(u: Floats, rng: np.random.Generator) -> StudentMixture:
    """Refitted without the draws that a network scatters between modes, which would widen it."""
    reach = special.chdtri(u.shape[1], SETTINGS.trimmed_tail) / special.chdtri(u.shape[1], 0.5)
    normal = fit_mixture(u, rng, components=1)
    for _ in range(SETTINGS.trimmings):
        (distances,) = normal.squared_distances(u)
        normal = fit_mixture(u[distances <= reach * np.median(distances)], rng, components=1)
    return normal


def nearest_normal(prior: Prior, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The prior's mean on ℝᵈ, and the Cholesky factor of its covariance."""
    if prior.marginals:
        return np.zeros(prior.dim), np.eye(prior.dim)
    u = prior.to_real(prior.sample(SETTINGS.draws, rng), rng)
    return u.mean(axis=0), np.linalg.cholesky(np.atleast_2d(np.cov(u.T)))


def _tempered(
    mixture: StudentMixture, centre: Floats, factor: Floats, power: float
) -> StudentMixture:
    """Each weighted component to this power, times the normal prior to the rest."""
    axes, widths, _ = np.linalg.svd(np.linalg.solve(factor, mixture.factors))
    widths = np.maximum(widths, 1e-9)
    wider = (power / widths**2 + 1 - power) ** -0.5
    along = np.einsum("kij,ik->kj", axes, np.linalg.solve(factor, (mixture.means - centre).T))
    pulled = along * power * (wider / widths) ** 2
    log_weights = power * np.log(mixture.weights) + np.sum(
        np.log(wider) - power * np.log(widths) - (1 - power) * along * pulled / 2, axis=1
    )
    # Half of the weight stays as it was, so that no component is starved.
    weights = (normalised(log_weights) + mixture.weights) / 2
    means = centre + np.einsum("kij,kj->ki", factor @ axes, pulled)
    upper = np.linalg.qr(np.swapaxes(factor @ (axes * wider[:, None]), 1, 2), mode="r")
    signs = np.sign(np.diagonal(upper, axis1=1, axis2=2))
    return StudentMixture(weights, means, np.swapaxes(upper, 1, 2) * signs[:, None])
