"""The methods and estimators that `compare` sets against each other."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from posterity.errors import InputError
from posterity.estimators import Estimator, densities, mappings
from posterity.estimators.scores import Score
from posterity.inference.setup import choose_method
from posterity.methods import Method

_KINDS: dict[str, Any] = {"density": densities.Density, "mapping": mappings.Mapping, "score": Score}

log = logging.getLogger("posterity")


def as_list(items: Any) -> list[Any]:
    return [items] if isinstance(items, str | Method | Estimator | Score) else list(items)


def labelled(candidates: Sequence[Any] | Mapping[str, Any]) -> dict[str, Method]:
    """A method for each candidate, by the label of its row in the table."""
    given = list(candidates.values()) if isinstance(candidates, Mapping) else as_list(candidates)
    if not given:
        raise InputError("candidates is empty")
    methods = [
        choose_method("npe", each) if isinstance(each, Estimator) else choose_method(each)
        for each in given
    ]
    if isinstance(candidates, Mapping):
        return dict(zip(map(str, candidates), methods, strict=True))
    labels = [
        _label(each) if isinstance(each, Estimator) else method.name
        for each, method in zip(given, methods, strict=True)
    ]
    return {
        f"{label} ({labels[: index + 1].count(label)})"
        if labels.count(label) > 1
        else label: method
        for index, (label, method) in enumerate(zip(labels, methods, strict=True))
    }


def _label(estimator: Estimator) -> str:
    score = "+".join(term.name for _, term in estimator.score.terms)
    return f"{estimator.density.name}/{estimator.mapping.name}/{score}"


def combinations(replicates: bool, **parts: Sequence[str]) -> list[Estimator]:
    """An estimator for each density, mapping and score named, but for those that do not fit."""
    chosen = {kind: list(map(_KINDS[kind].resolve, parts[kind])) for kind in parts if parts[kind]}
    if not chosen:
        return []
    if replicates:
        chosen.setdefault("mapping", ["set"])
    estimators, refusals = [], []
    for combination in itertools.product(*chosen.values()):
        try:
            estimators.append(Estimator(**dict(zip(chosen, combination, strict=True))))
        except InputError as error:
            refusals.append(error)
    if not estimators:
        raise refusals[0]
    for refusal in dict.fromkeys(map(str, refusals)):
        log.warning("Left out: %s", refusal)
    return estimators
