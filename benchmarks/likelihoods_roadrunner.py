"""Time libRoadRunner on Boehm by its leanest path. `likelihoods.py` runs this beside AMICI.

Arguments: the problem's YAML file, and files of parameter vectors. The observables and the
likelihood are written out in NumPy, since libRoadRunner does not read PEtab.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import petab.v1 as petab
import roadrunner

RTOL, ATOL = 1e-6, 1e-8
SPECIES = ["[STAT5A]", "[STAT5B]", "[pApB]", "[pApA]", "[pBpB]"]
OBSERVABLES = ["pSTAT5A_rel", "pSTAT5B_rel", "rSTAT5A_rel"]


def likelihood_of(problem):
    data = problem.measurement_df.pivot(index="observableId", columns="time", values="measurement")
    times, measured = data.columns.tolist(), data.loc[OBSERVABLES].to_numpy()
    share = problem.parameter_df.nominalValue["specC17"]
    runner = roadrunner.RoadRunner(problem.model.to_sbml_str())
    runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = RTOL, ATOL
    runner.timeCourseSelections = SPECIES
    model = runner.model
    known = model.getGlobalParameterIds()
    rates = np.array([known.index(name) for name in problem.x_free_ids[:6]], dtype=np.int32)

    def log_likelihood(theta):
        runner.reset()
        model.setGlobalParameterValues(rates, theta[:6])
        try:
            a, b, ab, aa, bb = np.asarray(runner.simulate(times=times)).T
        except RuntimeError:
            return np.nan
        active_a, active_b = ab + 2 * share * aa, ab + 2 * (1 - share) * bb
        all_a, all_b = active_a + share * a, active_b + (1 - share) * b
        y = 100 * np.array([active_a / all_a, active_b / all_b, all_a / (all_a + all_b)])
        sigma = theta[6:]
        e = ((measured - y) / sigma[:, None]).ravel()
        return -0.5 * e @ e - len(times) * np.log(np.sqrt(2 * np.pi) * sigma).sum()

    return log_likelihood


def main(yaml_file, *theta_files):
    roadrunner.Logger.disableLogging()
    log_likelihood = likelihood_of(petab.Problem.from_yaml(yaml_file))
    results = {}
    for file in theta_files:
        thetas = np.load(file)
        log_likelihood(thetas[0])  # Warms up.
        start = time.process_time()
        values = [float(log_likelihood(theta)) for theta in thetas]
        rate = len(values) / (time.process_time() - start)
        results[Path(file).stem] = {"rate": rate, "values": values}
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
