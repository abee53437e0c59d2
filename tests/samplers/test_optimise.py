import threading

import numpy as np
import pytest
from scipy.optimize import rosen

from posterity.samplers.optimise import minimise


def starts(n, d):
    return np.random.default_rng(0).uniform(-2, 2, (n, d))


def test_searches_share_their_calls_and_find_the_minimum():
    sizes, finished = [], []

    def objective(points):
        sizes.append(len(points))
        return rosen(points.T)

    minima = minimise(objective, starts(70, 2), on_finish=lambda: finished.append(1))
    assert minima.points == pytest.approx(np.ones((70, 2)), abs=1e-2)
    assert minima.converged.all()
    assert (minima.evaluations, len(finished)) == (sum(sizes), 70)
    assert np.mean(sizes) > 100


def test_each_start_reaches_a_local_minimum_and_the_best_comes_first():
    minima = minimise(lambda p: 50 * (p[:, 0] ** 2 - 4) ** 2 + p[:, 0], [[2.2], [-2.2]])
    assert minima.points.ravel() == pytest.approx([-2, 2], abs=1e-2)
    assert minima.starts.tolist() == [1, 0]


def test_no_point_leaves_the_bounds():
    def objective(points):
        assert np.all(np.abs(points) <= 1)
        return np.sum((points - [3, 0.5]) ** 2, axis=1)

    minima = minimise(objective, starts(5, 2), np.array([[-1, 1], [-1, 1]]))
    assert minima.points == pytest.approx(np.tile([1, 0.5], (5, 1)), abs=1e-4)


def test_a_search_steps_back_from_failures_and_a_failed_start_comes_last():
    def objective(points):
        return np.where(points[:, 0] > 1.1, np.nan, 1e6 * (points[:, 0] - 1) ** 2)

    minima = minimise(objective, [[5.0], [-30.0], [0.9]])
    assert minima.points[:2].ravel() == pytest.approx(1, abs=1e-4)
    assert (minima.values[2], minima.starts[2], minima.converged[2]) == (np.inf, 0, False)


def test_a_search_cut_short_says_so():
    minima = minimise(lambda p: rosen(p.T), starts(1, 6), iterations=5)
    assert not minima.converged[0]
    assert minima.evaluations < 30 * 13


def test_the_objectives_error_surfaces_and_leaves_no_thread():
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        minimise(lambda points: 1 // 0, starts(3, 2))
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()
