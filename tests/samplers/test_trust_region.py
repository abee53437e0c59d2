import numpy as np
import pytest
from scipy import optimize

from posterity.samplers.trust_region import Objective, minimise


def box(d, side=np.inf):
    return np.tile([-side, side], (d, 1))


def starts(n, d):
    return np.random.default_rng(0).uniform(-2, 2, (n, d))


def least_squares(residuals, jacobian, bounds):
    def derivatives(points):
        slopes = jacobian(points)
        return np.einsum("nm,nmd->nd", residuals(points), slopes), slopes.mT @ slopes

    return Objective(lambda points: np.square(residuals(points)).sum(1) / 2, bounds, derivatives)


def test_searches_share_their_calls_and_find_the_minimum():
    sizes = []

    def value(points):
        sizes.append(len(points))
        return optimize.rosen(points.T)

    minima = minimise(Objective(value, box(2)), starts(70, 2))
    assert minima.points == pytest.approx(np.ones((70, 2)), abs=1e-2)
    assert minima.converged.all()
    assert np.mean(sizes) > 100


def test_each_start_reaches_its_own_local_minimum():
    objective = Objective(lambda p: 50 * (p[:, 0] ** 2 - 4) ** 2 + p[:, 0], box(1))
    assert minimise(objective, [[2.2], [-2.2]]).points.ravel() == pytest.approx([2, -2], abs=1e-2)


@pytest.mark.parametrize("has_matrix", [True, False])
def test_bounded_least_squares_agrees_with_scipy(has_matrix):
    rng = np.random.default_rng(1)
    design = rng.standard_normal((30, 12)) @ np.diag(np.geomspace(1, 300, 12))
    design = design @ np.linalg.qr(rng.standard_normal((12, 12)))[0]
    data = design @ rng.uniform(-1.5, 1.5, 12)

    def residuals(points):
        assert np.all(np.abs(points) <= 1)
        return points @ design.T - data

    objective = least_squares(residuals, lambda p: np.tile(design, (len(p), 1, 1)), box(12, 1))
    objective = objective if has_matrix else Objective(objective.value, objective.box)
    expected = optimize.lsq_linear(design, data, (-1, 1), "bvls")
    minima = minimise(objective, starts(6, 12), iterations=15 if has_matrix else 300)
    assert expected.active_mask.any()
    assert minima.values == pytest.approx(expected.cost, abs=1e-3)
    assert minima.converged.all()


def test_large_residuals_converge_where_gauss_newton_crawls():
    """Brown and Dennis's function, whose least sum of squares is 85,822.2."""
    t = np.arange(1, 21) / 5

    def parts(p):
        return p[:, :1] + t * p[:, 1:2] - np.exp(t), p[:, 2:3] + np.sin(t) * p[:, 3:] - np.cos(t)

    def jacobian(p):
        a, b = parts(p)
        return 2 * np.stack([a, a * t, b, b * np.sin(t)], axis=2)

    objective = least_squares(lambda p: sum(np.square(parts(p))), jacobian, box(4))
    minima = minimise(objective, [[25.0, 5, -5, -1]], iterations=100)
    assert 2 * minima.values == pytest.approx(85_822.2, abs=0.01)
    assert minima.converged.all()


def test_gradients_alone_save_gauss_newton_matrices():
    def residuals(p):
        return np.hstack([10 * (p[:, 1:] - p[:, :-1] ** 2), 1 - p[:, :-1]])

    def jacobian(p):
        matrices.append(len(p))
        first, second = np.eye(5, 6), np.eye(5, 6, 1)
        slopes = 10 * second - 20 * first * p[:, None]
        return np.hstack([slopes, np.broadcast_to(-first, slopes.shape)])

    plain, counts = least_squares(residuals, jacobian, box(6)), []
    for gradient in (None, lambda p: np.array([optimize.rosen_der(row) for row in p]) / 2):
        matrices = []
        objective = Objective(plain.value, plain.box, plain.derivatives, gradient)
        minima = minimise(objective, starts(4, 6) + 3)
        assert minima.points == pytest.approx(np.ones((4, 6)), abs=1e-3)
        assert minima.converged.all()
        counts.append(sum(matrices))
    assert counts[1] < 0.7 * counts[0]


def test_a_search_steps_back_from_failures_and_a_failed_start_stays():
    def value(points):
        return np.where(points[:, 0] > 1.1, np.nan, 1e6 * (points[:, 0] - 1) ** 2)

    minima = minimise(Objective(value, box(1)), [[5.0], [-30.0], [0.9]])
    assert minima.points.ravel() == pytest.approx([5, 1, 1], abs=1e-4)
    assert (minima.values[0], minima.converged[0]) == (np.inf, False)


def test_a_start_of_enormous_value_comes_down():
    objective = Objective(lambda p: np.cosh(5 * p).sum(axis=1), box(3))
    assert minimise(objective, [[20.0, -9, 1]]).values == pytest.approx(3, abs=1e-4)


def test_a_search_cut_short_says_so():
    objective = Objective(lambda p: optimize.rosen(p.T), box(6))
    assert not minimise(objective, starts(1, 6), iterations=5).converged[0]
