"""From a series' coefficients to a density on a grid (Izbicki and Lee 2017).

The series is cut off, and repaired to (q − ξ)₊. Stretches with less mass than δ are then deleted,
and the rest is raised to the power α. Held-out quadratic loss chooses the cut-off, δ and α.
"""

import math
from dataclasses import dataclass, replace
from typing import final

import numpy as np
from scipy import ndimage

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators.densities.series import FLOOR, basis_values, repaired

EMPTY = 1e-9
"""The height below which a repaired cell counts as empty."""


@final
@dataclass(frozen=True)
class FlexCodeSettings:
    terms: int = 63
    tensor_terms: int = 15
    """The default terms along an axis; a tensor product regresses their square."""
    most_terms: int = 511
    most_tensor_terms: int = 63
    """These bound the grid, and so the memory, of each dataset's density."""
    fewest_terms: int = 7
    """Of a network that is trained again without the terms that were noise."""
    term_price: float = 0.5
    """In standard errors of its held-out gain. A long run of noise then seldom pays its way."""
    bumps: tuple[float, ...] = (0.0, 0.01, 0.03, 0.06, 0.1, 0.15)
    sharpnesses: tuple[float, ...] = (1.0, 0.8, 1.2, 1.5, 2.0)
    """The values of δ and α that are tried. A tie goes to the first, which changes nothing."""
    tuning_cells: int = 2**21
    """In the held-out densities on which they are tried, which bounds the time."""
    width: int = 64
    depth: int = 4
    """Of the network. High terms turn quickly with the earlier parameters, which takes depth."""
    chain_steps: int = 10_000
    fewest_steps: int = 800
    """A step costs one pass for each parameter, so beyond two they share these, for even time."""


FLEXCODE = FlexCodeSettings()


@final
@storable("method.flexcode.series")
@dataclass(frozen=True)
class UnitSeries:
    """Σ βᵢφᵢ on the unit interval, or Σ βᵢⱼφᵢφⱼ on the unit square, with φ₀ = 1."""

    basis: str
    terms: tuple[int, ...]
    """For each axis, the highest index that is regressed."""
    kept: tuple[int, ...]
    """For each axis, the highest index that the density uses."""
    bump: float = 0.0
    """δ: connected stretches with less mass are deleted."""
    sharpness: float = 1.0
    """α: the density is raised to this power."""

    @property
    def cells(self) -> int:
        """Along each axis of the grid. A power of two, so that wavelets step at its borders."""
        fineness = 4 if len(self.kept) == 1 else 2
        return max(64, 1 << (fineness * (max(self.kept) + 1) - 1).bit_length())

    def targets(self, unit: Floats) -> Floats:
        """The basis at (n, axes) points, flat and without the constant. NumPy or JAX."""
        values, *others = (self._basis(unit[:, i], terms) for i, terms in enumerate(self.terms))
        for other in others:
            values = (values[:, :, None] * other[:, None]).reshape(len(unit), -1)
        return values[:, 1:]

    def densities(self, coefficients: Floats) -> Floats:
        """For each row of coefficients, a density on the grid: cells of mean 1."""
        return self._finished(self._repaired(coefficients))

    def tuned(self, coefficients: Floats, unit: Floats) -> "UnitSeries":
        """The cut-off, then δ, then α, with the least quadratic loss at held-out points."""
        best = replace(self, kept=self._cut_off(coefficients, unit))
        count = FLEXCODE.tuning_cells // best.cells ** len(self.terms)
        grids = best._repaired(coefficients[:count])
        for option, values in (("bump", FLEXCODE.bumps), ("sharpness", FLEXCODE.sharpnesses)):
            trials = [replace(best, **{option: value}) for value in values]  # type: ignore[arg-type]
            best = min(trials, key=lambda each: quadratic_loss(each._finished(grids), unit[:count]))
        return best

    def shortened(self) -> "UnitSeries | None":
        """With twice the terms that were kept, if that leaves out most.

        A network stops early when most of its outputs are noise, so it trains on without them.
        """
        fewer = min(max(2 * max(self.kept) + 1, FLEXCODE.fewest_terms), self.terms[0])
        if 2 * fewer ** len(self.terms) >= math.prod(self.terms):
            return None
        return UnitSeries(self.basis, self.terms, (fewer,) * len(self.terms))

    def _cut_off(self, coefficients: Floats, unit: Floats) -> tuple[int, ...]:
        """The lowest loss, after each term has paid its share of a standard error.

        The plain minimum over so many cut-offs often keeps dozens of terms that are only noise.
        """
        changes = coefficients * (coefficients - 2 * self.targets(unit))
        prices = FLEXCODE.term_price * changes.std(axis=0) / np.sqrt(len(changes))
        losses = np.r_[-1, changes.mean(axis=0) + prices].reshape(np.add(self.terms, 1))
        for axis in range(losses.ndim):
            losses = losses.cumsum(axis)
        return tuple(map(int, np.unravel_index(losses.argmin(), losses.shape)))

    def _basis(self, unit: Floats, terms: int) -> Floats:
        xp = unit.__array_namespace__()
        return xp.concat(
            [xp.ones_like(unit)[:, None], basis_values(self.basis, unit, terms)], axis=1
        )

    def _repaired(self, coefficients: Floats) -> Floats:
        count, middles = len(coefficients), (np.arange(self.cells) + 0.5) / self.cells
        values = np.column_stack([np.ones(count), coefficients]).astype(np.float32)
        values = values.reshape(count, *np.add(self.terms, 1))
        for kept in self.kept:
            table = self._basis(middles, kept).astype(np.float32)
            values = np.tensordot(values[:, : kept + 1], table, axes=(1, 1))
        flat: np.ndarray = values.reshape(count, -1)
        negative = flat.min(axis=1) < 0
        flat[negative] = repaired(flat[negative])
        return flat.reshape(values.shape)

    def _finished(self, grids: Floats) -> Floats:
        if self.bump:
            grids, broken = grids.copy(), grids.reshape(len(grids), -1).min(axis=1) <= EMPTY
            if broken.any():
                grids[broken] = without_bumps(grids[broken], self.bump)
        if self.sharpness != 1:
            grids = grids**self.sharpness
        scale = (1 - FLOOR) / grids.mean(axis=tuple(range(1, grids.ndim)), keepdims=True)
        return scale * grids + FLOOR


def without_bumps(grids: Floats, least: float) -> Floats:
    """Each grid without its connected stretches of mass below `least`, but for its largest."""
    neighbours = np.zeros((3,) * grids.ndim, bool)
    neighbours[1] = ndimage.generate_binary_structure(grids.ndim - 1, 1)
    labels, _ = ndimage.label(grids > EMPTY, neighbours)
    masses = np.bincount(labels.ravel(), grids.ravel()) / grids[0].size
    mass = masses.astype(grids.dtype)[labels] * (labels > 0)
    largest = mass.max(axis=tuple(range(1, grids.ndim)), keepdims=True)
    return grids * (mass >= np.minimum(least, largest))


def quadratic_loss(grids: Floats, unit: Floats) -> float:
    """The mean of ∫q² − 2q(z), for a grid and a point z in each row."""
    cells = np.minimum(unit * grids.shape[1], grids.shape[1] - 1).astype(np.intp)
    return float(np.square(grids).mean() - 2 * grids[np.arange(len(grids)), *cells.T].mean())
