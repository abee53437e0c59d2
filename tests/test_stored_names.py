"""The table of stored names, and migrations."""

import importlib
import json
import pkgutil
import subprocess
import sys
import zipfile

import pytest
from stored_formats import FOLDER

import posterity as po
from posterity import archive
from posterity.archive import migrations, names, registry


def test_the_table_and_the_decorators_agree():
    for module in pkgutil.walk_packages(po.__path__, "posterity."):
        if module.name != "posterity.__main__":
            importlib.import_module(module.name)
    declared = {
        name: cls.__module__.removeprefix("posterity.")
        for name, cls in registry._classes.items()
        if cls.__module__.startswith("posterity.")
    }
    assert declared == names.HOMES


def test_no_released_name_has_gone():
    assert set((FOLDER / "names.txt").read_text().split()) <= set(names.HOMES)


def test_every_step_is_for_a_stored_name_and_no_format_is_skipped():
    assert list(migrations.STEPS) == list(range(1, archive.FORMAT))
    assert {name for steps in migrations.STEPS.values() for name in steps} <= set(names.HOMES)


def test_opening_a_file_imports_only_what_it_holds():
    script = (
        "import sys, posterity; posterity.load_posterior(sys.argv[1]).sample(5); "
        "assert not {'jax', 'sklearn', 'llvmlite'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, FOLDER / "results"], check=True)


def part(name, **fields):
    return {"part": name, "fields": fields}


def test_steps_run_in_order_from_the_files_format_and_from_the_inside_out():
    def split(node):
        node["fields"]["low"], node["fields"]["high"] = node["fields"].pop("ends")["tuple"]

    def rename(node):
        node["part"] = "interval"

    def measure(node):
        node["fields"]["width"] = node["fields"]["high"] - node["fields"]["low"]

    def total(node):
        node["fields"]["total"] = sum(each["fields"]["width"] for each in node["fields"]["sides"])

    steps = {1: {"range": split}, 2: {"range": rename}, 3: {"interval": measure, "box": total}}
    latest = part("box", sides=[part("interval", low=1, high=4, width=3)], total=3)
    for start, side in [
        (1, part("range", ends={"tuple": [1, 4]})),
        (2, part("range", low=1, high=4)),
        (3, part("interval", low=1, high=4)),
    ]:
        tree = {"dict": [["key", part("box", sides=[side])]]}
        migrations.migrate(tree, start, steps)
        assert tree == {"dict": [["key", latest]]}
    migrations.migrate(tree, 4, steps)
    assert tree == {"dict": [["key", latest]]}


@pytest.mark.parametrize(("number", "scale"), [(1, 6.0), (2, 3.0)])
def test_loading_migrates_an_earlier_file_alone(number, scale, tmp_path, monkeypatch):
    def double(node):
        node["fields"]["scale"] *= 2

    monkeypatch.setitem(migrations.STEPS[1], "prior.normal", double)
    bounds = {"tuple": [{"float": "-inf"}, {"float": "inf"}]}
    value = part("prior.normal", bounds=bounds, parameter_scale="lin", location=0.0, scale=3.0)
    with zipfile.ZipFile(tmp_path / "old", "w") as file:
        file.writestr(archive.HEADER, json.dumps({"format": number, "kind": "x", "value": value}))
    assert archive.load(tmp_path / "old", "x") == po.priors.Normal(0, scale)
