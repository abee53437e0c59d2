import numpy as np
import pytest
from known_problems import add_noise, gaussian
from scipy import stats
from trained_models import model_of

import posterity as po
from posterity.estimators import scores
from posterity.methods import Amnre, Carl, Context, Nre
from posterity.simulation import Runner


def test_the_ratio_has_its_closed_form_and_ignores_an_unused_parameter():
    """By the other score. The tests of `amnre` ask the same of the logistic one."""

    def simulator(theta, rng):
        return theta[:, :1] + rng.standard_normal((len(theta), 1))

    prior = po.Prior({"used": po.priors.Normal(0, 1), "unused": po.priors.Normal(0, 1)})
    problem = po.Problem(prior, simulator, [0.0], batched=True)
    ratio = Nre(po.Estimator("ratio", score="generalized-kl")).train(
        Context(Runner(problem, limit=10_000, workers=1))
    )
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


class Reached(scores.Score):
    def loss(self, q, z, key):
        draws, log_density = q.reference(key, 3)
        raise LookupError(draws.shape, q.log_prob(z).shape, log_density(z).shape)


@pytest.mark.parametrize("method", [Nre, Amnre, Carl])
def test_the_score_that_is_named_is_the_one_that_trains(method):
    with pytest.raises(LookupError, match=r"\(3, 1\), \(\), \(\)"):
        model_of(method(po.Estimator("ratio", score=Reached())), gaussian(), 200)
    for unsuitable in (po.Estimator("mixture"), po.Estimator("ratio", score="hyvarinen")):
        with pytest.raises(po.InputError, match="density 'ratio', and a score with a reference"):
            method(unsuitable)
