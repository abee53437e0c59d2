"""A real Dask scheduler and two worker processes, on loopback."""

import os
import signal
import socket
import time

import numpy as np
import pytest
from petab_files import DEMO
from toy_problems import noisy, toy

import posterity as po
from posterity.cli import main
from posterity.simulation import Runner
from posterity.simulation.workers import cluster

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as local,
        distributed.Client(local, set_as_default=False) as connected,
    ):
        yield connected


@pytest.mark.parametrize("batched", [False, True])
def test_simulations_and_likelihoods_equal_the_local_ones(client, batched):
    problem = toy(batched=batched, log_likelihood=lambda theta: -(theta**2).sum(axis=-1))
    remote, local = Runner(problem, client=client), Runner(problem, workers=1)
    theta, x = remote.from_prior(2500)
    assert np.array_equal(x, local.from_prior(2500)[1])
    assert np.array_equal(remote.log_likelihood(theta), local.log_likelihood(theta))


def test_a_compiled_model_is_rebuilt_on_each_worker(client):
    problem = po.load(DEMO)
    remote, local = Runner(problem, client=client), Runner(problem, workers=1)
    theta, x = remote.from_prior(1500)
    assert np.array_equal(x, local.from_prior(1500)[1], equal_nan=True)
    assert np.array_equal(remote.log_likelihood(theta), local.log_likelihood(theta))


def test_a_fit_on_the_cluster_equals_the_local_one(client):
    problem = po.load(DEMO)
    remote, local = po.fit(problem, starts=4, client=client), po.fit(problem, starts=4, workers=1)
    assert np.array_equal(remote.theta, local.theta)


def test_a_crash_or_a_hang_does_not_reach_the_cluster(client):
    def simulator(theta, rng):
        if theta[0] == 1:
            os._exit(1)
        time.sleep(3600 * (theta[0] == 2))
        return theta

    before, theta = client.run(os.getpid), np.column_stack([np.arange(6.0), np.zeros(6)])
    runner = Runner(toy(simulator), client=client, timeout=1)
    assert np.isnan(runner.simulate(theta)[:, 0]).tolist() == [0, 1, 1, 0, 0, 0]
    assert sorted(failure.theta[0] for failure in runner.failures.records) == [1, 2]
    assert client.run(os.getpid) == before


def test_a_wrong_shape_is_the_same_error(client):
    with pytest.raises(po.InputError, match=r"shape \(3,\)"):
        Runner(toy(lambda theta, rng: np.zeros(3)), client=client).from_prior(10)


def test_the_command_line_takes_a_schedulers_address(client, tmp_path):
    (tmp_path / "problem.py").write_text(
        "import os, posterity as po\n"
        "def simulate(theta, rng):\n"
        f"    open({str(tmp_path)!r} + f'/{{os.getppid()}}.parent', 'w').close()\n"
        "    return rng.normal(theta)\n"
        "problem = po.Problem(po.Prior({'a': po.priors.Normal(0, 1)}), simulate, [1])\n"
    )
    arguments = [
        "infer",
        str(tmp_path / "problem.py"),
        "--method=abc-rejection",
        "--simulations=900",
    ]
    status = main([*arguments, f"--out={tmp_path}/a", f"--scheduler={client.scheduler.address}"])
    parents = {int(path.stem) for path in tmp_path.glob("*.parent")}
    assert parents and parents <= set(client.run(os.getpid).values())
    assert main([*arguments, f"--out={tmp_path}/b", "--workers=1"]) == status != 2
    assert (tmp_path / "a/draws.tsv").read_text() == (tmp_path / "b/draws.tsv").read_text()


def test_simulations_are_the_same_when_a_worker_is_killed_midway(client, tmp_path):
    workers = set(client.run(os.getpid).values())
    middle = Runner(toy(), workers=1).from_prior(200)[0][100, 0]

    def simulator(theta, rng):
        time.sleep(0.005)
        if theta[0] == middle and not (tmp_path / "killed").exists() and os.getppid() in workers:
            (tmp_path / "killed").touch()
            os.kill(os.getppid(), signal.SIGKILL)
        return noisy(theta, rng)

    runner = Runner(toy(simulator), client=client)
    assert np.array_equal(runner.from_prior(200)[1], Runner(toy(), workers=1).from_prior(200)[1])
    assert (tmp_path / "killed").exists() and runner.failed == 0


def test_an_address_without_a_scheduler_is_bad_input(monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(po.InputError, match="no Dask scheduler"), cluster.connected(address):
            pass


def test_a_client_must_be_one_and_excludes_workers(client):
    with pytest.raises(po.InputError, match="client must be a Dask Client"):
        po.infer(toy(), client="tcp://127.0.0.1:1")
    with pytest.raises(po.InputError, match="workers is for this machine"):
        po.infer(toy(), client=client, workers=2)
