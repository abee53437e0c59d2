import numpy as np
import pytest
from scipy import stats

from posterity.samplers.global_search import ENOUGH_FINDS, GlobalSearch, NoStart
from posterity.samplers.trust_region import Objective, minimise


def search_of(value, d, derivatives=None, **settings):
    objective = Objective(value, np.tile([-5.0, 5.0], (d, 1)), derivatives)
    rng = np.random.default_rng(0)
    return GlobalSearch(objective, lambda n, rng: rng.uniform(-5, 5, (n, d)), rng, **settings)


def settled(search):
    for _ in range(3000):
        search.step()
        if search.is_settled:
            return search
    raise AssertionError("the search did not settle")


def rastrigin(points):
    return (points**2 + 20 * np.sin(np.pi * points) ** 2).sum(axis=1)


def test_hops_find_an_optimum_that_as_many_plain_starts_miss():
    search = settled(search_of(rastrigin, 5))
    assert search.best == pytest.approx(0, abs=1e-3)
    assert search.ends().times_found >= ENOUGH_FINDS
    starts = search.draw(search.started, np.random.default_rng(1))
    assert np.sum(minimise(search.objective, starts).values < 0.1) < ENOUGH_FINDS


def test_a_simple_objective_settles_soon():
    assert settled(search_of(lambda p: np.square(p - 1).sum(axis=1), 20)).started < 100


def test_modes_are_distinct_and_have_their_curvature():
    covariances = np.array([[[0.3, 0.2], [0.2, 0.3]], [[0.1, 0], [0, 0.4]]])
    normals = [
        stats.multivariate_normal(*each)
        for each in zip([[-2, -2], [3, 1]], covariances, strict=True)
    ]
    search = settled(
        search_of(lambda p: -np.logaddexp(*(np.atleast_1d(each.logpdf(p)) for each in normals)), 2)
    )
    modes = search.modes()
    assert modes.points == pytest.approx(np.array([[3, 1], [-2, -2]]), abs=1e-3)
    assert modes.curvatures == pytest.approx(np.linalg.inv(covariances[::-1]), abs=1e-2)


def test_an_interrupted_and_restored_search_takes_the_same_course():
    calls = []

    def fragile(points):
        calls.append(1)
        if len(calls) % 50 == 0:
            raise KeyboardInterrupt
        return rastrigin(points)

    whole, broken = search_of(rastrigin, 3, most=60), search_of(fragile, 3, most=60)
    while not whole.is_spent:
        whole.step()
    while not broken.is_spent:
        try:
            broken.step()
        except KeyboardInterrupt:
            state, broken = broken.state(), search_of(fragile, 3, most=60)
            broken.restore(state)
    assert len(calls) > 100
    assert np.array_equal(whole.ends().points, broken.ends().points)
    assert whole.started == 60


def test_searches_that_step_together_take_the_courses_that_they_would_alone():
    alone, together = ([search_of(rastrigin, 3, width=w) for w in (8, 12)] for _ in range(2))
    for _ in range(60):
        GlobalSearch.step(*together)
        for each in alone:
            each.step()
    for one, other in zip(alone, together, strict=True):
        assert one.started > 2 * one.width
        assert np.array_equal(one.ends().points, other.ends().points)


def test_an_objective_that_always_fails_is_reported():
    with pytest.raises(NoStart):
        search_of(lambda p: np.full(len(p), np.nan), 2).step()
