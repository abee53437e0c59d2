"""The density of a trial: its mixture, its kinds of column, and its sums."""

import numpy as np
import pytest
from scipy import stats

from posterity.estimators.trials import johnson
from posterity.estimators.trials.columns import Column


def shapes(count):
    heads = johnson.initial_heads(1) + 0.3 * np.random.default_rng(0).standard_normal(johnson.HEADS)
    return johnson.shapes(np.repeat(heads[:, None], count, axis=1), np)


def test_the_mixtures_density_masses_and_draws_agree():
    grid, step = np.linspace(-60, 60, 12_001, retstep=True)
    cdf = np.cumsum(np.exp(johnson.log_density(shapes(1), grid))) * step
    assert cdf[-1] == pytest.approx(1, abs=1e-3)
    masses = np.exp(johnson.log_mass(shapes(1), np.arange(-3.0, 4), 1.0))
    edges = np.interp(np.arange(-3.5, 4), grid + step / 2, cdf)
    assert masses == pytest.approx(np.diff(edges), abs=1e-4)
    draws = johnson.draw(shapes(5000), np.random.default_rng(0))
    assert stats.kstest(draws, lambda x: np.interp(x, grid, cdf)).pvalue > 0.01


RNG = np.random.default_rng(0)
TIMES = 0.3 + RNG.gamma(3, 0.2, 20_000)


@pytest.mark.parametrize(
    ("values", "atoms", "step", "is_smooth"),
    [
        (RNG.choice([-1.0, 1.0], 20_000), [-1, 1], 0, False),
        (RNG.choice([0.0, 0.25, 0.7], 20_000), [0, 0.25, 0.7], 0, False),
        (np.full(20_000, 3.0), [3], 0, False),
        (1.0 * RNG.poisson(0.5, 20_000), [], 1, True),
        (TIMES, [], 0, True),
        (np.minimum(TIMES, 1.5), [1.5], 0, True),
        (np.minimum(TIMES, 1.5).round(3), [1.5], 0, True),
    ],
)
def test_a_column_is_known_by_its_values(values, atoms, step, is_smooth):
    column = Column.of(values, models_nan=False)
    assert (column.atoms.tolist(), column.step) == (atoms, step)
    assert (column.scaling is not None) == is_smooth
