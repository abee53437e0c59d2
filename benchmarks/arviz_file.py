"""Opens posterior.nc in two releases of ArviZ, and holds LOO against fitting again.

    uv venv benchmarks/.peers/arviz-0.23
    uv pip install --python benchmarks/.peers/arviz-0.23 "arviz==0.23.*"
    uv venv --python 3.13 benchmarks/.peers/arviz-1
    uv pip install --python benchmarks/.peers/arviz-1 "arviz>=1" matplotlib h5netcdf h5py
    python benchmarks/arviz_file.py

The problem is a decay with three parameters and twelve measurements. It is fitted by `exact`, and
then twelve times more, each time without one measurement.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

PEERS = Path(__file__).parent / ".peers"


def in_arviz(path):
    """This part runs in the peer's environment."""
    import arviz as az
    import matplotlib

    matplotlib.use("Agg")
    data = az.from_netcdf(path)
    summary, loo = az.summary(data), az.loo(data)
    is_old = az.__version__.startswith("0.")
    for group in ("posterior", "prior"):
        if is_old:
            az.plot_ppc(data, group=group, num_pp_samples=50).figure.canvas.draw()
        else:
            az.plot_ppc_dist(data, group=f"{group}_predictive").viz["figure"].item().canvas.draw()
    elpd = loo.elpd_loo if is_old else loo.elpd
    print(f"ArviZ {az.__version__}: {len(summary)} parameters, both plots, elpd {elpd:.3f}")


def decay():
    import pandas as pd

    import posterity as po

    times = np.linspace(0.5, 8, 12)
    data = {"time": times, "y": np.random.default_rng(0).lognormal(np.log(10) - 0.4 * times, 0.2)}
    priors = {name: po.priors.LogNormal(mean, 1) for name, mean in (("A", 2), ("k", -1), ("s", -2))}
    observe = {"y": po.noise.LogNormal("A", sd="s")}
    return po.from_model("A -> ; k * A", pd.DataFrame(data), priors, observe)


def main():
    from scipy.special import logsumexp

    import posterity as po

    problem = decay()
    with tempfile.TemporaryDirectory() as folder:
        loo = po.infer(problem, out=folder, workers=1).loo()
        for peer in ("arviz-0.23", "arviz-1"):
            python = PEERS / peer / "bin" / "python"
            subprocess.run([python, "-I", __file__, Path(folder, "posterior.nc")], check=True)
    refitted = []
    for row in range(problem.observed.size):
        rest = problem.observing(np.where(np.arange(12) == row, np.nan, problem.observed))
        theta = po.infer(rest, seed=row, workers=1).sample(4000)
        refitted.append(logsumexp(problem.pointwise_log_likelihood(theta)[:, row], b=1 / 4000))
    gap = np.abs(loo.pointwise - refitted).max()
    print(f"posterior.loo: elpd {loo.elpd:.3f}, {loo.verdict.status}")
    print(f"Fitting again: elpd {sum(refitted):.3f}; no measurement differs by more than {gap:.3f}")


if __name__ == "__main__":
    in_arviz(sys.argv[1]) if sys.argv[1:] else main()
