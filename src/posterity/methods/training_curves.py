"""The held-out losses of the networks behind an answer, as plain values for the run's record."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from posterity.results import Fit

_DEEPEST, _MOST_POINTS = 5, 200


def training_curves(model: Any, label: str) -> dict[str, dict[str, Any]]:
    """By label, the steps and losses of each network in the model, and why its training ended."""
    found = [each for each in dict.fromkeys(_histories(model, _DEEPEST)) if len(each.steps) > 1]
    curves = {}
    for number, each in enumerate(found, 1):
        best, last = each.losses.index(each.best), len(each.steps) - 1
        kept = sorted({*range(0, last, -(-last // _MOST_POINTS)), best, last})
        curves[label + f" {number}" * (len(found) > 1)] = {
            "steps": [each.steps[at] for at in kept],
            "losses": [each.losses[at] for at in kept],
            "stopped": each.stopped,
        }
    return curves


def with_training(fit: Fit, curves: dict[str, dict[str, Any]]) -> Fit:
    """With these curves among its details."""
    curves = fit.details.get("training", {}) | curves
    return dataclasses.replace(fit, details=fit.details | {"training": curves}) if curves else fit


def _histories(part: Any, depth: int) -> Iterator[Any]:
    """Known by their fields, since importing their class would load JAX for any method."""
    if isinstance(part, tuple):
        for each in part:
            yield from _histories(each, depth)
    if not dataclasses.is_dataclass(part) or isinstance(part, type) or not depth:
        return
    if hasattr(part, "losses") and hasattr(part, "stopped"):
        yield part
        return
    for field in dataclasses.fields(part):
        yield from _histories(getattr(part, field.name), depth - 1)
