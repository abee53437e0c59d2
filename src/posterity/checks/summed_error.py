"""The error of a learned likelihood, once it is summed over all the trials of a dataset.

An error that no test on single trials could see moves the posterior of n of them √n times as far.
So it is measured on whole simulated sets (`contrasts.py`): around the observation's posterior, or
for a trained likelihood around those of datasets from all over the prior.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from posterity.archive import storable
from posterity.arrays import Floats, failed_rows
from posterity.checks.contrasts import CONTRASTS, Contrasts, SetsLikelihood, lost_information
from posterity.checks.multimodality import find_modes
from posterity.priors import Prior
from posterity.results import Finding
from posterity.samplers.stretch import spread_from
from posterity.simulation import Runner
from posterity.simulation.datasets import Datasets
from posterity.simulation.missing import masked


@dataclass(frozen=True)
class SummedErrorSettings:
    sets: int = 300
    fewest_sets: int = 180
    """They measure a shift to about 0.08 and 0.11 standard deviations."""
    shift: float = 0.45
    """The most that passes, with one standard error added."""
    most_corrected: float = 1.0
    """A larger shift is not taken out, since it would not be the same for all datasets."""
    most_error: float = 0.2
    """The standard error of a shift that is taken out, and which is then all that is left of it."""
    widths: tuple[float, float] = (0.84, 1.3)
    """The posterior's width over the right one."""
    errors: float = 2.5
    """The standard errors by which a variance must differ, for its width to count."""
    harmless_mass: float = 0.04
    """That lesser modes may hold together."""
    anchors: int = 32
    sets_at_anchor: int = 32
    fewest_at_anchor: int = 6
    """The posteriors around which a trained likelihood is measured, and the sets for each."""
    typical_shift: float = 0.3
    """The most that passes for the root mean square over the prior, with one standard error."""
    near_anchors: int = 5
    sweeps: int = 40
    """Of the walkers that find an anchor's posterior."""


SUMMED = SummedErrorSettings()
_CHECK = "summed-error"


@storable("checks.summed-error")
@dataclass(frozen=True, eq=False)
class SummedError:
    """What was measured around one posterior or several, in their standard deviations."""

    trials: int
    sets: int
    centres: Floats
    """(posteriors, d), on ℝᵈ."""
    shifts: Floats
    errors: Floats
    """(posteriors, p): how far each mean should move, and the standard error of that."""
    excess: Floats
    excess_errors: Floats
    """(p,): the variance that the posteriors lack, as a share of theirs."""
    lost: Floats
    """(p,): the precision that they could have, beyond their own."""

    @classmethod
    def of(cls, cases: Sequence[Contrasts], trials: int, dim: int) -> "SummedError":
        """From the cases around each posterior."""
        sets, cases = sum(map(len, cases)), [each for each in cases if len(each) > 2]
        if not cases:
            return cls(trials, sets, *np.zeros((3, 0, dim)), *np.zeros((3, dim)))
        steps, expected = zip(*(each.steps for each in cases), strict=True)
        variances = np.array([each.var(axis=0, ddof=1) for each in steps])
        squares = [
            np.square(each - each.mean(axis=0)) * len(each) / (len(each) - 1) for each in steps
        ]
        excess = np.concatenate([each - own for each, own in zip(squares, expected, strict=True)])
        excess *= np.mean([each.filling for each in cases]) ** 2
        return cls(
            trials,
            sets,
            np.array([each.members[..., :dim].mean(axis=(0, 1)) for each in cases]),
            np.array([each.mean(axis=0) for each in steps]),
            np.sqrt(np.maximum(variances, expected) / [[len(each)] for each in cases]),
            excess.mean(axis=0),
            excess.std(axis=0) / np.sqrt(len(excess)),
            lost_information(cases),
        )

    @property
    def widths(self) -> Floats:
        """The posterior's width over the right one; 1 where no difference could be told."""
        is_clear = np.abs(self.excess) > SUMMED.errors * self.excess_errors
        calibrated = np.maximum(1 + self.excess * is_clear, 0.01) ** -0.5
        return np.where(calibrated < 1, calibrated, np.maximum(calibrated, (1 + self.lost) ** 0.5))

    def correction(self, cases: Contrasts) -> Floats | None:
        """The slopes of the tilt that takes the shift out of its one posterior, if that is due."""
        if self.sets < SUMMED.fewest_sets:
            return None
        is_clear = (np.abs(self.shifts) > 2 * self.errors).any()
        if not is_clear or np.abs(self.shifts).max() > SUMMED.most_corrected:
            return None
        slopes = cases.slopes
        for _ in range(2):
            slopes = slopes + cases.tilted(slopes).slopes
        return slopes

    def finding(self, names: Sequence[str], corrected: float | None = None) -> Finding:
        """On the one posterior. `corrected` is the largest shift that was taken out of it."""
        if self.sets < SUMMED.fewest_sets:
            return self._too_few(SUMMED.fewest_sets)
        (shifts,), (errors,) = np.abs(self.shifts), self.errors
        worst = int(np.argmax(shifts + errors))
        is_small = shifts[worst] + errors[worst] <= SUMMED.shift
        size = f"{shifts[worst]:.2f} ± {errors[worst]:.2f} standard deviations"
        text = f"moves {names[worst]} by {size}"
        if corrected is not None:
            is_small = is_small and errors.max() <= SUMMED.most_error
            text = (
                f"moved the posterior by up to {corrected:.2f} standard deviations, which was "
                f"taken out to within {errors.max():.2f}"
            )
        return self._finding(text, is_small, self.trials, names, shifts)

    def prior_finding(
        self, names: Sequence[str], trials: float | None = None, near: Floats | None = None
    ) -> Finding:
        """Over the prior, for so many trials. It heeds the posteriors that are `near` a u."""
        if self.sets < SUMMED.fewest_sets or len(self.shifts) < SUMMED.near_anchors:
            return self._too_few(SUMMED.anchors * SUMMED.sets_at_anchor)
        trials = self.trials if trials is None else trials
        squares, where = np.square(self.shifts) - np.square(self.errors), "over the prior"
        bound = np.maximum(squares.mean(axis=0), 0) + squares.std(axis=0) / np.sqrt(len(squares))
        if near is not None:
            distances = np.square((self.centres - near) / self.centres.std(axis=0).clip(1e-9))
            rows = distances.sum(axis=1).argsort()[: SUMMED.near_anchors]
            noise = np.sqrt(2 * np.sum(self.errors[rows] ** 4, axis=0)) / len(rows)
            if (local := squares[rows].mean(axis=0) - 2 * noise).max() > bound.max():
                bound, where = local, "near this posterior"
        shifts = np.sqrt(np.maximum(bound, 0) * trials / self.trials)
        text = (
            f"typically moves {names[shifts.argmax()]} by up to {shifts.max():.2f} "
            f"standard deviations {where}"
        )
        return self._finding(text, shifts.max() <= SUMMED.typical_shift, trials, names, shifts)

    def _finding(
        self, text: str, is_small: bool, trials: float, names: Sequence[str], shifts: Floats
    ) -> Finding:
        values = {"shifts": shifts, "widths": self.widths, "sets": self.sets}
        lead = f"Summed over {trials:,.0f} trials, the learned likelihood's error"
        cases = f"{self.sets:,} simulated sets"
        return error_finding(_CHECK, lead, text, is_small, names, values, cases)

    def _too_few(self, wanted: int) -> Finding:
        message = (
            f"The learned likelihood's error adds up over the {self.trials:,} trials, and too few "
            "simulated sets were left to measure it."
        )
        advice = f"Raise check_simulations to {2 * wanted * self.trials:,}."
        return Finding(_CHECK, "doubtful", message, advice, {"sets": self.sets}, basis="none")


def error_finding(
    check: str,
    lead: str,
    text: str,
    is_small: bool,
    names: Sequence[str],
    values: dict[str, Any],
    cases: str,
) -> Finding:
    """Passes if the shift that `text` describes is small, and the widths in `values` are right."""
    widths, (least, most) = values["widths"], SUMMED.widths
    if widths.min() < least or widths.max() > most:
        worst = int(widths.argmin() if widths.min() < least else widths.argmax())
        text = f"makes {names[worst]} {widths[worst]:.2f} times as wide as it should be"
    elif is_small:
        return Finding(check, "passed", f"{lead} {text}, as measured on {cases}.", values=values)
    return Finding(check, "doubtful", f"{lead} {text}.", "Raise simulations.", values)


def mode_doubts(draws: Floats, prior: Prior, trials: int) -> list[Finding]:
    """Between modes, the trials' errors also add up by chance, which no mean over sets shows."""
    modes = find_modes(prior.to_real(draws, seed=0))
    if trials == 1 or len(modes[0]) >= (1 - SUMMED.harmless_mass) * len(draws):
        return []
    message = (
        f"The posterior has {len(modes)} separate modes, and a likelihood that is learned and "
        "summed over trials cannot be trusted for their weights."
    )
    advice = "If they are mirror images, let the prior choose one; otherwise use 'snpe'."
    return [Finding("mode-weights", "doubtful", message, advice, basis="none")]


def simulated_sets(datasets: Datasets, theta: Floats) -> Floats:
    """For each θ, a simulation of each observed trial. One that fails is NaN throughout."""
    pairs = datasets.at(theta)
    return masked(pairs.simulations, pairs.mask)[:, pairs.was_run[0]]


def set_by_set(log_likelihood: Callable[[Floats, Floats], Floats]) -> SetsLikelihood:
    """For a surrogate of (θ, one dataset), which has no term for a simulation that failed."""

    def of_sets(sets: Floats) -> Callable[[Floats], Floats]:
        failed = np.array([failed_rows(each) for each in sets])
        # Leaving out such sets is exact. Where nearly all have one, only the trials are left out.
        unusable = failed.any(axis=1) if failed.any(axis=1).mean() < 0.4 else failed.all(axis=1)
        accepts = getattr(getattr(log_likelihood, "__self__", None), "accepts", None)
        refused = [accepts is not None and not np.all(accepts(each)) for each in sets]
        unusable = np.logical_or(unusable, refused)

        def evaluate(theta: Floats) -> Floats:
            values = np.full(theta.shape[:2], np.nan)
            for index in np.flatnonzero(~unusable):
                values[:, index] = log_likelihood(theta[:, index], sets[index][~failed[index]])
            return values

        return evaluate

    return of_sets


def cases_at_posterior(
    runner: Runner, draws: Floats, likelihood: SetsLikelihood, count: int, rng: np.random.Generator
) -> Contrasts:
    """`count` sets like the observation, at the posterior's `draws`."""
    simulate = partial(simulated_sets, Datasets(runner))
    return Contrasts.around(draws, runner.problem.prior, simulate, likelihood, count, rng)


def measured_at_posterior(
    runner: Runner, draws: Floats, likelihood: SetsLikelihood, count: int, rng: np.random.Generator
) -> SummedError:
    cases = [cases_at_posterior(runner, draws, likelihood, count, rng)] if count else []
    return SummedError.of(cases, Datasets(runner).cost, draws.shape[1])


def measured_over_prior(
    runner: Runner, likelihood: SetsLikelihood, count: int, times: int, rng: np.random.Generator
) -> SummedError:
    """With at most `count` sets, each of which has the problem's trials so many `times`."""
    datasets, prior = Datasets(runner, masked=False), runner.problem.prior
    anchors, trials = SUMMED.anchors, times * datasets.cost

    def simulate(theta: Floats) -> Floats:
        sets = simulated_sets(datasets, np.repeat(theta, times, axis=0))
        return sets.reshape(len(theta), trials, *sets.shape[2:])

    each = count // anchors - 1
    if each < SUMMED.fewest_at_anchor:
        return SummedError.of([], trials, prior.dim)
    theta, cases = prior.sample(anchors, rng), []
    walkers = _posterior_walkers(prior, theta, likelihood(simulate(theta)), rng)
    for u in walkers.swapaxes(0, 1):
        draws = prior.from_real(u)
        pools = draws[rng.integers(len(u), size=(each, CONTRASTS.members))]
        covariance = np.atleast_2d(np.cov(prior.to_real(draws).T))
        cases.append(Contrasts.of(pools, prior.to_real(pools), covariance, simulate, likelihood))
    return SummedError.of(cases, trials, prior.dim)


def _posterior_walkers(
    prior: Prior, theta: Floats, evaluate: Callable[[Floats], Floats], rng: np.random.Generator
) -> Floats:
    """(draws, anchors, d) on ℝᵈ. They need only have about the posterior's place and shape."""

    def log_density(u: Floats) -> Floats:
        log_prior = prior.log_prob_real(u)
        inside = np.isfinite(log_prior)
        values = evaluate(np.where(inside[..., None], prior.from_real(u), theta))
        return np.nan_to_num(
            np.where(inside, log_prior + values, np.nan), nan=-1e300, neginf=-1e300
        )

    start, walkers = prior.to_real(theta, rng), max(24, 4 * prior.dim)
    trace = spread_from(start, log_density, walkers, SUMMED.sweeps, rng)[SUMMED.sweeps // 2 :]
    is_usable = (log_density(trace[-1]) > -1e300).all(axis=0)
    draws = trace.reshape(-1, *theta.shape)[:, is_usable]
    return np.where(np.isfinite(prior.log_prob_real(draws))[..., None], draws, start[is_usable])
