"""A pass is withheld where the simulations are too few to show an error that matters."""

import numpy as np
import pytest
from closed_forms import finding

import posterity as po
from posterity import checks
from posterity.checks.tails import tail_findings
from posterity.errors import UnsupportedError
from posterity.results import Conditioned, Fit, Learning
from posterity.simulation import Runner

VALUES = 200
PRIOR = po.Prior({name: po.priors.Normal(0, 1) for name in "ab"})


def simulator(theta, rng):
    return np.tile(theta, VALUES // 2) + 10 * rng.standard_normal((len(theta), VALUES))


class Exact:
    """Each parameter's 100 values are worth as much as its prior."""

    def sample(self, x, n, seed=0):
        mean = np.reshape(x, (-1, 1, VALUES // 2, 2)).mean(axis=2) / 2
        return mean + np.random.default_rng(seed).normal(0, 0.5**0.5, (len(mean), n, 2))

    def log_prob(self, theta, x):
        raise UnsupportedError("it only draws")


@pytest.mark.parametrize(("count", "status"), [(1000, "doubtful"), (10_000, "passed")])
def test_a_fit_of_many_values_to_few_pairs_cannot_be_borne_out(count, status):
    theta = PRIOR.sample(500)
    x = simulator(theta, np.random.default_rng(1))
    problem = po.Problem(PRIOR, simulator, x[0], batched=True, structure="flat")
    learning = Learning((theta, x), count=count)
    fit = Fit(Conditioned(Exact(), x[0]), conditional=Exact(), learning=learning)
    lost = finding(checks.judge(fit, Runner(problem, workers=1, limit=700)), "information")
    assert lost.status == status
    assert status == "passed" or ("width of" in lost.message and "Raise sim" in lost.advice)


@pytest.mark.parametrize(
    ("sd", "pairs", "doubts"), [(0.6, 600, 0), (0.22, 600, 1), (0.22, 10_000, 0)]
)
def test_a_proposal_must_have_simulated_the_tails_of_the_answer(sd, pairs, doubts):
    rng = np.random.default_rng(0)
    region = po.Prior({"a": po.priors.Normal(0, 1), "b": po.priors.Normal(0, sd)})
    fit = Fit(PRIOR, region=region, learning=Learning(count=pairs))
    found = tail_findings(rng.normal(0, [1, 0.3], (1000, 2)), fit, PRIOR, rng)
    assert len(found) == doubts and all("tail of b" in each.message for each in found)
