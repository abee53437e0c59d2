"""The `petab` library's own lint accepts the tables as Posterity reads them, and as it writes them.

Formulas and the parameter table are left out of the first, since the library refuses valid ones.
"""

import shutil

import pandas as pd
import pytest
import yaml
from petab_files import DEMO, write_problem
from suite_folder import SUITES

import posterity as po
from posterity.petab.study import read_study

PUBLIC = sorted(SUITES.glob("petab-benchmark/*/*.yaml")) + sorted(
    SUITES.glob("petab-cases/v*/0*/_????.yaml")
)


def lint(path):
    study = read_study(path)
    (lint_v1 if study.manifest.version == 1 else lint_v2)(study)


def lint_v1(study):
    from petab.v1 import lint as v1

    for part in study.parts:
        if not part.protocols.conditions:
            continue  # The library knows no measurement without a condition.
        conditions = pd.DataFrame(index=pd.Index(part.protocols.conditions, name="conditionId"))
        observables = pd.DataFrame(index=pd.Index(part.observables, name="observableId"))
        measurements = measurement_frame(part).rename(
            columns={"experimentId": "simulationConditionId"}
        )
        v1.check_condition_df(conditions)
        v1.check_measurement_df(measurements)
        v1.assert_measured_observables_defined(measurements, observables)
        v1.assert_measurement_conditions_present_in_condition_table(measurements, conditions)


def lint_v2(study):
    from petab import v2

    for part in study.parts:
        v2.MeasurementTable.from_df(measurement_frame(part))


def measurement_frame(part):
    """One row for each series: the library takes seconds over tens of thousands of rows."""
    series = {(*item.setting[:3], item.setting.observable): item for item in part.measurements}
    columns = ["observableId", "preequilibrationConditionId", "experimentId", "time", "measurement"]
    rows = [
        (s.observable, s.preequilibration or None, s.experiment or None, s.time, item.value)
        for item in series.values()
        for s in [item.setting]
    ]
    return pd.DataFrame(rows, columns=columns)


@pytest.mark.parametrize("version", [1, 2])
def test_a_problem_as_it_is_read(tmp_path, version):
    lint(write_problem(tmp_path, version))


@pytest.mark.suite
def test_the_public_problems_as_they_are_read(suites):
    assert PUBLIC
    for path in PUBLIC:
        lint(path)


@pytest.mark.filterwarnings(r"ignore:::petab\..*")
def test_a_measurement_table_as_it_is_written(tmp_path):
    from petab import v1

    path = shutil.copytree(DEMO.parent, tmp_path / "demo") / DEMO.name
    (name,) = yaml.safe_load(path.read_text())["problems"][0]["measurement_files"]
    problem = po.load(DEMO)
    x = problem.simulate(problem.nominal)
    problem.write_measurements(path.with_name(name), x)
    theirs = v1.Problem.from_yaml(path)
    assert not v1.lint_problem(theirs)
    assert theirs.measurement_df.measurement.tolist() == pytest.approx(x, rel=1e-12)
