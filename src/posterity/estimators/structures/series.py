"""Features of a time series, with any number of channels, irregular times and gaps.

The score of a series is Σₜ s(xₜ, its past). Three kinds of feature are built to span it:

- the spectrum, in which a stationary Gaussian series' score is linear (Whittle 1953);
- the means of φ(xₜ) ψ(past), where φ holds the moments of the innovation and ψ random functions of
  the last values, of moving averages of their level and size, and of the time since the last one;
- what averaging loses: the course of the series, and where its peaks and changes lie.

Near one series with gaps or irregular times, the scores of `state_space.py` join them.
"""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np
from scipy import fft

from posterity.archive import storable
from posterity.arrays import Floats, quiet_nan
from posterity.errors import InputError
from posterity.estimators.structures import statistics
from posterity.estimators.structures.bank import Bank, Blocks, joined
from posterity.estimators.structures.sets import by_channel
from posterity.estimators.structures.state_space import StateSpace
from posterity.estimators.structures.statistics import Standardised, grouped, softened
from posterity.estimators.structures.steps import NEIGHBOURS, Steps, delayed, lagged_products
from posterity.estimators.structures.vectors import FEW_VALUES
from posterity.simulation.structure import row_axis

_FEW_CHANNELS, _GROUPS = 6, 2
"""The features of more channels are averaged, in so many groups of neighbours."""
_MOST_NAMED = 100
"""Up to so many channels also keep their own level and size."""
_NEARLY_EVEN = 0.03
"""The gaps for each value, and the relative spread of the intervals, that lose next to nothing."""
_UNEVEN = 1.5
"""The ratio of the upper to the lower decile of the mean squared steps, if times are irregular."""


@final
@storable("bank.series")
@dataclass(frozen=True, eq=False)
class SeriesBank(Bank):
    """A dataset is (steps,), (steps, channels) or (channels, steps)."""

    seed: int = 0
    time: int | None = None
    """The channel that holds the times."""
    drops_time: bool = False
    """Whether those are the same in all datasets, and so are no data."""
    clock: Floats | None = None
    """Without such a channel, the times that the simulations' steps imply; None if regular."""
    log_widths: Floats | None = None
    axes: np.ndarray | None = None

    @classmethod
    def of(cls, x: Floats, time: int | None = None) -> "SeriesBank":
        """With the times, the scales and the principal axes that these examples show."""
        shape = x.shape[1:]
        channels = by_channel(x, row_axis(shape))
        count = channels.shape[1]
        if time is not None and not (count > 1 and -count <= time < count):
            raise InputError(f"time is column {time}, but the rows of x have {count} columns")
        with quiet_nan():
            time = _time_channel(channels) if time is None else time % count
            is_fixed = time is not None and not (np.abs(np.diff(channels[:, time].T)) > 0).any()
            bank = cls(shape, 0, time, is_fixed)
            channels = bank.channels(x)[0]
            widths = statistics.log_widths(channels[:100])
            values = Standardised.of(statistics.warped(channels, widths), 4)
            clock = _implied_clock(values) if time is None else None
            is_large = math.prod(shape) > FEW_VALUES
            axes = statistics.principal_axes(statistics.centred_rows(values)) if is_large else None
        return dataclasses.replace(bank, clock=clock, log_widths=widths, axes=axes)

    @property
    def free_axis(self) -> int:
        return row_axis(self.shape)

    def near(self, x: Floats) -> Bank:
        """If the series is uneven, with the scores of a state-space model that is fitted to it."""
        with quiet_nan():
            (values,), (times,) = self.measured(self.lengthened(x[None]))
            known, intervals = ~np.isnan(values), np.diff(times)
            has_gaps = (known[:, 1:] > known[:, :-1]).sum() > _NEARLY_EVEN * known.sum()
            is_uneven = has_gaps or intervals.std() > _NEARLY_EVEN * intervals.mean()
            if not is_uneven or len(values) > _FEW_CHANNELS:
                return self
            return UnevenSeriesBank(self.shape, self, StateSpace.fit(values, times))

    def measured(self, x: Floats) -> tuple[Floats, Floats]:
        """The warped channels, without any that holds the times, and the times."""
        raw, times = self.channels(x)
        x = statistics.warped(raw, self.log_widths)
        return x if self.time is None or self.drops_time else np.delete(x, self.time, 1), times

    def blocks(self, x: Floats) -> Blocks:
        raw, times = self.channels(x)
        x = statistics.warped(raw, self.log_widths)
        channels = x.shape[1]
        shown = channels if channels <= _FEW_CHANNELS else _GROUPS
        values = Standardised.of(x, max(32 // shown, 10))
        steps = Steps.of(values, times)
        regular = values if self.time is None else _regridded(values, times)
        spectrum, peaks, cross = self._spectrum(regular, shown)
        by_kind = {
            "distribution of the values": joined(values.features, np.nanmean(raw, axis=2), axes=2),
            "spectrum": joined(spectrum, steps.features, axes=2),
            "dependence on the past": self._dynamics(values, steps, max(20 // shown, 8)),
            "places of peaks and changes": joined(peaks, _places(steps), axes=2),
            "course in time": self._course(values, steps, shown),
        }
        if self.time is not None or self.clock is not None:
            by_kind["covariances by time lag"] = lagged_products(values, times, 2 + 6 // shown)
        blocks = {kind: grouped(features, shown) for kind, features in by_kind.items()}
        if channels > 1:
            blocks["dependence between the channels"] = cross
        if _FEW_CHANNELS < channels <= _MOST_NAMED:
            blocks["levels of the channels"] = joined(values.centre, np.log(values.scale))
        if self.axes is not None:
            blocks["principal components"] = statistics.centred_rows(values) @ self.axes
        elif x[0].size <= FEW_VALUES:
            blocks["values"] = x
        return blocks

    def channels(self, x: Floats) -> tuple[Floats, Floats]:
        """(datasets, channels, steps) in order of time, and times that broadcast against it."""
        x = by_channel(x, self.free_axis)
        if self.time is None:
            times = np.arange(x.shape[2], dtype=float) if self.clock is None else self.clock
            return x, times[None, None]
        if (np.diff(x[:, self.time]) < 0).any():
            x = np.take_along_axis(x, np.argsort(x[:, [self.time]], kind="stable"), axis=2)
        times = np.fmax.accumulate(x[:, [self.time]], axis=2)
        times = np.nan_to_num(times - np.fmin.reduce(times, axis=2, keepdims=True))
        return np.delete(x, self.time, axis=1) if self.drops_time else x, times

    def _spectrum(self, values: Standardised, shown: int) -> tuple[Floats, Floats, Floats]:
        """Band powers with autocorrelations; the highest peak; and cross-correlations."""
        z, steps = values.z, values.z.shape[2]
        size = self._padded
        modes = fft.rfft(z, size)
        power = modes.real**2 + modes.imag**2
        lags = np.unique(np.r_[1:7, np.geomspace(7, max(steps / 3, 7), 24 // shown)].astype(int))
        lags = lags[lags < steps]
        present = np.ones((1, 1, steps), np.float32) if values.present is None else values.present
        seen = fft.rfft(present.astype(np.float32), size)
        pairs = np.maximum(fft.irfft(seen * seen.conj(), size)[..., lags], 1)
        bands = np.log(power @ self._bands[min(shown, 2) - 1] / present.sum(axis=2, keepdims=True))
        spectrum = joined(bands, fft.irfft(power, size)[..., lags] / pairs, axes=2)

        top = power[..., 1:-1].argmax(axis=2)[..., None] + 1
        around = np.take_along_axis(power, top + np.arange(-1, 2), axis=2)
        height = around.sum(axis=2, keepdims=True)
        frequency = (top + (around[..., 2:] - around[..., :1]) / height) / size
        phase = np.take_along_axis(modes, top, axis=2) / np.sqrt(height)
        peaks = joined(
            frequency, np.log(frequency), np.log(height), np.sqrt(height) * values.scale,
            phase.real, phase.imag, axes=2,
        )  # fmt: skip

        channels = z.shape[1]
        first, second = np.triu_indices(channels, 1)
        if channels > _FEW_CHANNELS:  # Only neighbours, so that the cost stays linear.
            first, second = np.arange(channels - 1), np.arange(1, channels)
        seen = np.broadcast_to(seen, (len(seen), channels, seen.shape[2]))
        near = np.r_[0, lags[:: max(1, shown // 2)], -lags[:: max(1, shown // 2)]]
        sums, counts = (
            fft.irfft(each[:, first] * each[:, second].conj(), size)[..., near]
            for each in (modes, seen)
        )
        cross = sums / np.maximum(counts, 1)
        return spectrum, peaks, cross if channels <= _FEW_CHANNELS else grouped(cross, _GROUPS)

    def _dynamics(self, values: Standardised, steps: Steps, hidden: int) -> Floats:
        channels, length = values.z.shape[1:]
        before, e = softened(steps.before), steps.innovation
        weight = np.float32(1) if values.present is None else values.present.astype(np.float32)
        square, near = e * e, 1 / (0.5 + steps.interval)
        past = delayed(square + (1 - weight))
        sizes = [past, *(_moving_average(past, decay) for decay in (0.4, 0.7, 0.88, 0.97))]
        usual = 1 / (0.3 + 0.25 * sizes[1] + 0.45 * sizes[2])
        inputs = [before, delayed(before), delayed(e), np.abs(before) - 0.8]
        inputs += [_moving_average(before, decay) for decay in (0.6, 0.92)]
        inputs += [np.log(0.3 + 0.7 * each) for each in sizes]
        inputs += [2 * usual - 2, 3 * near - 2, 0.3 / (0.1 + steps.interval)]
        inputs += [np.linspace(-1.5, 1.5, length, dtype=np.float32)]
        for shift in range(1, min(channels, NEIGHBOURS + 1)):
            other, age = (np.roll(each, shift, axis=1) for each in (before, near))
            inputs += [other, np.roll(e, shift, axis=1), 3 * (near - age)]
        factors = [weight, e, square, square * usual, np.abs(e), e * before]
        first, second = (_stacked(each, values.z.shape) for each in (factors, [*inputs, 1]))
        sums = statistics.random_moments(first, second, hidden, self.seed)
        return joined(sums / steps.count[..., None], axes=2)

    def _course(self, values: Standardised, steps: Steps, shown: int) -> Floats:
        """Cosine coefficients of the level and of the size of the steps, and the first values."""
        length, terms = values.z.shape[2], max(48 // shown, 12)
        level = (steps.filled @ self._cosines[:, :terms]) * values.scale
        sizes = np.abs(steps.innovation) @ self._cosines[:, : terms // 4]
        starts = np.unique(np.geomspace(1, length, 10).astype(int)) - 1
        early = np.add.reduceat(steps.filled, starts, axis=2) / np.diff(starts, append=length)
        return joined(level, sizes, values.centre + early * values.scale, axes=2)

    @cached_property
    def _padded(self) -> int:
        return fft.next_fast_len(self.shape[self.free_axis] + 8, real=True)

    @cached_property
    def _bands(self) -> list[np.ndarray]:
        """For one channel and for several: bands of equal width, then of equal ratio."""
        k = np.arange(self._padded // 2 + 1.0)
        with quiet_nan():
            return [
                np.hstack([statistics.band_weights(each, bands) for each in (k, np.log(k))])
                for bands in (24, 10)
            ]

    @cached_property
    def _cosines(self) -> np.ndarray:
        length = self.shape[self.free_axis]
        angles = np.outer(np.arange(length) + 0.5, np.arange(1, min(length, 49))) * np.pi / length
        return (np.cos(angles) / length).astype(np.float32)


@final
@storable("bank.uneven-series")
@dataclass(frozen=True, eq=False)
class UnevenSeriesBank(Bank):
    """The features of a `series`, and the scores of a `model` that was fitted to one dataset."""

    series: SeriesBank
    model: StateSpace

    @property
    def free_axis(self) -> int:
        return self.series.free_axis

    def blocks(self, x: Floats) -> Blocks:
        return self.series.blocks(x) | self.model.blocks(*self.series.measured(x))


def _regridded(values: Standardised, times: Floats) -> Standardised:
    """Interpolated to as many regular times. Those far from any known value are gaps."""
    length = values.z.shape[2]
    known = np.ones(values.z.shape, bool) if values.present is None else values.present
    z, present, grid = np.zeros_like(values.z), np.zeros_like(known), np.arange(length)
    steps = times[:, 0] * (length - 1) / np.maximum(times[:, 0, -1:], 1e-300)
    for at in zip(*np.nonzero(known.any(axis=2)), strict=True):
        own = steps[at[0]][known[at]]
        present[at] = own.searchsorted(grid - 2) < own.searchsorted(grid + 2)
        z[at] = np.interp(grid, own, values.z[at][known[at]]) * present[at]
    return dataclasses.replace(values, z=z, present=present)


def _places(steps: Steps) -> Floats:
    """Where the cumulative sums of the level and the size stray most (Page 1954), and the peaks."""
    length = steps.filled.shape[2]
    both = np.stack([steps.filled, np.abs(steps.innovation)], axis=2)
    sums = np.cumsum(both - both.mean(axis=3, keepdims=True), axis=3)
    smooth = _moving_average(steps.filled, 1 - min(0.5, 64 / length))
    curves = np.concatenate([np.abs(sums), smooth[:, :, None], -smooth[:, :, None]], axis=2)
    at = curves.argmax(axis=3)[..., None]
    heights = np.take_along_axis(sums, at[:, :, :2], 3) / length, curves[:, :, 2:].max(axis=3)
    return joined(at / length, *heights, axes=2)


def _stacked(parts: list[Any], shape: tuple[int, ...]) -> np.ndarray:
    """(datasets, channels, parts, steps), of parts that broadcast to `shape`."""
    stack = np.empty((*shape[:2], len(parts), shape[2]), np.float32)
    for at, part in enumerate(parts):
        stack[:, :, at] = part
    return stack


def _moving_average(values: np.ndarray, decay: float) -> np.ndarray:
    """With exponential weights, by doubling their reach: quicker than a recursion in NumPy."""
    average, reach = values * np.float32(1 - decay), 1
    average[..., 0] = values[..., 0]
    while decay**reach > 0.02 and reach < values.shape[-1]:
        average[..., reach:] += np.float32(decay**reach) * average[..., :-reach]
        reach *= 2
    return average


def _time_channel(x: Floats) -> int | None:
    """The first of several channels that rises in every dataset."""
    steps = np.diff(x[:100], axis=2)
    rising = ~(steps < 0).any(axis=(0, 2)) & ((steps > 0).sum((0, 2)) > (steps == 0).sum((0, 2)))
    return int(rising.argmax()) if x.shape[1] > 1 and rising.any() else None


def _implied_clock(values: Standardised) -> Floats | None:
    """Times that only the simulator knows: each interval is the mean squared step across it."""
    z = values.z if values.present is None else np.where(values.present, values.z, np.nan)
    squares = np.diff(z, axis=2).reshape(-1, z.shape[2] - 1) ** 2
    intervals = np.nanmean(np.minimum(squares / np.nanmean(squares, axis=1)[:, None], 20), axis=0)
    low, middle, high = np.nanquantile(intervals, [0.1, 0.5, 0.9])
    if len(squares) < 100 or not high > _UNEVEN * low:
        return None
    return np.r_[0, np.cumsum(np.nan_to_num(intervals, nan=middle), dtype=float)]
