import numpy as np
import pandas as pd
import pytest
from toy_problems import PRIOR, noisy, toy

import posterity as po
from posterity.cli.app import app
from posterity.simulation.data_files import read_simulations

# Sorted, so that no file by itself is a sample of the prior.
THETA = np.array(sorted(PRIOR.sample(900, seed=1).tolist()))
X = noisy(THETA, np.random.default_rng(0))
FRAME = pd.DataFrame(np.hstack([THETA, X]), columns=["a", "b", "y", "z"])
NAMED = toy(data_names=["y", "z"])


@pytest.fixture
def jobs(tmp_path):
    FRAME[:300].to_csv(tmp_path / "job-1.csv", index=False)
    FRAME[300:600][["z", "b", "y", "a"]].to_csv(tmp_path / "job-2.tsv", sep="\t", index=False)
    np.savez(tmp_path / "job-3.npz", theta=THETA[600:], x=X[600:])
    (tmp_path / "notes.txt").write_text("seeds 1 to 3")
    (tmp_path / "._job-1.csv").write_bytes(b"\0\5")
    return tmp_path


def test_a_list_a_folder_and_a_pattern_give_the_whole_table(jobs):
    files = sorted(jobs.glob("job-*"))
    for source in (files, files[::-1], jobs, str(jobs / "job-*"), (jobs, files[0])):
        theta, x = read_simulations(source, NAMED)
        assert np.array_equal(theta, THETA) and np.array_equal(x, X)


def test_jobs_that_shared_a_seed_count_once(jobs, caplog):
    FRAME[:300].to_csv(jobs / "job-4.csv", index=False)
    assert np.array_equal(read_simulations(jobs, NAMED)[0], THETA)
    assert "300 of the 1,200 simulations are copies" in caplog.text


def test_a_fault_names_its_file(jobs):
    FRAME[:5].assign(a=7.0).to_csv(jobs / "job-4.csv", index=False)
    with pytest.raises(po.InputError, match=r"job-4\.csv: row 1 .* the prior cannot give"):
        read_simulations(jobs, NAMED)
    with pytest.raises(po.InputError, match="a was not drawn from the problem's prior"):
        read_simulations(jobs / "job-[12].*", NAMED)
    with pytest.raises(po.InputError, match="no file matches"):
        read_simulations(jobs / "run-*", NAMED)


def test_files_that_go_by_position_must_agree_in_their_order(jobs):
    with pytest.raises(po.InputError, match=r"job-2\.tsv has the labels of another file"):
        read_simulations(jobs, toy())


def test_the_option_repeats():
    words = "infer --simulations-from a.csv model.py --simulations-from b.csv"
    given = app.parse_args(words)[1].arguments
    assert [each.name for each in given["simulations_from"]] == ["a.csv", "b.csv"]
