import pickle
import shutil

import numpy as np
import pytest
import yaml
from petab_files import DECAY, DEMO, sbml, tsv, write_problem
from scipy import integrate, stats

import posterity as po
from posterity import archive
from posterity.petab import load, unbundle

PARAMETERS = "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate"
OBSERVABLES = "observableId|observableFormula|noiseFormula"
MEASUREMENTS = "observableId|simulationConditionId|time|measurement"
AFTER_STEADY_STATE = (
    "observableId|preequilibrationConditionId|simulationConditionId|time|measurement"
)
TURNOVER = sbml({"x": 0}, {"k": 1, "b": 4}, [(None, "x", "b"), ("x", None, "k * x")])


def close(expected):
    return pytest.approx(np.asarray(expected, dtype=float), rel=2e-5)


@pytest.fixture(scope="module")
def decay(tmp_path_factory):
    return po.load(write_problem(tmp_path_factory.mktemp("decay")))


@pytest.mark.parametrize("version", [1, 2])
def test_decay_against_its_closed_form(tmp_path, version):
    problem = load(write_problem(tmp_path, version))
    k = np.array([[0.1], [0.5], [2.0]])
    y = np.exp(-k * [1, 2])
    assert problem.predict(k) == close(y)
    assert problem.log_likelihood(k) == close(stats.norm(y, 0.1).logpdf([0.6, 0.4]).sum(axis=1))
    assert problem.predict(problem.nominal) == close(y[1])
    assert problem.log_likelihood([0.5]).shape == ()


def test_a_batch_of_several_chunks_keeps_its_order(decay):
    k = np.linspace(0.01, 0.1, 600_000)[:, None]
    np.testing.assert_allclose(decay.predict(k), np.exp(-k * [1, 2]), rtol=2e-5)


def test_simulations_repeat_whatever_the_workers(decay):
    k = np.full((3_000, 1), 0.5)
    data = decay.simulate(k, seed=1, workers=1)
    assert np.array_equal(data, decay.simulate(k, seed=1, workers=2))
    assert stats.kstest(((data - np.exp([-0.5, -1])) / 0.1).ravel(), "norm").pvalue > 1e-3
    assert len(np.unique(data)) == data.size


def test_log10_noise_is_on_the_log10_scale(tmp_path):
    observables = f"{OBSERVABLES}|observableTransformation\ny|x|0.1|log10"
    problem = load(write_problem(tmp_path, observables=observables))
    data = problem.simulate(np.full((5_000, 1), 0.5))
    assert np.log10(data).std(axis=0) == pytest.approx(0.1, rel=0.04)
    density = stats.lognorm(0.1 * np.log(10), scale=np.exp([-0.5, -1]))
    assert problem.log_likelihood([0.5]) == close(density.logpdf([0.6, 0.4]).sum())


def test_a_log_observable_below_zero_fails_and_is_counted(tmp_path):
    observables = f"{OBSERVABLES}|observableTransformation\ny|x - 0.1|0.1|log"
    problem = load(write_problem(tmp_path, observables=observables))
    theta = [[0.1], [1.5], [50]]
    assert list(np.isneginf(problem.log_likelihood(theta))) == [False, True, True]
    assert np.isnan(problem.simulate(theta)).sum(axis=1).tolist() == [0, 2, 2]
    assert problem.failures(theta) == {"an observable with logarithmic noise was not positive": 2}


def test_placeholders_are_filled_row_by_row(tmp_path):
    path = write_problem(
        tmp_path,
        parameters=f"{PARAMETERS}\nk|lin|0|1|0.5|1\ns|lin|0|9|3|1\nsd|lin|0|1|0.2|0",
        observables=f"""{OBSERVABLES}
            y|observableParameter1_y * x + observableParameter2_y|noiseParameter1_y * y""",
        measurements=f"""{MEASUREMENTS}|observableParameters|noiseParameters
            y|c|0|0|s;1|sd
            y|c|0|0|2; s|0.5""",
    )
    problem = load(path)
    assert problem.predict([0.5, 3]) == close([4, 5])
    assert problem.residuals([0.5, 3]) == close([-5, -2])


def test_nan_in_a_condition_keeps_the_models_value(tmp_path):
    path = write_problem(
        tmp_path,
        conditions="conditionId|x\nc|NaN\nd|2",
        measurements=f"{MEASUREMENTS}\ny|c|0|1\ny|d|0|1",
    )
    assert load(path).predict([1]) == close([1, 2])


def test_after_preequilibration_nan_keeps_a_state_and_resets_a_constant(tmp_path):
    path = write_problem(
        tmp_path,
        model=TURNOVER,
        conditions="conditionId|b|x\nrest|10|NaN\nkeep|NaN|NaN\nreset|0|7",
        measurements=f"""{AFTER_STEADY_STATE}
            y|rest|keep|0|1
            y|rest|keep|inf|1
            y|rest|reset|1|1
            y||keep|1|1""",
    )
    assert load(path).predict([2]) == close([5, 2, 7 * np.exp(-2), 2 * (1 - np.exp(-2))])


def test_conditions_apply_before_initial_assignments_and_may_name_constants(tmp_path):
    path = write_problem(
        tmp_path,
        model=sbml({"x": 0}, {"k": 1, "dose": 1, "usual": 5}, initial={"x": "2 * dose"}),
        conditions="conditionId|dose|offset\nc|k|100\nd|usual|k",
        observables=f"{OBSERVABLES}\ny|x + offset|1",
        measurements=f"{MEASUREMENTS}\ny|c|0|1\ny|d|0|1",
    )
    assert load(path).predict([3]) == close([106, 13])


def test_no_steady_state_is_a_failure_with_its_reason(tmp_path):
    path = write_problem(
        tmp_path,
        model=sbml({"x": 0}, {"k": 1}, rates={"x": "1"}),
        measurements=f"{AFTER_STEADY_STATE}\ny|c|c|1|1",
    )
    problem = load(path)
    assert problem.log_likelihood([1]) == -np.inf
    assert problem.failures([1]) == {"no steady state was reached": 1}


def test_a_sum_nested_300_deep_loads(tmp_path):
    formula = "(" * 300 + "x" + " + k)" * 300
    problem = load(write_problem(tmp_path, observables=f"{OBSERVABLES}\ny|{formula}|1"))
    assert problem.predict([1]) == close(300 + np.exp([-1, -2]))


def test_periods_expressions_and_aliases(tmp_path):
    path = write_problem(
        tmp_path,
        2,
        mappings="petabEntityId|modelEntityId\nrate|k\nlevel|x\nboost|",
        parameters="parameterId|lowerBound|upperBound|estimate\nrate|0|10|true",
        conditions="conditionId|targetId|targetValue\nstart|level|2 * rate\nboost|level|x + time",
        experiments="experimentId|time|conditionId\ne|3|boost\ne|-1|start",
        observables=f"{OBSERVABLES}\ny|level|0.1 * y",
        measurements="observableId|experimentId|time|measurement\ny|e|0|1\ny|e|3|1\ny||1|1",
    )
    problem = load(path)
    y = np.array([np.exp(-0.5), np.exp(-2) + 3, np.exp(-0.5)])
    assert problem.prior.names == ("rate",)
    assert problem.predict([0.5]) == close(y)
    assert problem.residuals([0.5]) == close((1 - y) / (0.1 * y))


def test_several_models_share_the_parameters(tmp_path):
    path = write_problem(
        tmp_path,
        2,
        model={"decay": DECAY, "turnover": TURNOVER},
        measurements="modelId|observableId|time|measurement\nturnover|y|inf|1\ndecay|y|1|1\nturnover|y|0|1",
    )
    problem = load(path)
    assert problem.predict([2]) == close([2, np.exp(-2), 0])
    assert problem.layout.conditions == ("turnover", "decay", "turnover")


def test_several_problems_and_several_files_in_version_1(tmp_path):
    path = write_problem(tmp_path)
    (tmp_path / "turnover.xml").write_text(TURNOVER)
    (tmp_path / "more.tsv").write_text(
        tsv("time|measurement|simulationConditionId|observableId\n3|1|c|y")
    )
    content = yaml.safe_load(path.read_text())
    (first,) = content["problems"]
    content["problems"].append({**first, "sbml_files": ["turnover.xml"]})
    first["measurement_files"] = ["measurements.tsv", "more.tsv"]
    path.write_text(yaml.safe_dump(content))
    decayed = np.exp([-1, -2, -3])
    assert load(path).predict([1]) == close([*decayed, *(4 - 4 * decayed[:2])])


def test_the_cache_serves_the_same_files_and_notices_a_change(tmp_path, monkeypatch):
    path = write_problem(tmp_path)
    first = load(path)
    with monkeypatch.context() as patch:
        patch.setattr(
            "posterity.petab.compiling.read_models", lambda *_: pytest.fail("built again")
        )
        again = load(path)
    assert again.log_likelihood([1]) == first.log_likelihood([1])
    assert again.fingerprint() == first.fingerprint()
    (tmp_path / "model.xml").write_text(sbml({"x": 3}, {"k": 1}))
    changed = load(path)
    assert changed.predict([1]) == close([3, 3])
    assert changed.fingerprint() != first.fingerprint()


def test_the_cache_keeps_models_apart_when_the_yaml_file_reorders_them(tmp_path):
    models = {name: sbml({"x": level}, {"k": 1}) for name, level in {"a": 1, "b": 5}.items()}
    table = "modelId|observableId|time|measurement\na|y|1|1\nb|y|1|1"
    path = write_problem(tmp_path, 2, models, measurements=table)
    assert load(path).predict([1]) == close([1, 5])
    content = yaml.safe_load(path.read_text())
    content["model_files"] = dict(reversed(content["model_files"].items()))
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    assert load(path).predict([1]) == close([1, 5])


def test_sodium_in_a_condition_is_not_a_missing_value(tmp_path):
    model = sbml({"x": 1}, {"k": 1, "Na": 3})
    problem = load(write_problem(tmp_path, model=model, conditions="conditionId|x\nc|Na"))
    assert problem.predict([1]) == close([3, 3])


def test_tightening_gains_accuracy_and_ends(tmp_path):
    problem = load(write_problem(tmp_path), rtol=1e-3, atol=1e-3)
    errors = []
    while problem is not None:
        errors.append(np.abs(problem.predict([1]) - np.exp([-1, -2])).max())
        problem = problem.tightened()
        assert len(errors) < 10
    assert errors[0] > 10 * errors[1] > 1e4 * errors[-1]


def test_the_limit_on_steps_can_be_set(tmp_path):
    problem = load(write_problem(tmp_path), max_steps=2)
    assert problem.failures([1]) == {"the limit on steps was reached": 1}
    assert unbundle(problem.bundle()).log_likelihood([1]) == -np.inf


def test_a_problem_travels_to_a_worker(decay):
    assert pickle.loads(pickle.dumps(decay)).log_likelihood([1]) == decay.log_likelihood([1])


def test_a_bundle_brings_the_problem_back_without_its_files(tmp_path):
    problem = load(write_problem(tmp_path / "files"), rtol=1e-8).observing([0.1, np.nan])
    archive.save(tmp_path / "saved", "bundle", problem.bundle())
    shutil.rmtree(tmp_path / "files")
    restored = unbundle(archive.load(tmp_path / "saved", "bundle"))
    assert restored.fingerprint() == problem.fingerprint()
    assert restored.log_likelihood([1]) == problem.log_likelihood([1])


def test_a_composed_model_is_followed_into_its_other_file(tmp_path):
    composed = """<?xml version="1.0" encoding="UTF-8"?>
        <sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2"
          xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true">
          <model id="outer"><comp:listOfSubmodels>
            <comp:submodel comp:id="a" comp:modelRef="inner"/></comp:listOfSubmodels></model>
          <comp:listOfExternalModelDefinitions>
            <comp:externalModelDefinition comp:id="inner" comp:source="inner.xml"/>
          </comp:listOfExternalModelDefinitions></sbml>"""
    path = write_problem(
        tmp_path,
        model=composed,
        parameters=f"{PARAMETERS}\na__k|lin|0|1|0.5|1",
        observables=f"{OBSERVABLES}\ny|a__x|1",
    )
    for level in (2, 3):
        (tmp_path / "inner.xml").write_text(sbml({"x": level}, {"k": 1}))
        assert unbundle(load(path).bundle()).predict([1]) == close([level, level])
    bundle = load(path).bundle()
    bundle["snapshot"]["files"]["sets"][0]["models"][""] = np.frombuffer(composed.encode(), "u1")
    with pytest.raises(po.InputError, match="names a model outside itself"):
        unbundle(bundle)


def test_other_data_get_their_own_likelihood_without_the_gaps(decay):
    other = decay.observing([np.nan, 0.2])
    assert other.log_likelihood([1]) == close(stats.norm(np.exp(-2), 0.1).logpdf(0.2))
    assert decay.observed.tolist() == [0.6, 0.4]
    with pytest.raises(po.InputError, match="shape"):
        decay.observing([1, 2, 3])


def test_stochastic_dynamics_give_counts_and_no_likelihood(tmp_path):
    path = write_problem(tmp_path, model=TURNOVER, observables=f"{OBSERVABLES}\ny|x|0")
    problem = load(path, dynamics="stochastic")
    counts = problem.simulate(np.full((8_000, 1), 0.5), seed=0)
    poisson_mean = 8 * (1 - np.exp([-0.5, -1]))
    assert np.array_equal(counts, counts.round())
    assert counts.mean(axis=0) == pytest.approx(poisson_mean, rel=0.03)
    assert counts.var(axis=0) == pytest.approx(poisson_mean, rel=0.07)
    assert not problem.has_likelihood
    assert problem.tightened() is None
    with pytest.raises(po.UnsupportedError, match="stochastic"):
        problem.predict([0.5])


def test_the_demo_problem_is_what_its_readme_says():
    problem = load(DEMO)
    v_max, k_m, k_clear, _ = problem.nominal

    def rates(_, state):
        conversion = v_max * state[0] / (k_m + state[0])
        return -conversion, conversion - k_clear * state[1]

    times = problem.layout.times[:7]
    solved = [
        integrate.solve_ivp(rates, (0, 8), (dose, 0), t_eval=times, rtol=1e-10, atol=1e-12).y
        for dose in (4, 12)
    ]
    assert problem.predict(problem.nominal) == close(np.ravel(solved))
    assert 0.01 < stats.chi2(28).cdf(np.sum(problem.residuals(problem.nominal) ** 2)) < 0.99


def test_a_prior_on_a_log_scale_keeps_its_jacobian_through_inference(tmp_path):
    path = write_problem(
        tmp_path,
        parameters=f"""{PARAMETERS}|objectivePriorType|objectivePriorParameters
            k|log10|1|100|5|1|uniform|1;100""",
        observables=f"{OBSERVABLES}\ny|x|1e6",
    )
    posterior = po.infer(load(path), method="exact", check_simulations=0, seed=0)
    assert np.median(posterior.sample(4_000, seed=0)) == pytest.approx(50.5, abs=3)
