import numpy as np
import pytest
from scipy import optimize, signal, stats

from posterity.estimators.structures import bank_for
from posterity.estimators.structures.heavy_tails import HeavyTailedSeriesBank, robust_autoregression


def autoregressions(noise):
    return 5 + signal.lfilter([1], [1, -0.6], 3 * noise, axis=-1)


def test_the_robust_autoregression_finds_the_maximum_of_a_t_likelihood_despite_gaps():
    x = autoregressions(np.random.default_rng(0).standard_t(2, 300))
    x[[7, 100, 101]] = np.nan

    def cost(p):
        return -np.nansum(stats.t.logpdf(x[1:], 2, p[0] * x[:-1] + p[1], np.exp(p[2])))

    best = optimize.minimize(cost, [0.5, 2, 1]).x
    slope, log_scale, _ = robust_autoregression(x, 1)
    assert slope == pytest.approx(best[0], abs=0.002)
    assert log_scale == pytest.approx(best[2], abs=0.02)


def test_only_series_with_heavy_tails_get_it():
    rng = np.random.default_rng(0)
    wild, tame = (autoregressions(rng.standard_t(freedom, (200, 100))) for freedom in (2, 8))
    assert not isinstance(bank_for("series", tame), HeavyTailedSeriesBank)
    tame[:, 50:] += 100
    assert not isinstance(bank_for("series", tame), HeavyTailedSeriesBank)
    bank = bank_for("series", wild)
    assert isinstance(bank, HeavyTailedSeriesBank)
    wild[0], wild[1, 1:] = 1.0, np.nan
    assert np.isfinite(robust_autoregression(wild[:2], 2)).all()
    assert bank(wild).shape == (200, sum(bank.widths.values()))
