import numpy as np
import pytest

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
    assert ratio.finding.status == "passed"
