"""A posterior whose likelihood is made of residuals r, as a least-squares problem.

With J the Jacobian of r, the Gauss–Newton matrix JᵀJ stands for the likelihood's Hessian. All is in
the prior's box, where the ridges of a kinetic model, such as a fixed product of two rates, are
lines. The density is that of u, whose standard normal prior keeps a mode off the walls.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity.arrays import Floats
from posterity.mixture import StudentMixture
from posterity.samplers import quadratic_model
from posterity.samplers.modes import LIGHTEST, Modes
from posterity.samplers.particles import Particles, Tempered
from posterity.samplers.proposals import Proposal
from posterity.samplers.target import Exhausted, RealPrior, Target
from posterity.samplers.transport_map import TransportMap, box_map
from posterity.samplers.trust_region import Objective
from posterity.samplers.weights import next_power, resample

_OFF_THE_WALL, _FARTHEST = 1e-6, 30.0


@dataclass(frozen=True)
class LaplaceSettings:
    stiffness: float = 3.0
    """Stands in for the prior's curvature of one, since a ridge seldom stays straight that far."""
    unit: float = 0.25
    """A long step for the optimiser, in the prior's standard deviations."""
    most_measured: int = 256
    """Modes. Each costs a Gauss–Newton matrix."""
    chains_per_fit: int = 3
    """So many chains share a randomised fit, which costs far more than parting them does."""
    fit_steps: int = 24
    """Of each such fit. It only has to get round the bends, and need not converge."""
    least_gain: float = 0.02
    """In nats. A fit with less to gain has ended."""
    kept_share: float = 0.25
    """Of the fits stay effective when they are weighted, since Laplace's masses are rough."""
    local: float = 1000.0
    """A stiffness that keeps a draw so close that the ridge is straight."""


SETTINGS = LaplaceSettings()


@dataclass(frozen=True, eq=False)
class GaussNewton:
    """For a target that has `gauss_newton` derivatives. Its prior is independent."""

    target: Target

    @cached_property
    def box(self) -> TransportMap:
        return box_map(self.target.prior)

    def objective(self) -> Objective:
        """The negative log density, in the optimiser's coordinates."""

        def derivatives(z: Floats) -> tuple[Floats, Floats]:
            gradients, matrices = self._derivatives(SETTINGS.unit * z, 0.0)
            return SETTINGS.unit * gradients, SETTINGS.unit**2 * matrices

        return Objective(
            lambda z: -self.target(self.to_real(z)),
            self._limits.T / SETTINGS.unit,
            derivatives,
            counterparts=self.target.counterparts,
        )

    def to_real(self, z: Floats) -> Floats:
        return self.box.inverse(SETTINGS.unit * z)

    def from_real(self, u: Floats) -> Floats:
        return self.box.forward(u) / SETTINGS.unit

    def curvature(self, u: Floats) -> tuple[Floats, Floats]:
        """The likelihood's in the box, as eigenvalues and, in columns, eigenvectors."""
        strengths, axes = np.linalg.eigh(self.target.gauss_newton_terms(u, self.box)[1])
        return np.clip(strengths, 0, 1e18), axes

    def modes(self, u: Floats, heights: Floats) -> Modes:
        """The distinct ones, among the ends of searches, that could hold any weight."""
        order = np.argsort(-heights)[: np.isfinite(heights).sum()]
        u, heights, masses = u[order], heights[order], []
        shapes: list[StudentMixture] = []
        while len(u) and len(shapes) < SETTINGS.most_measured:
            (strengths,), (axes,) = self.curvature(u[:1])
            # Where the derivatives fail they are zero, which would pass for a vast, flat mode.
            if not strengths.any() and (shapes or len(u) > 1):
                u, heights = u[1:], heights[1:]
                continue
            shapes.append(self._laplace(u[:1], strengths, axes))
            masses.append(heights[0] - Proposal(self.box, shapes[-1]).log_prob(u[:1])[0])
            # No mass exceeds its greatest likelihood.
            is_weighty = heights - self.target.prior.log_prob_real(u) >= max(masses) - LIGHTEST
            left = is_weighty & (shapes[-1].squared_distances(self.box.forward(u))[0] > u.shape[1])
            u, heights = u[left], heights[left]
        return Modes.ranked(self.box, shapes, masses)

    def along_ridges(self, modes: Modes, count: int, rng: np.random.Generator) -> Particles:
        """Starts for chains, by randomised maximum likelihood (Oliver, He and Reynolds 1996).

        Chains that start on a mode fill a straight ridge quickly, but hardly enter the bend at its
        end. So each point is fitted once more, under a prior moved to a random centre. That pulls
        it along the ridge and round the bends, to about where the prior has its mass.
        """
        box, density = self.box, Tempered(self.target, RealPrior(self.target.prior))
        known = modes.proposal().mixture
        w = known.means[resample(np.log(known.weights), -(-count // SETTINGS.chains_per_fit), rng)]
        w = self._refitted(w, rng.standard_normal(w.shape))
        ends = density.at(box.inverse(w))
        if ends.log_target.max() == -np.inf:
            raise Exhausted
        strengths, axes = self.curvature(ends.u)
        log_masses = ends.log_ratio - np.log(strengths + SETTINGS.stiffness).sum(axis=1) / 2
        if strengths.any():
            log_masses[~strengths.any(axis=1)] = -np.inf
        chosen = resample(next_power(log_masses, 1, SETTINGS.kept_share) * log_masses, count, rng)
        steps = rng.standard_normal((count, w.shape[1])) / np.sqrt(
            strengths[chosen] + SETTINGS.local
        )
        near = w[chosen] + np.einsum("nij,nj->ni", axes[chosen], steps)
        particles, drawn = ends[chosen], density.at(box.inverse(near))
        is_close = drawn.log_target > particles.log_target - 2 * w.shape[1]
        particles[is_close] = drawn[is_close]
        return particles

    def _refitted(self, w: Floats, centres: Floats) -> Floats:
        """A few trust-region steps, for which each row has an objective of its own."""
        (low, high), rows, w = self._limits, np.arange(len(w)), w.copy()

        def heights(trials: Floats) -> Floats:
            u = self.box.inverse(trials.reshape(-1, w.shape[1]))
            tilt = (u.reshape(trials.shape) * centres[rows, None]).sum(axis=2)
            return self.target(u).reshape(tilt.shape) + tilt

        best, radii = heights(w[:, None])[:, 0], np.full(len(w), SETTINGS.unit)
        for _ in range(SETTINGS.fit_steps):
            at, terms = w[rows], self._derivatives(w[rows], centres[rows])
            steps = quadratic_model.best_steps(*terms, radii, low - at, high - at)
            found = heights(at[:, None] + steps)
            chosen = np.arange(len(rows)), found.argmax(axis=1)
            is_better, lengths = found[chosen] > best, np.linalg.norm(steps, axis=2)
            w[rows] += steps[chosen] * is_better[:, None]
            # A step that ends well inside the radius is Newton's, so little gain means little left.
            gains = quadratic_model.predicted_gains(*terms, steps)[:, 1]
            left = (gains > SETTINGS.least_gain) | (lengths[:, 1] > 0.9 * radii)
            radii = np.clip(np.where(is_better, lengths[chosen], lengths[:, 1] / 20), 1e-9, 1)
            rows, best, radii = rows[left], np.maximum(found[chosen], best)[left], radii[left]
            if not len(rows):
                break
        return w

    def _derivatives(self, w: Floats, centres: Floats | float) -> tuple[Floats, Floats]:
        """Of the negative log density, under a prior with these centres."""
        u = self.box.inverse(w)
        (gradients, matrices), slopes = (
            self.target.gauss_newton_terms(u, self.box),
            self.box.slopes(u),
        )
        stiffness = slopes**2 * (1 + self.box.boxed * u**2)
        return (u - centres) * slopes - gradients, matrices + stiffness[:, None] * np.eye(
            w.shape[1]
        )

    def _laplace(self, u: Floats, strengths: Floats, axes: Floats) -> StudentMixture:
        factor = np.linalg.qr((axes / np.sqrt(strengths + SETTINGS.stiffness)).T).R.T
        factor *= np.sign(np.diag(factor))
        return StudentMixture(np.ones(1), self.box.forward(u), factor[None], df=4 + u.shape[1])

    @cached_property
    def _limits(self) -> Floats:
        inward = np.array([[_OFF_THE_WALL], [-_OFF_THE_WALL]])
        return np.clip(self.box.walls + inward, -_FARTHEST, _FARTHEST)
