import numpy as np
import pytest
from known_problems import add_noise, failing, gaussian
from scipy import stats

import posterity as po
from posterity.methods import Context, SnpeB
from posterity.methods.sequential.variational import Divergence, WeightPosterior
from posterity.methods.snpe_b import log_calibration_kernel
from posterity.simulation import Runner


def run(problem, method, simulations):
    runner = Runner(problem, limit=simulations, workers=1)
    return method.run(Context(runner)), runner


@pytest.mark.parametrize(
    ("weighted", "kernel", "mean", "variance"),
    [(False, False, 2 / 3, 2 / 3), (True, False, 1 / 2, 1 / 2), (True, True, 1 / 2, 1 / 2)],
)
def test_weights_undo_the_proposal_and_the_kernel_changes_nothing(weighted, kernel, mean, variance):
    rng = np.random.default_rng(0)
    theta = rng.normal(0, 2**0.5, (8000, 1))
    x = add_noise(theta, rng)
    log_weights = weighted * (stats.norm.logpdf(theta) - stats.norm.logpdf(theta, 0, 2**0.5))[:, 0]
    log_weights += kernel * log_calibration_kernel(x, np.ones(1), 0.5)
    fitted = po.Estimator().fit(theta, x, gaussian().prior, weights=np.exp(log_weights))
    draws = fitted.sample([1.0], 20_000)
    assert (draws.mean(), draws.var()) == pytest.approx((mean, variance), abs=0.06)


def test_the_penalty_is_the_divergence_between_normals():
    rng = np.random.default_rng(0)
    theta = rng.standard_normal((100, 1))
    network = (
        po.Estimator("gaussian", "linear").prepare(theta, add_noise(theta, rng)).fitted.network
    )
    model = WeightPosterior.around(network)
    means, sds = np.asarray(model.means), np.exp(model.log_sds)
    expected = np.sum(np.log(2 / sds) + (sds**2 + means**2) / 8 - 0.5) / 10
    assert float(Divergence.from_zero(model, 2.0, 10)(model)) == pytest.approx(expected, rel=1e-4)
    assert float(Divergence.from_earlier(model, 10)(model)) == 0


@pytest.mark.slow
def test_the_classifier_avoids_failures_without_changing_the_posterior():
    failed = {}
    for avoid in (True, False):
        fit, runner = run(failing(), SnpeB(avoid_failures=avoid), 4500)
        assert fit.distribution.sample(4000).mean() == pytest.approx(1 / 3, abs=0.04)
        failed[avoid] = runner.failed
    # Of 4,500, thinning should leave about 1,560 to fail rather than 1,850.
    assert failed[True] < failed[False] - 150
