"""The arguments of `from_model` that say what the table's columns mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from posterity.errors import InputError
from posterity.noise import Observation
from posterity.text import quoted


@dataclass(frozen=True)
class Arguments:
    """Plain values, so that a snapshot can hold them.

    `observe` has, for each column, the name of its distribution and then its formulas.
    `parameters` are the names that have a prior, or a value in its place.
    """

    parameters: Sequence[str]
    observe: Mapping[str, Sequence[str]]
    time: str
    group: Sequence[str]
    inputs: Mapping[str, str]
    doses: Mapping[str, str]

    @property
    def columns(self) -> list[str]:
        """Each that is named."""
        return [self.time, *self.group, *self.observe, *self.inputs.values(), *self.doses.values()]


def checked_arguments(
    parameters: Sequence[str], observe: Any, time: Any, group: Any, inputs: Any, doses: Any
) -> Arguments:
    if not isinstance(observe, Mapping) or not observe:
        example = "{'conc': po.noise.Normal('Central / V', sd='sigma')}"
        raise InputError(f"observe must be a dict of columns, such as {example}")
    for column, how in observe.items():
        if not isinstance(how, Observation):
            wanted = "a noise model, such as po.noise.Normal('x', sd='sigma')"
            raise InputError(f"observe[{quoted(str(column))}] must be {wanted}, not {how!r:.60}")
    groups = group if isinstance(group, list | tuple) else [] if group is None else [group]
    return Arguments(
        list(map(str, parameters)),
        {_column(c, "observe"): [how.distribution, *how.formulas] for c, how in observe.items()},
        _column(time, "time"),
        [_column(each, "group") for each in groups],
        _by_symbol(inputs, "inputs"),
        _by_symbol(doses, "doses"),
    )


def _column(name: Any, argument: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"{argument} takes the name of a column, not {name!r:.60}")
    return name


def _by_symbol(columns: Any, argument: str) -> dict[str, str]:
    if not isinstance(columns, Mapping | None):
        wanted = "a dict from the model's symbols to columns"
        raise InputError(f"{argument} must be {wanted}, not {columns!r:.60}")
    return {str(name): _column(column, argument) for name, column in (columns or {}).items()}
