"""Why a likelihood is zero wherever it was tried."""

from contextlib import suppress
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.errors import UnsupportedError
from posterity.text import listed


def why_impossible(problem: Any, theta: Floats) -> str:
    """The end of a message: the values that none of these θ can give, or how their solves fail."""
    if problem.layout is not None:
        with suppress(UnsupportedError):
            predictions = problem.predict(theta)
            solved = ~np.isnan(predictions).all(axis=1)
            never = np.isinf(problem.pointwise_log_likelihood(theta)[solved]).all(axis=0)
            never &= (predictions[solved] == 0).all(axis=0)
            if solved.any() and never.any():
                names = listed([problem.data_names[at] for at in np.flatnonzero(never)], most=4)
                return (
                    f": the model is exactly 0 at {names}, where its noise cannot give the data. "
                    "Add a baseline to the formula, or leave those values out"
                )
    return "".join(f": {reason}" for reason, _ in problem.failures(theta).most_common(1))
