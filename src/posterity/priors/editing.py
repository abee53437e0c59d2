"""A prior with some of its parameters fixed, left out, or given other distributions.

Each works on the prior's `factors`, and `product` makes a prior of the result.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from posterity.errors import InputError, UnsupportedError
from posterity.priors.blocks import Product
from posterity.priors.conditional import ConditionalPrior
from posterity.priors.fitted import FittedPosterior
from posterity.priors.joint import Joint
from posterity.priors.prior import Prior
from posterity.text import listed


def factors(prior: Prior) -> list[Prior]:
    """Independent priors whose product is this one: the entries of its dict, if it has one."""
    if isinstance(prior.structure, Product):
        return [factor for part in prior.structure.priors for factor in factors(part)]
    if (hierarchy := prior.hierarchy) is None:
        return [Prior({key: entry}) for key, entry in prior.entries.items()] or [prior]
    shared = [Prior({k: each}) for k, each in prior.entries.items() if k not in hierarchy.varying]
    return [*shared, Prior(hierarchy.varying).for_groups(hierarchy.labels)]


def product(parts: Sequence[Prior], names: Sequence[str]) -> Prior:
    """The prior under which the `parts` are independent, with its parameters in this order."""
    places = {name: place for place, name in enumerate(names)}
    first = {key: places.get(key, places[p.names[0]]) for p in parts for key in p.entries}
    entries = {key: entry for part in parts for key, entry in part.entries.items()}
    merged = (
        [Prior({key: entries[key] for key in sorted(first, key=first.__getitem__)})]
        if first
        else []
    )
    hierarchy = next((part.hierarchy for part in parts if part.hierarchy), None)
    merged = [merged[0].for_groups(hierarchy.labels)] if hierarchy else merged
    parts = [*(part for part in parts if not part.entries), *merged]
    if len(parts) == 1 and parts[0].names == tuple(names):
        return parts[0]
    if hierarchy:
        raise UnsupportedError("Varying parameters cannot stand beside a joint prior or posterior")
    return Prior.of(names, Product(tuple(parts), tuple(names)))


def given(parts: Sequence[Prior], values: Mapping[str, float]) -> list[Prior]:
    """The factors of the other parameters' prior, once some have these values."""
    left, cut = _split(parts, values)
    return [*left, *(_given(part, values) for part in cut)]


def without(parts: Sequence[Prior], names: Collection[str]) -> list[Prior]:
    """The factors of the other parameters' prior, whatever values these have."""
    left, cut = _split(parts, names)
    for part in cut:
        kept = np.array([name not in names for name in part.names])
        if (fitted := _fitted_by_columns(part)) is None:
            raise UnsupportedError(
                f"{listed(part.names)} have a joint prior, so none can be taken without the others"
            )
        earlier = _some(fitted.earlier, kept)
        left.append(Prior.of(earlier.names, fitted.marginal(earlier, kept)))
    return left


def replaced(prior: Prior, other: Prior) -> Prior:
    """With the `other` prior for the parameters that it names."""
    if prior.hierarchy and other.entries and other.entries.keys() <= prior.entries.keys():
        return Prior(prior.entries | other.entries).for_groups(prior.hierarchy.labels)
    return product([*without(factors(prior), set(other.names)), *factors(other)], prior.names)


def _split(parts: Sequence[Prior], names: Collection[str]) -> tuple[list[Prior], list[Prior]]:
    """The factors that have none of the names, and the joint ones that have some."""
    left, cut = [], []
    for part in parts:
        others = [name for name in part.names if name not in names]
        if len(others) == part.dim:
            left.append(part)
        elif others and (marginals := part.marginals):
            left += [Prior({name: marginals[name]}) for name in others]
        elif others:
            cut.append(part)
    return left, cut


def _given(part: Prior, values: Mapping[str, float]) -> Prior:
    template = np.array([values.get(name, np.nan) for name in part.names])
    free = np.isnan(template)
    names, held = (np.array(part.names)[chosen].tolist() for chosen in (free, ~free))
    if (fitted := _fitted_by_columns(part)) is not None:
        theta = np.where(free, part.from_real(np.zeros(part.dim)), template)
        return Prior.of(names, fitted.given(_some(fitted.earlier, free), free, theta))
    if part.hierarchy:
        raise UnsupportedError(f"fix: {listed(held)}: give a Varying parameter a narrow prior")
    if part.dequantised.any():
        raise UnsupportedError(f"fix: give values to all of {listed(part.names)}, or to none")
    try:
        source = ConditionalPrior.of(part.structure, template)
    except InputError as error:
        raise InputError(f"fix: {listed(held)}: {error}") from None
    return Prior.of(names, Joint(source, source.bounds))


def _fitted_by_columns(prior: Prior) -> FittedPosterior | None:
    """An earlier posterior, if each of its coordinates is that of one parameter."""
    own = prior.structure
    return own if isinstance(own, FittedPosterior) and own.earlier.marginals else None


def _some(prior: Prior, kept: np.ndarray) -> Prior:
    marginals = zip(prior.marginals.items(), kept, strict=True)
    return Prior(dict(item for item, is_kept in marginals if is_kept))
