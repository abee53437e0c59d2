"""The `petab` library's own checks, run on the cleaned tables when a problem is first compiled.

They come second, because the readers' messages name a line. Formulas are left out: the library's
parser recurses, and refuses a comparison used as a number, which the format allows. So is the
parameter table, where it refuses valid priors, such as one that starts at 0 on a log scale.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jsonschema
import pandas as pd
from petab.v1 import lint as v1
from petab.v1.yaml import validate_yaml_syntax

from posterity.errors import InputError
from posterity.petab.manifest import Manifest
from posterity.petab.study import Part, Study


def lint(study: Study) -> None:
    """Raise `InputError` for whatever the library finds wrong."""
    manifest = study.manifest
    check: Callable[[Study], None] = _lint_v1 if manifest.version == 1 else _lint_v2
    with _blaming(manifest.path):
        if manifest.content:
            validate_yaml_syntax(_for_schema(manifest))
        check(study)


def _for_schema(manifest: Manifest) -> dict[str, Any]:
    """Extensions have been checked already, and the schema would demand a condition table."""
    content = {key: value for key, value in manifest.content.items() if key != "extensions"}
    if manifest.version == 1:
        content["problems"] = [{"condition_files": [], **each} for each in content["problems"]]
    return content


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except jsonschema.ValidationError as error:
        raise InputError(f"{path}: at {error.json_path}: {error.message[:200]}") from None
    except (AssertionError, ValueError) as error:
        message = " ".join(str(error).split())[:400]
        raise InputError(f"{path}: the petab library's lint reports: {message}") from None


def _lint_v1(study: Study) -> None:
    for part in study.parts:
        if not part.protocols.conditions:
            continue  # The library knows no measurement without a condition.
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
