import subprocess
import sys
from pathlib import Path

import pytest

import posterity

ROOT = Path(__file__).parents[1]


def test_imports_point_down_the_layers():
    linter = Path(sys.executable).with_name("lint-imports")
    result = subprocess.run([linter, "--no-cache"], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    "code",
    [
        "import posterity",
        "from posterity.cli import main; main(['--help'])",
        "from posterity.cli import main; main(['infer', '--help'])",
    ],
)
def test_starting_up_loads_no_heavy_library(code):
    heavy = "{'jax', 'sympy', 'llvmlite', 'numpy'} & set(sys.modules)"
    script = f"import sys; {code}; assert not {heavy}, {heavy}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", posterity.__all__)
def test_every_public_name_is_documented(name):
    assert getattr(posterity, name).__doc__
