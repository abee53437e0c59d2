"""Leave-one-out cross-validation of several models of the same data, for `compare_models`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError, UnsupportedError
from posterity.results import Finding, Posterior
from posterity.results.loo import Folds, LeaveOneOut, sum_error
from posterity.simulation import Problem

_CLEAR_GAP = 4.0
"""A smaller difference has an unreliable standard error."""


def check_groups(
    models: Mapping[str, Problem | Posterior], groups: Any, has_posteriors: bool
) -> None:
    """Before the work: that each model can leave out these groups, and means the same ones."""
    if not has_posteriors:
        raise InputError("groups are for LOO, which needs likelihoods")
    partitions = set()
    for name, model in models.items():
        problem = model if isinstance(model, Problem) else model.problem
        if problem is None:
            raise InputError(f"groups are for LOO, which needs the problem of {name}")
        partitions.add(Folds.of(problem, groups).of_point.tobytes())
        problem.pointwise_log_likelihood(np.empty((0, len(_names(model)))))
    if len(partitions) > 1:
        raise InputError(f"groups: the models differ in {groups!r}; give a label for each row")


def cross_validated(
    posteriors: Mapping[str, Posterior], groups: Any, seed: int
) -> dict[str, LeaveOneOut]:
    """Empty unless every model has a likelihood for each of the same parts of the data."""
    if any(each.problem is None for each in posteriors.values()):
        return {}
    try:
        found = {name: each.loo(groups, seed=seed) for name, each in posteriors.items()}
    except UnsupportedError:
        return {}
    return found if len({len(each.labels) for each in found.values()}) == 1 else {}


def gaps_to_best(scores: Sequence[LeaveOneOut]) -> Floats:
    """(models, parts): each model's scores less those of the one with the highest sum."""
    pointwise = np.array([each.pointwise for each in scores])
    return pointwise - pointwise[pointwise.sum(axis=1).argmax()]


def loo_notes(loo: Mapping[str, LeaveOneOut], probabilities: Floats) -> list[Finding]:
    """Where LOO is in doubt, and where it clearly disagrees with the evidence."""
    notes = [
        Finding("loo", "note", f"{name}: {finding.message}", finding.advice)
        for name, each in loo.items()
        for finding in each.verdict.findings
        if finding.status != "passed"
    ]
    if not loo:
        return notes
    names, gaps, likeliest = list(loo), gaps_to_best(list(loo.values())), probabilities.argmax()
    if -gaps[likeliest].sum() > max(_CLEAR_GAP, 2 * sum_error(gaps[likeliest])):
        message = (
            f"{names[likeliest]} is the most probable, but {names[gaps.sum(axis=1).argmax()]} "
            "predicts left-out data clearly better."
        )
        advice = "The evidence also judges the priors: see whether they are wider than you believe."
        notes.append(Finding("loo", "note", message, advice))
    return notes


def _names(model: Problem | Posterior) -> tuple[str, ...]:
    return model.prior.names if isinstance(model, Problem) else model.names
