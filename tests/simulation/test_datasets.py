import time

import numpy as np
import pytest

import posterity as po
from posterity.simulation import Runner, shards
from posterity.simulation.datasets import Datasets, simulations_per_dataset

NAN = np.nan
PRIOR = po.Prior({"mu": po.priors.Normal(0, 1)})


def runner_of(simulator, observed, limit=3000, replicates=False, **options):
    problem = po.Problem(PRIOR, simulator, observed, batched=True, replicates=replicates)
    return Runner(problem, limit=limit, workers=1, **options)


def rng():
    return np.random.default_rng(0)


def twice(theta, rng):
    return np.tile(theta, 2)


def sometimes_failing(theta, rng):
    return np.where(rng.random(theta.shape) < 0.2, NAN, theta)


def test_sets_fill_the_rows_that_were_observed_and_fail_with_any_replicate():
    runner = runner_of(sometimes_failing, [NAN, 1, 2, 3], replicates=True)
    pairs = Datasets(runner, any_size=True).from_prior(rng())
    sizes, (theta, x) = pairs.was_run.sum(axis=1), pairs.singles
    assert 2997 < runner.spent == len(x) <= 3000
    assert set(sizes) == {1, 2, 3} and not pairs.was_run[:, 0].any()
    assert np.all((x == theta) | np.isnan(x))
    present = (~np.isnan(pairs.x)).sum(axis=(1, 2))
    assert np.all((present == sizes) | (present == 0))
    assert abs(np.mean(present[sizes == 3] > 0) - 0.8**3) < 0.07
    assert len(pairs.successful) == np.count_nonzero(present)


def test_a_row_that_is_missing_altogether_costs_nothing():
    runner = runner_of(twice, [[NAN, NAN], [1, NAN], [2, 3]], limit=101, replicates=True)
    datasets = Datasets(runner)
    assert datasets.cost == simulations_per_dataset(runner.problem) == 2
    assert (datasets.affordable(), datasets.affordable(reserved=8)) == (50, 42)
    with pytest.raises(po.InputError, match="at least 102 for abc with 2 replicates"):
        datasets.require(51, "abc")
    np.testing.assert_array_equal(
        datasets.at(np.array([[7.0]])).x, [[[NAN, NAN], [7, NAN], [7, 7]]]
    )
    assert datasets.draw(PRIOR, 0, rng()).x.shape == (0, 3, 2)
    assert runner.spent == 2


def test_single_simulations_lack_what_each_observed_row_lacks_in_turn():
    runner = runner_of(twice, [[NAN, NAN], [1, NAN], [2, 3]], replicates=True)
    pairs = Datasets(runner, single=True).draw(PRIOR, 4, rng())
    assert np.isnan(pairs.x).tolist() == [[False, True], [False, False]] * 2
    assert not np.isnan(pairs.singles[1]).any()
    assert Datasets(runner).draw(PRIOR, 4, rng()).are_sets and not pairs.are_sets


def test_a_missing_value_is_masked_unless_the_simulator_leaves_it_out_too():
    def simulator(theta, rng):
        return np.hstack([theta, theta, np.where(theta > 0, NAN, theta)])

    runner = runner_of(simulator, [0.0, NAN, NAN])
    pairs = Datasets(runner).draw(PRIOR, 500, rng())
    assert np.isnan(pairs.x[:, 1]).all() and not np.isnan(pairs.x[:, 0]).any()
    np.testing.assert_array_equal(np.isnan(pairs.x[:, 2]), pairs.theta[:, 0] > 0)
    assert not np.isnan(Datasets(runner, masked=False).draw(PRIOR, 500, rng()).x[:, 1]).any()


def test_the_deadline_leaves_whole_sets_and_marks_the_run():
    runner = runner_of(twice, np.ones((3, 2)), 10**5, True, deadline=time.monotonic())
    datasets, theta = Datasets(runner), PRIOR.sample(1001)
    assert len(datasets.at(theta)) == 1001 and not runner.cut_short
    pairs = datasets.at(theta, until_deadline=True)
    assert 50 <= len(pairs) < 1001 and runner.cut_short
    np.testing.assert_array_equal(pairs.x, np.tile(theta[: len(pairs), None], (1, 3, 2)))


@pytest.mark.parametrize("online", [False, True])
def test_a_stream_gives_the_same_masked_pairs_as_one_table(online, monkeypatch):
    monkeypatch.setattr(shards, "MEMORY_BYTES", 2**14)
    monkeypatch.setattr(shards, "SHARD_BYTES", 2**14)
    whole, datasets = (Datasets(runner_of(twice, [0.0, NAN])) for _ in range(2))
    first = datasets.online(1000, rng()) if online else datasets.sharded(rng())
    blocks = [first, *first.later()]
    assert len(blocks) > 2
    expected = whole.from_prior(rng()).x
    np.testing.assert_array_equal(np.concatenate([each.x for each in blocks]), expected)
    np.testing.assert_array_equal(datasets.joined(blocks).x, expected)
