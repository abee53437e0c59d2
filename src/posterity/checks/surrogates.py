"""Simulation-based calibration of what stands in for a likelihood: an emulator or a ratio.

An emulator is a conditional distribution of x given θ, so SBC applies with the two swapped. A ratio
r(θ, x) has no draws. If the true θ₀ is pooled with θ₁, …, θₖ from the prior, the chance that θᵢ is
the true one is r(θᵢ, x) / Σⱼ r(θⱼ, x), and the rank of θ₀ under those weights is uniform.
"""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from posterity.arrays import Floats, Seed, as_unlabelled, failed_rows, generator
from posterity.checks.arguments import as_names
from posterity.checks.features import as_rows
from posterity.checks.local_coverage import COVERAGE, data_use_finding
from posterity.checks.ranks import Ranks, rank_cases
from posterity.checks.sbc import calibration_finding
from posterity.results import Conditional, Finding


@dataclass(frozen=True)
class SurrogateTestSettings:
    most_cases: int = 1000
    """As many as a posterior gets."""
    fewest_cases: int = COVERAGE.fewest_global_cases
    """These can show a gross error, though too few to pass."""
    contrasts: int = 255
    """The k other θ of a ratio's pool. Some must fall within the posterior for a rank to tell."""
    fewest_informative: int = 100
    """Cases in which the weight is shared. With fewer, a pass of the ratio would mean nothing."""
    pairs_at_once: int = 2**15
    """Bounds the memory of one call of the ratio; fewer for large datasets."""


SURROGATES = SurrogateTestSettings()


def emulator_calibration(
    emulator: Conditional,
    theta: ArrayLike,
    x: ArrayLike,
    seed: Seed = 0,
    names: Sequence[str] | None = None,
) -> Finding:
    """Rank held-out data among the draws of `emulator`, a `Conditional` of flat x given θ.

    `names` are those of the columns of x. Rows with missing values are left out.
    """
    rng = generator(seed, "emulator")
    theta, rows = as_unlabelled(theta, "theta"), as_unlabelled(x, "x")
    rows = rows.reshape(len(rows), -1)
    kept = np.flatnonzero(np.isfinite(rows).all(axis=1))[: SURROGATES.most_cases]
    names = names or [f"value {index + 1}" for index in range(rows.shape[1])]
    ranks = rank_cases(emulator, rows[kept], theta[kept], rng)
    return _one_finding(ranks, names, rng, "emulator", "emulator of the data")


def joint_calibration(
    posterior: Conditional,
    emulator: Conditional,
    theta: ArrayLike,
    seed: Seed = 0,
    names: Sequence[str] | None = None,
) -> Finding:
    """JANA's test of both networks at once (Radev et al. 2023), which needs no simulator.

    Prior draws `theta` are ranked given data that the emulator draws for them.
    """
    rng, theta = generator(seed, "joint"), as_unlabelled(theta, "theta")
    ranks = rank_cases(posterior, theta, emulator.sample(theta, 1, seed=rng)[:, 0], rng)
    subject = "posterior on emulated data"
    return _one_finding(ranks, as_names(names, theta.shape[1]), rng, "joint-calibration", subject)


def ratio_calibration(
    log_ratio: Callable[[Floats, Floats], ArrayLike],
    theta: ArrayLike,
    x: ArrayLike,
    seed: Seed = 0,
    names: Sequence[str] | None = None,
) -> Finding:
    """Test `log_ratio(θ rows, x rows)`, ln p(x | θ) up to a function of x, on held-out pairs.

    Each θ is pooled with those of other pairs. A right ratio gives the chance that each member is
    the true one, so the truth's weighted rank is uniform, however small the pool. Include the pairs
    whose simulation failed: their θ serve as contrasts.
    """
    rng, theta, x = generator(seed, "ratio"), as_unlabelled(theta, "theta"), as_unlabelled(x, "x")
    cases = np.flatnonzero(~failed_rows(x))[: SURROGATES.most_cases]
    names, dim = as_names(names, theta.shape[1]), theta.shape[1]
    if len(cases) < 2:
        return _too_weak("ratio", "likelihood ratio", len(cases))
    contrasts = SURROGATES.contrasts
    others = (cases[:, None] + rng.integers(1, len(theta), (len(cases), contrasts))) % len(theta)
    members = np.column_stack([cases, others])
    pairs = np.column_stack([members.ravel(), np.repeat(cases, contrasts + 1)])
    calls = np.array_split(
        pairs, 1 + len(pairs) * (1 + x[0].size // 100) // SURROGATES.pairs_at_once
    )
    logs = np.concatenate([np.ravel(log_ratio(theta[part[:, 0]], x[part[:, 1]])) for part in calls])
    logs = np.nan_to_num(logs.reshape(members.shape).astype(np.float64), nan=-1e300, neginf=-1e300)
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)

    pools = theta[members]
    pit = np.column_stack([_weighted_rank(pools[:, :, i], weights, rng) for i in range(dim)])
    mean = np.einsum("mk,mkd->md", weights, pools)
    sd = np.sqrt(np.einsum("mk,mkd->md", weights, np.square(pools - mean[:, None])))
    ranks = Ranks(
        theta[cases],
        x[cases],
        pit,
        residual=pit[:, :0],
        joint={"highest-ratio": _weighted_rank(-logs, weights, rng)},
        quantiles=np.stack([mean - sd, mean, mean + sd], axis=2),
        correlation_error=np.zeros((dim, dim)),
        correlation_noise=np.ones((dim, dim)),
    )
    finding = _one_finding(ranks, names, rng, "ratio", "likelihood ratio")
    # Where one member takes all the weight, its rank is mere noise.
    informative = int((1 - np.square(weights).sum(axis=1)).sum())
    if finding.status == "passed" and informative < SURROGATES.fewest_informative:
        return _too_weak("ratio", "likelihood ratio", informative)
    return finding


def _weighted_rank(values: Floats, weights: Floats, rng: np.random.Generator) -> Floats:
    truth = values[:, :1]
    below, tied = ((weights * chosen).sum(axis=1) for chosen in (values < truth, values == truth))
    return np.clip(below + tied * rng.random(len(values)), 1e-3, 1 - 1e-3)


def _one_finding(
    ranks: Ranks, names: Sequence[str], rng: np.random.Generator, check: str, subject: str
) -> Finding:
    """SBC, and if that shows no fault, the global coverage test."""
    if len(ranks) < SURROGATES.fewest_cases:
        return _too_weak(check, subject, len(ranks))
    finding = calibration_finding(ranks, names, check, subject)
    if finding.is_fault:
        return finding
    varying = data_use_finding(ranks, as_rows(ranks.x), names, rng, subject)
    if varying.status != "passed":
        return dataclasses.replace(varying, check=check, values=finding.values | varying.values)
    return finding if finding.status == "passed" else _too_weak(check, subject, len(ranks))


def _too_weak(check: str, subject: str, cases: int) -> Finding:
    message = f"Only {cases} held-out cases could test the {subject}, which is too few to tell."
    return Finding(check, "doubtful", message, "Raise the number of simulations.", {"cases": cases})
