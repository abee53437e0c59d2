"""Prior-data fitted networks (Müller et al. 2021): inference in one forward pass of a transformer.

`Pfn` gives a problem's parameter posterior. `train_predictor` does the paper's other job: the
posterior predictive at new inputs, for any prior over regression tasks.
"""

from posterity.methods.pfn.method import Pfn
from posterity.methods.pfn.prediction import Prediction
from posterity.methods.pfn.predictor import Predictor, train_predictor
from posterity.methods.pfn.tasks import GaussianProcessTasks, NeuralNetworkTasks

__all__ = [
    "GaussianProcessTasks",
    "NeuralNetworkTasks",
    "Pfn",
    "Prediction",
    "Predictor",
    "train_predictor",
]
