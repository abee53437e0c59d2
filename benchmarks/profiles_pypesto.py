"""pyPESTO's profiles with fides, at its defaults. `profiles.py` runs this in AMICI's environment.

Arguments: the problem's YAML file, a folder for the compiled model, the best parameters as JSON,
and a limit in CPU seconds. It profiles the parameters in a shuffled order until the limit, and
gives up on one after half of it. The clock leaves out importing, compiling and the fit.
"""

import json
import logging
import sys
import time
import warnings

import numpy as np
import petab.v1 as petab
import pypesto.optimize
import pypesto.petab
import pypesto.profile


class OutOfTime(BaseException):
    """Passes through pyPESTO's handling of errors."""


def main(yaml_file, folder, best, seconds):
    tables, best, seconds = petab.Problem.from_yaml(yaml_file), json.loads(best), float(seconds)
    if petab.measurement_table_has_timepoint_specific_mappings(tables.measurement_df, True, True):
        petab.flatten_timepoint_specific_output_overrides(tables)
    importer = pypesto.petab.PetabImporter(tables, output_folder=folder)
    problem, optimizer = importer.create_problem(), pypesto.optimize.FidesOptimizer(verbose=0)
    logging.disable()
    warnings.simplefilter("ignore")
    start = np.array(tables.x_nominal_scaled)
    for at in problem.x_free_indices:
        start[at] = petab.scale(best[problem.x_names[at]], problem.x_scales[at])
    problem.set_x_guesses([np.clip(start, problem.lb_full, problem.ub_full)])
    result = pypesto.optimize.minimize(problem, optimizer, n_starts=1, progress_bar=False)
    minimize, path = optimizer.minimize, []

    def watched(**options):
        if time.process_time() > deadline:
            raise OutOfTime
        path.append(minimize(**options))
        return path[-1]

    optimizer.minimize = watched
    end, profiles = time.process_time() + seconds, {}
    for at in np.random.default_rng(0).permutation(problem.x_free_indices).tolist():
        if (began := time.process_time()) > end:
            break
        deadline, found, scale = min(began + seconds / 2, end), {}, problem.x_scales[at]
        path[:] = [result.optimize_result[0]]
        try:
            pypesto.profile.parameter_profile(
                problem, result, optimizer, profile_index=[at], progress_bar=False
            )
            done = result.profile_result.list[-1][at]
            ratio = pypesto.profile.chi2_quantile_to_ratio(0.95)
            ends = pypesto.profile.calculate_approximate_ci(done.x_path[at], done.ratio_path, ratio)
            found = {"ends": petab.unscale(np.array(ends), scale).tolist()}
        except OutOfTime:
            problem.unfix_parameters(at)
        solved = [each for each in path if np.isfinite(each.fval)]
        profiles[problem.x_names[at]] = found | {
            "values": [float(petab.unscale(each.x[at], scale)) for each in solved],
            "objective": [float(each.fval) for each in solved],
            "seconds": time.process_time() - began,
        }
    print(json.dumps({"best": float(result.optimize_result.fval[0]), "profiles": profiles}))


if __name__ == "__main__":
    main(*sys.argv[1:])
