import numpy as np
import pytest
from petab_files import write_problem

import posterity as po
from posterity.simulation.jobs.job import Job
from posterity.simulation.runner import Runner

PRIOR = po.Prior({"a": po.priors.LogUniform(1e-6, 1e6), "b": po.priors.Uniform(0, 1)})
THETA = np.array([[3e-6, 0.3], [2e5, 0.9]])


def log_likelihood(theta):
    a, b = theta.T
    assert np.all((b >= 0) & (b <= 1))
    return np.where(b == 0.5, np.nan, -(np.log(a) ** 2) + b**2)


def gradient(theta):
    a, b = theta.T
    return np.stack([-2 * np.log(a) / a, 2 * b], axis=-1)


def problem_with(**arguments):
    return po.Problem(PRIOR, observed=[0.0], log_likelihood=log_likelihood, **arguments)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(("own", "cost"), [(None, 5), (gradient, 2)])
def test_a_gradient_is_right_and_counted(batched, own, cost):
    problem = problem_with(gradient=own, batched=batched)
    assert problem.gradient(THETA, workers=1) == pytest.approx(gradient(THETA), rel=1e-6)
    assert problem.gradient(THETA[0]).shape == (2,)
    assert np.isnan(problem.gradient([1.0, 0.5])).all()
    runner = Runner(problem, workers=1)
    found = runner.derivatives(THETA, information=True)
    assert found.log_likelihood == pytest.approx(log_likelihood(THETA))
    assert found.information is None
    assert runner.evaluations == 2 * cost == 2 * problem.derivatives_cost(True)
    failed = runner.derivatives(np.array([[1.0, 0.5]]))
    assert (failed.log_likelihood.tolist(), failed.gradient.tolist()) == ([-np.inf], [[0, 0]])


def test_differences_stay_within_the_bounds():
    edges = np.array([[1e-6, 0.0], [1e6, 1.0]])
    found = problem_with().gradient(edges, workers=1)
    assert found == pytest.approx(gradient(edges), rel=1e-4, abs=1e-4)


def test_a_gradient_with_names_is_matched_to_the_parameters():
    problem = problem_with(gradient=lambda theta: {"b": 2.0, "a": 1.0})
    assert problem.gradient(THETA[0]).tolist() == [1, 2]


def test_bad_gradients_are_refused_by_name():
    with pytest.raises(po.InputError, match=r"gradient returned shape \(3,\)"):
        problem_with(gradient=lambda theta: np.zeros(3)).gradient(THETA[0])
    with pytest.raises(po.InputError, match="gradient needs the log_likelihood"):
        po.Problem(PRIOR, observed=[0.0], gradient=gradient)
    with pytest.raises(po.InputError, match="observed"):
        po.Problem(PRIOR, log_likelihood=log_likelihood)


def test_the_gauss_newton_matrix_of_a_decay(tmp_path):
    t, k = np.array([1.0, 2.0]), 0.3
    slopes, residuals = -t * np.exp(-k * t) / 0.1, ([0.6, 0.4] - np.exp(-k * t)) / 0.1
    found = Runner(po.load(write_problem(tmp_path))).derivatives(np.array([[k]]), True)
    assert found.gradient.item() == pytest.approx(residuals @ slopes, rel=2e-3)
    assert found.information.item() == pytest.approx(slopes @ slopes, rel=2e-3)


def test_a_models_own_derivatives_count_at_their_cost():
    class Own(po.Problem):
        def derivatives_job(self, information, looser):
            def rows(theta):
                return np.column_stack([log_likelihood(theta), gradient(theta), [[1, 2, 2, 5]] * 2])

            return Job(rows, (7,), True, True, is_simulator=False)

        def derivatives_cost(self, information, looser):
            return 3.5

    runner = Runner(Own(PRIOR, observed=[0.0], log_likelihood=log_likelihood), workers=1)
    found = runner.derivatives(THETA, information=True)
    assert found.gradient == pytest.approx(gradient(THETA))
    assert found.information.tolist() == [[[1, 2], [2, 5]]] * 2
    assert runner.evaluations == 7


def test_residuals_without_derivatives_are_differenced():
    def misfit(theta):
        r = np.column_stack([np.log(theta[:, 0]), 3 * theta[:, 1]])
        return np.column_stack([-np.square(r).sum(axis=1) / 2, r, 0 * r])

    class Residuals(po.Problem):
        def misfit_job(self):
            return Job(misfit, (5,), True, True, is_simulator=False)

    runner = Runner(Residuals(PRIOR, observed=[0.0], log_likelihood=log_likelihood), workers=1)
    found = runner.derivatives(np.array([[20.0, 1.0]]), information=True)
    assert found.gradient[0] == pytest.approx([-np.log(20) / 20, -9], rel=1e-5)
    assert found.information[0] == pytest.approx(np.diag([1 / 400, 9]), rel=1e-5)
    assert runner.evaluations == 3
