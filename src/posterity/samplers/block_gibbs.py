"""Metropolis within Gibbs, with independent proposals for a small block of parameters.

A posterior often has arms, in each of which another rate is the limiting one, and a chain seldom
finds the corner between them. So a block s of a few parameters is drawn afresh from a
mixture q fitted to its draws, and the rest follow their regression m on it:

    s′ ~ q,    w′ = w + m(s′) − m(s),    accepted with probability π(w′) q(s) / π(w) q(s′).

The shift keeps volume. So it is a Metropolis step (Tierney 1994) for s, given
w − m(s). The regression is a mixture of linear ones (Jacobs et al. 1991), gated by q.
Its noise alone can push many unrelated parameters off a thin ridge, so some blocks move only those
that they explain well.

The fits are crossed: the even chains use one to the odd chains' draws, and the reverse. A fit to a
slow chain's own past would make q too high where it stands, and so drive it out of its mode.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from posterity.arrays import Floats
from posterity.mixture import StudentMixture, fit_mixture
from posterity.robust import average_ranks
from posterity.samplers.mcmc import Travel
from posterity.samplers.particles import Particles, Tempered
from posterity.samplers.transport_map import TransportMap


@dataclass(frozen=True)
class BlockSettings:
    blocks: int = 16
    """More would each be tried too seldom to be judged."""
    kept: int = 8
    """At each refit so many of the best stay, and the others give way to new ones."""
    largest_block: int = 5
    """On published models, blocks of six moved no further."""
    least_explained: tuple[float, ...] = (-1, -1, 0.1, 0.3)
    """A new block takes one at random. Only parameters whose R² is so far above the median follow
    it, so for half of the blocks all do."""
    partners: int = 5
    """A block's other parameters come from so many that depend most on its first."""
    most_fitted: int = 4000
    """Draws. More hardly improve a fit in so few dimensions."""
    ridge: float = 5.0
    """In draws. It keeps the regression of a component that has few from being wild."""


SETTINGS = BlockSettings()


@dataclass(eq=False)
class JumpBlock:
    columns: NDArray[np.intp]
    mixture: StudentMixture
    slopes: Floats
    least_explained: float

    @classmethod
    def fit(
        cls, w: Floats, columns: NDArray[np.intp], least_explained: float, rng: np.random.Generator
    ) -> "JumpBlock":
        count = 2 + len(columns) + len(w) // 2000
        mixture = fit_mixture(w[:, columns], rng, components=count, df=12)
        x = _features(mixture, w[:, columns])[0]
        slopes = np.linalg.solve(
            x.T @ x + SETTINGS.ridge * np.eye(x.shape[1]), x.T @ (w - w.mean(axis=0))
        )
        explained = (x @ slopes).var(axis=0) / np.maximum(w.var(axis=0), 1e-300)
        slopes *= explained - np.median(explained) >= least_explained
        return cls(columns, mixture, slopes, least_explained)

    @property
    def key(self) -> tuple[frozenset[int], float]:
        return frozenset(self.columns.tolist()), self.least_explained

    def propose(self, w: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """New points, and their log Hastings ratios."""
        n, fresh = len(w), self.mixture.sample(len(w), rng)
        x, log_q = _features(self.mixture, np.vstack([w[:, self.columns], fresh]))
        moved = w + (x[n:] - x[:n]) @ self.slopes
        moved[:, self.columns] = fresh
        return moved, log_q[:n] - log_q[n:]


def _features(mixture: StudentMixture, s: Floats) -> tuple[Floats, Floats]:
    """A level and slopes for each component, slopes that all share, and the log density."""
    white = mixture.whitened(s)
    shares, log_q = mixture.memberships(np.square(white).sum(axis=1))
    centre = mixture.weights @ mixture.means
    variances = np.square(mixture.means - centre) + np.square(mixture.factors).sum(axis=2)
    shared = (s - centre) / np.sqrt(mixture.weights @ variances)
    return np.vstack([shares, *(shares[:, None] * white), shared.T]).T, log_q


@dataclass(eq=False)
class BlockJumps:
    """The kernel. Each call draws one block, by how far it moves the slow parameters."""

    box: TransportMap
    blocks: list[list[JumpBlock]] = field(default_factory=list)
    """Each as it serves the even chains, and the odd ones."""
    travels: list[Travel] = field(default_factory=list)
    odds: Floats = field(default_factory=lambda: np.empty(0))

    def efficiencies(self, variances: Floats, slowness: Floats) -> Floats:
        """Of each block, over the parameters as `slowness` weighs them."""
        return np.array([each.efficiency(variances) @ slowness for each in self.travels])

    def refit(self, folds: list[Floats], slowness: Floats, rng: np.random.Generator) -> None:
        """To the draws for the even chains and for the odd ones.

        New blocks form around slow parameters, with those that depend on them nonlinearly.
        """
        fitted = [
            self.box.forward(u[rng.permutation(len(u))[: SETTINGS.most_fitted]]) for u in folds
        ]
        merits = self.efficiencies(np.maximum(np.vstack(folds).var(axis=0), 1e-300), slowness)
        best = np.argsort(-merits)[: SETTINGS.kept]
        chosen = {self.blocks[k][0].key: self.travels[k] for k in best}
        dependence = _nonlinear_dependence(np.vstack(fitted)[::2])
        for first in rng.choice(len(slowness), 2 * SETTINGS.blocks, p=slowness).tolist():
            partners = np.argsort(-dependence[first])[: min(SETTINGS.partners, len(slowness) - 1)]
            keys = dependence[first, partners] / rng.exponential(size=len(partners))
            others = partners[np.argsort(-keys)[: rng.integers(SETTINGS.largest_block)]]
            least = float(rng.choice(SETTINGS.least_explained))
            if len(chosen) < SETTINGS.blocks:
                chosen.setdefault((frozenset([first, *others.tolist()]), least), Travel())
        self.blocks = [
            [JumpBlock.fit(w, np.array(sorted(columns)), least, rng) for w in fitted]
            for columns, least in chosen
        ]
        self.travels = list(chosen.values())
        self.odds = np.full(len(chosen), 0.5 / len(chosen))
        self.odds[: len(best)] += merits[best] / (merits[best].sum() + 1e-300)
        self.odds /= self.odds.sum()
        for each in self.travels:
            each.fade(0.7)

    @np.errstate(invalid="ignore")
    def __call__(self, particles: Particles, density: Tempered, rng: np.random.Generator) -> None:
        index, box, before = rng.choice(len(self.odds), p=self.odds), self.box, particles.u.copy()
        w, log_hastings = box.forward(before), np.empty(len(before))
        for fold, block in enumerate(self.blocks[index]):
            w[fold::2], log_hastings[fold::2] = block.propose(w[fold::2], rng)
        proposed = density.at(box.inverse(w))
        log_hastings += box.log_jacobian(before) - box.log_jacobian(proposed.u)
        density.accept(particles, proposed, log_hastings, rng)
        self.travels[index].add(before, particles.u, len(particles))


def _nonlinear_dependence(w: Floats) -> Floats:
    """For each two columns, the squared correlations of their ranks' Legendre polynomials."""
    n, dim = w.shape
    terms = np.polynomial.legendre.legvander(2 * average_ranks(w) / (n + 1) - 1, 3)
    terms = (terms[..., 1:] * np.sqrt([3, 5, 7])).reshape(n, -1)
    squares = np.square(terms.T @ terms / n).reshape(dim, 3, dim, 3)
    dependence = squares.sum(axis=(1, 3)) - squares[:, 0, :, 0]
    np.fill_diagonal(dependence, -1)
    return dependence
