"""Two ways from hundreds of features to a few summaries, each as a matrix to multiply them by.

Ridge regression of powers of θ (Fearnhead and Prangle 2012) suits information that is spread over
many features. Forward selection (Efroymson 1960) suits a few that are nearly sufficient, and then
needs far fewer simulations.
"""

from dataclasses import dataclass

import numpy as np

from posterity.arrays import Floats
from posterity.checks.features import KernelBasis
from posterity.regression import Ridge, fit_ridge


@dataclass(frozen=True)
class ReductionSettings:
    most_summaries: int = 60
    least_gain: float = 6.0
    """Over n, the share of a target's variance that a regression must explain to be believed."""
    entry: float = 12.0
    """With 2 for each parameter, the χ² to be selected, as the best of 1,000 has by luck."""
    last_steps: int = 20
    centres: int = 20
    most_selecting: int = 16
    """The parameters up to which features are selected. More would need too many."""


REDUCTIONS = ReductionSettings()


def ridge_reduction(theta: Floats, rows: Floats, kinds: list[slice]) -> Floats:
    """Each kind of feature has its own regression. Summaries of θ itself come first."""
    dim = theta.shape[1]
    first, second = np.triu_indices(dim) if dim <= 4 else np.diag_indices(dim)
    targets = np.hstack([theta, theta[:, first] * theta[:, second], theta**3])
    columns, merits = [], []
    for kind in kinds:
        line = significant_ridge(rows[:, kind], targets)
        slopes = np.zeros((rows.shape[1], targets.shape[1]))
        slopes[kind] = line.slopes
        gain = 1 - line.errors / (targets.var(axis=0) + 1e-12)
        columns.append(slopes)
        merits.append((gain + (np.arange(len(gain)) < dim)) * slopes.any(axis=0))
    merit = np.concatenate(merits)
    best = np.argsort(-merit, kind="stable")[: max(REDUCTIONS.most_summaries, dim)]
    return np.hstack(columns)[:, best[merit[best] > 0]]


def forward_selection(theta: Floats, rows: Floats) -> Floats:
    """Twice it takes out smooth functions of its estimate, so that no feature is spent on those."""
    (count, dim), chosen, estimate = theta.shape, list[int](), theta
    sizes = count * rows.var(axis=0)
    stages = (dim + 1, 2 * dim, REDUCTIONS.last_steps) if dim <= REDUCTIONS.most_selecting else ()
    for steps in stages:
        smooth = [KernelBasis.of(estimate[: REDUCTIONS.centres])(estimate)] if chosen else []
        basis = _orthonormal(np.column_stack([np.ones(count), rows[:, chosen], *smooth]))
        left = np.square(rows).sum(axis=0) - np.square(basis.T @ rows).sum(axis=0)
        residuals = theta - basis @ (basis.T @ theta)
        for _ in range(steps):
            gains = np.square(_orthonormal(residuals).T @ rows).sum(axis=0)
            gains /= np.maximum(left, 0) + 1e-3 * sizes + 1e-6
            if count * gains.max() < REDUCTIONS.entry + 2 * dim:
                break
            chosen.append(best := int(gains.argmax()))
            new = rows[:, best] - basis @ (rows[:, best] @ basis)
            new /= np.linalg.norm(new)
            basis, left = np.column_stack([basis, new]), left - np.square(new @ rows)
            residuals -= np.outer(new, new @ residuals)
        estimate = theta - residuals
    return (np.arange(rows.shape[1])[:, None] == chosen).astype(np.float64)


def significant_ridge(design: Floats, targets: Floats) -> Ridge:
    """A ridge regression without the slopes that chance explains."""
    line = fit_ridge(design, targets, is_scaled=True)
    is_real = line.errors < targets.var(axis=0) * (1 - REDUCTIONS.least_gain / len(targets))
    intercept = np.where(is_real, line.intercept, targets.mean(axis=0))
    return Ridge(intercept, line.slopes * is_real, line.errors, np.where(is_real, line.freedom, 1))


def _orthonormal(columns: Floats) -> Floats:
    sizes, axes = np.linalg.eigh(columns.T @ columns)
    kept = sizes > 1e-8 * len(columns)
    return columns @ (axes[:, kept] / np.sqrt(sizes[kept]))
