"""Features of an image, or of a field in three dimensions, with any channels and gaps.

- The spectrum, in which a stationary Gaussian field's score is linear (Whittle 1954).
- The means of φ(a value) ψ(its neighbours), at each level of a pyramid of halved images. They span
  the score of a Markov field's pseudo-likelihood (Besag 1975). ψ are random functions.
- What averaging loses: coarse pictures of the level and of the spread, and where the brightest
  and darkest parts lie.
"""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import final

import numpy as np
from scipy import fft

from posterity.archive import storable
from posterity.arrays import Floats, quiet_nan
from posterity.estimators.structures import statistics
from posterity.estimators.structures.bank import Bank, Blocks, joined
from posterity.estimators.structures.statistics import Standardised, normalised, softened
from posterity.estimators.structures.vectors import FEW_VALUES
from posterity.simulation.structure import SHORTEST_SIDE, image_axes

_LEVELS = 3
"""Of the pyramid. The spectrum and the coarse picture cover larger scales."""
_COARSE = 200
"""The cosine coefficients of the coarse picture, over all channels."""
_COARSE_SPREAD = 25
"""Likewise for that of the spread, about a picture of as many."""


@final
@storable("bank.image")
@dataclass(frozen=True, eq=False)
class ImageBank(Bank):
    """A dataset is (rows, columns) or a volume, and may have a first or last axis of channels."""

    seed: int = 0
    log_widths: Floats | None = None
    axes: np.ndarray | None = None

    @classmethod
    def of(cls, x: Floats) -> "ImageBank":
        """With the scales and the principal axes that these examples show."""
        bank = cls(x.shape[1:])
        with quiet_nan():
            widths = statistics.log_widths(bank._channels(x[:100]))
            bank = dataclasses.replace(bank, log_widths=widths)
            if x[0].size <= FEW_VALUES:
                return bank
            values = Standardised.of(statistics.warped(bank._channels(x), widths), 4)
            axes = statistics.principal_axes(statistics.centred_rows(values))
        return dataclasses.replace(bank, axes=axes)

    def blocks(self, x: Floats) -> Blocks:
        raw = self._channels(x)
        x = statistics.warped(raw, self.log_widths)
        channels, space = x.shape[1], tuple(range(2, 2 + len(self._sides)))
        values = Standardised.of(x, max(32 // channels, 10))
        z = values.z.reshape(len(x), channels, *self._sides)
        pyramid = [z]
        while len(pyramid) < _LEVELS and min(pyramid[-1].shape[2:]) >= SHORTEST_SIDE:
            pyramid.append(_halved(pyramid[-1]))
        cosines = fft.dctn(z, axes=space, norm="ortho")
        side = round((_COARSE / channels) ** (1 / len(space)))
        coarse = cosines[(..., *[slice(side)] * len(space))].reshape(len(x), channels, -1)
        modes = fft.rfftn(z, axes=space, norm="ortho").reshape(len(x), channels, -1)
        hidden = max(10 // channels, 4)
        blocks = {
            "distribution of the values": joined(values.features, np.nanmean(raw, axis=2)),
            "spectrum": self._spectrum(modes, cosines.reshape(values.z.shape), values.scale),
            "dependence on neighbours": joined(*(self._local(each, hidden) for each in pyramid)),
            "places of peaks": joined(*(_peaks(each, values.scale) for each in pyramid[1:])),
            "coarse picture of the spread": _coarse_spread(z, values.scale),
        }
        if channels > 1:
            first, second = np.triu_indices(channels, 1)
            power = (modes.real**2 + modes.imag**2) @ self._fourier[1]
            cross = (modes[:, first] * modes[:, second].conj()).real @ self._fourier[1]
            coherence = cross / np.sqrt(power[:, first] * power[:, second])
            blocks["dependence between the channels"] = coherence
        if x[0].size <= FEW_VALUES:
            return blocks | {"values": x}
        blocks["coarse picture"] = coarse * values.scale
        if self.axes is not None:
            blocks["principal components"] = statistics.centred_rows(values) @ self.axes
        return blocks

    def _channels(self, x: Floats) -> Floats:
        space = [axis + 1 for axis in image_axes(self.shape)]
        moved = np.moveaxis(x, space, range(-len(space), 0))
        return np.ascontiguousarray(moved).reshape(len(x), -1, math.prod(self._sides))

    def _spectrum(self, modes: np.ndarray, cosines: np.ndarray, scale: Floats) -> Floats:
        """By distance and direction. The cosines serve fields that are not periodic."""
        rings, octaves, directions = self._fourier
        power = modes.real**2 + modes.imag**2
        absolute = np.log(joined(power @ rings, cosines**2 @ self._cosine_rings, axes=2))
        shares = (power @ directions).reshape(*power.shape[:2], -1, octaves.shape[1])
        return joined(absolute + 2 * np.log(scale), shares / (power @ octaves)[:, :, None])

    def _local(self, z: np.ndarray, hidden: int) -> Floats:
        """For the values that have all their neighbours."""
        dim, soft = z.ndim - 2, softened(z)

        def moved(offsets: dict[int, int]) -> np.ndarray:
            steps = (offsets.get(axis, 0) for axis in range(dim))
            return soft[(..., *(slice(1 + step, step - 1 or None) for step in steps))]

        inner = moved({}).shape
        inputs = np.empty((*inner[:2], 2 * dim + 2, *inner[2:]), np.float32)
        for axis in range(dim):
            before, after = moved({axis: -1}), moved({axis: 1})
            inputs[:, :, axis] = 0.5 * (before + after)
            inputs[:, :, dim + axis] = np.abs(before - after)
        corners = itertools.product((-1, 1), repeat=2)
        inputs[:, :, -2] = 0.25 * reduce(np.add, (moved({0: a, 1: b}) for a, b in corners))
        inputs[:, :, -1] = 1
        inputs = inputs.reshape(*inputs.shape[:3], -1)
        count, centre = inputs.shape[-1], moved({}).reshape(*inner[:2], -1)
        residual, size = normalised(centre - inputs[:, :, :dim].mean(axis=2), count)
        slopes = inputs[:, :, dim : 2 * dim]
        mean_slopes = slopes.mean(axis=3, keepdims=True)
        slopes *= 1 / (mean_slopes + 1e-12)
        factors = np.stack(
            [inputs[:, :, -1], centre, residual * residual, np.abs(residual)], axis=2
        )
        sums = statistics.random_moments(factors, inputs, hidden, self.seed)
        return joined(sums / count, size, np.log(mean_slopes))

    @cached_property
    def _sides(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in image_axes(self.shape))

    @cached_property
    def _fourier(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weights of the modes in narrow rings, in wide ones, and in those by direction."""
        *full, half = self._sides
        grid = np.meshgrid(*map(fft.fftfreq, full), fft.rfftfreq(half), indexing="ij")
        k = np.reshape(grid, (len(grid), -1))
        with quiet_nan():
            length = np.linalg.norm(k, axis=0)
            unit = np.nan_to_num(k / length)
            rings, octaves = (statistics.band_weights(np.log(length), bands) for bands in (28, 6))
        pairs = list(itertools.combinations(unit, 2))
        shapes = [*unit[1:] ** 2, *(a * b for a, b in pairs), *((a * b) ** 2 for a, b in pairs)]
        directions = np.hstack([each[:, None] * octaves for each in shapes])
        return rings, octaves, directions.astype(np.float32)

    @cached_property
    def _cosine_rings(self) -> np.ndarray:
        grid = np.meshgrid(*(np.arange(side) / side for side in self._sides), indexing="ij")
        with quiet_nan():
            return statistics.band_weights(np.log(np.linalg.norm(grid, axis=0)).ravel(), 16)


def _halved(z: np.ndarray) -> np.ndarray:
    """The means of blocks of two along each axis of space."""
    for axis in range(2, z.ndim):
        before, stop = (slice(None),) * axis, z.shape[axis] // 2 * 2
        z = 0.5 * (z[(*before, slice(0, stop, 2))] + z[(*before, slice(1, stop, 2))])
    return z


def _coarse_spread(z: np.ndarray, scale: Floats) -> Floats:
    """The lowest cosine coefficients of the sizes and squares of what those of z leave."""
    side = max(round((_COARSE_SPREAD / z.shape[1]) ** (1 / (z.ndim - 2))), 3)
    waves = [fft.dct(np.eye(n, dtype=z.dtype), norm="ortho")[:, :side] for n in z.shape[2:]]

    def projected(values: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
        for matrix in reversed(matrices):
            values = np.moveaxis(values @ matrix, -1, 2)
        return values

    left = np.abs(z - projected(projected(z, waves), [each.T for each in waves]))
    sizes, squares = (projected(v, waves).reshape(*z.shape[:2], -1) for v in (left, left * left))
    return joined(sizes * scale, *(each[..., 1:] / each[..., :1] for each in (sizes, squares)))


def _peaks(z: np.ndarray, scale: Floats) -> Floats:
    """The height, mass, centroid and spread of what is over half the highest value, or lowest."""
    grid = np.reshape(np.indices(z.shape[2:]), (z.ndim - 2, -1)).T / z.shape[2:] - 0.5
    terms = np.hstack([np.ones((len(grid), 1)), grid, grid**2]).astype(np.float32)
    flat = z.reshape(*z.shape[:2], 1, -1)
    signed = np.concatenate([flat, -flat], axis=2)
    height = signed.max(axis=3, keepdims=True)
    sums = np.square(np.maximum(signed - 0.5 * height, 0)) @ terms
    centroid, squares = np.split(sums[..., 1:] / sums[..., :1], 2, axis=3)
    spread = np.sqrt(np.maximum(squares - centroid**2, 0))
    return joined(height * scale[..., None], np.log(sums[..., :1]), centroid, spread)
