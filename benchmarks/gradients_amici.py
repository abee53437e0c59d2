"""Time AMICI's gradient in both modes. `gradients.py` runs this in AMICI's environment.

Arguments: the problem's YAML file, a folder for the compiled model, and a file of parameter
vectors. As in `likelihoods_amici.py`, parameters are mapped before the clock starts.
"""

import json
import logging
import sys
import time

import numpy as np
import petab.v1 as petab
from amici._installation import amici as raw
from amici.importers.petab.v1 import import_petab_problem
from likelihoods_amici import ATOL, RTOL, log_likelihood, mapped_conditions

SECONDS = 2.0


def main(yaml_file, folder, theta_file):
    problem = petab.Problem.from_yaml(yaml_file)
    model = import_petab_problem(problem, folder, verbose=logging.ERROR)
    prepared, results = list(mapped_conditions(problem, model, np.load(theta_file))), {}
    for mode in ("forward", "adjoint"):
        solver = model.create_solver()
        solver.set_relative_tolerance(RTOL)
        solver.set_absolute_tolerance(ATOL)
        solver.set_return_data_reporting_mode(raw.RDataReporting.likelihood)
        solver.set_sensitivity_order(raw.SensitivityOrder.first)
        solver.set_sensitivity_method(getattr(raw.SensitivityMethod, mode))
        pointers, values = (model.get(), solver.get()), []
        log_likelihood(*pointers, prepared[0])  # Warms up.
        start = time.process_time()
        for conditions in prepared:
            values.append(log_likelihood(*pointers, conditions))
            if time.process_time() > start + SECONDS:
                break
        results[mode] = {"seconds": (time.process_time() - start) / len(values), "values": values}
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
