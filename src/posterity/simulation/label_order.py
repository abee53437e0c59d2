"""Labels that go by position, because `observed` has none. Their order must then not change."""

from collections.abc import Sequence
from dataclasses import dataclass

from posterity.errors import InputError
from posterity.labels import Axes, Axis, is_reordered


@dataclass
class LabelOrder:
    """For each axis of a dataset, the labels that all datasets so far have had."""

    axes: Axes = ()

    def add(self, axes: Axes, cause: str) -> None:
        """`cause` says what is wrong if the same labels now come in another order."""
        if not axes or axes == self.axes:
            return
        pairs = list(zip(self.axes or axes, axes, strict=True))
        if any(is_reordered(*pair) for pair in pairs):
            raise InputError(
                f"{cause}, and observed has none to match them to; give observed the same labels, "
                "or use plain arrays to go by position"
            )
        self.axes = tuple(old if old.labels == new.labels else Axis(old.size) for old, new in pairs)

    def completing(self, own: Axes) -> Axes:
        """The observation's `own` axes, with these labels where it has none."""
        if not any(each.labels for each in self.axes):
            return own
        pairs = zip(self.axes, own or self.axes, strict=True)
        return tuple(found if found.labels else other for found, other in pairs)


def unmatched(given: Axes, shape: tuple[int, ...], own: Axes, names: Sequence[str] | None) -> Axes:
    """The last axes of a value, with only the labels that neither `own` nor `names` can place."""
    given = given[-len(shape) :]
    own = own if len(own) == len(shape) else tuple(map(Axis, shape))
    if names or all(map(_is_named, own)) or tuple(each.size for each in given) != shape:
        return ()
    found = tuple(
        Axis(axis.size, axis.labels)
        if _is_named(axis) and not (_is_named(other) or _is_among(axis, own))
        else Axis(axis.size)
        for axis, other in zip(given, own, strict=True)
    )
    return found if any(each.labels for each in found) else ()


def _is_named(axis: Axis) -> bool:
    return axis.size > 1 and axis.kind in (str, float)


def _is_among(axis: Axis, own: Axes) -> bool:
    """Whether its labels are those of another axis, as in a transposed table."""
    return any(axis.labels == each.labels or is_reordered(axis, each) for each in own)
