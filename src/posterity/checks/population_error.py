"""How the error of a learned likelihood adds up over the groups of a population.

Each group gets a pool of J values around its posterior, and its rows are simulated at the first.
The pool follows the population u as `GroupTransport` moves it, under a weakened surrogate. So for
the true likelihood p, the mean of p(rows | pool member) over the pool is a likelihood of u, and its
score has the mean zero. Under the learned one, summed over the groups and along Σ eⱼ / sdⱼ, that
mean is the shift of the population's parameter j in posterior sds. The mean of score² + curvature
(Bartlett 1953) is likewise the variance that the posterior lacks. The same pools test each group's
own values, as in `contrasts.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from posterity.arrays import Floats
from posterity.checks.contrasts import Contrasts, set_features
from posterity.checks.summed_error import SUMMED, SummedError, error_finding
from posterity.priors.hierarchy import Hierarchy
from posterity.results import Finding
from posterity.samplers.hierarchical.surrogate import GroupSurrogate
from posterity.samplers.hierarchical.transport import GroupTransport
from posterity.simulation.groups import Groups

PopulationSimulation = Callable[[Floats], tuple[Floats, Callable[[Floats], Floats]]]
"""For one θ, the simulated rows, and their log likelihood by group as a function of rows of θ."""


@dataclass(frozen=True)
class PopulationErrorSettings:
    members: int = 16
    power: float = 0.25
    """Of the surrogate. A pool is then up to twice as wide as its group's posterior."""
    seen: float = 0.75
    """The share of an error that such a pool shows. The rest is hidden by where the pool lies."""
    step: float = 0.25
    """Of the differences, in posterior sds. The learned likelihood has few digits."""
    datasets: tuple[int, int] = (32, 300)
    group_cases: int = 900
    """Few groups need more datasets, so that there are this many cases of single groups."""
    error: float = 0.08
    """Simulations stop once each shift is known this well."""
    tested_groups: int = 60
    false_alarms: float = 0.002
    """Of the test of the one group that is moved most."""


POPULATION_ERROR = PopulationErrorSettings()
_CHECK = "summed-error"


@dataclass(eq=False)
class PopulationError:
    """Gathers simulated datasets around the posterior whose population has the draws `u`."""

    hierarchy: Hierarchy
    groups: Groups
    surrogate: GroupSurrogate
    u: Floats
    phi: Floats
    scores: list[Floats] = field(default_factory=list)
    excess: list[Floats] = field(default_factory=list)
    cases: list[tuple[Floats, Floats, Floats]] = field(default_factory=list)

    @property
    def fewest(self) -> int:
        wanted = POPULATION_ERROR.group_cases / len(self.groups.labels)
        return int(np.clip(wanted, *POPULATION_ERROR.datasets))

    @property
    def is_measured(self) -> bool:
        if len(self.scores) < self.fewest:
            return False
        is_precise = _mean(self.scores)[1].max() < POPULATION_ERROR.error
        return is_precise or len(self.scores) >= POPULATION_ERROR.datasets[1]

    @np.errstate(all="ignore")
    def add(self, simulate: PopulationSimulation, rng: np.random.Generator) -> None:
        """One more dataset."""
        hierarchy, own, settings = self.hierarchy, self.surrogate, POPULATION_ERROR
        covariance, count = np.cov(self.u.T), settings.members
        steps = settings.step * covariance / np.sqrt(np.diag(covariance))[:, None]
        u = rng.choice(self.u) + np.vstack([0 * steps[:1], steps, -steps])
        population = hierarchy.population.from_real(u)
        weak = replace(
            own, slopes=settings.power * own.slopes, precision=settings.power * own.precision
        )
        transport = GroupTransport.of(hierarchy, weak, u, population)
        noise = rng.standard_normal((count, *self.phi.shape[1:]))
        phi = np.stack([transport.law.values(transport.inverse(z[None])) for z in noise])
        theta = hierarchy.joined(np.tile(population, (count, 1)), np.concatenate(phi))
        rows, likelihood = simulate(theta[0])
        values = np.clip(likelihood(theta), -1e30, 1e30).reshape(count, len(u), -1)
        marginals = special.logsumexp(values, axis=0)
        up, down = np.split(marginals[1:] - marginals[0], 2)
        score, curvature = (up - down) / (2 * settings.step), (up + down) / settings.step**2
        self.scores.append(score.sum(axis=1))
        self.excess.append((np.square(score) + curvature).sum(axis=1))
        self.cases.append(
            (values[:, 0, self._tested], phi[:, 0][..., self._tested], self._of(rows))
        )

    def findings(self) -> list[Finding]:
        if len(self.scores) < POPULATION_ERROR.datasets[0]:
            message = (
                f"The learned likelihood's error adds up over the groups, and only "
                f"{len(self.scores)} simulated datasets could measure it."
            )
            return [Finding(_CHECK, "doubtful", message, "Raise simulations.", basis="none")]
        return [self._population_finding(), self._group_finding()]

    @property
    def _tested(self) -> np.ndarray:
        """Groups that have rows, evenly among them."""
        known = np.flatnonzero([len(rows) for rows in self.groups.rows])
        return known[:: -(-len(known) // POPULATION_ERROR.tested_groups)]

    def _of(self, rows: Floats) -> Floats:
        return np.vstack([set_features(rows[None, self.groups.rows[g]]) for g in self._tested])

    def _population_finding(self) -> Finding:
        (shifts, errors), (excess, noise) = _mean(self.scores), _mean(self.excess)
        shifts, names = np.abs(shifts), self.hierarchy.population_names
        widths = np.maximum(1 + excess * (np.abs(excess) > SUMMED.errors * noise), 0.01) ** -0.5
        worst = int(np.argmax(np.nan_to_num(shifts + errors, nan=np.inf)))
        text = f"moves {names[worst]} by {shifts[worst]:.2f} ± {errors[worst]:.2f} posterior sds"
        is_small = shifts[worst] + errors[worst] <= SUMMED.shift
        lead = f"Summed over the {len(self.groups.labels):,} groups, the learned likelihood's error"
        sizes = {"shifts": shifts, "widths": widths}
        return error_finding(_CHECK, lead, text, is_small, names, sizes, self._measured_on)

    def _group_finding(self) -> Finding:
        values, members, features = map(np.stack, zip(*self.cases, strict=True))
        cases = [
            Contrasts(values[..., k], members[..., k], self._covariance(g), features[:, k])
            for k, g in enumerate(self._tested)
        ]
        error, names = SummedError.of(cases, 0, self.phi.shape[1]), list(self.hierarchy.varying)
        squares = np.square(error.shifts) - np.square(error.errors)
        shifts = np.sqrt(np.maximum(squares.mean(axis=0), 0))
        worst, lead = int(shifts.argmax()), "Within a group, the learned likelihood's error"
        text = f"typically moves {names[worst]} by {shifts[worst]:.2f} posterior sds"
        is_small = shifts[worst] <= SUMMED.typical_shift
        limit = -special.ndtri(POPULATION_ERROR.false_alarms / 2 / error.shifts.size)
        clear = (np.abs(error.shifts) > limit * error.errors) * np.abs(error.shifts)
        if is_small and clear.max() > SUMMED.shift:
            group, worst = divmod(int(clear.argmax()), len(names))
            name = f"{names[worst]}[{self.groups.labels[self._tested[group]]}]"
            text, is_small = f"moves {name} by {clear.max():.2f} posterior sds", False
        sizes = {"shifts": shifts, "widths": error.widths}
        return error_finding("group-error", lead, text, is_small, names, sizes, self._measured_on)

    def _covariance(self, group: int) -> Floats:
        return np.atleast_2d(np.cov(self.phi[..., group].T))

    @property
    def _measured_on(self) -> str:
        return f"{len(self.scores):,} simulated datasets"


def _mean(cases: list[Floats]) -> tuple[Floats, Floats]:
    """With its standard error, and scaled up for the share that is not seen."""
    values = np.array(cases) / POPULATION_ERROR.seen
    return values.mean(axis=0), values.std(axis=0, ddof=1) / np.sqrt(len(values))
