import numpy as np
import pytest
from known_problems import add_noise
from scipy import stats

import posterity as po
from posterity.methods import Context, Nre
from posterity.simulation import Runner


def test_the_ratio_has_its_closed_form_and_ignores_an_unused_parameter():
    def simulator(theta, rng):
        return theta[:, :1] + rng.standard_normal((len(theta), 1))

    prior = po.Prior({"used": po.priors.Normal(0, 1), "unused": po.priors.Normal(0, 1)})
    problem = po.Problem(prior, simulator, [0.0], batched=True)
    ratio = Nre().train(Context(Runner(problem, limit=10_000, workers=1)))
    theta = np.array([[0.0, -1.0], [0.0, 0.0], [0.0, 1.0]])
    assert ratio.log_likelihood(theta, np.zeros(1)) == pytest.approx([np.log(2) / 2] * 3, abs=0.1)
    assert [finding.status for finding in ratio.findings] == ["passed"]


def test_twenty_replicates_beside_a_bound():
    rows = np.random.default_rng(0).standard_normal(20)
    rows += 0.1 - rows.mean()
    prior, error = po.Prior({"mu": po.priors.Uniform(0, 5)}), 20**-0.5
    problem = po.Problem(prior, add_noise, rows, batched=True, replicates=True)
    theta = Nre().run(Context(Runner(problem, limit=10_000, workers=1))).distribution.sample(4000)
    exact = stats.truncnorm(-0.1 / error, np.inf, 0.1, error)
    assert theta.mean() == pytest.approx(exact.mean(), abs=0.25 * exact.std())
    assert theta.std() == pytest.approx(exact.std(), rel=0.1)


def test_an_estimator_that_is_no_classifier_is_refused():
    with pytest.raises(po.InputError, match="density 'ratio'"):
        Nre(po.Estimator("mixture"))
