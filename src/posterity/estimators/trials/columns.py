"""What kind of value each column of a trial holds, and how θ and covariates enter a network."""

from dataclasses import dataclass
from typing import final

import numpy as np
from numpy.typing import NDArray

from posterity.archive import storable
from posterity.arrays import Floats
from posterity.estimators.scaling import Scaling
from posterity.estimators.targets import lattice_step


@final
@dataclass(frozen=True)
class ColumnSettings:
    most_categories: int = 24
    few_categories: int = 8
    rare: float = 0.002
    """A column of more than a few values on a lattice, some rarer than this, is one of counts."""
    atom_share: float = 0.002
    fewest_at_atom: int = 5
    most_atoms: int = 8
    """A value that repeats so often in a continuous column, such as a deadline, has a mass."""
    fine_lattice: float = 0.01
    """Of the column's scale. A finer one, such as of milliseconds, is taken as continuous."""
    log_span: float = 300.0
    """Positive values whose central 98% span this factor are modelled as logarithms."""
    most_rows: int = 100_000
    """To fit scales to."""
    reach: float = 8.0
    """The standard deviations at which a network's inputs are clipped."""
    least_variance: float = 1e-4
    """Whitening magnifies no direction more than a hundredfold."""


SETTINGS = ColumnSettings()
MASKED, UNKNOWN = -1, -2
"""The codes of a value that is missing for no simulated reason, and of one never simulated."""


@final
@storable("trials.column")
@dataclass(frozen=True, eq=False)
class Column:
    """A value is one of the `atoms`, of which NaN may be one, or else it has a `scaling`."""

    atoms: Floats
    scaling: Scaling | None = None
    """For the other values as inputs of later columns. None if there are no others."""
    step: float = 0.0
    origin: float = 0.0
    """Of the lattice that those lie on, if any."""
    logged: bool = False

    @classmethod
    def of(cls, values: Floats, models_nan: bool) -> "Column":
        """For the successful simulations. With `models_nan`, a missing value is an outcome."""
        nan, known = [np.nan] * models_nan, values[~np.isnan(values)]
        distinct, counts = np.unique(known, return_counts=True)
        step = lattice_step(known) if len(distinct) > 1 else 0.0
        is_count = step > 0 and len(distinct) > SETTINGS.few_categories
        is_count = is_count or (step > 0 and len(distinct) > 3 and _has_rare(counts))
        if len(distinct) <= SETTINGS.most_categories and not is_count:
            return cls(np.r_[distinct, nan])
        if step > SETTINGS.fine_lattice * np.ptp(np.quantile(known, [0.25, 0.75])):
            scaling = Scaling.fit(known[:, None])
            return cls(np.array(nan, float), scaling, step, float(distinct[0]))
        # On a fine lattice every value repeats, so an atom must stand out from the others.
        least = max(SETTINGS.atom_share * len(known), SETTINGS.fewest_at_atom)
        least = max(least, 5 * np.quantile(counts, 0.9))
        commonest = np.argsort(-counts, kind="stable")[: SETTINGS.most_atoms]
        atoms = np.sort(distinct[commonest[counts[commonest] >= least]])
        rest = known[~np.isin(known, atoms)]
        low, high = np.quantile(rest, [0.01, 0.99])
        logged = bool(rest.min() > 0 and high > SETTINGS.log_span * low)
        return cls(np.r_[atoms, nan], Scaling.fit(rest[:, None]), logged=logged)

    @property
    def outcomes(self) -> int:
        """The atoms, and then all other values as one."""
        return len(self.atoms) + (self.scaling is not None)

    def codes(self, values: Floats) -> NDArray[np.int32]:
        """The outcome of each value, or `MASKED` or `UNKNOWN`."""
        codes = np.full(len(values), UNKNOWN if self.scaling is None else len(self.atoms), np.int32)
        codes[~np.isfinite(values)] = MASKED
        for index, atom in enumerate(self.atoms):
            # Data that were kept in single precision still find their category.
            rtol = 1e-6 if self.scaling is None else 0
            codes[np.isclose(values, atom, rtol, 0, equal_nan=True)] = index
        return codes

    def modelled(self, values: Floats) -> Floats:
        """Values other than atoms, on the scale on which they have their mixture."""
        return np.log(np.maximum(values, 1e-300)) if self.logged else values

    def inputs(self, values: Floats) -> Floats:
        """For the networks of later columns: which outcome it is, and the scaled value."""
        codes = self.codes(values)
        parts = [codes[:, None] == np.arange(self.outcomes)]
        if self.scaling is not None:
            scaled = _clipped(self.scaling.forward(values[:, None]))
            parts.append(np.where(codes[:, None] == len(self.atoms), scaled, 0))
        return np.hstack(parts, dtype=np.float32)


def _has_rare(counts: NDArray[np.intp]) -> bool:
    return bool(counts.min() < SETTINGS.rare * counts.sum())


@final
@storable("trials.inputs")
@dataclass(frozen=True, eq=False)
class TrialInputs:
    """Numbers as a network's inputs, twice: straight, and as logarithms or with tamed tails.

    A shift such as a non-decision time acts linearly on the first, and a scale on the second. Both
    are whitened, since the narrow directions of a posterior matter as much as the wide ones.
    """

    positive: np.ndarray
    scalings: tuple[Scaling, Scaling]
    whitenings: tuple[Floats, Floats]

    @classmethod
    def of(cls, values: Floats) -> "TrialInputs":
        positive = values.min(axis=0) > 0
        rows = values[:: -(-len(values) // SETTINGS.most_rows)]
        forms = rows, _logged(rows, positive)
        scalings = Scaling.fit(forms[0], warp=False), Scaling.fit(forms[1])
        first, second = (
            _whitening(_clipped(scaling.forward(form)))
            for scaling, form in zip(scalings, forms, strict=True)
        )
        return cls(positive, scalings, (first, second))

    def __call__(self, values: Floats) -> Floats:
        forms = zip((values, _logged(values, self.positive)), self.scalings, strict=True)
        scaled = (_clipped(scaling.forward(form)) for form, scaling in forms)
        parts = [each @ matrix for each, matrix in zip(scaled, self.whitenings, strict=True)]
        return _clipped(np.concatenate(parts, axis=-1, dtype=np.float32), 2)


def _logged(values: Floats, positive: np.ndarray) -> Floats:
    return np.where(positive, np.log(np.maximum(values, 1e-300)), values)


def _clipped(scaled: Floats, times: float = 1) -> Floats:
    return np.clip(scaled, -times * SETTINGS.reach, times * SETTINGS.reach)


def _whitening(scaled: Floats) -> Floats:
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(scaled.T)))
    return (axes / np.sqrt(np.maximum(variances, SETTINGS.least_variance))) @ axes.T
