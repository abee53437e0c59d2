"""BayesFlow's side of race_beside.py: a DeepSet and a coupling flow, trained online."""

import os
import sys
import time

os.environ["KERAS_BACKEND"] = "jax"

import bayesflow as bf
import keras
import numpy as np
from trial_tasks import TASKS

TASK, data, rng = TASKS["race"], np.load(sys.argv[1]), np.random.default_rng(0)
LOW, HIGH = np.transpose(list(TASK.bounds.values()))


def subject():
    theta = rng.uniform(LOW, HIGH)
    return {"theta": theta, "x": np.hstack(TASK.data(int(rng.integers(2**31)), theta))}


keras.utils.set_random_seed(0)
adapter = bf.Adapter().to_array().constrain("theta", lower=LOW, upper=HIGH)
adapter = adapter.convert_dtype("float64", "float32")
adapter = adapter.rename("theta", "inference_variables").rename("x", "summary_variables")
began = time.process_time()
workflow = bf.BasicWorkflow(
    simulator=bf.make_simulator([subject]),
    adapter=adapter,
    inference_network=bf.networks.CouplingFlow(),
    summary_network=bf.networks.DeepSet(),
    standardize="all",
)
workflow.fit_online(
    epochs=int(sys.argv[2]) // 100, num_batches_per_epoch=100, batch_size=32, verbose=0
)
seconds = time.process_time() - began
values = workflow.log_prob({"theta": data["points"][:, 0], "x": data["x"]})
np.savez("bayesflow.npz", values=np.ravel(values), seconds=seconds)
