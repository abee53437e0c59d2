"""The files in tests/fixtures, which later releases must still read.

`python tests/stored_formats.py` writes them. Once a format is released, keep its files as they are.
"""

import json
import shutil
from pathlib import Path

from known_problems import gaussian

import posterity as po
from posterity.estimators import mappings
from posterity.simulation import Runner, Store

FOLDER = Path(__file__).parent / "fixtures" / "format-1"
THETA = [[-1.0], [0.5], [2.0]]
STORED_PAIRS = 100


def stored_problem():
    return gaussian(version="1")


def write():
    shutil.rmtree(FOLDER, ignore_errors=True)
    problem = stored_problem()
    with Store(FOLDER / "run", problem) as store:
        Runner(problem, workers=1, store=store).from_prior(STORED_PAIRS)
    (FOLDER / "run" / ".lock").unlink(missing_ok=True)

    estimator = po.Estimator("mixture", mappings.MLP(width=8, depth=1))
    trained = po.train(problem, estimator=estimator, simulations=3000, check_simulations=300)
    trained.save(FOLDER / "trained.posterity")
    trained.model.save(FOLDER / "estimator.posterity")
    po.Posterior(trained.posterior([1.0]).distribution, trained.names, trained.prior).save(
        FOLDER / "posterior.posterity"
    )
    (FOLDER / "log_prob.json").write_text(
        json.dumps(trained.log_prob(THETA, [1.0]).tolist()) + "\n"
    )


if __name__ == "__main__":
    write()
