"""Tests of a discrete parameter's mass function, whose errors hardly move a rank or a moment.

Top-label calibration (Guo et al. 2017): pool a test case's truth with the posterior's draws. The
truth has the pool's commonest value as often as any other member does, if the posterior is right.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.checks.thresholds import THRESHOLDS, Discrepancy, finding_of, significant, two_sided
from posterity.priors import Prior
from posterity.results import Conditional, Finding
from posterity.text import listed


@dataclass(frozen=True)
class MassSettings:
    tolerance: float = 0.05
    """In probability."""
    draws: int = 63
    most_columns: int = 64
    """Bounds the time."""
    sure: float = 0.8
    """Cases above and below this mass are tested apart, or their errors could cancel."""
    shown: tuple[int, float] = (3, 0.005)
    """The most values that a note lists, and their least mass."""
    least_shown: float = 0.5
    """A posterior whose listed values hold less is described well by its quantiles."""


MASSES = MassSettings()


def mass_calibration(
    conditional: Conditional, theta: Floats, x: Floats, prior: Prior, rng: np.random.Generator
) -> list[Finding]:
    """A finding if the masses are wrong on average over these test cases."""
    columns = np.flatnonzero(prior.discrete)[: MASSES.most_columns]
    if not len(columns) or not len(theta):
        return []
    draws = np.asarray(conditional.sample(x, MASSES.draws, seed=rng))
    texts, gaps, p_values = [], [], []
    for column in columns:
        pool = np.column_stack([theta[:, column], draws[:, :, column]])
        shares = (pool[:, :, None] == pool[:, None]).mean(axis=2)
        is_top = shares == shares.max(axis=1, keepdims=True)
        stated, held = is_top.mean(axis=1), is_top[:, 0]
        for rows in (stated > MASSES.sure, stated <= MASSES.sure):
            if rows.any():
                noise = np.sqrt(np.sum(stated[rows] * (1 - stated[rows])) + 1) / rows.sum()
                gaps.append(gap := held[rows].mean() - stated[rows].mean())
                p_values.append(two_sided(gap / noise))
                texts.append(
                    f"the likeliest value of {prior.names[column]} is given "
                    f"{stated[rows].mean():.0%}, and is true {held[rows].mean():.0%} of the time"
                )
    severities = np.abs(gaps) / MASSES.tolerance
    found = significant(np.array(p_values), severities, THRESHOLDS.alpha)
    if not found:
        return []
    errors = [Discrepancy(severities[each], texts[each]) for each in found]
    lead = "The posterior's probabilities are miscalibrated"
    finding = finding_of("masses", errors, lead, "Train on more simulations.", {})
    return [dataclasses.replace(finding, basis="cases")]


def reweighted_mass_errors(
    theta: Floats, weights: Floats, names: Sequence[str], alpha: float
) -> list[Discrepancy]:
    """Values that many draws share, and whose mass the normalised `weights` change."""
    errors = []
    for name, column in zip(names, theta.T, strict=True):
        values, labels = np.unique(column, return_inverse=True)
        if len(values) > len(column) / 20:
            continue
        stated, true = np.bincount(labels) / len(column), np.bincount(labels, weights)
        noise = np.sqrt(
            (np.maximum(true * (1 - true), stated * (1 - stated)) + 1e-9) * (weights @ weights)
        )
        severities = np.abs(true - stated) / MASSES.tolerance
        for each in significant(two_sided((true - stated) / noise), severities, alpha)[:1]:
            text = f"P({name} = {values[each]:g}) is {stated[each]:.2f}, not {true[each]:.2f}"
            errors.append(Discrepancy(severities[each], text))
    return errors


def mass_notes(theta: Floats, prior: Prior) -> list[Finding]:
    """The likeliest values of the discrete parameters, which a mean and an sd do not show."""
    (most, least), texts = MASSES.shown, []
    for column in np.flatnonzero(prior.discrete):
        values, counts = np.unique(theta[:, column], return_counts=True)
        order = np.argsort(-counts, kind="stable")[:most]
        shown = [
            (values[k], counts[k] / len(theta)) for k in order if counts[k] >= least * len(theta)
        ]
        if sum(mass for _, mass in shown) >= MASSES.least_shown:
            each = ", ".join(f"{value:.12g} ({mass:.0%})" for value, mass in shown)
            texts.append(f"{prior.names[column]} = {each}")
    message = f"The likeliest values are {listed(texts, '; ')}."
    return [Finding("masses", "note", message)] if texts else []
