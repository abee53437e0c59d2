"""A monotone map of each coordinate, learned so that Hamiltonian trajectories can take long steps.

Where only a sum of two rates matters, the ridge is bent on their log scales and straight on their
linear ones; where only a product does, it is the reverse. So each coordinate gets a map φ whose
log slope is linear between knots. That includes every power of a parameter and its logarithm.

The maps minimise tr (C F)^½, where C is the covariance of the mapped draws and F that of their
gradients. That is about the sum, over all directions, of the posterior's length over its thickness.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from posterity.arrays import Floats


@dataclass(frozen=True)
class WarpSettings:
    knots: int = 8
    """Five fitted published models worse, and fourteen no better."""
    outer_share: float = 0.005
    """Of the draws lie beyond each outer knot."""
    even_share: float = 0.3
    """The knots lie so far from the draws' quantiles towards even spacing, to cover the tails."""
    penalty: float = 0.2
    """On the squared changes of the log slope. Each kink adds to a trajectory's energy error."""
    steepest: float = 3.0
    """The bound on each log slope."""
    iterations: int = 40
    """Of L-BFGS. Later ones gain under a percent."""


SETTINGS = WarpSettings()


@dataclass(frozen=True, eq=False)
class Warp:
    """`log_slopes` at rising `knots`, both (d, k). Beyond the outer ones the slope is constant."""

    knots: Floats
    log_slopes: Floats

    def forward(self, x: Floats) -> Floats:
        """An infinite x stays so."""
        start, level, log_slope, bend = self._terms(_piece(x, self.knots))
        with np.errstate(invalid="ignore"):
            inner = level + np.exp(log_slope) * (x - start) * special.exprel(bend * (x - start))
        return np.where(np.isinf(x), x, inner)

    @np.errstate(invalid="ignore", divide="ignore")
    def inverse(self, w: Floats) -> tuple[Floats, Floats, Floats]:
        """x, and there ln φ′ and its derivative."""
        start, level, log_slope, bend = self._terms(_piece(w, self._pieces[1, :, 1:]))
        straight = (w - level) * np.exp(-log_slope)
        rise = np.log1p(bend * straight)
        return start + np.where(bend == 0, straight, rise / bend), log_slope + rise, bend

    def _terms(self, piece: NDArray[np.intp]) -> Floats:
        return self._pieces.reshape(4, -1).take(piece, axis=1)

    @cached_property
    def _pieces(self) -> Floats:
        """(4, d, k + 1): where each piece starts, and there φ, ln φ′ and its derivative."""
        widths, rises = np.diff(self.knots), np.diff(self.log_slopes)
        lengths = np.exp(self.log_slopes[:, :-1]) * widths * special.exprel(rises)
        levels = np.cumsum(np.pad(lengths, ((0, 0), (1, 0))), axis=1)
        levels += np.mean(self.knots - levels, axis=1, keepdims=True)
        starts = np.pad([self.knots, levels, self.log_slopes], ((0, 0), (0, 0), (1, 0)), "edge")
        return np.array([*starts, np.pad(rises / widths, ((0, 0), (1, 1)))])


def _piece(values: Floats, edges: Floats) -> NDArray[np.intp]:
    """Of each value, numbered through all the coordinates."""
    passed = (values >= edges.T[:, None]).sum(axis=0, dtype=np.uint8)
    return passed + np.arange(len(edges)) * (edges.shape[1] + 1)


def fit_warp(x: Floats, gradients: Floats, weights: Floats) -> Warp:
    """To draws and the log density's gradients, each of which counts times its row's weight."""
    shares = np.linspace(SETTINGS.outer_share, 1 - SETTINGS.outer_share, SETTINGS.knots)
    quantiles = np.quantile(x, shares, axis=0)
    even = np.linspace(quantiles[0], quantiles[-1] + 1e-9, SETTINGS.knots)
    knots = (quantiles + SETTINGS.even_share * (even - quantiles)).T
    found = optimize.minimize(
        warp_loss,
        np.zeros(knots.size),
        args=(knots, x, gradients, weights),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-SETTINGS.steepest, SETTINGS.steepest)] * knots.size,
        options={"maxiter": SETTINGS.iterations},
    )
    return Warp(knots, found.x.reshape(knots.shape))


def warp_loss(
    log_slopes: Floats, knots: Floats, x: Floats, gradients: Floats, weights: Floats
) -> tuple[float, Floats]:
    """ln tr (1 + C F)^½ with the penalty, and its gradient by the flattened log slopes."""
    a, piece, widths = log_slopes.reshape(knots.shape), _piece(x, knots), np.diff(knots)
    start, level, log_slope, bend = Warp(knots, a)._terms(piece)
    offset, rises, penalty = x - start, np.diff(a), SETTINGS.penalty / len(knots)
    straight, slope = np.exp(log_slope) * offset, np.exp(log_slope + bend * offset)
    inner, g = straight * special.exprel(bend * offset), weights * (gradients - bend) / slope
    value, by_w, by_g = _log_trace(level + inner, g)

    def by_piece(values: Floats) -> Floats:
        totals = np.bincount(piece.ravel(), values.ravel(), knots.size + len(knots))
        return totals.reshape(len(knots), -1).astype(float)

    by_start = by_piece(by_w * inner - by_g * g)
    by_bend = by_piece(
        by_w * straight * offset * _first_moment(bend * offset)
        - by_g * (g * offset + weights / slope)
    )
    # A longer piece shifts all the draws beyond it.
    beyond = np.cumsum(by_piece(by_w)[:, ::-1], axis=1)[:, ::-1][:, 2:] * np.exp(a[:, :-1]) * widths
    by_rise = by_bend[:, 1:-1] / widths + beyond * _first_moment(rises) + 2 * penalty * rises
    by_a = by_start[:, 1:]
    by_a[:, 0] += by_start[:, 0]
    by_a[:, :-1] += beyond * special.exprel(rises) - by_rise
    by_a[:, 1:] += by_rise
    return value + penalty * np.square(rises).sum(), by_a.ravel()


def _log_trace(w: Floats, g: Floats) -> tuple[float, Floats, Floats]:
    """ln tr (1 + C F)^½, and its derivatives by the draws and by their gradients."""
    n, w = len(w), w - w.mean(axis=0)
    root = np.linalg.cholesky(w.T @ w / n + np.diag(1e-9 * w.var(axis=0) + 1e-30))
    white = g @ root
    stiffness, axes = np.linalg.eigh(white.T @ white / n)
    roots = np.sqrt(1 + np.maximum(stiffness, 0))
    outer, back = 1 / (n * roots * roots.sum()), np.linalg.solve(root.T, axes)
    by_w = (w @ back * (outer * stiffness)) @ back.T
    return float(np.log(roots.sum())), by_w, (white @ axes * outer) @ (root @ axes).T


def _first_moment(z: Floats) -> Floats:
    """∫ t exp(z t) dt from 0 to 1."""
    small = np.abs(z) < 1e-4
    return np.where(small, 0.5 + z / 3, (np.exp(z) - special.exprel(z)) / np.where(small, 1, z))
