"""From format 1: sequential methods."""

from posterity.archive.steps import Step, adding

STEPS: dict[str, Step] = {
    "method.auto": adding(estimator=None),
}
