"""Whose values of the varying parameters each condition of a prediction takes."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.petab.parameters import Parameters
from posterity.petab.prediction.experiments import Base
from posterity.priors.hierarchy import Hierarchy

CHOICES = ("known", "new", "typical")


@dataclass(frozen=True, eq=False)
class Subjects:
    """All conditions without a known subject share one, so that they can be compared."""

    hierarchy: Hierarchy
    groups: Sequence[int]
    """For each condition, its place among the labels; past their end if it is not known."""
    is_typical: bool

    @classmethod
    def of(cls, table: Parameters, bases: Iterable[Base], choice: Any) -> "Subjects | None":
        if not isinstance(choice, str) or choice not in CHOICES:
            raise InputError(f"subject must be one of {', '.join(CHOICES)}, not {choice!r}")
        if table.hierarchy is None:
            if choice != "known":
                raise InputError("subject is for a population, and no parameter is Varying")
            return None
        places = {label: place for place, label in enumerate(table.hierarchy.labels)}
        known = {name: places[label] for name, label in table.groups.items() if choice == "known"}
        groups = [known.get(base.name, len(places)) for base in bases]
        return cls(table.hierarchy, groups, choice == "typical")

    @cached_property
    def owners(self) -> list[int]:
        """For each condition, its place among the groups of `used`."""
        return np.unique(self.groups, return_inverse=True)[1].tolist()

    @cached_property
    def used(self) -> Hierarchy:
        return dataclasses.replace(self.hierarchy, labels=tuple(map(str, np.unique(self.groups))))

    def draws(self, theta: Floats, rng: np.random.Generator) -> Floats:
        """The θ of `used`, from that of the whole population."""
        hierarchy, shape = self.hierarchy, (len(theta), len(self.hierarchy.varying), -1)
        eta = rng.standard_normal((*shape[:2], 1)) * (not self.is_typical)
        other = hierarchy.from_scale(hierarchy.law(theta).values(eta))
        values = np.dstack([theta[:, hierarchy.size :].reshape(shape), other])
        own = values[..., np.unique(self.groups)].reshape(len(theta), -1)
        return np.hstack([theta[:, : hierarchy.size], own])
