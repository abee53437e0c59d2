import json
import shutil

import numpy as np
import pytest
from stored_formats import FOLDER, STORED_PAIRS, THETA, stored_problem

import posterity as po
from posterity.simulation import Runner, Store

LOADERS = {
    "trained": lambda path: po.load_estimator(path).posterior([1.0]),
    "estimator": lambda path: po.load_estimator(path).posterior([1.0]),
    "posterior": po.load_posterior,
}


@pytest.mark.parametrize("kind", LOADERS)
def test_a_saved_file_still_gives_the_same_posterior(kind):
    posterior = LOADERS[kind](FOLDER / f"{kind}.posterity")
    recorded = json.loads((FOLDER / "log_prob.json").read_text())
    assert posterior.log_prob(THETA) == pytest.approx(recorded, abs=1e-3)
    draws = posterior.sample(4000)
    assert (draws.mean(), draws.var()) == pytest.approx((0.5, 0.5), abs=0.1)


def test_a_stored_run_still_resumes(tmp_path):
    problem = stored_problem()
    with Store(shutil.copytree(FOLDER / "run", tmp_path / "run"), problem) as store:
        runner = Runner(problem, workers=1, store=store)
        _, x = runner.from_prior(STORED_PAIRS)
    assert runner.failures.reused == STORED_PAIRS
    assert np.allclose(x, Runner(problem, workers=1).from_prior(STORED_PAIRS)[1])
