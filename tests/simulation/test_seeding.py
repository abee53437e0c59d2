import itertools
import os
import random
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toy_problems import PRIOR, CompiledToy, noisy, toy

import posterity as po
from posterity.simulation import Runner
from posterity.simulation.workers.process import stop_idle_workers

MODULE_RNG = np.random.default_rng(3)


def closing_over(generator):
    return lambda theta, rng: [generator.random(), generator.random()]


def bound_to(draw):
    return lambda theta, rng: draw(size=2)


def rarely_global(theta, rng):
    return np.random.random(2) if theta[0] > 0.99 else rng.random(2)  # noqa: NPY002


NOISE = {
    "rng": lambda theta, rng: rng.random(2),
    "spawned": lambda theta, rng: [child.random() for child in rng.spawn(2)],
    "module": lambda theta, rng: MODULE_RNG.random(2),
    "generator": closing_over(np.random.default_rng(1)),
    "random state": closing_over(np.random.RandomState(1)),
    "python": closing_over(random.Random(1)),
    "numpy global": lambda theta, rng: np.random.random(2),  # noqa: NPY002
    "python global": lambda theta, rng: [random.random(), random.random()],
    "method of the global": bound_to(np.random.random),
    "rarely global": rarely_global,
}


@pytest.mark.parametrize("source", NOISE)
def test_noise_never_repeats_and_does_not_depend_on_the_workers(source):
    problem = toy(NOISE[source])
    alone, shared = (Runner(problem, workers=workers).from_prior(900)[1] for workers in (1, 2))
    assert np.array_equal(alone, shared)
    assert len(np.unique(shared)) == shared.size
    assert stats.kstest(shared.ravel(), "uniform").pvalue > 1e-4


def test_the_generator_inside_a_scipy_distribution_is_seeded():
    law = stats.uniform()
    problem = toy(lambda theta, rng: law.rvs(2))
    first, again = (problem.simulate(PRIOR.sample(20), workers=1) for _ in range(2))
    assert np.array_equal(first, again) and len(np.unique(first)) == first.size


def test_the_users_generators_are_left_as_they_were():
    own = np.random.default_rng(5)
    before = random.getstate()
    toy(lambda theta, rng: [own.random(), random.random()]).simulate(PRIOR.sample(9), workers=1)
    assert own.random() == np.random.default_rng(5).random()
    assert random.getstate() == before


def test_noise_from_state_that_cannot_be_seeded_is_refused():
    seeds = itertools.count()
    problem = toy(lambda theta, rng: np.random.default_rng(next(seeds)).random(2))
    with pytest.raises(po.InputError, match="each worker would repeat the same noise"):
        Runner(problem, workers=2).from_prior(50)


@pytest.mark.skipif(os.name != "posix", reason="it calls the C library")
def test_workers_do_not_share_the_numbers_of_an_unseeded_c_library():
    def simulator(theta, rng):
        import ctypes

        return [ctypes.CDLL(None).rand(), 0]

    draws = []
    for _ in range(2):
        stop_idle_workers()
        draws.append(toy(simulator).simulate(PRIOR.sample(3))[:, 0])
    assert len(np.unique(draws)) == 6


def test_state_that_is_not_noise_is_allowed():
    seen = []

    def simulator(theta, rng):
        seen.append(theta)
        return noisy(theta, rng)

    expected = Runner(toy(), workers=1).from_prior(50)[1]
    assert np.array_equal(Runner(toy(simulator), workers=2).from_prior(50)[1], expected)


@pytest.mark.parametrize("kind", [po.Problem, CompiledToy])
def test_batches_do_not_depend_on_the_workers(kind):
    problem = kind(PRIOR, noisy, [0, 0], batched=True, log_likelihood=lambda t: t[:, 0] ** 2)
    theta = PRIOR.sample(5500)
    results = [problem.simulate(theta, seed=4, workers=workers) for workers in (1, 2, 3, None)]
    assert all(np.array_equal(results[0], other) for other in results)
    assert len(np.unique(results[0] - theta)) == theta.size
    assert np.array_equal(problem.log_likelihood(theta, workers=2), theta[:, 0] ** 2)


def test_compiled_code_runs_on_threads_of_this_process():
    both = threading.Barrier(2, timeout=30)

    def log_likelihood(theta):
        both.wait()
        return theta[:, 0]

    problem = CompiledToy(PRIOR, noisy, [0, 0], batched=True, log_likelihood=log_likelihood)
    theta = PRIOR.sample(2)
    assert np.array_equal(problem.log_likelihood(theta, workers=2), theta[:, 0])


def test_seeds_streams_and_calls_all_differ():
    problem, theta = toy(NOISE["rng"]), PRIOR.sample(20)
    runner = Runner(problem, workers=1)
    drawn = [runner.simulate(theta), runner.simulate(theta), runner.from_prior(20)[1]]
    drawn += [
        Runner(problem, workers=1, **o).simulate(theta) for o in ({"seed": 1}, {"stream": "x"})
    ]
    assert len(np.unique(drawn)) == np.size(drawn)


@given(st.lists(st.integers(0, 60), min_size=1, max_size=4))
def test_prior_pairs_do_not_depend_on_how_they_are_asked_for(sizes):
    runner = Runner(toy(), workers=1)
    parts = []
    for size in sizes:
        parts.append(np.hstack(runner.from_prior(size)))
        runner.simulate(PRIOR.sample(3))
    whole = np.hstack(Runner(toy(), workers=1).from_prior(250))
    assert np.array_equal(np.vstack(parts), whole[: sum(sizes)])


@pytest.mark.parametrize("size", [300, 1000, 5000])
def test_a_larger_batched_budget_only_adds_pairs(size):
    def simulator(theta, rng):
        return np.column_stack([rng.random(len(theta)), rng.random(len(theta))])

    problem = toy(simulator, batched=True)
    few, many = (Runner(problem, workers=1).from_prior(n) for n in (size, 9000))
    assert np.array_equal(np.hstack(few), np.hstack(many)[:size])


SCRIPT = """
import functools, numpy as np, posterity as po, helper
@functools.cache
def zero(depth):
    return depth and zero(depth - 1)
helper.SHIFT = 100.0
prior = po.Prior({"a": po.priors.Uniform(0, 1)})
problem = po.Problem(prior, lambda t, rng: helper.simulate(t) + zero(3), [0])
x = problem.simulate(np.zeros((300, 1)), workers=2)
print(len(np.unique(x)), int(x.min()))
"""
HELPER = """
import numpy as np
SHIFT, rng = 0.0, np.random.default_rng(0)
def simulate(theta):
    return theta + SHIFT + rng.random()
"""


def test_a_script_needs_no_main_guard_and_workers_see_its_modules_as_it_does(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "helper.py").write_text(HELPER)
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=120
    )
    assert (done.stdout, done.stderr) == ("300 100\n", "")


def test_a_simulator_that_cannot_be_sent_runs_here_unless_workers_were_asked_for(caplog):
    lock = threading.Lock()

    def simulator(theta, rng):
        with lock:
            return theta

    theta = PRIOR.sample(10)
    assert np.array_equal(toy(simulator).simulate(theta), theta)
    assert "Running on one core" in caplog.text
    with pytest.raises(po.InputError, match="cannot be sent to a worker process"):
        toy(simulator).simulate(theta, workers=2)
