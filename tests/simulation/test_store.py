import json
import time

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_problems import PRIOR, Counting, noisy, toy

import posterity as po
from posterity.simulation import Runner, Store, shards
from posterity.simulation.store import parquet


def run(folder, problem, n, **options):
    with Store(folder, problem) as store:
        runner = Runner(problem, store=store, **{"workers": 1} | options)
        return runner, np.hstack(runner.from_prior(n))


def counting(**options):
    return toy(Counting(), version="1", **options)


def files(folder):
    return sorted(folder.glob("simulations/*/*/*.parquet"))


@pytest.mark.parametrize("batched", [False, True])
def test_a_larger_budget_simulates_only_what_is_new(tmp_path, batched):
    problem = counting(batched=batched)
    run(tmp_path, problem, 300)
    runner, pairs = run(tmp_path, problem, 2000)
    assert (problem.simulator.rows, runner.spent, runner.failures.reused) == (2000, 2000, 300)
    assert np.array_equal(pairs, np.hstack(Runner(problem, workers=1).from_prior(2000)))


@settings(max_examples=15)
@given(st.lists(st.lists(st.integers(1, 45), min_size=1, max_size=3), min_size=2, max_size=3))
def test_results_do_not_depend_on_what_the_folder_held(tmp_path_factory, runs):
    def simulator(theta, rng):
        return np.column_stack([rng.random(len(theta)), rng.random(len(theta))])

    folder, problem = tmp_path_factory.mktemp("run"), toy(simulator, batched=True, batch_size=20)
    for sizes in runs:
        with Store(folder, problem) as store:
            stored, fresh = Runner(problem, workers=1, store=store), Runner(problem, workers=1)
            for size in sizes:
                assert np.array_equal(stored.from_prior(size)[1], fresh.from_prior(size)[1])


def test_a_simulation_is_reused_only_for_the_proposal_that_asked_for_it(tmp_path):
    problem, theta, results = counting(), PRIOR.sample(10), []
    for proposal, seed in [(theta, 0), (theta, 0), (theta + 1e-9, 0), (theta, 1)]:
        with Store(tmp_path, problem) as store:
            runner = Runner(problem, seed=seed, workers=1, store=store)
            results.append((runner.simulate(proposal), runner.failures.reused))
    assert [reused for _, reused in results] == [0, 10, 0, 0]
    assert np.array_equal(results[0][0], results[1][0])


def test_a_change_of_prior_that_the_fingerprint_misses_mixes_nothing_in(tmp_path):
    class Truncated:
        def __init__(self, top):
            self.top = top

        def sample(self, n, seed):
            draws = seed.standard_normal((2 * n + 50, 1))
            return draws[draws[:, 0] < self.top][:n]

        def log_prob(self, theta):
            return -(theta[:, 0] ** 2) / 2

    wide, narrow = (
        po.Problem(po.Prior(Truncated(top), names=["a"]), shifted(0), [0]) for top in (9, 2.6)
    )
    assert wide.fingerprint() == narrow.fingerprint()
    run(tmp_path, wide, 2000)
    _, pairs = run(tmp_path, narrow, 2000)
    assert np.array_equal(pairs[:, 0], pairs[:, 1])


def test_likelihoods_are_stored_for_their_data(tmp_path):
    theta, reused = PRIOR.sample(10), []
    for observed in (0.0, 0.0, 1.0):
        problem = toy(noisy, [observed, 0], log_likelihood=lambda t, y=observed: t[0] - y)
        with Store(tmp_path, problem) as store:
            runner = Runner(problem, workers=1, store=store)
            assert np.array_equal(runner.log_likelihood(theta), theta[:, 0] - observed)
            reused.append(runner.likelihood_failures.reused)
    assert reused == [0, 10, 0]


def test_the_files_are_plain_parquet_and_keep_failures(tmp_path):
    problem = toy(lambda theta, rng: theta / int(theta[0] < 0.8) if theta[0] < 0.8 else 1 / 0)
    first, pairs = run(tmp_path, problem, 40)
    table = pq.read_table(files(tmp_path)[0].parent).sort_by("row").to_pydict()
    assert np.array_equal(np.hstack([table["theta"], table["x"]]), pairs, equal_nan=True)
    assert [reason is not None for reason in table["failure"]] == list(pairs[:, 0] >= 0.8)
    again, _ = run(tmp_path, problem, 40)
    assert again.failures.reused == 40 - first.failed
    assert again.failures.reasons == first.failures.reasons


def shifted(shift):
    return lambda theta, rng: theta + shift


class Model:
    def __init__(self, table):
        self.table = table

    def simulate(self, theta, rng):
        return theta + self.table["shift"][0]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (toy(shifted(1)), toy(shifted(2))),
        (toy(lambda t, rng: t if t[0] < 0.999 else -t), toy(lambda t, rng: t if t[0] < 2 else -t)),
        (toy(Model({"shift": np.ones(9)}).simulate), toy(Model({"shift": np.zeros(9)}).simulate)),
        (toy(summary=np.sum), toy(summary=np.mean)),
        (toy(version="1"), toy(version="2")),
        (
            toy(),
            po.Problem(po.Prior(PRIOR.marginals | {"b": po.priors.Normal(0, 2)}), noisy, [0, 0]),
        ),
    ],
)
def test_a_changed_problem_is_refused_or_kept_apart(tmp_path, before, after):
    run(tmp_path, before, 20)
    with pytest.raises(po.InputError, match="simulations of another problem"):
        Store(tmp_path, after)
    with Store(tmp_path, after, overwrite=True) as store:
        runner = Runner(after, workers=1, store=store)
        runner.from_prior(20)
    assert runner.failures.reused == 0
    assert run(tmp_path, before, 20)[0].failures.reused == 20


SCRIPT = """
import posterity as po
{comment}
def simulate(theta, rng):
    import neighbour_of_the_script as neighbour
    return theta * neighbour.FACTOR if "a" in {{"a", "b", "c"}} else 0
problem = po.Problem(po.Prior({{"a": po.priors.Uniform(0, 1)}}), simulate, [0])
"""


def test_the_fingerprint_follows_imports_and_ignores_comments(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "neighbour_of_the_script.py").write_text("FACTOR = 2")

    def fingerprint(name, comment):
        (tmp_path / name).write_text(SCRIPT.format(comment=comment))
        return po.load(tmp_path / name).fingerprint()

    first = fingerprint("one.py", "")
    assert fingerprint("two.py", "# A remark.\n\n") == first
    monkeypatch.setattr("neighbour_of_the_script.FACTOR", 3)
    assert fingerprint("one.py", "") != first


def test_a_changed_file_that_the_simulator_reads_is_noticed(tmp_path):
    (tmp_path / "shift").write_text("1")
    problem = toy(lambda theta, rng: theta + float((tmp_path / "shift").read_text()))
    run(tmp_path, problem, 20)
    (tmp_path / "shift").write_text("2")
    with pytest.raises(po.InputError, match="no longer gives the values stored"):
        run(tmp_path, problem, 30)


def test_a_simulator_that_never_repeats_itself_still_resumes(tmp_path):
    problem = toy(lambda theta, rng: np.random.default_rng().normal(theta))
    assert np.array_equal(run(tmp_path, problem, 20)[1], run(tmp_path, problem, 30)[1][:20])


def test_failures_from_before_anything_worked_are_not_kept(tmp_path):
    problem = toy(lambda theta, rng: theta + float((tmp_path / "input").read_text()))
    with pytest.raises(po.InputError, match="FileNotFoundError"):
        run(tmp_path, problem, 1000)
    (tmp_path / "input").write_text("1")
    assert run(tmp_path, problem, 1000)[0].failed == 0


def test_a_simulation_that_ran_out_of_time_gets_another_chance(tmp_path):
    slow = Runner(toy(), workers=1).from_prior(6)[0][3, 0]
    problem = toy(lambda theta, rng: time.sleep(1.5 * (theta[0] == slow)) or theta, version="1")
    runners = [run(tmp_path, problem, 6, timeout=timeout)[0] for timeout in (0.7, 0.7, 60)]
    assert [(each.failed, each.failures.reused) for each in runners] == [(1, 0), (1, 5), (0, 5)]


def test_two_runs_cannot_share_a_folder(tmp_path):
    with Store(tmp_path, toy()), pytest.raises(po.InputError, match="another run is using"):
        Store(tmp_path, toy())
    run(tmp_path, toy(), 5)


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:900] + b"?" + b[901:]])
def test_a_damaged_file_is_simulated_again(tmp_path, damage, caplog):
    problem = counting()
    _, pairs = run(tmp_path, problem, 200)
    file = max(files(tmp_path), key=lambda each: each.stat().st_size)
    file.write_bytes(damage(file.read_bytes()))
    assert np.array_equal(run(tmp_path, problem, 200)[1], pairs)
    assert "is damaged" in caplog.text and problem.simulator.rows > 200


def test_a_newer_file_is_refused(tmp_path):
    run(tmp_path, toy(), 5)
    table = pq.read_table(files(tmp_path)[0])
    header = json.loads(table.schema.metadata[b"posterity"]) | {"format": parquet.FORMAT + 1}
    newer = table.replace_schema_metadata({"posterity": json.dumps(header)})
    pq.write_table(newer, files(tmp_path)[0])
    with pytest.raises(po.InputError, match="upgrade Posterity"):
        run(tmp_path, toy(), 5)


def test_a_full_disk_leaves_no_half_file_and_the_run_resumes(tmp_path, monkeypatch):
    def fill_the_disk(table, sink, **options):
        sink.write(b"PAR1")
        raise OSError(28, "No space left on device")

    problem = counting()
    run(tmp_path, problem, 100)
    before = set(tmp_path.rglob("*.parquet"))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="resumes once there is room"):
        patch.setattr(pq, "write_table", fill_the_disk)
        run(tmp_path, problem, 200)
    assert set(tmp_path.rglob("*.parquet")) == before
    assert run(tmp_path, problem, 200)[0].failures.reused == 100


@pytest.mark.parametrize("batched", [False, True])
def test_pairs_past_the_memory_limit_wait_on_disk(monkeypatch, batched):
    problem = toy(batched=batched)
    expected = np.hstack(Runner(problem, workers=1).from_prior(3500))
    assert len(Runner(problem, workers=1).prior_shards(3500)) == 1
    monkeypatch.setattr(shards, "MEMORY_BYTES", 50_000)
    monkeypatch.setattr(shards, "SHARD_BYTES", 30_000)
    parts = Runner(problem, workers=1).prior_shards(3500)
    assert len(parts) == 4 and parts.rows == 3500
    assert np.array_equal(np.vstack([np.hstack(part) for part in parts]), expected)
