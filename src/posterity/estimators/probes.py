"""How a saved estimator tells that the user's own density, mapping or function has changed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from posterity.archive.probes import Probe, example_count
from posterity.arrays import Floats, generator
from posterity.estimators import queries
from posterity.estimators.fitted import Fitted
from posterity.estimators.inputs import Inputs
from posterity.estimators.mappings import Mapping
from posterity.estimators.mappings.own import Summary

_DATASETS, _POINTS = 4, 8
_NETWORK_TOLERANCE = 1e-3
"""Relative. Single precision on another machine stays within it."""


def examples_for(mapping: Mapping, x: Floats) -> Floats | None:
    """Some of the datasets x, if it is the user's code that arranges them."""
    is_ours = type(mapping).arrange.__module__.startswith("posterity.")
    if is_ours and not isinstance(mapping, Summary):
        return None
    return x[:: -(-len(x) // example_count(x[0].size))].copy()


def of_inputs(inputs: Inputs) -> dict[str, Probe]:
    if inputs.examples is None:
        return {}
    return {"mapping's summary": Probe(inputs.mapping.arrange, inputs.examples)}


def of_fitted(fitted: Fitted) -> dict[str, Probe]:
    """Each input is one scaled dataset. The points that go with it follow from a formula."""
    density, dim = fitted.network.density, len(fitted.names)
    x = fitted.inputs.typical(_DATASETS, generator(0, "probe"))

    def probe(query: Callable[..., Any], size: int, count: int = _POINTS) -> Probe:
        points = 2 * np.sin(np.arange(1, 1 + count * size) ** 2).reshape(1, count, size)
        answer = partial(fitted.ask, query, values=points.astype(np.float32))
        return Probe(answer, x, _NETWORK_TOLERANCE)

    found = {"network's summary": probe(queries.features, 1, 1)}
    if density.has_log_prob:
        found["network's log density"] = probe(queries.log_prob, dim)
    # Draws that interact come from a sampler, in which one rounding changes all that follows.
    if density.least_draws == 1:
        found["network's draw"] = probe(queries.sample, density.noise_size(dim))
    return found
