"""A prior with some of its parameters fixed, or with other distributions for some."""

from collections.abc import Mapping, Sequence
from typing import Any

from posterity.errors import UnsupportedError
from posterity.priors.prior import Prior


def as_prior(value: Any) -> Prior:
    """A `Prior` as it is, or that of a dict of distributions."""
    return value if isinstance(value, Prior) else Prior(value)


def factors(prior: Prior) -> list[Prior]:
    """Independent priors, each over as few parameters as can be, whose product is this one."""
    return [Prior({name: each}) for name, each in prior.marginals.items()] or [prior]


def product(parts: Sequence[Prior], names: Sequence[str]) -> Prior:
    """The prior under which the `parts` are independent. `names` is the order, where it is free."""
    if all(part.marginals for part in parts):
        marginals = {name: each for part in parts for name, each in part.marginals.items()}
        return Prior({name: marginals[name] for name in names})
    if len(parts) > 1:
        raise UnsupportedError("a joint prior must cover all the estimated parameters")
    return parts[0]


def given(parts: Sequence[Prior], values: Mapping[str, float]) -> list[Prior]:
    """The factors of the other parameters' prior, once some have these values."""
    left = [part for part in parts if not values.keys() >= set(part.names)]
    if any(values.keys() & set(part.names) for part in left):
        raise UnsupportedError("a part of a joint prior cannot be fixed")
    return left


def without(parts: Sequence[Prior], names: Sequence[str]) -> list[Prior]:
    """The factors of the other parameters' prior, whatever values these have."""
    left = [part for part in parts if not set(names) >= set(part.names)]
    if any(set(names) & set(part.names) for part in left):
        raise UnsupportedError("a part of a joint prior cannot be replaced")
    return left
