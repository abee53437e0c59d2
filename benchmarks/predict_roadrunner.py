"""Boehm's species by libRoadRunner's leanest path. `predict.py` runs this.

Arguments: the SBML file, a CSV file of draws, and the .npz to write. It is timed at the tolerances
that Posterity starts from, and gives the first draws again at much tighter ones.
"""

import sys
import time

import numpy as np
import roadrunner

model_file, draws_file, result_file = sys.argv[1:]
draws = np.genfromtxt(draws_file, delimiter=",", names=True)
started = time.process_time()
runner = roadrunner.RoadRunner(model_file)
model = runner.model
species, known = model.getFloatingSpeciesIds(), model.getGlobalParameterIds()
runner.timeCourseSelections = [f"[{name}]" for name in species]
rates = [name for name in draws.dtype.names if name in known]
places = np.array([known.index(name) for name in rates], dtype=np.int32)
theta = np.column_stack([draws[name] for name in rates])
conditions = np.array(
    [[factor if name == "k_phos" else 1 for name in rates] for factor in (1, 0.1)]
)


def courses(rows, rtol, atol):
    runner.integrator.relative_tolerance, runner.integrator.absolute_tolerance = rtol, atol
    found = np.empty((len(rows), len(conditions), len(species), 241))
    for row, condition in np.ndindex(found.shape[:2]):
        runner.reset()
        model.setGlobalParameterValues(places, rows[row] * conditions[condition])
        found[row, condition] = np.asarray(runner.simulate(0, 240, 241)).T
    return found


usual = courses(theta, 1e-8, 1e-12)
print(f"libRoadRunner, the species alone: {time.process_time() - started:.2f} s")
np.savez(result_file, species=species, usual=usual, tight=courses(theta[:200], 1e-12, 1e-16))
