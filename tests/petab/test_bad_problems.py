"""Each fault in a problem's files gives one line that says where it is."""

import pytest
from petab_files import sbml, write_problem

from posterity.errors import InputError, UnsupportedError
from posterity.petab import load

PARAMETERS = "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate"
PRIORS = f"{PARAMETERS}|objectivePriorType|objectivePriorParameters"
K = "k|lin|0|1|0.5|1"
OBSERVABLES = "observableId|observableFormula|noiseFormula"
MEASUREMENTS = "observableId|simulationConditionId|time|measurement"
CHANGES = "conditionId|targetId|targetValue"
PERIODS = "experimentId|time|conditionId"
IN_EXPERIMENT = "observableId|experimentId|time|measurement\ny|e|1|0.5"

V1_FAULTS = {
    "parameters.tsv, line 2, column objectivePriorType: .*unknown prior type 'gaussian'": {
        "parameters": f"{PRIORS}\n{K}|gaussian|0;1"
    },
    "line 2, column objectivePriorParameters: .*takes location;scale": {
        "parameters": f"{PRIORS}\n{K}|normal|1"
    },
    "no column 'objectivePriorTyp' .did you mean 'objectivePriorType'": {
        "parameters": f"{PARAMETERS}|objectivePriorTyp\n{K}|normal"
    },
    "no mass between the bounds": {"parameters": f"{PRIORS}\n{K}|uniform|2;3"},
    "line 2, column lowerBound: the lower bound of 'k', 5, is not below": {
        "parameters": f"{PARAMETERS}\nk|lin|5|1|2|1"
    },
    "lets 'k' stand for 'rate', which is not in the model": {
        "mappings": "petabEntityId|modelEntityId\nk|rate"
    },
    "line 3, column nominalValue: the cell is empty": {
        "parameters": f"{PARAMETERS}\n{K}\ns|lin|0|1||0"
    },
    "line 3, column parameterId: 'k' is also in": {"parameters": f"{PARAMETERS}\n{K}\n{K}"},
    "'kk' is neither in the model nor used by a table": {"parameters": f"{PARAMETERS}\nk{K}"},
    "'x' is a species": {"parameters": f"{PARAMETERS}\nx|lin|0|1|0.5|1"},
    "column priorDistribution: .*other version": {
        "parameters": f"{PARAMETERS}|priorDistribution\n{K}|normal"
    },
    "observables.tsv, line 2, column observableFormula: the symbol 'cel' .*mean 'cell'": {
        "observables": f"{OBSERVABLES}\ny|x * cel|0.1"
    },
    "column noiseFormula: the symbol 's'": {"observables": f"{OBSERVABLES}\ny|x|1 + 0 * s"},
    "finite and not negative": {"observables": f"{OBSERVABLES}\ny|x|-1"},
    "'observableParameter1_y' is missing": {
        "observables": f"{OBSERVABLES}\ny|observableParameter2_y|1"
    },
    "measurements.tsv, line 2, column noiseParameters: 'y' has 1 placeholder": {
        "observables": f"{OBSERVABLES}\ny|x|noiseParameter1_y"
    },
    "column noiseParameters: the symbol 'sd'": {
        "observables": f"{OBSERVABLES}\ny|x|noiseParameter1_y",
        "measurements": f"{MEASUREMENTS}|noiseParameters\ny|c|1|1|sd",
    },
    "'cauchy' is not one of normal, laplace": {
        "observables": f"{OBSERVABLES}|noiseDistribution\ny|x|1|cauchy"
    },
    "column measurement: 0 is not positive": {
        "observables": f"{OBSERVABLES}|observableTransformation\ny|x|1|log",
        "measurements": f"{MEASUREMENTS}\ny|c|1|0",
    },
    "'z' is not in the observable table": {"measurements": f"{MEASUREMENTS}\nz|c|1|1"},
    "'d' is not in the condition table": {"measurements": f"{MEASUREMENTS}\ny|d|1|1"},
    "column time: -1 is before the experiment starts": {
        "measurements": f"{MEASUREMENTS}\ny|c|-1|1"
    },
    "line 2, column measurement: the cell is empty": {"measurements": f"{MEASUREMENTS}\ny|c|1"},
    "there is no measurement": {"measurements": MEASUREMENTS},
    "conditions.tsv, line 2, column dose: 'dose' is not in model.xml": {
        "conditions": "conditionId|dose\nc|1"
    },
    "'k' is in the parameter table too": {"conditions": "conditionId|k\nc|1"},
    "'x' must be in the parameter table": {"conditions": "conditionId|cell\nc|x"},
    "the model computes 'u'": {
        "model": sbml({"x": 1}, {"k": 1, "u": 0}, rules={"u": "k * x"}),
        "conditions": "conditionId|u\nc|1",
    },
    "'time' is both a word of PEtab and a name in the model": {
        "model": sbml({"x": 1}, {"k": 1, "time": 5}),
        "observables": f"{OBSERVABLES}\ny|x * time|1",
    },
    "it needs 'offset', which no condition has set": {
        "observables": f"{OBSERVABLES}\ny|x + offset|1",
        "conditions": "conditionId|offset\nc|NaN",
    },
}

V2_FAULTS = {
    "column parameterScale: PEtab 2 has no scales": {
        "parameters": f"{PARAMETERS}\nk|log10|0.1|10|1|true"
    },
    "column observableTransformation: .*other version": {
        "observables": f"{OBSERVABLES}|observableTransformation\ny|x|1|log10"
    },
    "'e' is not in the experiment table": {"measurements": IN_EXPERIMENT},
    "line 3, column conditionId: nothing uses 'A'; is 'a' meant": {
        "measurements": IN_EXPERIMENT,
        "conditions": f"{CHANGES}\na|x|1\nA|cell|2",
        "experiments": f"{PERIODS}\ne|0|a",
    },
    "'other' is not one of the models": {
        "measurements": "modelId|observableId|time|measurement\nother|y|1|1"
    },
    "1 is before the experiment starts, at 5": {
        "measurements": IN_EXPERIMENT,
        "experiments": f"{PERIODS}\ne|5|",
    },
    "experiments.tsv, line 3, column conditionId: another condition changes 'x'": {
        "measurements": IN_EXPERIMENT,
        "conditions": f"{CHANGES}\na|x|1\nb|x|2",
        "experiments": f"{PERIODS}\ne|0|a\ne|0|b",
    },
    "column targetValue: 'x' must be in the parameter table": {
        "measurements": IN_EXPERIMENT,
        "conditions": f"{CHANGES}\na|x|x + 1",
        "experiments": f"{PERIODS}\ne|0|a",
    },
}


@pytest.mark.parametrize(
    ("version", "message", "tables"),
    [(1, *fault) for fault in V1_FAULTS.items()] + [(2, *fault) for fault in V2_FAULTS.items()],
    ids=[*V1_FAULTS, *V2_FAULTS],
)
def test_a_fault_in_a_table(tmp_path, version, message, tables):
    with pytest.raises(InputError, match=message) as caught:
        load(write_problem(tmp_path, version, **tables))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("version", "old", "new", "message"),
    [
        (1, "model.xml", "absent.xml", "absent.xml: no such file"),
        (1, "measurements.tsv", ".", "not a file"),
        (1, "format_version: 1", "format_version: 3", "neither 1 nor 2"),
        (1, "format_version: 1", "format_version: [1", r"line \d: not valid YAML"),
        (1, "format_version: 1", "format_version: 1\nformat_version: 2", "a key is repeated"),
        (1, "condition_files", "conditions_files", "did you mean 'condition_files'"),
        (1, "- measurements.tsv", "- measurements.tsv\n  - measurements.tsv", "names a file twice"),
        (1, "problems:", "a: &a [1]\nb: [" + "*a, " * 20 + "]\nproblems:", "more aliases"),
        (1, "problems:", "a: " + "[" * 5_000 + "\nproblems:", "not a PEtab YAML file"),
        (2, "language: sbml", "language: pysb", "models in 'pysb' are not supported"),
        (2, "model_files", "extensions: {sciml: {required: true}}\nmodel_files", "'sciml'"),
        (2, "model_files", "mappings: m.tsv\nmodel_files", "unknown key 'mappings'"),
        (2, "model_files", "id: two words\nmodel_files", "'two words' in 'id' is not a valid"),
    ],
    ids=range(13),
)
def test_a_fault_in_the_yaml_file(tmp_path, version, old, new, message):
    path = write_problem(tmp_path, version)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load(path)


@pytest.mark.parametrize("name", ["model.xml", "parameters.tsv", "measurements.tsv"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_url_is_refused_and_never_opened(tmp_path, monkeypatch, version, name):
    monkeypatch.setattr("socket.socket", lambda *_: pytest.fail("a socket was opened"))
    path = write_problem(tmp_path, version)
    path.write_text(path.read_text().replace(name, f"https://example.invalid/{name}"))
    with pytest.raises(UnsupportedError, match="fetches nothing"):
        load(path)


@pytest.mark.parametrize(
    "options",
    [
        {"rtol": 0},
        {"atol": -1},
        {"rtol": "tight"},
        {"dynamics": "ssa"},
        {"rtol": 0.1, "dynamics": "stochastic"},
    ],
)
def test_a_bad_option(tmp_path, options):
    with pytest.raises(InputError, match=next(iter(options))):
        load(write_problem(tmp_path), **options)
