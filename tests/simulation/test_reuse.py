"""Stored values stand for new ones only while they are current."""

import collections
import errno
import functools
import importlib
import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats
from toy_problems import PRIOR, CompiledToy, noisy, toy

import posterity as po
from posterity.simulation import Runner, Store

EDGE = 0.9
"""Edits bear only on θ above this: a tenth of the prior."""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(problem, n=200, finish=True, overwrite=False, workers=1, **options):
    """The runner, and x − θ for the first parameter above the edge."""
    with Store("out", problem, overwrite) as store:
        runner = Runner(problem, store=store, workers=workers, **options)
        theta, x = runner.from_prior(n)
        if finish:
            store.finish()
    return runner, (x - theta)[theta[:, 0] > EDGE, 0]


def shifted_by(read, seeded=True, **options):
    def simulate(theta, rng):
        noise = (rng if seeded else np.random.default_rng()).uniform(-0.1, 0.1)
        return theta + noise + (float(read()) if theta[0] > EDGE else 0)

    return toy(simulate, **options)


def write_file(value):
    Path("shift.txt").write_text(str(value))


def write_program(value):
    Path("model.sh").write_text(f"echo {value}")


def write_database(value):
    with closing(sqlite3.connect("values.db")) as database:
        database.execute(f"pragma user_version = {value}")


def read_database():
    with closing(sqlite3.connect("values.db")) as database:
        return database.execute("pragma user_version").fetchone()[0]


def write_behind_a_program(value):
    """The script names no file."""
    Path("model.sh").write_text("cat sh*.txt")
    write_file(value)


def write_for_a_program(value):
    Path("model.sh").write_text("cat shift.txt")
    write_file(value)


def run_program():
    return subprocess.run(["sh", "model.sh"], capture_output=True, check=True).stdout


def read_or_default():
    try:
        return Path("later.txt").read_text()
    except FileNotFoundError:
        return 1


FILES = {
    "text": (write_file, lambda: Path("shift.txt").read_text()),
    "numpy": (write_file, lambda: np.loadtxt("sh" + "IFT".lower() + ".txt")),
    "program": (write_program, run_program),
    "program's input": (write_for_a_program, run_program),
    "library": (write_database, read_database),
    "new file": (lambda value: value > 1 and Path("later.txt").write_text("5"), read_or_default),
}


@pytest.mark.parametrize("seeded", [True, False])
@pytest.mark.parametrize("kind", FILES)
def test_an_edited_file_is_never_mixed_into_a_run(kind, seeded):
    write, read = FILES[kind]
    problem = shifted_by(read, seeded)
    write(1)
    run(problem, 100, finish=False)
    assert run(problem, finish=False)[0].failures.reused == 100
    write(5)
    with pytest.raises(po.InputError, match=r"\.(txt|sh|db) has changed"):
        run(problem)
    runner, shifts = run(problem, overwrite=True)
    assert runner.failures.reused == 0 and shifts == pytest.approx(5, abs=0.1)


def test_infer_follows_an_edited_file_that_workers_read():
    def simulate(theta, rng):
        return np.random.default_rng().normal(theta + float(Path("shift.txt").read_text()))

    problem = po.Problem(po.Prior({"mu": po.priors.Normal(0, 1)}), simulate, [1.0])
    options = {"method": "abc-rejection", "check_simulations": 0, "out": "out", "overwrite": True}
    write_file(0)
    po.infer(problem, simulations=1000, **options)
    write_file(0)
    assert (
        po.infer(problem, simulations=2000, **options).run["counts"]["reused_simulations"] == 1000
    )
    write_file(2)
    posterior = po.infer(problem, simulations=2000, **options)
    assert posterior.sample(4000).mean() == pytest.approx((1 - 2) / 2, abs=0.4)


@pytest.mark.parametrize("seeded", [True, False])
def test_a_finished_run_is_not_reused_if_its_program_may_have_changed_unseen(seeded, caplog):
    problem = shifted_by(run_program, seeded)
    write_behind_a_program(1)
    run(problem)
    write_file(5)
    assert run(problem, overwrite=True)[1] == pytest.approx(5, abs=0.1)
    assert "runs another program" in caplog.text
    assert len(pd.read_parquet("out/simulations/outdated/1/fit-0-prior")) == 200


def test_an_overwriting_run_that_is_killed_resumes():
    problem = shifted_by(run_program)
    write_program(1)
    run(problem, 50)
    assert run(problem, 70, finish=False, overwrite=True)[0].failures.reused == 0
    assert run(problem, 90, overwrite=True)[0].failures.reused == 70


def test_a_sample_shows_a_change_behind_a_program_when_a_run_resumes():
    problem = toy(lambda theta, rng: theta + (float(run_program()) if theta[0] > 0.75 else 0))
    write_behind_a_program(1)
    run(problem, 60, finish=False)
    write_file(5)
    with pytest.raises(po.InputError, match="no longer gives the values stored"):
        run(problem, 60)


@pytest.mark.parametrize(("seeded", "version"), [(False, None), (True, None), (False, "1")])
def test_a_resumed_run_that_cannot_be_shown_current_does_not_pass(seeded, version):
    problem = shifted_by(lambda: os.environ.get("UNSET_SHIFT", 0), seeded, version=version)
    run(problem, finish=False, stream="fit")
    options = {"simulations": 300, "check_simulations": 0, "workers": 1, "out": "out"}
    posterior = po.infer(problem, "abc-rejection", **options)
    assert posterior.run["counts"]["reused_simulations"] == 200
    doubts = [each for each in posterior.verdict.findings if each.check == "stored"]
    assert [each.status for each in doubts] == ["doubtful"] * (not seeded and not version)


def test_what_a_program_writes_does_not_keep_a_run_from_resuming():
    def simulate(theta, rng):
        Path("in.txt").write_text(str(theta[0]))
        subprocess.run(["cp", "in.txt", "result.txt"], check=True)
        with open("calls.log", "a") as log:
            log.write("call\n")
        return [float(Path("result.txt").read_text()), 0]

    for name in ("result.txt", "calls.log"):
        Path(name).write_text("")
    run(toy(simulate), 8, finish=False)
    assert run(toy(simulate), 10)[0].failures.reused == 8


@pytest.mark.parametrize("seeded", [True, False])
def test_a_changed_environment_variable_is_noticed(monkeypatch, seeded):
    problem = shifted_by(lambda: os.environ["SHIFT"], seeded)
    monkeypatch.setenv("SHIFT", "1")
    run(problem, finish=False)
    monkeypatch.setenv("SHIFT", "5")
    with pytest.raises(po.InputError, match="variable SHIFT has changed"):
        run(problem)
    monkeypatch.setenv("SHIFT", "1")
    assert run(problem, finish=False)[0].failures.reused == 200
    monkeypatch.setenv("SHIFT", "5")
    assert run(problem, overwrite=True)[1] == pytest.approx(5, abs=0.1)


def test_a_variable_without_effect_lets_a_run_resume(monkeypatch):
    problem = shifted_by(lambda: os.getenv("JOB_NUMBER") is None)
    monkeypatch.setenv("JOB_NUMBER", "1")
    run(problem, finish=False)
    monkeypatch.setenv("JOB_NUMBER", "2")
    assert run(problem)[0].failures.reused == 200


def test_a_version_vouches_for_a_program_but_not_for_an_edited_file():
    problem = shifted_by(run_program, version="1")
    write_program(1)
    run(problem)
    assert run(problem, 300, overwrite=True)[0].failures.reused == 200
    write_program(5)
    assert run(problem, overwrite=True)[1] == pytest.approx(5, abs=0.1)


def test_a_file_that_was_read_into_a_cache_before_the_run_still_counts():
    def problem():
        read = functools.cache(lambda: Path("shift.txt").read_text())
        read()
        return shifted_by(read, seeded=False)

    write_file(1)
    run(problem())
    write_file(5)
    assert run(problem(), overwrite=True)[1] == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize(
    "holding",
    [
        lambda value: collections.deque([value]),
        lambda value: pd.Series([1, 5], index=[value - 1, value - 5]),
    ],
)
def test_values_that_the_fingerprint_passes_over_still_count(holding):
    def problem(held):
        return shifted_by(lambda: held[0], seeded=False)

    before, after = problem(holding(1)), problem(holding(5))
    assert before.fingerprint() == after.fingerprint()
    run(before)
    assert run(before, overwrite=True)[0].failures.reused == 200
    assert run(after, overwrite=True)[1] == pytest.approx(5, abs=0.1)


def test_an_edit_during_a_run_stops_it_and_loses_nothing():
    problem = shifted_by(FILES["text"][1])
    write_file(1)
    with pytest.raises(po.InputError, match=r"shift\.txt changed while"):  # noqa: SIM117
        with Store("out", problem) as store:
            runner = Runner(problem, store=store, workers=1)
            runner.from_prior(100)
            write_file(5.0)
            runner.from_prior(100)
    write_file(1)
    runner, shifts = run(problem)
    assert runner.failures.reused >= 100 and shifts == pytest.approx(1, abs=0.1)


def test_a_simulator_that_only_computes_is_reused_for_a_larger_budget():
    noise, table = stats.norm(0, 0.1), pd.DataFrame({"time": [0.0, 0.1]})

    def simulate(theta, rng):
        path = integrate.odeint(lambda y, t: -theta[0] * y, [1.0], table["time"].to_numpy())
        return np.exp(path[:, 0]) + noise.rvs(2, random_state=rng)

    run(toy(simulate), 20)
    assert run(toy(simulate), 30, overwrite=True)[0].failures.reused == 20


def test_simulations_from_before_there_were_records_are_reused_only_if_they_read_nothing():
    write_file(1)
    for problem, reused in [(toy(), 200), (shifted_by(FILES["text"][1]), 0)]:
        run(problem, overwrite=True)
        for record in Path("out").glob("simulations/*/provenance.json"):
            record.unlink()
        assert run(problem, overwrite=True)[0].failures.reused == reused


def test_likelihoods_follow_an_edited_data_file_while_simulations_are_reused():
    problem = toy(log_likelihood=lambda theta: theta[0] * float(Path("shift.txt").read_text()))
    theta, reused = PRIOR.sample(10), []
    for value in (1, 1, 5):
        write_file(value)
        with Store("out", problem) as store:
            runner = Runner(problem, store=store, workers=1)
            runner.from_prior(20)
            assert np.array_equal(runner.log_likelihood(theta), value * theta[:, 0])
        reused.append((runner.failures.reused, runner.likelihood_failures.reused))
    assert reused == [(0, 0), (20, 10), (20, 0)]


def test_an_edited_measurement_resumes_and_other_edits_are_named():
    run(toy(observed=[0.5, 0]), finish=False)
    assert run(toy(observed=[0.7, 0]), finish=False)[0].failures.reused == 200
    wider = po.Prior(PRIOR.marginals | {"b": po.priors.Normal(0, 2)})
    for problem, cause in [
        (po.Problem(wider, noisy, [0, 0]), "the prior differs"),
        (toy(observed=[0, 0, 0]), "the shape of the data differs"),
        (toy(lambda theta, rng: theta), "the simulator's code, or a value that it uses, differs"),
        (toy(summary=np.sum), "the summary's code"),
    ]:
        with pytest.raises(po.InputError, match=f"another problem: {cause}"):
            Store("out", problem)


def breaking(how, batched=False, seeded=True):
    def simulate(theta, rng):
        if np.any(theta[..., 0] > EDGE) and not os.path.exists("mended"):
            if how == "crash":
                os._exit(1)
            raise ConnectionError("the licence server is down")
        return theta + (rng if seeded else np.random.default_rng()).uniform(-0.1, 0.1, theta.shape)

    return toy(simulate, batched=batched, version="1")


@pytest.mark.parametrize("options", [{}, {"batched": True}, {"seeded": False}])
def test_a_stored_exception_is_tried_again(options):
    problem = breaking("raise", **options)
    assert run(problem)[0].failed == run(problem, overwrite=True)[0].failed > 0
    Path("mended").touch()
    runner, shifts = run(problem, overwrite=True)
    assert runner.failed == 0 and shifts == pytest.approx(0, abs=0.1)
    if options.get("seeded", True):
        theta, x = Runner(problem, workers=1).from_prior(200)
        assert np.array_equal(shifts, (x - theta)[theta[:, 0] > EDGE, 0])
    assert run(problem, overwrite=True)[0].failures.reused == 200


def test_a_stored_crash_is_tried_again():
    problem = breaking("crash")
    failed = run(problem, 12, workers=None)[0].failed
    Path("mended").touch()
    runner, _ = run(problem, 12, overwrite=True, workers=None)
    assert failed > 0 and (runner.failed, runner.failures.reused) == (0, 12 - failed)


def test_failures_by_unseeded_chance_keep_their_share():
    def simulate(theta, rng):
        noise = np.random.default_rng()
        return noise.normal(theta) if noise.random() < 0.5 else 1 / 0

    first, again = (run(toy(simulate), 400, finish=False)[0] for _ in range(2))
    assert first.failed == again.failed > 100


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_file_locks_a_killed_run_names_its_lock_file(monkeypatch, code):
    def unsupported(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", unsupported)
    with Store("out", toy()), pytest.raises(po.InputError, match="another run is using") as refusal:
        Store("out", toy())
    run(toy(), finish=False)
    lock = Path(str(refusal.value).partition("delete ")[2].partition(" and repeat")[0])
    lock.write_text("4321\nanother-host\n")
    with pytest.raises(po.InputError, match=f"delete {lock} and repeat"):
        run(toy())
    lock.unlink()
    assert run(toy())[0].failures.reused == 200


def test_a_compiled_model_is_solved_again_by_another_release(monkeypatch):
    problem = CompiledToy(PRIOR, noisy, [0, 0], batched=True)
    run(problem)
    assert run(problem, overwrite=True)[0].failures.reused == 200
    monkeypatch.setattr("posterity.simulation.store.reuse.VERSION", "99.0")
    assert run(problem)[0].failures.reused == 0
    assert run(problem)[0].failures.reused == 200


def test_raw_and_summarised_simulations_are_stored_side_by_side():
    problem, theta = toy(summary=np.sum), PRIOR.sample(5)
    for reused in (0, 10):
        with Store("out", problem) as store:
            runner = Runner(problem, store=store, workers=1)
            shapes = runner.simulate_raw(theta).shape, runner.simulate(theta).shape
        assert (shapes, runner.failures.reused) == (((5, 2), (5, 1)), reused)


def test_a_worker_from_an_earlier_run_keeps_no_old_copy_of_a_file(tmp_path, monkeypatch):
    Path("cached_model").mkdir()
    Path("cached_model/__init__.py").write_text(
        "import functools\n"
        "read = functools.cache(lambda: float(open('shift.txt').read()))\n"
        "def simulate(theta, rng): return theta + read()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    problem = toy(importlib.import_module("cached_model").simulate)
    for value in (1, 5):
        write_file(value)
        assert run(problem, overwrite=True, timeout=60)[1] == pytest.approx(value)
