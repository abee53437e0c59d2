"""Studies in which each condition has parameters of its own."""

import numpy as np
import pytest
from petab_files import sbml, write_problem

import posterity as po
from posterity.simulation import Runner

COUNT, SD = 24, 0.02
TIMES = np.linspace(0.5, 12, 24)
GROWTH = sbml({"x": 0.02}, {"r": 1, "cap": 1}, [(None, "x", "r * x * (1 - x / cap)")])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Logistic growth of several strains, with bounds so wide that most draws are flat."""
    rng = np.random.default_rng(0)
    rates, caps = rng.uniform(0.5, 1.2, (COUNT, 1)), rng.uniform(0.7, 1.5, (COUNT, 1))
    values = rng.normal(caps / (1 + (caps / 0.02 - 1) * np.exp(-rates * TIMES)), SD)
    names = [f"{name}{k}" for name in ("rate", "cap") for k in range(COUNT)]
    tables = {
        "parameters": [
            "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate",
            *(f"{name}|log10|1e-6|1e6|1|1" for name in [*names, "sd"]),
        ],
        "conditions": ["conditionId|r|cap", *(f"c{k}|rate{k}|cap{k}" for k in range(COUNT))],
        "observables": ["observableId|observableFormula|noiseFormula", "y|x|sd"],
        "measurements": [
            "observableId|simulationConditionId|time|measurement",
            *(f"y|c{k}|{TIMES[i]}|{values[k, i]}" for k, i in np.ndindex(values.shape)),
        ],
    }
    tables = {kind: "\n".join(rows) for kind, rows in tables.items()}
    path = write_problem(tmp_path_factory.mktemp("strains"), model=GROWTH, **tables)
    return po.load(path), np.concatenate([rates[:, 0], caps[:, 0], [SD]])


def test_the_condition_table_says_which_parameters_are_counterparts(study):
    problem, _ = study
    assert problem.counterparts == [list(range(COUNT)), list(range(COUNT, 2 * COUNT))]
    assert problem.fix(rate0=1).counterparts[0] == list(range(COUNT - 1))
    narrow = problem.with_prior({"rate1": po.priors.Uniform(0.5, 2)})
    assert narrow.counterparts[:2] == [[0, *range(2, COUNT)], [1]]


def test_the_gauss_newton_matrix_is_that_of_all_the_residuals(study):
    problem, truth = study
    sparsity = problem.simulator.solvers[0].sparsity
    assert sparsity.count == 3 and len(sparsity.blocks) > 1
    slopes = problem.sensitivities(truth)
    errors = problem.observed - problem.predict(truth)
    jacobian = np.column_stack([-slopes[:, :-1] / SD, -errors / SD**2])
    expected = jacobian.T @ jacobian
    expected[-1, -1] += len(errors) / SD**2
    found = Runner(problem).derivatives(truth[None], information=True)
    scale = np.sqrt(np.diag(expected))
    assert found.information[0] / scale / scale[:, None] == pytest.approx(
        expected / scale / scale[:, None], abs=2e-3
    )
    assert found.gradient[0] / scale == pytest.approx(problem.gradient(truth) / scale, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_a_few_searches_fit_every_condition(study, seed):
    problem, truth = study
    optima = po.fit(problem, starts=16, seed=seed, fixed={"rate3": truth[3]}, workers=1)
    assert optima.theta[0] == pytest.approx(truth, rel=0.15)


@pytest.mark.slow
def test_exact_intervals_cover_the_truth_as_they_should(study):
    """49 parameters, all of which the data determine."""
    ranges = {"rat": (0.3, 2), "cap": (0.5, 2), "sd": (0.01, 0.1)}
    problem, _ = study
    priors = {name: po.priors.LogUniform(*ranges[name[:3]]) for name in problem.prior.names}
    problem, covered = problem.with_prior(priors), []
    for seed, truth in enumerate(problem.prior.sample(8, seed=0)):
        posterior = po.infer(problem.observing(problem.simulate(truth, seed=seed)), workers=1)
        assert posterior.verdict.is_computation_sound
        low, high = np.quantile(posterior.sample(4000, seed=0), [0.05, 0.95], axis=0)
        covered.append((low < truth) & (truth < high))
    print(np.sum(covered), np.size(covered))
    assert np.mean(covered) == pytest.approx(0.9, abs=3 * np.sqrt(0.09 / np.size(covered)))
