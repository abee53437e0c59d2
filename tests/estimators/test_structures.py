"""The banks of features, their regression, and the choice between them. None trains a network."""

import numpy as np
import pytest
from scipy import signal

import posterity as po
from posterity.estimators.structures import bank_for, possible_structures
from posterity.estimators.structures.images import ImageBank
from posterity.estimators.structures.projection import Projection
from posterity.estimators.structures.selection import choose
from posterity.estimators.structures.series import SeriesBank
from posterity.estimators.structures.sets import SetBank
from posterity.estimators.structures.vectors import FlatBank
from posterity.packing import packing_axes, parts_of
from posterity.simulation.shards import Shards

BANKS = {"flat": FlatBank, "set": SetBank, "series": SeriesBank, "image": ImageBank}


def autoregression(theta, rng, steps=300):
    noise = rng.standard_normal((len(theta), steps))
    each = zip(theta[:, 0], noise, strict=True)
    return np.array([signal.lfilter([(1 - a * a) ** 0.5], [1, -a], e) for a, e in each])


def texture(theta, rng):
    """Only the diagonal neighbours are correlated."""
    noise, weight = rng.standard_normal((len(theta), 21, 21)), theta[:, :1, None]
    return (noise[:, 1:, 1:] + weight * noise[:, :-1, :-1]) / np.hypot(1, weight)


def skewed_rows(theta, rng):
    z = rng.standard_normal((len(theta), 300))
    return z + theta[:, :1] * (z * z - 1)


def regression(theta, rng):
    return theta[:, :1] * np.cos(np.arange(60) ** 2) + rng.standard_normal((len(theta), 60))


def draws(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.uniform(-0.8, 0.8, (count, 1)), rng


@pytest.mark.parametrize(
    ("simulate", "structure"),
    [(autoregression, "series"), (texture, "image"), (skewed_rows, "set"), (regression, "flat")],
)
def test_the_structure_is_found(simulate, structure):
    theta, rng = draws(400)
    assert choose(theta, simulate(theta, rng)).structure == structure


def test_a_short_series_of_counts_is_not_left_to_a_flat_network():
    rng = np.random.default_rng(0)
    theta, x = rng.uniform([0.5, 0], [3, 0.6], (1000, 2)), np.zeros((1000, 150))
    for step in range(1, 150):
        x[:, step] = rng.poisson(theta[:, 0] + theta[:, 1] * x[:, step - 1])
    assert choose(theta, x).structure == "series"


def test_an_images_features_show_which_way_its_noise_grows():
    theta, rng = draws(1500)
    x = rng.normal(0, np.exp(theta[:, :, None] * np.linspace(-0.5, 0.5, 24) * np.ones((24, 1))))
    bank = bank_for("image", x)
    summary = Projection.fit(theta, bank(x), bank.widths)[1][:, 0]
    least_error = (2 * 24 * np.square(np.linspace(-0.5, 0.5, 24)).sum()) ** -0.5
    error = theta.std() * np.sqrt(1 - np.corrcoef(summary, theta[:, 0])[0, 1] ** 2)
    assert error < 1.2 * least_error


def test_each_array_of_a_dict_gets_its_own_structure_unless_it_is_stated():
    theta, rng = draws(300)
    x = {"trace": autoregression(theta, rng), "map": texture(theta, rng), "count": theta[:, 0]}
    axes = packing_axes(x, "x", leading=1)
    choice = choose(theta, po.arrays.as_data(x, "x", axes), {"map": "series"}, parts_of(axes))
    assert choice.structure == {"trace": "series", "map": "series", "count": "flat"}
    assert list(choice.gains) == ["trace"]


@pytest.mark.parametrize("unit", [1e-30, 1.0, 1e30])
@pytest.mark.parametrize(
    "shape", [(8,), (37, 1), (3, 40), (20, 9), (6, 7), (7, 9, 3), (6, 6, 8), (9, 70)]
)
def test_a_datasets_features_depend_on_no_other(shape, unit):
    x = unit * np.random.default_rng(0).standard_normal((5, *shape))
    x[1], x[2], x[3].flat[::3], x[4].flat[1:] = np.nan, unit, np.nan, np.nan
    for structure in possible_structures(shape):
        bank = BANKS[structure](shape)
        together, alone = bank(x)[:, :-1], bank(x[:1])[:, :-1]
        assert np.isnan(together).all(axis=1).tolist() == [False, True, False, False, False]
        # Of so few steps, each group's lowest band is only the centred mean, whose power can be 0.
        assert np.isnan(alone).sum() <= (2 if (structure, shape) == ("series", (9, 70)) else 0)
        together, alone = (each[:, ~np.isnan(alone[0])] for each in (together, alone))
        size = np.abs(alone[0]) + np.median(np.abs(alone[0]))
        assert np.quantile(np.abs(together[0] - alone[0]) / size, 0.95) < 1e-2


def test_the_summary_of_a_series_is_as_sharp_as_its_likelihood():
    """The Fisher information of the coefficient, at unit variance, is n (1 + a²) / (1 − a²)²."""
    rng = np.random.default_rng(0)
    theta = rng.uniform(0.3, 0.7, (1500, 1))
    x = autoregression(theta, rng)
    bank = bank_for("series", x)
    summaries = Projection.fit(theta, bank(x), bank.widths)[1]
    middle = np.abs(summaries[:, 0]) < 0.5
    design = np.column_stack([summaries[middle, :2], np.ones(middle.sum())])
    errors = theta[middle] - design @ np.linalg.lstsq(design, theta[middle])[0]
    assert errors.std() == pytest.approx(0.75 / (300 * 1.25) ** 0.5, rel=0.15)


def test_training_pairs_get_no_better_summaries_than_new_ones():
    theta, rng = draws(1000)
    features = np.hstack([theta + 3 * rng.standard_normal((1000, 200)), np.zeros((1000, 1))])
    widths = {"values": 200, "share of missing values": 1}
    projection, own = Projection.fit(theta[:400], features[:400], widths)
    seen = np.corrcoef(own[:, 0], theta[:400, 0])[0, 1] ** 2
    new = np.corrcoef(projection(features[400:])[:, 0], theta[400:, 0])[0, 1] ** 2
    assert 0.6 < seen < new + 0.04


def test_times_are_found_in_a_column_in_any_order_of_the_rows():
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.exponential(size=50))
    x = np.stack([rng.standard_normal((20, 50)), np.tile(times, (20, 1))], axis=2)
    bank = bank_for("series", x)
    assert (bank.time, bank.drops_time) == (1, True)
    np.testing.assert_array_equal(bank(x[:, rng.permutation(50)]), bank(x))


def test_times_that_only_the_simulator_knows_are_read_from_its_steps():
    rng = np.random.default_rng(0)
    intervals = rng.exponential(size=60)
    bank = bank_for("series", np.cumsum(intervals**0.5 * rng.standard_normal((400, 60)), axis=1))
    assert np.corrcoef(np.diff(bank.clock), intervals[1:])[0, 1] > 0.95


def test_a_small_dtype_on_disk_gives_the_same_features(tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (30, 12, 12), np.uint8)
    np.save(tmp_path / "x.npy", x)
    on_disk = np.load(tmp_path / "x.npy", mmap_mode="r")
    np.testing.assert_array_equal(
        bank_for("image", on_disk)(on_disk), bank_for("image", 1.0 * x)(x)
    )


@pytest.mark.parametrize(("value", "size"), [(200, 1), (-3, 2), (0.5, 4), (np.nan, 4), (0.1, 8)])
def test_shards_keep_the_smallest_dtype_that_is_exact(value, size):
    shards, x = Shards(on_disk=True), np.ones((10, 1000))
    x[-1, -1] = value
    shards.append(np.zeros((10, 1)), x)
    np.testing.assert_array_equal(shards[0][1], x, strict=True)
    assert shards._file.seek(0, 2) // x.size == size
