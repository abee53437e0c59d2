"""Leave-one-out cross-validation by Pareto-smoothed importance sampling.

Vehtari, Gelman and Gabry (2017). Weights wₛ ∝ 1 / p(yᵢ | θₛ) turn draws of the posterior into
draws of the posterior without yᵢ, so that ln p(yᵢ | y₋ᵢ) = ln Σₛ wₛ p(yᵢ | θₛ). The largest
weights are replaced by quantiles of a fitted Pareto tail, whose shape k says if they hold.

For a normal posterior, k is the largest share of the precision that yᵢ gives in any direction. Its
estimate from the tail is rough, and often under 0.7 when yᵢ alone determines a parameter. So that
share, the leverage, is also estimated from the curvature of ln p(yᵢ | θ) over all the draws.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.labels import is_blank
from posterity.priors.hierarchy import Hierarchy
from posterity.results.distributions import Distribution, Pool
from posterity.results.group_loo import DRAWS_OF_A_GROUP, integrated_log_likelihoods
from posterity.results.measured import Measured, pointwise_in_parts, present_points
from posterity.results.verdict import Finding, Verdict
from posterity.robust import average_ranks
from posterity.text import listed, quoted

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class LooSettings:
    most_values: int = 2**25
    """Draws times points: 256 MiB. More points get fewer draws."""
    fewest_draws: int = 100
    most_k: float = 0.7
    tested_k: float = 0.3
    """Above this, the leverage is estimated too."""
    most_leverage: float = 0.8
    even: float = 2.0
    """Weights whose largest is below this many times their mean need no smoothing."""
    fewest_effective: int = 100
    """For weights that are not smoothed."""


LOO = LooSettings()


@dataclass(frozen=True, eq=False, repr=False)
class LeaveOneOut:
    """How well a model predicts each point, or group, from the others. Higher is better."""

    labels: tuple[str, ...]
    pointwise: Floats
    """ln p(yᵢ | all other data)."""
    pareto_k: Floats
    """The shape of each one's weights; NaN where they are too even, or tied, to have a tail."""
    is_reliable: NDArray[np.bool_]
    effective_parameters: float
    """How much better the model predicts the data that it was fitted to."""
    verdict: Verdict

    @property
    def elpd(self) -> float:
        """The expected log predictive density: the sum of `pointwise`."""
        return float(self.pointwise.sum())

    @property
    def error(self) -> float:
        """The standard error of `elpd`, over other data of the same kind."""
        return sum_error(self.pointwise)

    def summary(self) -> "pd.DataFrame":
        """A row for each point or group."""
        import pandas as pd

        columns = {"elpd": self.pointwise, "pareto_k": self.pareto_k, "reliable": self.is_reliable}
        return pd.DataFrame(columns, pd.Index(self.labels, name="left out"))

    def __repr__(self) -> str:
        size = f"{self.elpd:.2f} ± {self.error:.2f} over {len(self.labels):,} parts"
        return f"<LOO: elpd {size}; {self.verdict.status}>"


@dataclass(frozen=True, eq=False)
class Folds:
    """The parts of a problem's data that are left out in turn."""

    problem: Measured
    labels: tuple[str, ...]
    of_point: NDArray[np.intp]
    """The part that each of the `present_points` belongs to."""

    @classmethod
    def of(cls, problem: Measured, groups: Any = None) -> "Folds":
        """`groups` is a label for each point, or a column of `coords`. By default each is alone."""
        points = present_points(problem)
        if groups is None:
            names = None if problem.replicates else problem.data_names
            labels = [names[i] if names else f"row {i + 1}" for i in points]
            return cls(problem, tuple(labels), np.arange(len(points)))
        given = _labels(problem, groups)[points].tolist()
        numbers = {label: number for number, label in enumerate(dict.fromkeys(given))}
        if len(numbers) < 2:
            raise InputError("groups: there is only one, and so no data to predict it from")
        labels = [f"{each:.13g}" if isinstance(each, float) else str(each) for each in numbers]
        return cls(problem, tuple(labels), np.array([numbers[label] for label in given]))

    def affordable(self, n: int, source: Distribution) -> int:
        """As many of `n` draws as fit in memory, and as a sampler has made."""
        held = len(source.theta) if isinstance(source, Pool) and source.draw_more is None else n
        return min(n, held, max(LOO.most_values // len(self.labels), 4 * LOO.fewest_draws))

    def log_likelihood(self, theta: Floats) -> Floats:
        """(n, parts)."""
        order = np.argsort(self.of_point, kind="stable")
        starts = np.searchsorted(self.of_point[order], np.arange(len(self.labels)))
        parts = pointwise_in_parts(self.problem, theta)
        return np.concatenate([np.add.reduceat(each[:, order], starts, axis=1) for each in parts])

    @property
    def holds_groups(self) -> bool:
        """Whether each group of a population is left out whole."""
        owners = self._owners
        return len(np.unique(owners * len(self.labels) + self.of_point)) == len(np.unique(owners))

    def thinned(self, theta: Floats) -> Floats:
        """As many draws as can each have its groups integrated out."""
        affordable = LOO.most_values // DRAWS_OF_A_GROUP // len(self.of_point)
        return theta[: max(affordable, 4 * LOO.fewest_draws)]

    def integrated(self, hierarchy: Hierarchy, theta: Floats, rng: np.random.Generator) -> Floats:
        """As `log_likelihood`, with the groups' own values integrated out."""
        known, first, owners = np.unique(self._owners, return_index=True, return_inverse=True)
        each = Folds(self.problem, tuple(map(str, known)), owners)

        def by_group(theta: Floats) -> Floats:
            found = np.zeros((len(theta), len(hierarchy.labels)))
            found[:, known] = each.log_likelihood(theta)
            return found

        terms = np.zeros((len(self.labels), len(theta)))
        found = integrated_log_likelihoods(hierarchy, by_group, theta, rng)
        np.add.at(terms, self.of_point[first], found[:, known].T)
        return terms.T

    @property
    def _owners(self) -> NDArray[np.intp]:
        return self.problem.groups.index[present_points(self.problem)]


def leave_one_out(
    labels: Sequence[str], terms: Floats, theta: Floats, verdict: Verdict, is_exact: bool
) -> LeaveOneOut:
    """From each part's log likelihood at the draws of a posterior that has this `verdict`."""
    possible = np.asarray(np.isfinite(terms).all(axis=1))
    if possible.sum() < LOO.fewest_draws:
        raise InputError(
            f"LOO needs {LOO.fewest_draws} draws with a likelihood, and has {possible.sum()}"
        )
    terms, theta = (terms, theta) if possible.all() else (terms[possible], theta[possible])
    pointwise, k, effective, fitted = np.empty((4, terms.shape[1]))
    for part in range(terms.shape[1]):
        own = np.ascontiguousarray(terms[:, part])
        log_weights, k[part] = smoothed(-own)
        pointwise[part], fitted[part] = _log_sum(log_weights + own), _log_sum(own)
        effective[part] = np.exp(-_log_sum(2 * log_weights))
    limit = min(1 - 1 / np.log10(len(terms)), LOO.most_k)
    is_reliable = np.where(
        np.isnan(k), effective >= min(LOO.fewest_effective, len(terms) / 2), k <= limit
    )
    if len(tested := np.flatnonzero(is_reliable & (k > LOO.tested_k))):
        is_reliable[tested] = _leverages(theta, terms[:, tested]) < LOO.most_leverage
    findings = [
        _reliability(labels, is_reliable, limit),
        *_of_posterior(verdict, is_exact, possible),
    ]
    optimism = float(np.sum(fitted - np.log(len(terms)) - pointwise))
    return LeaveOneOut(tuple(labels), pointwise, k, is_reliable, optimism, Verdict(tuple(findings)))


def smoothed(log_weights: Floats) -> tuple[Floats, float]:
    """Normalised log weights with their tail smoothed, and its shape k."""
    from arviz_stats.base import array_stats

    plain, size = log_weights - _log_sum(log_weights), int(3 * np.sqrt(len(log_weights)))
    is_even = plain.max() < np.log(LOO.even / len(plain))
    if is_even or 2 * len(np.unique(np.sort(plain)[-size:])) < size:
        return plain, np.nan
    with np.errstate(all="ignore"):
        result, k = array_stats.psislw(-plain)  # It takes log likelihoods.
    return (result, float(k)) if np.isfinite(result).all() and np.isfinite(k) else (plain, np.inf)


def _leverages(theta: Floats, terms: Floats) -> Floats:
    """Each term's largest curvature, in coordinates z in which the draws are standard normal.

    Its direction is the first eigenvector of −E[term · z zᵀ], by Stein's lemma, and a quadratic is
    fitted along that. With too few draws for so many parameters, they are all 0.
    """
    if theta.shape[1] > len(theta) // 10:
        return np.zeros(terms.shape[1])
    scores = special.ndtri(average_ranks(theta) / (len(theta) + 1))
    z, sizes, _ = np.linalg.svd(scores - scores.mean(axis=0), full_matrices=False)
    z, found = z[:, sizes >= 1e-6 * sizes[0]] * np.sqrt(len(z)), []
    for term in (terms - terms.mean(axis=0)).T:
        term = term - z @ (z.T @ term) / len(z)  # The slope would only add noise.
        along = z @ np.linalg.eigh((z.T * term) @ z)[1][:, 0]
        found.append(-2 * np.polyfit(along, term, 2)[0])
    return np.array(found)


def sum_error(terms: Floats) -> float:
    """The standard error of a sum of independent terms."""
    return float(np.sqrt(len(terms) * terms.var(ddof=1))) if len(terms) > 1 else np.nan


def _log_sum(values: Floats) -> float:
    return float(values.max() + np.log(np.exp(values - values.max()).sum()))


def _labels(problem: Measured, groups: Any) -> NDArray[Any]:
    count = len(problem.observed)
    if isinstance(groups, str):
        if groups not in problem.coords:
            known = listed(list(problem.coords)) or "none"
            raise InputError(
                f"groups: {quoted(groups)} is not a column of coords, which has {known}"
            )
        column = problem.coords[groups].reshape(count, -1)
        if (column != column[:, :1]).any():
            raise InputError(f"groups: {quoted(groups)} varies within a replicate")
        return column[:, 0]
    labels = np.asarray(groups)
    if labels.shape != (count,):
        raise InputError(f"groups must hold a label for each of the {count:,} rows of the data")
    if empty := [row for row, each in enumerate(labels.tolist()) if is_blank(each)]:
        raise InputError(f"groups: row {empty[0] + 1} has no label")
    return labels


def _reliability(labels: Sequence[str], is_reliable: NDArray[np.bool_], limit: float) -> Finding:
    if is_reliable.all():
        return Finding("loo", "passed", f"LOO's weights have light tails: k is under {limit:.2g}.")
    names = [labels[part] for part in np.flatnonzero(~is_reliable).tolist()]
    message = (
        f"LOO is unreliable, and probably too high, for {len(names):,} of {len(labels):,} parts of "
        f"the data, each of which moves the posterior far: {listed(names, '; ', 4)}."
    )
    advice = "Fit again without such a part to score it, or compare by the evidence."
    return Finding("loo", "doubtful", message, advice, {"unreliable": len(names)})


def _of_posterior(verdict: Verdict, is_exact: bool, possible: NDArray[np.bool_]) -> list[Finding]:
    findings = []
    if not verdict.is_computation_sound:
        message = f"LOO rests on a posterior that is in doubt. {verdict.headline}"
        findings.append(Finding("loo-posterior", "doubtful", message))
    elif not is_exact:
        message = "LOO rests on an approximate posterior, and is too low if that is too wide."
        findings.append(Finding("loo-posterior", "note", message))
    if not possible.all():
        message = f"LOO left out {np.count_nonzero(~possible):,} draws that have no likelihood."
        findings.append(
            Finding("loo-draws", "note" if possible.mean() > 0.99 else "doubtful", message)
        )
    return findings
