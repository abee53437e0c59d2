"""pyPESTO's multi-start optimisation with fides. `fit.py` runs this in AMICI's environment.

Arguments: the problem's YAML file, a folder for the compiled model, the value to reach, and a limit
in CPU seconds. It makes starts until `HITS` of them have reached that value, or up to the limit. A
start that reaches it ends there, as ours do. The clock leaves out importing and compiling.
"""

import json
import logging
import sys
import time

import numpy as np
import petab.v1 as petab
import pypesto.optimize
import pypesto.petab

HITS = 5


class Reached(BaseException):
    """Passes through pyPESTO's handling of errors."""


def main(yaml_file, folder, target, seconds):
    tables = petab.Problem.from_yaml(yaml_file)
    if petab.measurement_table_has_timepoint_specific_mappings(tables.measurement_df, True, True):
        petab.flatten_timepoint_specific_output_overrides(tables)
    importer = pypesto.petab.PetabImporter(tables, output_folder=folder)
    problem, optimizer = importer.create_problem(), pypesto.optimize.FidesOptimizer(verbose=0)
    kind, evaluate = type(problem.objective), type(problem.objective).__call__

    def watched(objective, *arguments, **options):
        found = evaluate(objective, *arguments, **options)
        value = found["fval"] if isinstance(found, dict) else found
        if (value[0] if isinstance(value, tuple) else value) < float(target):
            raise Reached
        return found

    kind.__call__ = watched
    logging.disable()
    np.random.seed(0)  # noqa: NPY002 - pyPESTO draws from the global generator.
    began, hits, starts = time.process_time(), 0, 0
    while hits < HITS and time.process_time() < began + float(seconds):
        starts += 1
        try:
            pypesto.optimize.minimize(problem, optimizer, n_starts=1, progress_bar=False)
        except Reached:
            hits += 1
    print(json.dumps({"hits": hits, "starts": starts, "seconds": time.process_time() - began}))


if __name__ == "__main__":
    main(*sys.argv[1:])
