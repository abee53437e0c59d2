"""Workers import packages afresh, and must still see what was set in them at run time."""

import importlib
import sys
import threading

import numpy as np
import pytest
from toy_problems import PRIOR, toy

import posterity as po
from posterity.simulation.inspection import object_graph

THETA = PRIOR.sample(4)
SETTINGS = """
DOSE, RATES, _calls, _handle, _is_open = 1.0, {"decay": 1.0}, 0, None, False
class Body:
    weight = 1.0
"""
MODEL = """
import numpy as np
from . import settings
from .settings import RATES
def response(theta, rates=RATES):
    return theta * settings.DOSE * rates["decay"] * settings.Body.weight
def counted(theta, rng):
    settings._calls += 1
    return np.random.default_rng(settings._calls).normal(theta)
def with_handle(theta, rng):
    return theta * settings._is_open * (settings._handle is not None)
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    name = f"lab_{tmp_path.name}"
    (tmp_path / name).mkdir()
    (tmp_path / name / "__init__.py").write_text(MODEL)
    (tmp_path / name / "settings.py").write_text(SETTINGS)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module(name)
    del sys.modules[name], sys.modules[f"{name}.settings"]


@pytest.mark.parametrize("is_installed", [False, True])
def test_variables_of_a_package_reach_the_workers(lab, is_installed, monkeypatch):
    if is_installed:
        is_users = object_graph.is_users_file
        monkeypatch.setattr(
            object_graph, "is_users_file", lambda file: is_users(file) and lab.__name__ not in file
        )
    problem = toy(lambda theta, rng: lab.response(theta))
    lab.settings.DOSE, lab.RATES["decay"], lab.settings.Body.weight = 2.0, 3.0, 5.0
    assert np.allclose(problem.simulate(THETA), 30 * THETA)
    lab.settings.DOSE = 1.0
    assert np.allclose(problem.simulate(THETA), 15 * THETA)


def test_noise_from_a_counter_in_a_package_is_refused(lab):
    with pytest.raises(po.InputError, match="each worker would repeat the same noise"):
        toy(lab.counted).simulate(THETA)


def test_a_package_that_cannot_be_brought_to_the_same_state_runs_here(lab, caplog):
    lab.settings._handle, lab.settings._is_open = threading.Lock(), True
    assert np.array_equal(toy(lab.with_handle).simulate(THETA), THETA)
    assert "settings._handle" in caplog.text
