"""A short run through each dependency. `test_packaging.py` runs it in each scratch install."""

import json
from importlib.resources import files
from pathlib import Path

import distributed
import numpy as np

import posterity as po
from posterity.cli import main

MODEL = """
import posterity as po

prior = po.Prior({"mu": po.priors.Normal(0, 1)})
problem = po.Problem(prior, lambda mu, rng: rng.normal(mu), [1.0], batched=True)
"""


def assert_is_the_posterior(posterior):
    assert np.isclose(posterior.sample(4000).mean(), 0.5, atol=0.2), posterior.summary()


def run():
    # SBML, PEtab, machine code, the report and ArviZ's file.
    kinetic = files("posterity.cli") / "demo_problem" / "problem.yaml"
    assert main(["infer", str(kinetic), "--out", "exact"]) == 0
    assert json.loads(Path("exact/run.json").read_text())["method"] == "exact"
    assert Path("exact/report.html").exists() and Path("exact/posterior.nc").exists()

    # Antimony.
    priors, observe = {"k": po.priors.Uniform(0, 1)}, {"x": po.noise.Normal("x", sd=1)}
    decay = po.from_model("x -> ; k * x; x = 1", {"time": [1], "x": [0.5]}, priors, observe)
    assert np.isclose(decay.predict([0.5])[0], np.exp(-0.5))

    # A workbook, worker processes, a network, and the store of simulations, written and read.
    Path("model.py").write_text(MODEL)
    command = ["infer", "model.py", "--method", "npe", "--simulations", "3000", "--workers", "2"]
    command += ["--simulations-from", "simulations.xlsx", "--out", "npe"]
    assert main(command) == 0
    assert main([*command, "--overwrite"]) == 0
    assert_is_the_posterior(po.load_posterior("npe"))

    # Dask and scikit-learn.
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 1}
    with distributed.LocalCluster(**options) as local, distributed.Client(local) as client:
        method = po.methods.FlexCode(regressor="lasso", terms=5)
        posterior = po.infer(po.load("model.py"), method, simulations=2000, client=client)
    assert_is_the_posterior(posterior)


if __name__ == "__main__":
    run()
