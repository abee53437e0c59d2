"""Practical identifiability (Raue et al. 2009), in plain words, from a posterior's draws.

With F the prior's CDF, the density of u = F(θ) is the marginal likelihood. A side of a parameter is
open if that density stays high up to u = 0 or 1, so that the prior and not the data end it.

A combination such as a*b may be far narrower than its terms. The same test is then made along the
ridge: if the data are indifferent there, each draw's place on its line follows the prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import special

from posterity.arrays import Floats
from posterity.checks.combinations import Combination, constant_combinations
from posterity.priors import Prior
from posterity.results import Finding
from posterity.text import listed

DETERMINED = "determined"
NOT_INFORMED = "not informed"
WEAKLY_INFORMED = "weakly informed"
FROM_BELOW = "bounded on one side only, from below"
FROM_ABOVE = "bounded on one side only, from above"


@dataclass(frozen=True)
class IdentifiabilitySettings:
    levels: tuple[float, ...] = (0.02, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
    """The quantiles between which the density is taken. The first two bound the tail's pieces."""
    excluded: float = 0.147
    """Of the highest density: the likelihood ratio at the end of a 95% interval."""
    high: float = 0.4
    level_off: float = 0.7
    """Below `high`, a tail is open only if its outer piece is this dense beside the inner."""
    ridge_spread: float = 0.1
    """The least standard deviation of u along a ridge. The prior's is 0.29."""
    narrowing: float = 0.5
    """A combination is at most this share of its prior's width, or the prior is what holds it."""
    moving: float = 0.3
    """Parameters with at least this correlation move together along a ridge."""
    lines: int = 500
    grid: int = 120
    most_tested: int = 40
    """Parameters. It bounds the time, and more combinations than that would not be read."""
    fewest_draws: int = 200


IDENTIFIABILITY = IdentifiabilitySettings()


def words_by_sides(is_open_below: bool, is_open_above: bool) -> str:
    """The words for a parameter that is part of no combination."""
    return (DETERMINED, FROM_ABOVE, FROM_BELOW, NOT_INFORMED)[is_open_below + 2 * is_open_above]


def with_combinations(
    words: Sequence[str], combinations: Sequence[Combination], names: Sequence[str]
) -> list[str]:
    """The words, with those of the combinations' parameters replaced."""
    result = list(words)
    for column in {column for each in combinations for column in each.columns}:
        formulas = [each.formula(names) for each in combinations if column in each.columns]
        verb = "is" if len(formulas) == 1 else "are"
        result[column] = f"only {listed(formulas, ' and ', 3)} {verb} determined"
    return result


@dataclass(frozen=True, eq=False)
class Identifiability:
    """The `words` for each parameter, and the combinations that some of them name."""

    words: list[str]
    combinations: list[Combination]

    @classmethod
    def of(
        cls,
        theta: Floats,
        z: Floats,
        uninformed: NDArray[np.bool_],
        prior: Prior,
        rng: np.random.Generator,
    ) -> "Identifiability":
        """`z` is Φ⁻¹(F(θ)), and the `uninformed` marginals are much like their priors."""
        if len(theta) < IDENTIFIABILITY.fewest_draws:
            return cls([NOT_INFORMED * bool(each) for each in uninformed], [])
        below, above = (_is_open(special.ndtr(sign * z)) for sign in (1, -1))
        # Categories have no sides.
        below[prior.discrete] = above[prior.discrete] = z.var(axis=0)[prior.discrete] > 0.5
        words = [
            words_by_sides(*sides) for sides in zip(below.tolist(), above.tolist(), strict=True)
        ]
        words = [
            NOT_INFORMED if is_uninformed else WEAKLY_INFORMED if each == NOT_INFORMED else each
            for each, is_uninformed in zip(words, uninformed, strict=True)
        ]
        combinations = _only_determined(theta, prior, rng)
        return cls(with_combinations(words, combinations, prior.names), combinations)

    def notes(self, theta: Floats, names: Sequence[str]) -> list[Finding]:
        """None if all are determined. Those that are not informed have a note of their own."""
        found = []
        for each in self.combinations:
            ends = np.quantile(each(theta), [0.025, 0.975])
            low, high = np.exp(ends) if each.is_product else ends
            digits = 2 + int(np.clip(np.log10(abs(high) / (high - low + 1e-300) + 1), 0, 10))
            members, formula = [names[column] for column in each.columns], each.formula(names)
            message = (
                f"Of {listed(members)}, only {formula} is determined: 95% of it lies between "
                f"{low:.{digits}g} and {high:.{digits}g}."
            )
            found.append(_note(message, f"only {formula} is determined", members))
        for kind, message in (
            (FROM_BELOW, f"{FROM_BELOW.capitalize()}: {{}}. The prior sets the upper end."),
            (FROM_ABOVE, f"{FROM_ABOVE.capitalize()}: {{}}. The prior sets the lower end."),
            (WEAKLY_INFORMED, "Weakly informed: {}. The prior shapes both ends."),
        ):
            if members := self._named(kind, names):
                found.append(_note(message.format(listed(members)), kind, members))
        members = self._named(DETERMINED, names)
        if 0 < len(members) < len(names):
            found.append(_note(f"Determined by the data: {listed(members)}.", DETERMINED, members))
        return found

    def _named(self, kind: str, names: Sequence[str]) -> list[str]:
        return [name for name, each in zip(names, self.words, strict=True) if each == kind]


def _note(message: str, kind: str, names: Sequence[str]) -> Finding:
    values = {"kind": kind, "names": tuple(names)}
    return Finding("identifiability", "note", message, values=values, subject="model")


def _is_open(u: Floats) -> NDArray[np.bool_]:
    """For each column, whether its density stays high down to zero."""
    levels = np.array([0, *IDENTIFIABILITY.levels])
    edges = np.quantile(u, levels, axis=0) * (levels > 0)[:, None]
    density = np.diff(levels)[:, None] / np.maximum(np.diff(edges, axis=0), 1e-200)
    share = density[0] / density[1:].max(axis=0)
    is_level = density[0] > IDENTIFIABILITY.level_off * density[1]
    return share > np.where(is_level, IDENTIFIABILITY.excluded, IDENTIFIABILITY.high)


def _only_determined(theta: Floats, prior: Prior, rng: np.random.Generator) -> list[Combination]:
    """Parameters that the data fix by themselves are dropped, until none is left to drop."""
    columns, tested = np.flatnonzero(~prior.discrete).tolist(), dict[int, bool]()
    while found := constant_combinations(theta, columns):
        for each in found:
            for column in each.columns:
                if column not in tested and len(tested) < IDENTIFIABILITY.most_tested:
                    tested[column] = _is_on_a_ridge(theta, column, each.is_product, prior)
        fixed = {column for each in found for column in each.columns if not tested.get(column)}
        if not fixed:
            reference = prior.sample(len(theta), rng)
            return [each for each in found if _is_narrowed(each, theta, reference)]
        columns = [column for column in columns if column not in fixed]
    return []


def _is_narrowed(combination: Combination, theta: Floats, reference: Floats) -> bool:
    before = combination(reference)
    before = before[np.isfinite(before)]
    if len(before) < len(reference) / 4:  # The prior allows signs that the data do not.
        return True
    rounding = 1e-9 * combination.terms(theta).std(axis=0).max()
    return bool(combination(theta).std() + rounding < IDENTIFIABILITY.narrowing * before.std())


@np.errstate(all="ignore")
def _is_on_a_ridge(theta: Floats, column: int, is_product: bool, prior: Prior) -> bool:
    """Whether only the prior ends the line on which the others follow this parameter."""
    is_log = is_product & (theta.min(axis=0) > 0)
    y = np.where(is_log, np.log(theta), theta)
    centred = y - y.mean(axis=0)
    correlation = centred.T @ centred[:, column] / len(y) / y.std(axis=0) / y[:, column].std()
    moving = np.flatnonzero((np.abs(correlation) > IDENTIFIABILITY.moving) & ~prior.discrete)
    direction, is_log = (correlation * y.std(axis=0))[moving], is_log[moving]
    # In the posterior's standard deviations: finely across it, and coarsely far beyond.
    steps = np.sinh(np.linspace(-7, 7, IDENTIFIABILITY.grid + 1)) / 20
    rows = theta[:: -(-len(theta) // IDENTIFIABILITY.lines)]
    starts = np.where(is_log, np.log(rows[:, moving]), rows[:, moving])
    lines = starts[:, None] + (steps[1:, None] + steps[:-1, None]) / 2 * direction
    points, log_mass = np.where(is_log, np.exp(lines), lines), (lines * is_log).sum(axis=2)
    if marginals := list(prior.marginals.values()):
        log_mass += sum(marginals[j].log_prob(points[..., at]) for at, j in enumerate(moving))
    else:
        for step in range(IDENTIFIABILITY.grid):
            moved = rows.copy()
            moved[:, moving] = points[:, step]
            log_mass[:, step] += prior.log_prob(moved)
    log_mass = np.where(np.isfinite(log_mass), log_mass, -np.inf) + np.log(np.diff(steps))
    u = special.softmax(log_mass, axis=1)[:, : IDENTIFIABILITY.grid // 2].sum(axis=1)
    u = u[np.isfinite(u)]
    if len(u) < len(rows) / 2 or u.std() < IDENTIFIABILITY.ridge_spread:
        return False
    return bool(_is_open(np.column_stack([u, 1 - u])).any())
