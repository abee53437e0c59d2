"""The `petab` library's own checks, run on the cleaned tables when a problem is first compiled.

They come second, because the readers' messages name a line. Formulas are left out: the library's
parser recurses, and refuses a comparison used as a number, which the format allows.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jsonschema
import pandas as pd
import yaml
from petab.v1 import lint as v1
from petab.v1.yaml import validate_yaml_syntax

from posterity.errors import InputError
from posterity.petab.parameters import INITIAL_PRIOR, OBJECTIVE_PRIOR, Parameters
from posterity.petab.study import Part, Study
from posterity.priors import Marginal
from posterity.priors.families import PETAB_FAMILIES


def lint(study: Study) -> None:
    """Raise `InputError` for whatever the library finds wrong."""
    manifest = study.manifest
    check: Callable[[Study], None] = _lint_v1 if manifest.version == 1 else _lint_v2
    with _blaming(manifest.path):
        if manifest.text:
            validate_yaml_syntax(yaml.safe_load(manifest.text))
        check(study)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except jsonschema.ValidationError as error:
        raise InputError(f"{path}: at {error.json_path}: {error.message[:200]}") from None
    except (AssertionError, ValueError, yaml.YAMLError) as error:
        message = " ".join(str(error).split())[:400]
        raise InputError(f"{path}: the petab library's lint reports: {message}") from None


def _lint_v1(study: Study) -> None:
    v1.check_parameter_df(_parameter_frame(study.parameters, 1))
    for part in study.parts:
        conditions = pd.DataFrame(index=pd.Index(part.protocols.conditions, name="conditionId"))
        observables = pd.DataFrame(index=pd.Index(part.observables, name="observableId"))
        measurements = _measurement_frame(part).rename(
            columns={"experimentId": "simulationConditionId"}
        )
        v1.check_condition_df(conditions)
        v1.check_measurement_df(measurements)
        v1.assert_measured_observables_defined(measurements, observables)
        v1.assert_measurement_conditions_present_in_condition_table(measurements, conditions)


def _lint_v2(study: Study) -> None:
    from petab import v2

    v2.ParameterTable.from_df(_parameter_frame(study.parameters, 2))
    for part in study.parts:
        v2.MeasurementTable.from_df(_measurement_frame(part))


def _measurement_frame(part: Part) -> pd.DataFrame:
    """One row for each series: the library takes seconds over tens of thousands of rows."""
    series = {(*item.setting[:3], item.setting.observable): item for item in part.measurements}
    columns = ["observableId", "preequilibrationConditionId", "experimentId", "time", "measurement"]
    rows = [
        (s.observable, s.preequilibration or None, s.experiment or None, s.time, item.value)
        for item in series.values()
        for s in [item.setting]
    ]
    return pd.DataFrame(rows, columns=columns)


def _parameter_frame(parameters: Parameters, version: int) -> pd.DataFrame:
    blank = {"parameterScale": "lin", "lowerBound": float("nan"), "upperBound": float("nan")}
    rows: dict[str, dict[str, Any]] = {
        name: {**blank, "nominalValue": value, "estimate": False}
        for name, value in parameters.fixed.items()
    }
    starts = parameters.initial_prior.marginals if parameters.initial_prior else {}
    for (name, prior), nominal in zip(
        parameters.prior.marginals.items(), parameters.nominal, strict=True
    ):
        rows[name] = {
            **dict(zip(blank, (prior.parameter_scale, *prior.bounds), strict=True)),
            "nominalValue": nominal,
            "estimate": True,
            **_prior_cells(prior, OBJECTIVE_PRIOR[version], version),
        }
        if version == 1 and parameters.rows[name].optional(INITIAL_PRIOR[0]):
            rows[name].update(_prior_cells(starts[name], INITIAL_PRIOR, version))
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("parameterId")


def _prior_cells(prior: Marginal, columns: Iterable[str], version: int) -> Mapping[str, str]:
    kind = next(k for k, family in PETAB_FAMILIES[version].items() if type(prior) is family)
    return dict(zip(columns, (kind, ";".join(map(repr, prior.arguments.values()))), strict=True))
