"""Results do not depend on where they were computed."""

import math
import os
import pickle
import platform
import tracemalloc

import llvmlite.binding as llvm
import numpy as np
import pytest
from kinetic_models import event, ode, time_course

from posterity.archive import cache
from posterity.kinetics.design import Period
from posterity.kinetics.machine import jit
from posterity.kinetics.machine.engine import Engine
from posterity.kinetics.machine.gillespie import Gillespie
from posterity.kinetics.machine.integrator import Integrator
from posterity.kinetics.machine.scheduler import write_scheduler
from posterity.kinetics.solver import Solver

INPUTS = 10 ** np.random.default_rng(0).uniform(-1.5, 1, (150, 3))


@pytest.fixture(scope="module")
def solver():
    """A steady state, roots, a clock, dense readings, and blow-ups in some rows."""
    model = ode(
        {"x": 1, "y": 0.1, "a": 1, "b": 1, "c": 1, "dose": 0, "feedback": 0},
        [event("y > 2", y="y / 2")],
        x="1 - a * x + feedback * x^2 + dose * piecewise(exp(-time), time > c, 0)",
        y="dose * x^b / (1 + x^b) - 0.1 * y",
    )
    periods = [Period(-math.inf), Period(0.0, {"dose": 3, "feedback": 0.01})]
    return time_course(model, "xy", [*np.linspace(0, 3, 60), 10], "abc", periods)


@pytest.fixture(scope="module")
def expected(solver):
    values, status = solver.run(INPUTS)
    assert 5 < np.count_nonzero(status) < 75
    return values, status


def test_order_batch_and_threads_change_no_bit(solver, expected):
    order = np.random.default_rng(1).permutation(len(INPUTS))
    for rows in (order, order[:37], *order[:12, None]):
        for threads in (1, 3):
            for ours, theirs in zip(
                solver.run(INPUTS[rows], threads=threads), expected, strict=True
            ):
                np.testing.assert_array_equal(ours, theirs[rows])
    np.testing.assert_array_equal(solver.steps(INPUTS[order]), solver.steps(INPUTS)[order])


def narrower_targets():
    if platform.machine() not in ("x86_64", "AMD64"):
        return [jit.host()]
    has_avx2 = "+avx2" in jit.host().features
    return [jit.Cpu("x86-64", "")] + [jit.Cpu("haswell", "+avx,+avx2,+fma")] * has_avx2


@pytest.mark.parametrize("registers", [1, 2])
@pytest.mark.parametrize("target", narrower_targets(), ids=lambda target: target.cpu)
def test_narrower_vectors_agree(solver, expected, target, registers):
    other = pickle.loads(pickle.dumps(solver))
    other._engine = Engine(
        other._dynamics, other._schedule, target, target.register_width * registers
    )
    values, status = other.run(INPUTS)
    np.testing.assert_array_equal(status, expected[1])
    np.testing.assert_allclose(values, expected[0], rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("method", [Integrator, Gillespie])
def test_the_lane_loop_compiles_for_arm(method):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        arm = llvm.Target.from_triple("aarch64-unknown-linux-gnu")
    except RuntimeError:
        pytest.skip("this build of LLVM has no Arm back end")
    code = jit.object_code(write_scheduler(4, method), arm.create_target_machine(), optimise=True)
    assert int.from_bytes(code[18:20], "little") == 183  # ELF's number for AArch64


def test_a_solver_survives_the_disk(solver, expected):
    cache.store(key := cache.key("a test"), solver.to_arrays())
    np.testing.assert_array_equal(Solver.from_arrays(cache.load(key)).run(INPUTS)[0], expected[0])


def test_a_full_cache_loses_the_entries_that_went_unused_the_longest(monkeypatch, tmp_path):
    monkeypatch.setenv("POSTERITY_CACHE", str(tmp_path))
    keys = [cache.key(name) for name in ("used", "unused", "recent")]
    names = ["not-ours.npz", *(f"{key}.npz" for key in keys)]
    for age, name in enumerate(names):
        np.savez(tmp_path / name, a=np.zeros(1000))
        os.utime(tmp_path / name, (age, age))
    monkeypatch.setattr(cache, "MOST_BYTES", 20_000)
    cache.load(keys[0])
    cache.store(cache.key("new"), {"a": np.zeros(1)})
    assert [(tmp_path / name).exists() for name in names] == [True, True, False, True]


def test_machine_code_is_cached_and_a_damaged_cache_is_rebuilt(solver, monkeypatch, tmp_path):
    def run_afresh():
        return pickle.loads(pickle.dumps(solver)).run(INPUTS[:2])[0]

    first = solver.run(INPUTS[:2])[0]
    compiled, object_code = [], jit.object_code
    monkeypatch.setattr(
        jit, "object_code", lambda *a, **k: compiled.append(1) or object_code(*a, **k)
    )
    monkeypatch.setenv("POSTERITY_CACHE", str(tmp_path))
    run_afresh()
    run_afresh()
    assert len(compiled) == 1
    (file,) = tmp_path.iterdir()
    whole = file.read_bytes()
    for damaged in (b"", whole[:500], whole[:500] + bytes(500) + whole[1000:]):
        file.write_bytes(damaged)
        np.testing.assert_array_equal(run_afresh(), first)
    assert len(compiled) == 4
    monkeypatch.setenv("POSTERITY_CACHE", str(file / "not a folder"))
    np.testing.assert_array_equal(run_afresh(), first)


def test_memory_does_not_grow_with_the_batch():
    solver = time_course(ode({"x": 1, "k": 1}, x="-k * x"), ["x"], np.arange(10) / 100, ["k"])
    inputs = np.ones((400_000, 1))
    solver.run(inputs[:1])
    tracemalloc.start()
    values, status = solver.run(inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes + status.nbytes + 2e6


def test_an_empty_batch(solver):
    values, status = solver.run(INPUTS[:0])
    assert values.shape == (0, 61, 2) and status.shape == (0,)


def test_cost_rises_with_the_work(solver):
    assert solver.cost(INPUTS, rtol=1e-10, atol=1e-14) > 2 * solver.cost(INPUTS) > 0
