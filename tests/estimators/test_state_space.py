"""The auxiliary model of uneven series, against dense Gaussian algebra."""

import numpy as np
import pytest
from scipy import linalg, stats

from posterity.estimators.structures import bank_for
from posterity.estimators.structures.series import UnevenSeriesBank
from posterity.estimators.structures.state_space import _arranged, _evaluated
from posterity.regression import fit_ridge

TIMES = np.cumsum(np.random.default_rng(0).exponential(size=120))
LAGS = np.abs(TIMES[:, None] - TIMES)


def covariance(rate, turn):
    return np.exp(-rate * LAGS) * np.cos(turn * LAGS) + 0.05 * np.eye(len(TIMES))


def series(count):
    rng = np.random.default_rng(1)
    values = rng.multivariate_normal(0 * TIMES, covariance(0.2, 1.0), count)
    return np.stack(np.broadcast_arrays(TIMES, values), axis=2)


@pytest.mark.parametrize(("skew", "turn"), [(0.3, 1.1), (0.9, 0.1)], ids=["ringing", "overdamped"])
def test_the_filter_gives_the_likelihood_of_a_series_with_gaps(skew, turn):
    rate, level, noise, loading = 0.4, 0.2, 0.3, np.array([0.9, -0.5])
    drift = np.array([[rate * (skew - 1), turn], [-turn, -rate * (skew + 1)]])
    x = series(1)[0, :, 1]
    x[30:50] = x[::7] = np.nan
    known = ~np.isnan(x)
    dense = loading @ linalg.expm(LAGS[np.ix_(known, known)][..., None, None] * drift) @ loading
    law = stats.multivariate_normal(
        np.full(known.sum(), level), dense + noise**2 * np.eye(len(dense))
    )
    point = np.r_[np.log(rate), np.arctanh(skew), turn, level, np.log(noise), loading][:, None]
    found = _evaluated(point, *_arranged(x[None, None], TIMES[None, None], 0, 1, 1))[0, 0]
    assert found - known.sum() * np.log(2 * np.pi) / 2 == pytest.approx(
        law.logpdf(x[known]), abs=0.1
    )


def test_the_scores_near_one_series_span_those_of_its_own_model():
    x = series(400)
    bank = bank_for("series", x).near(x[0])
    assert isinstance(bank, UnevenSeriesBank)
    features = bank.model.blocks(*bank.series.measured(x))["scores of a state-space model"]
    laws = (stats.multivariate_normal(cov=covariance(0.2, 1 + step)) for step in (0.01, -0.01))
    score = np.subtract(*(law.logpdf(x[..., 1]) for law in laws))[:, None]
    assert fit_ridge(features, score).errors < 0.1 * score.var()


def test_an_even_series_keeps_its_bank_even_if_it_ends_early():
    x = series(50)[..., 1]
    bank = bank_for("series", x)
    assert bank.near(np.where(np.arange(120) < 80, x[0], np.nan)) is bank
