"""BayesFlow's side of structured_beside.py: a coupling flow, and its summary network for the data.

A series gets `TimeSeriesNetwork`, and an image `ConvolutionalNetwork`, both at their defaults.
"""

import os
import sys
import time

os.environ["KERAS_BACKEND"] = "jax"

import bayesflow as bf
import keras
import numpy as np


class TimeLimit(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        self.model.stop_training = time.process_time() - began > float(sys.argv[2])


data = dict(np.load(sys.argv[1]))
low, high = data["bounds"].T
keras.utils.set_random_seed(0)
adapter = bf.Adapter().to_array().constrain("theta", lower=low, upper=high)
adapter = adapter.convert_dtype("float64", "float32")
adapter = adapter.rename("theta", "inference_variables").rename("x", "summary_variables")
network = bf.networks.TimeSeriesNetwork if data["x"].ndim == 2 else bf.networks.ConvolutionalNetwork
began = time.process_time()
workflow = bf.BasicWorkflow(
    adapter=adapter,
    inference_network=bf.networks.CouplingFlow(),
    summary_network=network(),
    standardize="all",
)
pairs = {"theta": data["theta"], "x": data["x"][..., None]}
# With more epochs, a short run would end within the warm-up of its learning rate.
workflow.fit_offline(pairs, epochs=10, batch_size=32, verbose=0, callbacks=[TimeLimit()])
seconds = time.process_time() - began
parts = zip(np.split(data["test_theta"], 10), np.split(data["test_x"][..., None], 10), strict=True)
values = [workflow.log_prob({"theta": theta, "x": x}) for theta, x in parts]
print(f"\n{seconds} {np.mean(values)} {'time' if seconds > float(sys.argv[2]) else 'epochs'}")
