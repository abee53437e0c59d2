"""Time AMICI's likelihood by its leanest path. `likelihoods.py` runs this in AMICI's environment.

Arguments: the problem's YAML file, a folder for the compiled model, and files of parameter vectors.
Parameters are mapped before the clock starts, and the raw solver reports the likelihood alone.
"""

import json
import logging
import sys
import time
from pathlib import Path

import numpy as np
import petab.v1 as petab
from amici._installation import amici as raw
from amici.importers.petab.v1 import import_petab_problem
from amici.sim.sundials.petab.v1 import create_edatas, fill_in_parameters
from amici.sim.sundials.petab.v1._parameter_mapping import create_parameter_mapping

RTOL, ATOL = 1e-6, 1e-8


def mapped_conditions(problem, model, thetas):
    """For each parameter vector, AMICI's data objects with the parameters filled in."""
    conditions = problem.get_simulation_conditions_from_measurement_df()
    mapping = create_parameter_mapping(problem, conditions, True, model)
    template = create_edatas(model, problem, conditions)
    for theta in thetas:
        scaled = problem.scale_parameters(dict(zip(problem.x_free_ids, theta, strict=True)))
        fill_in_parameters(template, scaled, True, mapping, model, warn_unused=False)
        yield [raw.ExpData(data) for data in template]


def log_likelihood(model, solver, conditions):
    total = 0.0
    for data in conditions:
        total += raw.run_simulation(solver, data, model).llh
        if total != total:
            break
    return total


def main(yaml_file, folder, *theta_files):
    problem = petab.Problem.from_yaml(yaml_file)
    model = import_petab_problem(
        problem, folder, verbose=logging.ERROR, generate_sensitivity_code=False
    )
    solver = model.create_solver()
    solver.set_relative_tolerance(RTOL)
    solver.set_absolute_tolerance(ATOL)
    solver.set_return_data_reporting_mode(raw.RDataReporting.likelihood)
    results = {}
    for file in theta_files:
        prepared = list(mapped_conditions(problem, model, np.load(file)))
        pointers = model.get(), solver.get()
        log_likelihood(*pointers, prepared[0])  # Warms up.
        start = time.process_time()
        values = [log_likelihood(*pointers, conditions) for conditions in prepared]
        rate = len(values) / (time.process_time() - start)
        results[Path(file).stem] = {"rate": rate, "values": values}
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
