"""Global and local coverage tests (Zhao, Dalmasso, Izbicki and Lee 2021).

If q is right, a PIT or HPD value u is uniform given x, so r(α; x) = P(u ≤ α | x) = α for every x.
The tests regress u on x, and so tell where and how q is wrong. The regression is linear in a fixed
basis of x, so refitting it to uniform values, which gives the null distribution, is cheap.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from posterity.arrays import Floats, Seed, as_count, as_unlabelled, generator
from posterity.checks.arguments import as_conditional, as_pairs, parameter_names, usable_pairs
from posterity.checks.features import Basis, as_rows, coarsened
from posterity.checks.ranks import Ranks, normal_scores, rank_cases
from posterity.checks.sbc import ADVICE
from posterity.checks.thresholds import THRESHOLDS, Discrepancy, finding_of, significant
from posterity.checks.two_sample import LocalTest
from posterity.errors import InputError
from posterity.results import Finding


@dataclass(frozen=True)
class CoverageSettings:
    fewest_cases: int = 100
    """For `local_calibration`, which then has ten terms to regress on."""
    most_terms: int = 100
    """Its terms grow as the root of the cases up to this, since a local estimate must be stable."""
    fewest_global_cases: int = 50
    """For the global test, which then has ten terms too."""
    tolerance: float = 0.4
    """Of the global test: the root mean square of the error that x predicts, in posterior sds. It
    is looser than SBC's, in which local errors of either sign cancel."""


COVERAGE = CoverageSettings()


def data_use_finding(
    ranks: Ranks,
    rows: Floats,
    names: Sequence[str],
    rng: np.random.Generator,
    subject: str = "posterior",
) -> Finding:
    """The global test, by an F-test of whether the data, as `rows`, predict the ranks' scores.

    They do when the posterior ignores some of the data. So this fails the prior, which SBC passes.
    """
    low, middle, high = np.moveaxis(ranks.quantiles, 2, 0)
    predictors = np.hstack([coarsened(rows), middle, high - low])
    design = Basis.of(predictors, rng)(predictors)
    m, terms = design.shape
    z = np.hstack([normal_scores(ranks.pit), normal_scores(np.abs(2 * ranks.pit - 1))])
    z -= z.mean(axis=0)
    explained = np.square(design.T @ z).sum(axis=0)
    noise = np.maximum(np.square(z).sum(axis=0) - explained, 1e-9) / (m - terms - 1)
    p_values = special.fdtrc(terms, m - terms - 1, explained / max(terms, 1) / noise)
    sizes = np.sqrt(np.maximum(explained - terms * noise, 0) / m)
    severities = sizes / COVERAGE.tolerance
    what = [f"the {aspect} of {name}" for aspect in ("location", "width") for name in names]
    errors = [
        Discrepancy(severities[i], f"{what[i]} is off by about {sizes[i]:.2f} sd")
        for i in significant(p_values, severities, THRESHOLDS.alpha)
    ]
    values = {"largest_error": float(sizes.max())}
    if errors:
        lead = f"The {subject} misses information in its input, which predicts its errors"
        return finding_of("data-use", errors, lead, ADVICE, values)
    message = "The posterior uses the data: they predict no sizeable error in it."
    return Finding("data-use", "passed", message, values=values)


def pit_values(posterior: Any, theta: ArrayLike, x: ArrayLike, seed: Seed = 0) -> Floats:
    """(m, d): each marginal CDF at the truth, from draws. Uniform if the posterior is right."""
    return _all_ranks(posterior, theta, x, seed).pit


def hpd_values(posterior: Any, theta: ArrayLike, x: ArrayLike, seed: Seed = 0) -> Floats:
    """(m,): the mass that has a higher density than the truth. The posterior needs `log_prob`."""
    joint = _all_ranks(posterior, theta, x, seed).joint
    if "highest-density" not in joint:
        raise InputError("HPD values need a posterior that has a density")
    return joint["highest-density"]


def _all_ranks(posterior: Any, theta: ArrayLike, x: ArrayLike, seed: Seed) -> Ranks:
    conditional = as_conditional(posterior, parameter_names(posterior, theta))
    ranks = rank_cases(conditional, *as_pairs(theta, x, posterior), generator(seed, "ranks"))
    if ranks.unusable:
        raise InputError(f"the posterior's draws are not finite for {ranks.unusable} rows of x")
    return ranks


@dataclass(frozen=True, eq=False)
class LocalCalibration:
    """r(α; x), the chance that a PIT or HPD value is at most α, which should be α for every x.

    Build one with `local_calibration`. Datasets `x` come in rows, shaped as those it was fitted to.
    """

    alphas: ClassVar[Floats] = np.linspace(0, 1, 21)[1:-1]

    kind: str
    shape: tuple[int, ...]
    basis: Basis
    cases: int
    coefficients: Floats
    """(1 + nulls, terms, α): of the values themselves, then of uniform ones in their place."""

    @property
    def global_test(self) -> tuple[float, float]:
        """The mean of (r − α)² over α and the test cases, and its p-value."""
        statistics = np.square(self.coefficients).sum(axis=1).mean(axis=1) / self.cases
        return float(statistics[0]), float(np.mean(statistics >= statistics[0]))

    def local_test(self, x: ArrayLike) -> LocalTest:
        """The mean of (r − α)² at each dataset. P-values are not corrected for their number."""
        statistics = np.square(self._deviations(x)).mean(axis=2)
        return LocalTest(statistics[0], (statistics >= statistics[0]).mean(axis=0))

    def curves(self, x: ArrayLike) -> Floats:
        """(datasets, α): the local P-P curves at α = 0.05, 0.1, …, 0.95."""
        return np.sort(np.clip(self.alphas + self._deviations(x)[0], 0, 1), axis=1)

    def bands(self, x: ArrayLike, level: float = 0.95) -> Floats:
        """(2, datasets, α): where the curves of a right estimate lie, point by point."""
        tails = [(1 - level) / 2, (1 + level) / 2]
        return np.clip(self.alphas + np.quantile(self._deviations(x)[1:], tails, axis=0), 0, 1)

    def diagnose(self, x: ArrayLike, false_alarms: float = 0.01) -> list[str]:
        """For each dataset "too high", "too low", "too wide", "too narrow" or "no error found".

        `false_alarms` holds for all the datasets together. HPD values tell only the width.
        """
        deviations = self._deviations(x)
        above, steep = (
            deviations.mean(axis=2),
            (deviations * np.sign(self.alphas - 0.5)).mean(axis=2),
        )
        scores = np.stack([above, steep] if self.kind == "pit" else [0 * above, above], axis=2)
        scores /= np.maximum(scores[1:].std(axis=0), 1e-12)
        limit = np.quantile(np.abs(scores[1:]).max(axis=(1, 2)), 1 - false_alarms)
        words = np.array([["too low", "too high"], ["too narrow", "too wide"]])
        strongest = np.abs(scores[0]).argmax(axis=1)
        score = scores[0, np.arange(len(strongest)), strongest]
        found = words[strongest, (score > 0) * 1]
        return np.where(np.abs(score) > limit, found, "no error found").tolist()

    def _deviations(self, x: ArrayLike) -> Floats:
        x = as_unlabelled(x, "x")
        if x.shape[x.ndim - len(self.shape) :] != self.shape and self.shape != (1,):
            raise InputError(f"x has shape {x.shape}, but each dataset must have {self.shape}")
        rows = as_rows(x.reshape(-1, *self.shape))
        return _design(self.basis, rows, self.cases) @ self.coefficients


def local_calibration(
    values: ArrayLike, x: ArrayLike, *, kind: str = "pit", seed: Seed = 0, nulls: int = 499
) -> LocalCalibration:
    """Regress 1[value ≤ α] on x, for one held-out PIT or HPD value (`kind`) for each row of x.

    The regression is on linear, quadratic and radial functions of the data. It is refitted to
    `nulls` sets of uniform values. Uniform marginals or HPD values do not prove the joint right.
    """
    column, x = usable_pairs(values, x)
    if kind not in ("pit", "hpd"):
        raise InputError(f"kind must be 'pit' or 'hpd', not {kind!r}")
    if column.shape[1] != 1 or column.min() < 0 or column.max() > 1:
        raise InputError("values must hold one number between 0 and 1 for each row of x")
    if len(x) < COVERAGE.fewest_cases:
        raise InputError(f"local calibration needs {COVERAGE.fewest_cases} pairs, and has {len(x)}")
    rng, rows, m = generator(seed, "local"), as_rows(x), len(x)
    terms = min(max(int(m**0.5 / 3), 3 * rows.shape[1]), m // 10, COVERAGE.most_terms)
    basis = Basis.of(rows, rng, terms)
    design = _design(basis, rows, m).T
    sets = [column, *(rng.random((m, 1)) for _ in range(as_count(nulls, "nulls", 19)))]
    alphas = LocalCalibration.alphas
    coefficients = np.stack([design @ ((each <= alphas) - alphas) for each in sets])
    return LocalCalibration(kind, x.shape[1:], basis, m, coefficients)


def _design(basis: Basis, rows: Floats, cases: int) -> Floats:
    return np.column_stack([np.full(len(rows), cases**-0.5), basis(rows)])
