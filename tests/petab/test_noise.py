import numpy as np
import pytest
from scipy import stats

from posterity.petab.noise import Noise, NoiseModel

Y, SIGMA = 2.0, 0.3
REFERENCES = {
    ("normal", "lin"): stats.norm(Y, SIGMA),
    ("laplace", "lin"): stats.laplace(Y, SIGMA),
    ("normal", "log"): stats.lognorm(SIGMA, scale=Y),
    ("normal", "log10"): stats.lognorm(SIGMA * np.log(10), scale=Y),
    ("laplace", "log"): stats.loglaplace(1 / SIGMA, scale=Y),
    ("laplace", "log10"): stats.loglaplace(1 / (SIGMA * np.log(10)), scale=Y),
}
# Each model twice, apart, so that a model's rows do not lie together.
MODELS = [NoiseModel(*key) for key in REFERENCES] * 2


def test_the_density_is_that_of_the_linear_measurement():
    measured = np.linspace(0.5, 4, len(MODELS))
    terms = [REFERENCES[model[:2]].logpdf(m) for model, m in zip(MODELS, measured, strict=True)]
    y, sigma = np.full((1, len(MODELS)), Y), np.full((1, len(MODELS)), SIGMA)
    noise = Noise(MODELS)
    assert noise.log_density(measured, y, sigma) == pytest.approx([sum(terms)])
    for row, term in enumerate(terms):
        assert noise.restricted([row]).log_density(measured, y, sigma) == pytest.approx([term])


def test_draws_are_quantiles_of_the_same_distributions():
    normal = np.tile(np.linspace(-5, 5, 21)[:, None], len(MODELS))
    drawn = Noise(MODELS).draw(np.full(normal.shape, Y), np.full(normal.shape, SIGMA), normal)
    for model, column in zip(MODELS, drawn.T, strict=True):
        assert column == pytest.approx(REFERENCES[model[:2]].ppf(stats.norm.cdf(normal[:, 0])))


@pytest.mark.parametrize("key", REFERENCES)
def test_least_squares_terms_follow_the_density(key):
    noise, measured = Noise([NoiseModel(*key)] * 2).restricted([1]), np.array([np.nan, Y])
    y = np.geomspace(Y / 50, 50 * Y, 30)[:, None] * np.ones(2)
    sigma = np.geomspace(0.01, 1, 30)[:, None] * np.ones(2)
    residuals, log_scales = np.split(noise.least_squares(measured, y, sigma), 2, axis=1)
    rest = noise.log_density(measured, y, sigma) + (residuals**2 / 2 + log_scales).sum(axis=1)
    # For Laplace noise, |e| − r²/2 rises from 0 to 0.6 and falls back.
    assert np.ptp(rest) < (1e-8 if key[0] == "normal" else 0.61)
