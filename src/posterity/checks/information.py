"""A search for information that the posterior has lost. Calibration cannot see that.

Let q have the mean m and the sd s for a test case, and let z = (θ − m) / s. If q is the posterior,
nothing in x predicts z. Two tests look for what does.

Forecast encompassing (Chong and Hendry 1986). z is regressed on (r − m) / s for the means r of the
rival estimators, with weights that are not negative (Breiman 1996). The fit δ(x) is the error of
q's mean for the dataset x, and rms(z) / rms(z − δ) is q's width over the true one.

The learning curve. A network's mean z² is larger on new pairs than on those that it learned from.
With more simulations the two meet about halfway (Akaike 1973). So half of that gap is a mean square
error which the network still has, whether or not a rival sees it.

Together they give the chance that a mean is further off than the tolerance, for each dataset.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.checks.features import LogScale
from posterity.checks.ranks import Moments
from posterity.checks.rivals import Rival
from posterity.distance import squared_distances
from posterity.results import Finding, Status
from posterity.simulation.missing import missing_counts
from posterity.text import listed


@dataclass(frozen=True)
class InformationSettings:
    """Errors and widths are in true posterior standard deviations."""

    shift: float = 0.75
    """A 90% interval that is this far off covers 81%."""
    chance: float = 0.12
    """Of such a shift in any parameter, above which a posterior is doubtful."""
    width: float = 1.4
    failing_width: float = 2.0
    """A posterior fails at this width, or at twice the shift."""
    alpha: float = 0.01
    """Of the regression. It is loose, as a chance fit is far too small to raise a doubt."""
    unseen: tuple[float, float] = (0.1, 0.5)
    """The error that no rival sees: this much, and this share of what they do see."""
    gap_margin: float = 1.5
    """The standard errors by which the gap is taken to be smaller than it was measured."""
    fewest_neighbours: int = 100
    """The width is measured on the nearest fifth of the test cases, or on so many."""
    largest_error: float = 4.0
    """Bounds z and the rivals' offsets, so that no one case decides."""
    fewest_to_conclude: int = 500
    """If rivals find nothing in fewer pairs, that says little of the data."""
    noticeable: float = 0.25
    """A smaller root mean square error of a mean widens a posterior by under 3%."""


INFORMATION = InformationSettings()
CHECK = "information"
_NOUNS = {"series": "a series", "image": "an image", "set": "a set of rows"}


@storable("checks.information")
@dataclass(frozen=True, eq=False)
class InformationSearch:
    """What the search found on the test cases. Arrays have a column for each parameter."""

    names: tuple[str, ...]
    scale: LogScale
    least_sd: Floats
    """Not zero for a discrete parameter, whose draws may all be equal."""
    rivals: tuple[Rival, ...]
    """None are kept if they predict no error."""
    weights: Floats
    places: Floats
    """The test cases' posterior moments, by which a dataset finds its neighbours."""
    squares: Floats
    """(2, cases, parameters): of z, and of z − δ."""
    seen: Floats
    """The root mean square of δ."""
    unlearned: Floats
    """The root of half the gap."""
    pairs: int
    """How many the rivals learned from."""
    structure: str | None
    """One that the posterior did not assume, and under which the error shows."""
    shape: tuple[int, ...]
    most_missing: int
    """Of the test cases. The weights hold only for datasets like those."""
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
    ) -> "InformationSearch":
        """θ is on the `scale`. `learned` is θ and the moments for training pairs.

        Without `moments` the prior stands in, which tests only marginals that are like it.
        """
        (theta, x), prior = cases, None
        if moments is None:
            prior = theta.mean(axis=0), theta.std(axis=0)
            moments = Moments(*(np.tile(each, (len(theta), 1)) for each in prior))
        least_sd = _least_sd(theta)
        z, offsets = _errors(theta, moments, least_sd), _offsets(rivals, x, moments, least_sd)
        weights = np.column_stack([_stacked(offsets[..., i], z[:, i]) for i in range(len(names))])
        shifts = np.einsum("mkd,kd->md", offsets, weights)
        seen, unlearned = np.sqrt(np.square(shifts).mean(axis=0)), np.zeros(len(names))
        worst = seen.argmax()
        if learned is not None:
            unlearned = _half_gap(z, _errors(*learned, least_sd))
        return cls(
            tuple(names),
            scale,
            least_sd,
            rivals if weights.any() else (),
            weights,
            shifts if prior else np.hstack([moments.mean, moments.sd]),
            np.square([np.ones_like(z) if prior else z, z - shifts]),
            seen,
            unlearned,
            pairs,
            _better_structure(rivals, offsets[..., worst], z[:, worst], assumed),
            x.shape[1:],
            int(missing_counts(x).max()),
            prior,
        )

    def overall(self) -> Finding | None:
        """For a typical dataset, whose δ is not known."""
        if self.prior is not None:
            return None
        widths = _widths(self.squares.mean(axis=1))
        spreads = np.hypot(self.seen, self._unseen) * widths
        return self._finding(0 * spreads, spreads, widths, "On average")

    def at(self, x: Floats, moments: Moments) -> list[Finding | None]:
        """A finding for each of the datasets x, whose posteriors have these moments."""
        shifts, widths = np.zeros(moments.mean.shape), np.ones(moments.mean.shape)
        if self.rivals:
            offsets = _offsets(self.rivals, x, moments, self.least_sd)
            shifts = np.einsum("mkd,kd->md", offsets, self.weights)
            places = shifts if self.prior else np.hstack([moments.mean, moments.sd])
            count = min(max(len(self.places) // 5, INFORMATION.fewest_neighbours), len(self.places))
            near = np.argpartition(squared_distances(places, self.places), count - 1)[:, :count]
            widths = np.where(self.seen > 0, _widths(self.squares[:, near].mean(axis=2)), 1)
        tested, unseen = np.ones(shifts.shape, bool), self._unseen
        if self.prior:
            tested, unseen = (
                is_like(moments, *self.prior),
                np.minimum(unseen, INFORMATION.unseen[0]),
            )
        widths = np.where(tested, widths, 1)
        rows = zip(shifts * widths * tested, unseen * widths * tested, widths, strict=True)
        return [self._finding(*row, "For these data") if row[1].any() else None for row in rows]

    @property
    def _unseen(self) -> Floats:
        """The root mean square of the error that δ leaves out."""
        least, share = INFORMATION.unseen
        squares = np.maximum(self.unlearned**2 - self.seen**2, (share * self.seen) ** 2)
        return np.sqrt(least**2 + squares)

    def _finding(self, shifts: Floats, spreads: Floats, widths: Floats, where: str) -> Finding:
        settings, spreads = INFORMATION, np.maximum(spreads, 1e-6)
        chances = sum(special.ndtr((sign * shifts - settings.shift) / spreads) for sign in (1, -1))
        chance = float(1 - np.prod(1 - chances))
        is_clear = np.maximum(self.seen, self.unlearned) < settings.noticeable
        is_clear &= self.pairs >= settings.fewest_to_conclude
        values = {
            "chance": chance,
            "shifts": shifts,
            "widths": widths,
            "seen": self.seen,
            "unlearned": self.unlearned,
            "structure": self.structure,
            "cleared": tuple(np.array(self.names)[is_clear].tolist()),
        }
        if chance <= settings.chance and widths.max() <= settings.width:
            message = (
                f"Rival estimators, fitted to {self.pairs:,} simulations, find no sizeable "
                "information that the posterior has lost."
            )
            return Finding(CHECK, "passed", message, values=values, basis="cases")
        severities = np.maximum(chances / chances.max(), 2 * (widths > settings.width))
        texts = [
            _described(self.names[i], shifts[i], spreads[i], widths[i])
            for i in np.argsort(-severities)
            if severities[i] >= 0.5
        ]
        lead = "Rival estimators find information that the posterior has lost"
        if _is_of_learning(self.seen, self.unlearned):
            lead = "The posterior's score is still rising with the number of simulations"
        is_gross = (
            widths.max() > settings.failing_width or np.abs(shifts).max() > 2 * settings.shift
        )
        status: Status = "failed" if is_gross else "doubtful"
        message = f"{lead}. {where}, {listed(texts, '; ', most=3)}."
        advice = _advice(self.structure, _is_of_learning(self.seen, self.unlearned))
        return Finding(CHECK, status, message, advice, values, basis="cases")


def is_like(moments: Moments, mean: Floats, sd: Floats) -> NDArray[np.bool_]:
    """Which marginals are about those of a distribution with this mean and sd."""
    return (np.abs(moments.mean - mean) < sd / 2) & (np.abs(moments.sd - sd) < sd / 4)


def _least_sd(theta: Floats) -> Floats:
    """A third of the step between the values of each parameter whose values repeat."""
    steps = [np.diff(np.unique(column)) for column in theta.T]
    return np.array([np.median(s) / 3 if 0 < len(s) < len(theta) / 2 else 1e-9 for s in steps])


def _errors(theta: Floats, moments: Moments, least_sd: Floats) -> Floats:
    limit = INFORMATION.largest_error
    return np.clip((theta - moments.mean) / np.maximum(moments.sd, least_sd), -limit, limit)


def _offsets(rivals: Sequence[Rival], x: Floats, moments: Moments, least_sd: Floats) -> Floats:
    """(datasets, terms, parameters). A rival that is far off may be wild, so tanh is a term too."""
    offsets = [_errors(mean, moments, least_sd) for rival in rivals for mean in rival.means(x)]
    terms = [term for each in offsets for term in (each, np.tanh(each))]
    return np.nan_to_num(np.reshape(terms, (len(terms), *moments.mean.shape)).swapaxes(0, 1))


def _widths(squares: Floats) -> Floats:
    """q's over the true ones, from the mean squares of z and of z − δ."""
    return np.sqrt(np.maximum((squares[0] + 1e-4) / (squares[1] + 1e-4), 1))


def _stacked(offsets: Floats, z: Floats) -> Floats:
    """The weights, or zeros if chance explains the fit, by a score test for unequal noise."""
    weights = optimize.nnls(offsets, z, maxiter=1000)[0] if offsets.size else np.zeros(0)
    if not weights.any():
        return weights
    products = (offsets @ weights) * z
    statistic = products.sum() ** 2 / np.square(products).sum()
    return weights * (special.chdtrc(np.count_nonzero(weights), statistic) < INFORMATION.alpha)


def _half_gap(new: Floats, learned: Floats) -> Floats:
    """One parameter's gap is noisy, so each gets at least that of all of them together."""
    squares = [np.column_stack([z * z, (z * z).mean(axis=1)]) for z in (new, learned)]
    error = np.sqrt(sum(each.var(axis=0) / len(each) for each in squares))
    gap = squares[0].mean(axis=0) - squares[1].mean(axis=0) - INFORMATION.gap_margin * error
    return np.sqrt(np.maximum(np.maximum(gap[:-1], gap[-1]), 0) / 2)


def _described(name: str, shift: float, spread: float, width: float) -> str:
    if width > INFORMATION.width:
        return f"{name} is about {width:.1f} times too wide"
    if abs(shift) > spread:
        side = "low" if shift > 0 else "high"
        return f"{name} is too {side} by about {abs(shift):.1f} standard deviations"
    return f"{name} is likely to be off by about {np.hypot(shift, spread):.1f} standard deviations"


def _is_of_learning(seen: Floats, unlearned: Floats) -> bool:
    """Whether most of the error is known only from the learning curve."""
    return bool(unlearned.max() > 2**0.5 * seen.max())


def _better_structure(
    rivals: Sequence[Rival], offsets: Floats, z: Floats, assumed: Sequence[str]
) -> str | None:
    """One whose rival predicts twice as much of z² as those of the `assumed` structures do."""
    if not rivals or rivals[0].features.replicates:
        return None
    parts = np.split(offsets, len(rivals), axis=1)
    gains = {
        rival.features.structure: np.square(part @ _stacked(part, z)).mean()
        for rival, part in zip(rivals, parts, strict=True)
    }
    best, known = max(gains, key=gains.__getitem__), max(gains.get(name, 0) for name in assumed)
    return best if gains[best] > max(2 * known, INFORMATION.noticeable**2) else None


def _advice(structure: str | None, is_of_learning: bool) -> str:
    if structure:
        return (
            f"It shows when the data are read as {_NOUNS[structure]}: give the problem "
            f"structure={structure!r}, and leave the choice of method and estimator open."
        )
    if is_of_learning:
        return "Raise simulations about fourfold."
    return "Raise simulations about fourfold, use a sequential method, or write a summary."
