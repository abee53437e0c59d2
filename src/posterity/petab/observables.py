"""The observable table: what is measured, and with which noise."""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from posterity.formulas.expressions import ONE, ZERO, Expr, substitute, symbol
from posterity.formulas.parsing import Parsed
from posterity.petab.noise import DISTRIBUTIONS, TRANSFORMATIONS, NoiseModel
from posterity.petab.tables import Columns, Row, is_empty_word, read_petab_table

DEGREES_OF_FREEDOM = "degreesOfFreedom"
FORMULAS = ("observableFormula", "noiseFormula", DEGREES_OF_FREEDOM)
_REQUIRED = ("observableId", "observableFormula", "noiseFormula")
_NOISE = ("noiseDistribution", DEGREES_OF_FREEDOM)
_PLACEHOLDERS = ("observablePlaceholders", "noisePlaceholders")
_COLUMNS = {
    1: Columns(_REQUIRED, (*_NOISE, "observableTransformation"), _PLACEHOLDERS),
    2: Columns(_REQUIRED, (*_NOISE, *_PLACEHOLDERS), ("observableTransformation",)),
}
_V2_NOISE = {
    f"{prefix}{distribution}": NoiseModel(distribution, transformation)
    for distribution in DISTRIBUTIONS
    for prefix, transformation in (("", "lin"), ("log-", "log"))
    if not (prefix and NoiseModel(distribution, "lin").is_count)
}


@dataclass(frozen=True)
class Observable:
    """`value` and `noise` list the names that they use, without the placeholders.

    The names of `noise` include those in `df`, the degrees of freedom of Student's t.
    """

    row: Row
    value: Parsed
    noise: Parsed
    noise_model: NoiseModel
    value_placeholders: tuple[str, ...]
    noise_placeholders: tuple[str, ...]
    df: Expr = ONE


def read_observables(
    paths: Iterable[Path],
    version: int,
    aliases: Mapping[str, str],
    names: Container[str],
    is_ours: bool,
) -> dict[str, Observable]:
    """The observables by their identifiers, which in a table of our own may be any text."""
    table = read_petab_table(paths, _COLUMNS[version])
    labelled = {row.text("observableId"): row for row in table.rows}
    rows = labelled if is_ours else table.by_identifier("observableId")
    return {name: _observable(name, row, version, aliases, names) for name, row in rows.items()}


def _observable(
    name: str, row: Row, version: int, aliases: Mapping[str, str], names: Container[str]
) -> Observable:
    value = row.formula("observableFormula", aliases)
    model = _noise_model(row, version)
    scale, df = _scale(row, model, aliases), _degrees_of_freedom(row, model, aliases)
    noise = Parsed(scale.expr, tuple(dict.fromkeys([*scale.names, *df.names])))
    if version == 1:
        in_value = _numbered_placeholders(row, "observable", value)
        in_noise = _numbered_placeholders(row, "noise", noise)
    else:
        in_value, in_noise = _declared_placeholders(row, value, noise, names)
    # In the noise, the observable's own name stands for its value, unless the model has it too.
    own = {name: value.expr} if name in noise.names and name not in names else {}
    noise_expr, df_expr = substitute([noise.expr, df.expr], {symbol(n): own[n] for n in own})
    if noise_expr.op == "number" and not 0 <= noise_expr.value < float("inf"):
        raise row.error("noiseFormula", "the scale of the noise must be finite and not negative")
    return Observable(
        row,
        _without(value.expr, value.names, in_value),
        _without(noise_expr, noise.names, (*own, *in_value, *in_noise)),
        model,
        in_value,
        in_noise,
        df_expr,
    )


def _noise_model(row: Row, version: int) -> NoiseModel:
    if version == 2:
        return _V2_NOISE[row.choice("noiseDistribution", _V2_NOISE, "normal")]
    model = NoiseModel(
        row.choice("noiseDistribution", DISTRIBUTIONS, "normal"),
        row.choice("observableTransformation", TRANSFORMATIONS, "lin"),
    )
    if model.is_count and model.is_log:
        raise row.error("observableTransformation", "counts take no transformation; write lin")
    return model


def _scale(row: Row, model: NoiseModel, aliases: Mapping[str, str]) -> Parsed:
    if model.distribution != "poisson":
        return row.formula("noiseFormula", aliases)
    if row.optional("noiseFormula") and row.formula("noiseFormula", aliases).expr not in (
        ZERO,
        ONE,
    ):
        message = "Poisson noise has no scale; leave the cell empty, or use negative-binomial"
        raise row.error("noiseFormula", message)
    return Parsed(ZERO, ())


def _degrees_of_freedom(row: Row, model: NoiseModel, aliases: Mapping[str, str]) -> Parsed:
    if model.has_df:
        df = row.formula(DEGREES_OF_FREEDOM, aliases)
        if df.expr.op == "number" and not 0 < df.expr.value < float("inf"):
            raise row.error(DEGREES_OF_FREEDOM, "the value must be positive and finite")
        return df
    if row.optional(DEGREES_OF_FREEDOM):
        raise row.error(DEGREES_OF_FREEDOM, f"{model.distribution} noise has none; student-t does")
    return Parsed(ONE, ())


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
