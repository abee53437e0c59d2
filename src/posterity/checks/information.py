"""Whether a posterior has lost information. Calibration cannot see that: the prior is calibrated.

Rival estimators give the part δ of its error that they can predict (`encompassing.py`).

The learning curve gives another part. A network's mean z² is larger on new pairs than on those that
it learned from, and with more simulations the two meet about halfway (Akaike 1973). So half of that
gap is a mean square error that the network still has, whether or not a rival sees it.

With few simulations that gap is too noisy to be seen. But a fit of k coefficients to n pairs errs
by √(k / n) posterior sds, and rivals that learned from the same pairs share that error. So no less
is assumed. Nor less than an emulator of the likelihood sees (`emulated_error.py`).

`estimated_errors.py` judges what the rivals predict, with the rest as its uncertainty.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.checks.encompassing import Encompassing, standard_errors
from posterity.checks.estimated_errors import EstimatedErrors
from posterity.checks.features import LogScale
from posterity.checks.ranks import Moments
from posterity.checks.rivals import Rival
from posterity.results import Finding
from posterity.simulation.missing import missing_counts


@dataclass(frozen=True)
class InformationSettings:
    """Errors and widths are in true posterior standard deviations."""

    width_error: float = 0.55
    """That of a log width over that of a mean. Draws of one normal would give 0.71."""
    coefficients: tuple[int, int] = (5, 160)
    """The k of a fit: one for each value that it reads and so many more, up to the most that
    regularising leaves, as measured on series, sets and images with known posteriors."""
    unseen: tuple[float, float] = (0.2, 0.5)
    """The error that no rival sees: this much, and this share of their disagreement."""
    gap_margin: float = 1.5
    """The standard errors by which the gap is taken to be smaller than it was measured."""
    fewest_to_conclude: int = 500
    """If rivals find nothing in fewer pairs, that says little of the data."""
    noticeable: float = 0.3
    """A smaller root mean square error of a mean widens a posterior by under 5%."""


INFORMATION = InformationSettings()
CHECK = "information"
_NOUNS = {"series": "a series", "image": "an image", "set": "a set of rows"}


@storable("checks.information")
@dataclass(frozen=True, eq=False)
class InformationSearch:
    """What the search found on the test cases, with θ on the `scale`."""

    names: tuple[str, ...]
    scale: LogScale
    errors: Encompassing
    unlearned: Floats
    """The most of the root of half the gap, √(k / n) and the emulator's, for each parameter."""
    pairs: int
    """How many the rivals learned from."""
    structure: str | None
    """One that the posterior did not assume, and under which its error shows."""
    shape: tuple[int, ...]
    most_missing: int
    """Of the test cases. The rivals' weights hold only for datasets like those."""
    prior: tuple[Floats, Floats] | None
    """Its means and sds, if it stood in for a posterior that cannot be asked about test cases."""

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        scale: LogScale,
        rivals: tuple[Rival, ...],
        pairs: int,
        cases: tuple[Floats, Floats],
        moments: Moments | None,
        learned: tuple[Floats, Moments] | None = None,
        assumed: Sequence[str] = ("flat",),
        noise: Floats | float = 0.0,
    ) -> "InformationSearch":
        """`learned` is θ and the moments for training pairs; `noise` is the least error.

        Without `moments` the prior stands in, which tests only marginals that are like it.
        """
        (theta, x), prior = cases, None
        if moments is None:
            prior = theta.mean(axis=0), theta.std(axis=0)
            moments = Moments(*(np.tile(each, (len(theta), 1)) for each in prior))
        errors, unlearned = Encompassing.of(rivals, theta, x, moments), np.zeros(len(names))
        if learned is not None:
            both = (theta, moments), learned
            unlearned = _half_gap(*(standard_errors(*each, errors.least_sd) for each in both))
        unlearned = np.maximum(unlearned, noise)
        is_open = bool(rivals) and not rivals[0].features.replicates
        structure = _better_structure(errors, assumed) if is_open else None
        form = x.shape[1:], int(missing_counts(x).max())
        return cls(tuple(names), scale, errors, unlearned, pairs, structure, *form, prior)

    def overall(self) -> Finding | None:
        """Over all datasets, or for one whose δ is not known."""
        if self.prior:
            return None
        widths = self.errors.widths
        shift_noise = np.hypot(self.errors.seen, self._unseen(self.errors.seen)) * widths
        return self._finding(0 * shift_noise, shift_noise, widths, is_average=True)

    def at(self, x: Floats, moments: Moments) -> list[Finding | None]:
        """A finding for each of the datasets x, whose posteriors have these moments."""
        shifts, widths, disagreement = self.errors.at(x, moments)
        tested, unseen = np.ones(shifts.shape, bool), self._unseen(disagreement)
        if self.prior:  # The answer may hold much that the prior lacks, so only gains count.
            tested = is_like(moments, *self.prior)
            unseen, widths = np.minimum(unseen, INFORMATION.unseen[0]), np.maximum(widths, 1)
        units = np.maximum(widths, 1) * tested
        rows = zip(shifts * units, unseen * units, np.where(tested, widths, 1), strict=True)
        return [self._finding(*row) if row[1].any() else None for row in rows]

    def _unseen(self, disagreement: Floats) -> Floats:
        """The root mean square of the error that δ leaves out, which grows as rivals disagree."""
        (least, share), seen = INFORMATION.unseen, self.errors.seen
        return np.sqrt(
            least**2 + np.maximum(self.unlearned**2 - seen**2, 0) + (share * disagreement) ** 2
        )

    def _finding(
        self, shifts: Floats, shift_noise: Floats, widths: Floats, is_average: bool = False
    ) -> Finding:
        width_noise, seen = INFORMATION.width_error * self.unlearned, self.errors.seen
        errors = EstimatedErrors(self.names, shifts, shift_noise, widths, width_noise, is_average)
        values = {
            "chance": errors.chance,
            "shifts": shifts,
            "widths": widths,
            "seen": seen,
            "unlearned": self.unlearned,
            "structure": self.structure,
            "cleared": cleared(self.names, np.maximum(seen, self.unlearned), self.pairs),
        }
        if errors.status == "passed":
            return nothing_lost(self.pairs, values)
        is_learning = errors.is_unresolved or bool(self.unlearned.max() > seen.max())
        lead = "Rival estimators find information that the posterior has lost"
        if is_learning and not errors.is_misjudged.any():
            lead = "The posterior has not yet learned all that simulations can teach it"
        message, advice = f"{lead}. {errors.described()}", _advice(self.structure, is_learning)
        return Finding(CHECK, errors.status, message, advice, values, basis="cases")


def nothing_lost(pairs: int, values: dict[str, Any]) -> Finding:
    message = (
        f"Rival estimators, fitted to {pairs:,} simulations, find no sizeable information that "
        "the posterior has lost."
    )
    return Finding(CHECK, "passed", message, values=values, basis="cases")


def cleared(names: Sequence[str], errors: Floats, pairs: int) -> tuple[str, ...]:
    """The parameters of which the data are shown to say no more than the posterior does."""
    is_clear = (errors < INFORMATION.noticeable) & (pairs >= INFORMATION.fewest_to_conclude)
    return tuple(np.array(names)[is_clear].tolist())


def estimation_error(values: int, pairs: int) -> float:
    """√(k / n), for a fit that reads so many values of a dataset."""
    more, most = INFORMATION.coefficients
    return (min(values + more, most) / pairs) ** 0.5


def is_like(moments: Moments, mean: Floats, sd: Floats) -> NDArray[np.bool_]:
    """Which marginals are about those of a distribution with this mean and sd."""
    return (np.abs(moments.mean - mean) < sd / 2) & (np.abs(moments.sd - sd) < sd / 4)


def _half_gap(new: Floats, learned: Floats) -> Floats:
    """One parameter's gap is noisy, so each gets at least that of all of them together."""
    squares = [np.column_stack([z * z, (z * z).mean(axis=1)]) for z in (new, learned)]
    error = np.sqrt(sum(each.var(axis=0) / len(each) for each in squares))
    gap = squares[0].mean(axis=0) - squares[1].mean(axis=0) - INFORMATION.gap_margin * error
    return np.sqrt(np.maximum(np.maximum(gap[:-1], gap[-1]), 0) / 2)


def _better_structure(errors: Encompassing, assumed: Sequence[str]) -> str | None:
    """One whose rival sees twice as much of some error as those of the `assumed` structures do."""
    known = np.max([errors.gains.get(name, 0 * errors.seen) for name in assumed], axis=0)
    least = np.maximum(2 * known, INFORMATION.noticeable**2)
    leads = {name: (gains - least).max() for name, gains in errors.gains.items()}
    best = max(leads, key=leads.__getitem__)
    return best if leads[best] > 0 else None


def _advice(structure: str | None, is_learning: bool) -> str:
    if structure:
        return (
            f"It shows when the data are read as {_NOUNS[structure]}: give the problem "
            f"structure={structure!r}, and leave the method and the estimator at their defaults."
        )
    if is_learning:
        return "Raise simulations about fourfold."
    return "Raise simulations about fourfold, use a sequential method, or write a summary."
