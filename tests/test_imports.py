import ast
import graphlib
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import grimp
import pytest

import posterity

ROOT = Path(__file__).parents[1]


def test_imports_point_down_the_layers():
    linter = Path(sys.executable).with_name("lint-imports")
    result = subprocess.run([linter, "--no-cache"], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_no_imports_form_a_circle():
    """Those inside functions count, and so do those for type checking alone."""
    graph = grimp.build_graph("posterity", exclude_type_checking_imports=False, cache_dir=None)
    imported = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    graphlib.TopologicalSorter(imported).prepare()  # Its error names the modules of a circle.


def test_no_class_name_is_defined_twice():
    files = defaultdict(list)
    for file in Path(posterity.__file__).parent.rglob("*.py"):
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.ClassDef):
                files[node.name].append(file)
    del files["Transport"]  # A public method and a public density, in two packages.
    del files["Series"]  # A public density and a public mapping.
    for name in ("Laplace", "LogNormal", "Normal"):  # Each is a public prior and a public noise.
        files[name].remove(Path(posterity.__file__).with_name("noise.py"))
    assert not {name: found for name, found in files.items() if len(found) > 1}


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


def test_the_import_of_load_leaves_out_what_only_inference_needs():
    slow = "{'pandas', 'scipy.optimize', 'posterity.checks'} & set(sys.modules)"
    script = f"import sys, posterity.petab; from posterity import load; assert not {slow}, {slow}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", posterity.__all__)
def test_every_public_name_is_documented(name):
    assert getattr(posterity, name).__doc__
