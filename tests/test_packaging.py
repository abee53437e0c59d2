"""Installs outside the checkout. These need uv, and both versions of Python on the path."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run("uv", "build", "--wheel", "--out-dir", folder, ROOT)
    (file,) = folder.glob("*-py3-none-any.whl")
    return file


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_demo_without_a_compiler(python, source, wheel, tmp_path):
    run("uv", "venv", "--no-python-downloads", "--python", python, tmp_path / "env")
    scripts = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    requirement = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    # Only these, which are pure Python, may be built from source.
    from_source = ["petab", *(["posterity"] if source == "git" else [])]
    only_wheels = ["--only-binary=:all:", *(f"--no-binary={name}" for name in from_source)]
    run("uv", "pip", "install", "--python", scripts / "python", *only_wheels, requirement)

    # With nothing else on the path, no compiler can be found.
    environment = os.environ | {"PATH": str(scripts), "POSTERITY_CACHE": str(tmp_path / "cache")}
    environment.pop("PYTHONPATH", None)
    run(scripts / "posterity", "demo", cwd=tmp_path, env=environment)
    records = [json.loads(path.read_text()) for path in tmp_path.glob("posterity-demo/**/run.json")]
    assert "exact" in [record["method"] for record in records]
    assert all(record["versions"]["python"].startswith(python) for record in records)
