"""Valid PEtab in its rarer forms, and names that look like something else."""

import numpy as np
import pytest
from petab_files import sbml, write_problem
from scipy import stats

import posterity as po
from posterity.petab import load

PARAMETERS = "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate"
PRIORS = f"{PARAMETERS}|objectivePriorType|objectivePriorParameters"
STARTS = f"{PARAMETERS}|initializationPriorType|initializationPriorParameters"
V2_PRIORS = "parameterId|lowerBound|upperBound|estimate|priorDistribution|priorParameters"
OBSERVABLES = "observableId|observableFormula|noiseFormula"
MEASUREMENTS = "observableId|simulationConditionId|time|measurement"
DECAYED = np.exp([-1, -2])
LOG_LIKELIHOOD = stats.norm(DECAYED, 0.1).logpdf([0.6, 0.4]).sum()


def close(expected):
    return pytest.approx(expected, rel=1e-4)


def decay(**parameters):
    return sbml({"x": 1}, {"k": 1, **parameters}, [("x", None, "k * x")])


@pytest.mark.parametrize("name", ["NA", "na", "None", "null", "Inf", "TRUE"])
def test_a_name_of_the_model_is_a_name_in_a_condition_and_an_override(tmp_path, name):
    path = write_problem(
        tmp_path,
        model=decay(**{name: 3}),
        conditions=f"conditionId|x\nc|{name}\nd|NaN",
        observables=f"{OBSERVABLES}\ny|x * observableParameter1_y|1\nz|x|1",
        measurements=f"{MEASUREMENTS}|observableParameters\ny|c|1|1|{name}\nz|d|2|1|NA",
    )
    problem = load(path)
    assert problem.predict([1]) == close(DECAYED * [9, 1])
    assert problem.read_observations(tmp_path / "measurements.tsv")["measurements"].sum() == 2


def test_na_is_empty_in_a_column_where_nothing_has_that_name(tmp_path):
    path = write_problem(
        tmp_path,
        parameters=f"{PARAMETERS}\nk|lin|0|9|NA|1\nNA|lin|NA|NA|3|0",
        conditions="conditionId|x\nc|NA",
        measurements=f"{MEASUREMENTS}|preequilibrationConditionId|noiseParameters\ny|c|1|1|NA|NA",
    )
    assert load(path).predict([1]) == close(3 * DECAYED[:1])


def test_nan_in_a_condition_is_refused_where_it_could_be_a_name(tmp_path):
    path = write_problem(tmp_path, model=decay(nan=3), conditions="conditionId|x\nc|nan")
    with pytest.raises(po.InputError, match="both PEtab's empty cell and a name in the model"):
        load(path)


@pytest.mark.parametrize(("name", "in_model"), [("NA", "nan"), ("null", "NA")])
def test_names_in_the_tables_of_version_2(tmp_path, name, in_model):
    path = write_problem(
        tmp_path,
        2,
        {name: decay(**{in_model: 3}), "other": decay()},
        mappings=f"petabEntityId|modelEntityId\nlevel|{in_model}\nk|N/A",
        conditions=f"conditionId|targetId|targetValue\n{name}|x|5",
        experiments=f"experimentId|time|conditionId\n{name}|0|{name}",
        observables=f"{OBSERVABLES}\ny|x * level|1",
        measurements=f"modelId|experimentId|observableId|time|measurement\n{name}|{name}|y|1|1",
    )
    assert load(path).predict([1]) == close(15 * DECAYED[:1])


def test_a_local_parameter_is_set_through_the_mapping_table(tmp_path):
    local = '<listOfLocalParameters><localParameter id="k" value="7"/></listOfLocalParameters>'
    path = write_problem(
        tmp_path,
        2,
        decay().replace("</kineticLaw>", f"{local}</kineticLaw>"),
        mappings="petabEntityId|modelEntityId\nrate|r0.k",
        parameters=f"{V2_PRIORS}\nrate|0|9|true",
    )
    assert load(path).predict([2]) == close(DECAYED**2)


def test_a_placeholder_named_na(tmp_path):
    path = write_problem(
        tmp_path,
        2,
        observables=f"{OBSERVABLES}|observablePlaceholders|noisePlaceholders\ny|x * NA|NA|NA|NA",
        measurements="observableId|time|measurement|observableParameters\ny|1|1|4",
    )
    assert load(path).predict([1]) == close(4 * DECAYED[:1])


@pytest.mark.parametrize(
    ("cell", "level"), [("Inf", 2), ("-INF", 0), ("TRUE", 1), ("False", 0), ("Infinity", 2)]
)
@pytest.mark.parametrize("version", [1, 2])
def test_words_as_spreadsheets_spell_them(tmp_path, version, cell, level):
    tables = {"conditions": f"conditionId|u\nc|{cell}"}
    if version == 2:
        tables = {
            "conditions": f"conditionId|targetId|targetValue\nc|u|{cell}",
            "experiments": "experimentId|time|conditionId\ne|0|c",
            "measurements": "observableId|experimentId|time|measurement\ny|e|1|1",
        }
    observables = f"{OBSERVABLES}\ny|(u > 0) + (u > 1e300)|1"
    path = write_problem(tmp_path, version, decay(u=0.5), observables=observables, **tables)
    assert load(path).predict([1])[0] == level


ROWS = "\ny|c|1|0.6|{0}\ny|c|2|0.4|{0}".format
SAME_PROBLEM = {
    "replicate": {"measurements": f"{MEASUREMENTS}|replicate{ROWS(1)}"},
    "dataset": {"measurements": f"{MEASUREMENTS}|dataset{ROWS('a')}"},
    "a second time": {"measurements": f"{MEASUREMENTS}|Time{ROWS('noon')}"},
    "set aside": {"observables": f"{OBSERVABLES}|_noiseFormula|_noiseDistribution\ny|x|0.1|7|t"},
    "a condition named true": {
        "conditions": "conditionId\ntrue",
        "measurements": f"{MEASUREMENTS}\ny|true|1|0.6\ny|true|2|0.4",
    },
    "starts from 1": {"parameters": f"{STARTS}\nk|log10|0.01|100|1|1|parameterScaleUniform|0;2"},
    "a log scale from 0": {"parameters": f"{PRIORS}\nk|log10|0|inf|1|1|logNormal|0;1"},
}


@pytest.mark.parametrize("tables", SAME_PROBLEM.values(), ids=SAME_PROBLEM)
def test_a_valid_table_loads(tmp_path, tables):
    assert load(write_problem(tmp_path, **tables)).log_likelihood([1]) == close(LOG_LIKELIHOOD)


@pytest.mark.parametrize("header", [MEASUREMENTS, "observableId|note|time|measurement"])
def test_version_1_without_conditions(tmp_path, header):
    path = write_problem(tmp_path, measurements=f"{header}\ny||1|0.6\ny||2|0.4")
    with pytest.raises(po.InputError, match="column simulationConditionId"):
        load(path)
    path.write_text(path.read_text().replace("  - conditions.tsv\n", ""))
    problem = load(path)
    assert problem.log_likelihood([1]) == close(LOG_LIKELIHOOD)
    assert problem.read_observations(tmp_path / "measurements.tsv")["measurements"][1] == 0.4


def test_the_first_value_of_a_parameter_with_a_rate_rule_can_be_estimated(tmp_path):
    model = sbml({}, {"x": 1}, rates={"x": "-x"})
    path = write_problem(tmp_path, model=model, parameters=f"{PARAMETERS}\nx|lin|0|9|1|1")
    assert load(path).predict([4]) == close(4 * DECAYED)


@pytest.mark.parametrize("version", [1, 2])
def test_file_urls(tmp_path, version):
    path = write_problem(tmp_path / "my data", version)
    text = path.read_text().replace("model.xml", "file:model.xml")
    text = text.replace("parameters.tsv", (path.parent / "parameters.tsv").as_uri())
    path.write_text(text)
    assert load(path).log_likelihood([1]) == close(LOG_LIKELIHOOD)
    for remote in ("file://example.invalid/", "file:////example.invalid/"):
        path.write_text(text.replace("file:model", f"{remote}model"))
        with pytest.raises(po.UnsupportedError, match="fetches nothing"):
            load(path)


def test_other_keys_in_a_yaml_file_of_version_1(tmp_path):
    path = write_problem(tmp_path)
    more = "  simulation_files: [absent.tsv]\n  mapping_files:\nprofile: no\nproblem_name: a\n"
    path.write_text(path.read_text() + more)
    assert load(path).log_likelihood([1]) == close(LOG_LIKELIHOOD)


@pytest.mark.parametrize(
    ("version", "table", "median"),
    [
        (1, f"{PRIORS}\nk|log10|1|100|1|1|uniform|", 50.5),
        (2, f"{V2_PRIORS}\nk|1|100|true|log-uniform|", 10),
    ],
)
def test_a_uniform_prior_without_limits_has_the_bounds(tmp_path, version, table, median):
    prior = load(write_problem(tmp_path, version, parameters=table)).prior
    assert prior.marginals["k"].quantile(0.5) == close(median)


@pytest.mark.parametrize(
    ("version", "table", "best", "prior_term"),
    [
        (1, f"{PRIORS}\nk|log10|0.001|100|1|1|parameterScaleUniform|-3;2", np.log(2), 0),
        (1, f"{PRIORS}\nk|log|0.001|100|1|1|parameterScaleUniform|", np.log(2), 0),
        (1, f"{PRIORS}\nk|log10|0.001|100|1|1||0;1", 1, 0),
        (2, f"{V2_PRIORS}\nk|0|5|true|uniform|0;5", np.log(2), 0),
        (2, f"{V2_PRIORS}\nk|0.01|1|true|log-uniform|0.01;1", 0.01, np.log(0.01 * np.log(100))),
    ],
)
def test_a_prior_that_is_flat_on_its_scale_does_not_move_a_fit(
    tmp_path, version, table, best, prior_term
):
    path = write_problem(
        tmp_path,
        version,
        parameters=table,
        observables=f"{OBSERVABLES}\ny|x|2",
        measurements=f"{MEASUREMENTS}\ny|{'c' * (version == 1)}|1|0.5",
    )
    optima = po.fit(load(path), starts=6, workers=1)
    assert optima.best["k"] == pytest.approx(best, rel=1e-2)
    assert optima.neg_log_prior[0] == close(prior_term)


@pytest.mark.parametrize(
    ("version", "table", "reason"),
    [
        (1, f"{PARAMETERS}\nk|lin|0|9|1|0", "no parameter is estimated"),
        (1, PARAMETERS, "no parameter is estimated"),
        (1, f"{PARAMETERS}\nk|log10|0|9|1|1", "line 2, .*'k' is uniform between .* infinite"),
        (2, "parameterId|lowerBound|upperBound|nominalValue|estimate\nk|-inf|inf|1|true", "finite"),
    ],
)
def test_a_problem_without_a_prior_is_simulated_and_not_inferred(tmp_path, version, table, reason):
    problem = load(write_problem(tmp_path, version, parameters=table))
    assert problem.predict(problem.nominal) == close(DECAYED)
    assert problem.log_likelihood(problem.nominal) == close(LOG_LIKELIHOOD)
    assert problem.simulate(problem.nominal) == pytest.approx(DECAYED, abs=0.5)
    for call in (po.infer, po.fit, po.train, lambda problem: po.infer(problem, "abc-smc")):
        with pytest.raises(po.InputError, match=reason):
            call(problem)
