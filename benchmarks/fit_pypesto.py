"""pyPESTO's multi-start optimisation at its defaults. `fit.py` runs this in AMICI's environment.

Arguments: the problem's YAML file, a folder for the compiled model, and seeds. The clock leaves out
importing and compiling.
"""

import json
import sys
import time

import numpy as np
import pypesto.optimize
import pypesto.petab

STARTS = 50


def main(yaml_file, folder, *seeds):
    problem = pypesto.petab.PetabImporter.from_yaml(
        yaml_file, output_folder=folder
    ).create_problem()
    results = {}
    for seed in seeds:
        np.random.seed(int(seed))  # noqa: NPY002 - pyPESTO draws from the global generator.
        start = time.process_time()
        result = pypesto.optimize.minimize(problem, n_starts=STARTS, progress_bar=False)
        seconds = time.process_time() - start
        values = np.array(result.optimize_result.fval)
        found = int(np.sum(values < values[0] + 0.01))
        results[seed] = {"best": values[0], "found": found, "starts": STARTS, "seconds": seconds}
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
