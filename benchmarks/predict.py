"""The time and the error of predictions.

    python benchmarks/predict.py            Boehm: 1,000 draws, two conditions, 241 times
    python benchmarks/predict.py --peer     also libRoadRunner, and the errors of both
    python benchmarks/predict.py --all      the error on each published problem, against AMICI

Times are CPU seconds on one thread, for all 3 observables and 8 species, from an empty cache.

    python -m venv benchmarks/.peers/roadrunner
    benchmarks/.peers/roadrunner/bin/pip install libroadrunner==2.12.0
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray  # noqa: F401  Its import is no part of a prediction.
from likelihoods import HERE, SUITE

import posterity as po

BOEHM = SUITE / "Boehm_JProteomeRes2014"
PEER = HERE / ".peers" / "roadrunner" / "bin" / "python"
CONDITIONS = {"control": {}, "inhibited": {"k_phos": "0.1 * k_phos"}}
TIMES = np.linspace(0, 240, 241)


def error(found, expected, axis=None):
    """Relative, down to a millionth of the largest value."""
    sizes = np.abs(expected)
    return np.max(np.abs(found - expected) / (sizes + 1e-6 * sizes.max(axis, keepdims=True)))


def boehm(folder):
    problem = po.load(BOEHM / f"{BOEHM.name}.yaml")
    draws = pd.read_csv(BOEHM / "reference_posterior.tsv", sep="\t")[:1000]
    for call in ("First call", "Again"):
        start = time.process_time()
        found = po.predict(problem, draws, TIMES, conditions=CONDITIONS, workers=1)
        print(f"{call}: {time.process_time() - start:.2f} s")
    if "--peer" in sys.argv:
        draws.to_csv(table := folder / "draws.csv", index=False)
        (model,) = BOEHM.glob("*.xml")
        script, result = HERE / "predict_roadrunner.py", folder / "courses.npz"
        subprocess.run([PEER, script, model, table, result], check=True)
        with np.load(result) as peer:
            tight, ours = peer["tight"], found.sel(output=peer["species"]).values
            for name, values in (("Posterity", ours), ("libRoadRunner", peer["usual"])):
                print(f"Error of {name}: {error(values[: len(tight)], tight, axis=-1):.1e}")


def published(path):
    problem = po.load(path)
    settings = [item.setting for item in problem.source.measurements]
    found = po.predict(problem, problem.nominal, sorted({each.time for each in settings}))

    def value(setting):
        overrides = ";".join(str(each).removesuffix(".0") for each in setting.value_overrides)
        name = setting.observable
        name = name if name in found.indexes["output"] else f"{name}[{overrides}]"
        return found.loc[0, setting.series or "default", name, setting.time].item()

    expected = pd.read_csv(path.with_name("expected_predictions.tsv"), sep="\t").prediction.values
    print(f"{path.stem}: {error(np.array([*map(value, settings)]), expected):.1e}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["POSTERITY_CACHE"] = scratch
        boehm(Path(scratch))
        for table in sorted(SUITE.glob("*/expected_predictions.tsv")) * ("--all" in sys.argv):
            published(table.with_name(f"{table.parent.name}.yaml"))
