"""The observable table: what is measured, and with which noise."""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from posterity.formulas.expressions import Expr, substitute, symbol
from posterity.formulas.parsing import Parsed
from posterity.petab.noise import DISTRIBUTIONS, TRANSFORMATIONS, NoiseModel
from posterity.petab.tables import Columns, Row, is_empty_word, read_petab_table

_REQUIRED = ("observableId", "observableFormula", "noiseFormula")
_PLACEHOLDERS = ("observablePlaceholders", "noisePlaceholders")
_COLUMNS = {
    1: Columns(_REQUIRED, ("noiseDistribution", "observableTransformation"), _PLACEHOLDERS),
    2: Columns(_REQUIRED, ("noiseDistribution", *_PLACEHOLDERS), ("observableTransformation",)),
}
_V2_NOISE = {
    f"{prefix}{distribution}": NoiseModel(distribution, transformation)
    for distribution in DISTRIBUTIONS
    for prefix, transformation in (("", "lin"), ("log-", "log"))
}


@dataclass(frozen=True)
class Observable:
    """`value` and `noise` list the names that they use, without the placeholders."""

    row: Row
    value: Parsed
    noise: Parsed
    noise_model: NoiseModel
    value_placeholders: tuple[str, ...]
    noise_placeholders: tuple[str, ...]


def read_observables(
    paths: Iterable[Path], version: int, aliases: Mapping[str, str], names: Container[str]
) -> dict[str, Observable]:
    """The observables by their identifiers."""
    rows = read_petab_table(paths, _COLUMNS[version]).by_identifier("observableId")
    return {name: _observable(name, row, version, aliases, names) for name, row in rows.items()}


def _observable(
    name: str, row: Row, version: int, aliases: Mapping[str, str], names: Container[str]
) -> Observable:
    value = row.formula("observableFormula", aliases)
    noise = row.formula("noiseFormula", aliases)
    if version == 1:
        in_value = _numbered_placeholders(row, "observable", value)
        in_noise = _numbered_placeholders(row, "noise", noise)
        model = NoiseModel(
            row.choice("noiseDistribution", DISTRIBUTIONS, "normal"),
            row.choice("observableTransformation", TRANSFORMATIONS, "lin"),
        )
    else:
        in_value, in_noise = _declared_placeholders(row, value, noise, names)
        model = _V2_NOISE[row.choice("noiseDistribution", _V2_NOISE, "normal")]
    (noise_expr,) = substitute([noise.expr], {symbol(name): value.expr})
    if noise_expr.op == "number" and not 0 <= noise_expr.value < float("inf"):
        raise row.error("noiseFormula", "the scale of the noise must be finite and not negative")
    return Observable(
        row,
        _without(value.expr, value.names, in_value),
        _without(noise_expr, noise.names, (name, *in_value, *in_noise)),
        model,
        in_value,
        in_noise,
    )


def _without(expr: Expr, names: Iterable[str], bound: Iterable[str]) -> Parsed:
    left_out = set(bound)
    return Parsed(expr, tuple(name for name in names if name not in left_out))


def _numbered_placeholders(row: Row, kind: str, formula: Parsed) -> tuple[str, ...]:
    observable = row.text("observableId")
    used = set(filter(re.compile(rf"{kind}Parameter\d+_{observable}").fullmatch, formula.names))
    names = tuple(f"{kind}Parameter{n}_{observable}" for n in range(1, len(used) + 1))
    for name in names:
        if name not in used:
            message = f"placeholders count from 1 without gaps, but '{name}' is missing"
            raise row.error(f"{kind}Formula", message)
    return names


def _declared_placeholders(
    row: Row, value: Parsed, noise: Parsed, names: Container[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    # `NA` declares a placeholder if the formula has a name `NA` that stands for nothing else.
    free = {name for name in value.names if is_empty_word(name) and name not in names}
    in_value = tuple(row.items(_PLACEHOLDERS[0], free))
    free = {name for name in noise.names if is_empty_word(name) and name not in names}
    in_noise = tuple(row.items(_PLACEHOLDERS[1], free - {*in_value, row.text("observableId")}))
    if len({*in_value, *in_noise}) < len(in_value) + len(in_noise):
        raise row.error(" or ".join(_PLACEHOLDERS), "a placeholder is declared twice")
    return in_value, in_noise
