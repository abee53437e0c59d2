"""What a release stored opens in every later one, and gives the answers that it gave then."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import stored_formats as stored
from stored_formats import FOLDER, QUESTIONS, STORED_PAIRS, THETA, stored_problem
from stored_names import header, names_in, sample_files, stored_classes

import posterity as po
from posterity import archive
from posterity.archive.migrations import STEPS
from posterity.simulation import Runner, Store

LOADERS = {
    "trained": lambda path: po.load_estimator(path).posterior([1.0]),
    "estimator": lambda path: po.load_estimator(path).posterior([1.0]),
    "posterior": po.load_posterior,
}
FORMATS = range(1, archive.FORMAT + 1)
EVERY = [(number, name) for number in FORMATS for name in stored.recorded(number)]
QUICK = {"priors", "scipy-joint-prior", "exact", "abc-smc", "options", "flexcode-pipeline"}
QUICK |= {"snpe", "npe-own-summary", "npe-own-prior", "npe-petab", "nle", "carl", "npe-labelled"}
"""The others each have a network of their own to compile."""


@pytest.mark.parametrize("kind", LOADERS)
def test_a_saved_file_still_gives_the_same_posterior(kind):
    posterior = LOADERS[kind](FOLDER / f"{kind}.posterity")
    recorded = json.loads((FOLDER / "log_prob.json").read_text())
    assert posterior.log_prob(THETA) == pytest.approx(recorded, abs=1e-3)
    draws = posterior.sample(4000)
    assert (draws.mean(), draws.var()) == pytest.approx((0.5, 0.5), abs=0.1)


def assert_agrees(found, recorded, where):
    """Every recorded answer is given again. Networks work in single precision."""
    found = found.tolist() if isinstance(found, np.ndarray) else found
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert_agrees(found[key], value, f"{where}.{key}")
    elif isinstance(recorded, list):
        for index, pair in enumerate(zip(found, recorded, strict=True)):
            assert_agrees(*pair, f"{where}[{index}]")
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=2e-4, abs=2e-4), where
    else:
        assert found == recorded, where


@pytest.mark.parametrize(
    ("number", "name"),
    [pytest.param(*each, marks=[pytest.mark.slow] * (each[1] not in QUICK)) for each in EVERY],
)
def test_a_sample_gives_its_recorded_answers(number, name):
    assert_agrees(stored.answers_of(name, number), stored.recorded(number)[name], name)


def test_every_sample_of_the_first_release_opens():
    assert {name for _, name in EVERY} == set(QUESTIONS)
    for name in stored.recorded(1):
        stored.opened(name)


def names_in_samples(number):
    headers = list(map(header, sample_files(number)))
    assert {each["format"] for each in headers} == {number}
    return set().union(*map(names_in, headers))


def test_every_name_is_in_a_sample_and_again_after_each_change():
    assert names_in_samples(1) == set((FOLDER / "names.txt").read_text().split())
    current = set(stored_classes())
    files = [path for number in FORMATS for path in sample_files(number)]
    held = set().union(*(names_in(header(path, migrated=True)) for path in files))
    assert not current - held, "the latest script in tests/fixtures must write a sample of these"
    for number, steps in STEPS.items():
        assert set(steps) & current <= names_in_samples(number + 1)


def test_a_stored_run_still_resumes(tmp_path):
    problem = stored_problem()
    with Store(shutil.copytree(FOLDER / "run", tmp_path / "run"), problem) as store:
        runner = Runner(problem, workers=1, store=store)
        _, x = runner.from_prior(STORED_PAIRS)
    assert runner.failures.reused == STORED_PAIRS
    assert np.allclose(x, Runner(problem, workers=1).from_prior(STORED_PAIRS)[1])


def test_a_petab_run_keeps_the_earlier_solvers_simulations_and_makes_its_own(tmp_path):
    folder, problem = (
        shutil.copytree(FOLDER / "petab-run", tmp_path / "run"),
        stored.petab_problem(),
    )
    (earlier,) = folder.glob("simulations/*/fit-0-prior")
    with Store(folder, problem) as store:
        runner = Runner(problem, workers=1, store=store)
        theta, x = runner.from_prior(STORED_PAIRS)
    assert runner.failures.reused == 0
    pairs = pd.read_parquet(earlier).sort_values("row")
    assert np.stack(pairs["theta"]) == pytest.approx(theta)
    assert np.stack(pairs["x"]) == pytest.approx(x, abs=1e-5)


def test_a_folder_of_results_still_gives_its_posterior():
    folder = FOLDER / "results"
    posterior = po.load_posterior(folder, problem=stored.folder_problem())
    record = json.loads((folder / "run.json").read_text())
    draws = np.loadtxt(folder / "draws.tsv", skiprows=1)
    assert posterior.sample(len(draws), record["seed"])[:, 0] == pytest.approx(draws)
    assert posterior.verdict.status == record["verdict"]["status"]
    assert posterior.verdict.notes == record["verdict"]["notes"]
    assert posterior.run["counts"] == record["counts"]
    assert posterior.predictive(5).shape == (5, 1)


def test_a_folder_of_results_is_still_finished_and_lends_its_simulations(tmp_path):
    folder, problem = shutil.copytree(FOLDER / "results", tmp_path / "run"), stored.folder_problem()
    options = {"simulations": 1000, "check_simulations": 0, "workers": 1, "out": folder}
    with pytest.raises(po.InputError, match="finished results"):
        po.infer(problem, "abc-rejection", **options)
    again = po.infer(problem, "abc-rejection", overwrite=True, **options)
    assert again.run["counts"]["reused_simulations"] == 1000
