"""From format 1: amortised methods, and what `train` gives."""

from posterity.archive.steps import EMPTY, Step, adding

STEPS: dict[str, Step] = {
    "trained.design": adding(axes=EMPTY, summary_axes=EMPTY, examples=None),
}
