"""From format 1: estimators, and the methods that are built of their parts."""

from posterity.archive.steps import EMPTY, Step, adding

STEPS: dict[str, Step] = {
    "estimator.inputs": adding(axes=EMPTY, examples=None),
    "method.amnre.model": adding(held_out=None),
}
