"""Checks without new simulations, by K-fold cross-validation (Stone 1974).

The estimator is fitted again without each fold of its pairs, and that fold gives its test cases.
This tests the method on four fifths of the pairs, and not the one fit that answers. So the answer
must also agree with those fits at the observation.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from posterity import progress
from posterity.arrays import Floats, Seed, failed_rows, generator
from posterity.checks.features import LogScale
from posterity.checks.ranks import Moments
from posterity.checks.sbc import SBC
from posterity.checks.searching import PARAMETER_REACH
from posterity.checks.validation import Validation
from posterity.results import Conditional, Distribution, Finding, Learning
from posterity.simulation import ProblemSpec
from posterity.text import listed


@dataclass(frozen=True)
class CrossValidationSettings:
    folds: int = 5
    cases: int = 500
    """No further fold is fitted once there are so many test cases."""
    largest_fold: int = 1000
    searched_share: float = 0.4
    """Of the pairs test the search for lost information, whose rivals learn from the others."""
    kept_together: int = 5
    """Equal datasets share a fold, unless there are more: no fit can tell that many apart."""
    draws: int = 1000
    shift: float = 0.4
    width: float = 1.3
    """The most by which the folds' posteriors may differ from the answer, as root mean squares."""
    narrowing: float = 1.15
    """The most by which they may be wider on average. Only they were seen to be calibrated."""


CROSS_VALIDATION = CrossValidationSettings()
CHECK = "cross-validation"


def can_cross_validate(conditional: Conditional | None, learning: Learning) -> bool:
    if conditional is None or learning.without is None or learning.pairs is None:
        return False
    return int((~failed_rows(learning.pairs[1])).sum()) >= SBC.fewest_cases


def cross_validated(
    conditional: Conditional,
    learning: Learning,
    problem: ProblemSpec,
    rng: np.random.Generator,
    *,
    source: Distribution | None = None,
    observed: Floats | None = None,
    gaps: bool = False,
) -> Validation:
    """As `Validation.of`. The fits are compared at `observed`, or else at some of the pairs."""
    assert learning.pairs is not None and learning.without is not None
    (theta, x), fits = learning.pairs, []
    folds = _folds(x, rng)
    for number, rows in enumerate(folds):
        progress.report(f"Cross-validation: fit {number + 1} of {len(folds)}.")
        fits.append(learning.without(rows, int(rng.integers(2**31))))
    fold_of = np.repeat(np.arange(len(folds)), [*map(len, folds)])
    order = rng.permutation(len(fold_of))
    cases, fold_of = np.concatenate(folds)[order], fold_of[order]

    def tested(count: int, **options: Any) -> Validation:
        rows = cases[:count]
        crossed = CrossFitted(conditional, fits, x[rows], fold_of[:count])
        return Validation.of(crossed, theta[rows], x[rows], problem, rng, source=source, **options)

    searched = min(int(CROSS_VALIDATION.searched_share * len(x)), len(cases))
    others = np.setdiff1d(np.arange(len(x)), cases[:searched])
    search = tested(
        searched, learning=Learning((theta[others], x[others]), count=learning.size)
    ).search
    at = x[cases[:10]] if observed is None else observed[None]
    agreement = _agreement(conditional, fits, at, theta, problem.prior.names, rng)
    validation = tested(len(cases), gaps=gaps)
    findings = (*validation.findings, agreement)
    return dataclasses.replace(validation, findings=findings, search=search)


class CrossFitted:
    """q(θ | x) by the fit that has not seen x, for the `cases`. For any other x, by the `whole`."""

    def __init__(
        self,
        whole: Conditional,
        fits: Sequence[Conditional],
        cases: Floats,
        folds: NDArray[np.intp],
    ) -> None:
        self._whole, self._fits, self._folds = whole, [*fits, whole], folds
        self._cases = cases.reshape(len(cases), -1)
        self._known = dict(zip(map(np.ndarray.tobytes, self._cases), folds.tolist(), strict=True))

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["_whole"], name)

    def accepts(self, x: Floats) -> NDArray[np.bool_]:
        """A fold's fit may refuse a pattern of missing values that only that fold has."""
        found = ~failed_rows(x)
        for fit, rows in self._routes(x):
            found[rows] &= getattr(fit, "accepts", lambda some: True)(x[rows])
        return found

    def sample(self, x: ArrayLike, n: int, seed: Seed = 0) -> Floats:
        x, rng = np.asarray(x, np.float64), generator(seed)
        routes = self._routes(x)
        draws = np.concatenate([fit.sample(x[rows], n, seed=rng) for fit, rows in routes])
        return draws[np.concatenate([rows for _, rows in routes]).argsort()]

    def log_prob(self, theta: ArrayLike, x: ArrayLike) -> Floats:
        theta, x = np.asarray(theta, np.float64), np.asarray(x, np.float64)
        if len(x) == 1:
            return self._routes(x)[0][0].log_prob(theta, x)
        found = np.empty(len(x))
        for fit, rows in self._routes(x):
            found[rows] = fit.log_prob(theta[rows], x[rows])
        return found

    def _routes(self, x: Floats) -> list[tuple[Conditional, NDArray[np.intp]]]:
        folds = np.array([self._fold(row) for row in x.reshape(len(x), -1)])
        return [(self._fits[fold], np.flatnonzero(folds == fold)) for fold in np.unique(folds)]

    def _fold(self, row: Floats) -> int:
        """A case is still that case when some of its values are hidden."""
        if (key := row.tobytes()) not in self._known:
            shown, same = ~np.isnan(row), []
            if not shown.all():
                same = self._folds[(self._cases[:, shown] == row[shown]).all(axis=1)].tolist()
            self._known[key] = same[0] if same else -1
        return self._known[key]


def _folds(x: Floats, rng: np.random.Generator) -> list[NDArray[np.intp]]:
    """The rows of as many folds as give enough test cases."""
    settings, rows = CROSS_VALIDATION, np.flatnonzero(~failed_rows(x))
    hashes = [hash(x[row].tobytes()) for row in rows]
    _, first, group, counts = np.unique(hashes, True, True, True)
    leader = np.where(counts[group] <= settings.kept_together, first[group], np.arange(len(rows)))
    count = max(settings.folds, math.ceil(len(rows) / settings.largest_fold))
    fold = rng.permutation(len(rows))[leader] % count
    needed = min(math.ceil(settings.cases * count / len(rows)), count)
    return [rows[fold == each] for each in range(needed)]


def _agreement(
    whole: Conditional,
    fits: Sequence[Conditional],
    x: Floats,
    theta: Floats,
    names: Sequence[str],
    rng: np.random.Generator,
) -> Finding:
    settings, scale = CROSS_VALIDATION, LogScale.of(theta, PARAMETER_REACH)
    answer, *others = (
        Moments.of(scale(each.sample(x, settings.draws, seed=rng))) for each in (whole, *fits)
    )
    # A discrete parameter that is all but certain has next to no width to measure by.
    least = 1e-9 + 0.02 * (theta % 1 == 0).all(axis=0)
    sd = np.hypot(answer.sd, least)
    shifts = _root_mean_square([(each.mean - answer.mean) / sd for each in others])
    logs = [np.log(np.hypot(each.sd, least) / sd) for each in others]
    widths, wider = np.exp(_root_mean_square(logs)), np.exp(np.mean(logs, axis=(0, 1)))
    values = {"fits": len(fits), "shifts": shifts, "widths": widths}
    texts = [
        f"{name} moves by {shift:.1f} standard deviations"
        if not shift <= settings.shift
        else f"the width of {name} changes {width:.1f}-fold"
        for name, shift, width, mean in zip(names, shifts, widths, wider, strict=True)
        if not (shift <= settings.shift and width <= settings.width and mean <= settings.narrowing)
    ]
    if texts:
        message = f"Between fits that each leave out some simulations, {listed(texts, '; ', 3)}."
        return Finding(CHECK, "doubtful", message, "Run more simulations.", values)
    message = (
        f"The test cases are the fit's own {len(theta):,} simulations, by cross-validation. "
        "The fits that left them out agree with the answer."
    )
    return Finding(CHECK, "passed", message, values=values)


def _root_mean_square(values: Sequence[Floats]) -> Floats:
    return np.sqrt(np.square(values).mean(axis=(0, 1)))
