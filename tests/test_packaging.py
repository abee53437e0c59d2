"""Installs outside the checkout. These need Python 3.11 and 3.13 on the path."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


def environment_of(python, folder):
    uv("venv", "--no-python-downloads", "--python", python, folder / "env")
    return folder / "env" / ("Scripts" if os.name == "nt" else "bin")


def install(scripts, *requirements):
    uv("pip", "install", "--python", scripts / "python", "--only-binary=:all:", *requirements)


def assert_works(scripts, folder):
    mu, noise = np.random.default_rng(0).standard_normal((2, 200))
    pd.DataFrame({"mu": mu, "x": mu + noise}).to_excel(folder / "simulations.xlsx", index=False)
    # With nothing else on the path, no compiler can be found.
    environment = os.environ | {"PATH": str(scripts), "POSTERITY_CACHE": str(folder / "cache")}
    environment.pop("PYTHONPATH", None)
    for command in (
        [scripts / "posterity", "--help"],
        [scripts / "python", "-P", ROOT / "tests" / "every_dependency.py"],
    ):
        subprocess.run(command, check=True, cwd=folder, env=environment, timeout=1200)


def test_a_wheel_works_with_the_lowest_declared_versions_on_the_oldest_python(tmp_path):
    uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    scripts = environment_of("3.11", tmp_path)
    # A wheel's own dependencies would not count as direct ones.
    install(scripts, "--resolution=lowest-direct", "-r", ROOT / "pyproject.toml", "--extra=dask")
    install(scripts, "--no-deps", wheel)
    assert_works(scripts, tmp_path)


def test_a_git_install_works_with_the_newest_versions_on_a_newer_python(tmp_path):
    scripts = environment_of("3.13", tmp_path)
    install(scripts, "--no-binary=posterity", f"posterity[dask] @ git+{ROOT.as_uri()}")
    assert_works(scripts, tmp_path)
