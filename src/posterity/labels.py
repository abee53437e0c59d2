"""The labels of pandas and xarray objects, dicts and records, and matching values by them.

Libraries are recognised by their attributes, so that plain arrays never cost their import.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from posterity.errors import InputError

_NUMBERS = (float, int, np.number)
_LISTED = 6


class Axis(NamedTuple):
    """Labels are names (str), coordinates such as times (float), or pandas' row numbers (int)."""

    size: int
    labels: tuple[Any, ...] | None = None
    dimension: str | None = None

    @property
    def kind(self) -> type | None:
        return type(self.labels[0]) if self.labels else None


Axes: TypeAlias = tuple[Axis, ...]


class Labelled(NamedTuple):
    """An array with an `Axis` for each of its own."""

    values: np.ndarray
    axes: Axes


def axis_of(labels: Sequence[Any], is_named: bool = True, dimension: Any = None) -> Axis:
    """An axis with these labels. Whole numbers in an unnamed index may be mere row numbers."""
    dimension = None if dimension is None else str(dimension)
    if not is_named and all(type(label) is int for label in labels):
        return Axis(len(labels), tuple(labels), dimension)
    try:
        # Rounding makes 0.1 * 3 the same time as 0.3, and the header "0.5" the time 0.5.
        numbers = tuple(float(f"{float(label):.13g}") for label in labels)
        # Python reads both "1_11" and "11_1" as 111, and "1.1" and "1.10" may be names too.
        is_distinct = len(set(numbers)) == len(set(labels)) or not isinstance(labels[0], str)
        if np.isfinite(numbers).all() and is_distinct:
            return Axis(len(labels), numbers, dimension)
    except (TypeError, ValueError):
        pass
    texts = (str(label).removesuffix(" 00:00:00") for label in labels)  # Dates, as files have them.
    return Axis(len(labels), tuple(texts), dimension)


def labelled(value: Any, what: str) -> Labelled | None:
    """The array and the labels in `value`, or None if it has no labels.

    The entries of a dict, a record or an xarray Dataset lie along the last axis.
    """
    if isinstance(value, _NUMBERS):
        return None
    if isinstance(value, (np.ndarray, np.void)):
        fields = value.dtype.names
        return _joined(fields, [value[name] for name in fields], what) if fields else None
    if isinstance(value, Labelled):
        return value
    if hasattr(value, "_fields"):
        return _joined(value._fields, list(value), what)
    if isinstance(value, (list, tuple)):
        if not value or isinstance(value[0], _NUMBERS):
            return None
        has_labels = any(labelled(each, what) for each in value)
        return _stacked(value, what) if has_labels else None
    if isinstance(value, Mapping):
        return _joined(list(value), list(value.values()), what)
    if hasattr(value, "iloc"):
        values = value.to_numpy()
        values = value.to_numpy(object, na_value=np.nan) if values.dtype.hasobject else values
        indexes = (axis_of(each.tolist(), each.name is not None) for each in value.axes)
        return Labelled(values, tuple(indexes))
    if hasattr(value, "dims") and hasattr(value, "indexes"):
        return Labelled(value.to_numpy(), tuple(_dimension(value, name) for name in value.dims))
    if columns := getattr(value, "column_names", None) or getattr(value, "columns", None):
        return _joined(columns, [value[name] for name in columns], what)
    return None


def axes_of(value: Any, what: str) -> Axes:
    """The axes of `value`; none if it has no labels."""
    found = labelled(value, what)
    return () if found is None else found.axes


def matched(value: Any, axes: Axes, what: str, names: Sequence[str] | None = None) -> Any:
    """`value` without its labels, with its last axes and their entries in the order of `axes`.

    It may be labelled by `names` instead, one for each value. An axis that has no labels on
    either side goes by position, and labels that disagree are refused.
    """
    found = labelled(value, what)
    if found is None:
        return value
    wanted = [Axis(*each) for each in axes]  # A saved file holds plain tuples.
    if names and _goes_by_names(found.axes, wanted, names):
        wanted = [axis_of(names)]
    values, given = _transposed(found, wanted)
    pairs = list(zip(_long_axes(given), _long_axes(wanted), strict=False))
    if given and wanted and given[-1].size == wanted[-1].size == 1:
        pairs.append((len(given) - 1, len(wanted) - 1))
    for at, other in pairs:
        if (order := _order(given[at], wanted[other], what)) is not None:
            values = values.take(order, at)
    for other, axis in enumerate(wanted):
        is_settled = any(_same(given[at], axis) for at, each in pairs if each == other)
        for each in given if axis.kind is str and not is_settled else ():
            if _overlap(each, axis) and not _same(each, axis):
                raise _mismatch(each, axis, what)
    return values


def names_of(value: Any, what: str) -> tuple[str, ...] | None:
    """The names of the columns of a table, if it has them."""
    axes = axes_of(value, what)
    return axes[-1].labels if len(axes) > 1 and axes[-1].kind is str else None


def row_order(first: Any, second: Any, what: str) -> list[int] | None:
    """The order that pairs the rows of `second` with those of `first`, if it is not their own."""
    one = axes_of(second, what)[:1]
    other = axes_of(first, what)[:1] if one and not isinstance(first, list | tuple) else ()
    return _order(one[0], other[0], what) if other and _same(one[0], other[0]) else None


def is_reordered(first: Axis, second: Axis) -> bool:
    """Whether two axes have the same names or coordinates, in another order."""
    return first.kind is not int and first.labels != second.labels and _same(first, second)


def disagree(first: Axes, second: Axes) -> bool:
    """Whether an axis has names or coordinates in both, and they are not the same in order."""
    pairs = ((Axis(*one), Axis(*other)) for one, other in zip(first, second, strict=False))
    return any(a.kind is b.kind and a.kind is not int and a.labels != b.labels for a, b in pairs)


def shares_labels(axes: Axes, names: Sequence[str]) -> bool:
    """Whether any of the axes has one of these names among its labels."""
    listed = axis_of(names)
    return any(_overlap(each, listed) for each in axes)


def is_blank(cell: Any) -> bool:
    """Whether a cell that should hold a label is empty, as Python, NumPy or pandas has it."""
    return cell is None or str(cell).strip() in ("", "nan", "<NA>", "NaT")


def _dimension(array: Any, name: Any) -> Axis:
    if name not in array.indexes:
        return Axis(array.sizes[name], None, str(name))
    return axis_of(array.indexes[name].tolist(), dimension=name)


def _joined(keys: Sequence[Any], parts: list[Any], what: str) -> Labelled:
    """Named parts side by side. A lone number stands for a whole column of it."""
    if not parts:
        return Labelled(np.empty(0), (Axis(0),))
    shape = max((np.shape(part) for part in parts if not isinstance(part, Mapping)), default=())
    if shape:
        parts = [np.full(shape, part) if np.ndim(part) == 0 else part for part in parts]
    values, axes = _stacked(parts, what)
    return Labelled(np.moveaxis(values, 0, -1), (*axes[1:], axis_of(keys)))


def _stacked(parts: Sequence[Any], what: str) -> Labelled:
    """Parts along a new first axis, each in the order of the first that has labels."""
    axes = next(filter(None, (axes_of(part, what) for part in parts)), ())
    arrays = [np.ma.asarray(matched(part, axes, what)) for part in parts]
    if len(shapes := {each.shape for each in arrays}) > 1:
        raise InputError(f"the parts of {what} must have one shape, not {sorted(shapes)}")
    values = np.ma.stack(arrays) if any(map(np.ma.is_masked, arrays)) else np.array(arrays)
    return Labelled(values, (Axis(len(parts)), *(axes or map(Axis, values.shape[1:]))))


def _goes_by_names(given: Axes, wanted: list[Axis], names: Sequence[str]) -> bool:
    """Whether to match by `names`: if the value uses them, or has names where `wanted` has none."""
    if not wanted or shares_labels(given, names):
        return True
    is_series = len(_long_axes(wanted)) == 1 and all(each.kind is not str for each in wanted)
    return is_series and any(given[at].kind is str for at in _long_axes(given)[:1])


def _long_axes(axes: Sequence[Axis]) -> list[int]:
    """The places of the axes that are longer than one, from the last."""
    return [at for at in reversed(range(len(axes))) if axes[at].size != 1]


def _transposed(found: Labelled, wanted: list[Axis]) -> Labelled:
    """With each axis that is known by its dimension or its names in the wanted place."""
    given, places = found.axes, _long_axes(found.axes)
    moves: dict[int, int] = {}
    for place, other in zip(places, _long_axes(wanted), strict=False):
        axis, free = wanted[other], [at for at in (place, *places) if at not in moves]
        known = [at for at in free if axis.dimension and given[at].dimension == axis.dimension]
        known += [at for at in free if axis.kind is str and _same(given[at], axis)]
        if known:
            moves[known[0]] = place
    sources = {place: at for at, place in moves.items()}
    rest = iter(at for at in places if at not in moves)
    sources |= {place: next(rest) for place in places if place not in sources}
    order = [sources.get(at, at) for at in range(len(given))]
    return Labelled(found.values.transpose(order), tuple(given[at] for at in order))


def _same(first: Axis, second: Axis) -> bool:
    if first.labels is None or second.labels is None or first.size != second.size:
        return False
    return set(first.labels) == set(second.labels)


def _overlap(first: Axis, second: Axis) -> bool:
    is_comparable = first.kind is second.kind and first.kind in (str, float)
    return is_comparable and not set(first.labels or ()).isdisjoint(second.labels or ())


def _order(given: Axis, wanted: Axis, what: str) -> list[int] | None:
    """Where each wanted label is among the given ones; None to leave them as they are."""
    if given.labels is None or wanted.labels is None or given.labels == wanted.labels:
        return None
    if not _same(given, wanted):
        is_comparable = given.kind is wanted.kind and given.kind is not int
        if is_comparable and (given.size == wanted.size or _overlap(given, wanted)):
            raise _mismatch(given, wanted, what)
        return None
    place = {label: at for at, label in enumerate(given.labels)}
    if int in (given.kind, wanted.kind) or len(place) < given.size:
        why = "they repeat" if len(place) < given.size else "they may be mere row numbers"
        raise InputError(
            f"{what} has the labels {_listed(given.labels)}, in another order than "
            f"{_listed(wanted.labels)}, and {why}. Put them in the same order, or give a plain "
            "array to go by position"
        )
    return [place[label] for label in wanted.labels]


def _mismatch(given: Axis, wanted: Axis, what: str) -> InputError:
    ours, theirs = dict.fromkeys(wanted.labels or ()), dict.fromkeys(given.labels or ())
    absent = [label for label in ours if label not in theirs]
    unknown = [label for label in theirs if label not in ours]
    faults = [f"lacks {_listed(absent)}"] * bool(absent)
    faults += [f"has the unknown {_listed(unknown)}"] * bool(unknown)
    return InputError(
        f"{what} {' and '.join(faults) or 'repeats a label'}: its labels must be "
        f"{_listed(list(ours))}. A plain array goes by position"
    )


def _listed(labels: Sequence[Any]) -> str:
    shown = (f"{each:.13g}" if type(each) is float else repr(each) for each in labels[:_LISTED])
    return ", ".join(shown) + ", ..." * (len(labels) > _LISTED)
