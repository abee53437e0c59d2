"""Training a method's model without the checks, and taking it through a file."""

import posterity as po
from posterity import archive
from posterity.methods import Context
from posterity.simulation import Runner


def model_of(method, problem, simulations, seed=0):
    return method.train(Context(Runner(problem, seed=seed, limit=simulations, workers=1), seed))


def reloaded(model, folder, parts=()):
    archive.save(folder / "model", "estimator", model)
    return po.load_estimator(folder / "model", parts=parts)
