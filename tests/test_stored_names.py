"""The table of stored names, and migrations."""

import json
import subprocess
import sys
import zipfile

import pytest
from stored_formats import FOLDER
from stored_names import header, names_in, sample_files, stored_classes

import posterity as po
from posterity import archive
from posterity.archive import migrations, names, registry


def test_every_class_is_found_from_its_stored_name():
    for name, cls in stored_classes().items():
        # A package that is imported registers what its modules define.
        assert f"{cls.__module__}.".startswith(f"{names.module_of(name)}."), name
    assert set(names.HOMES) <= set(stored_classes())


def test_a_released_name_still_has_its_class_or_a_step_that_replaces_it():
    released = set((FOLDER / "names.txt").read_text().split())
    migrated = set().union(*(names_in(header(path, migrated=True)) for path in sample_files(1)))
    assert migrated <= set(stored_classes())
    assert set(migrations.STEPS[1]) <= released


def test_no_format_is_skipped():
    assert list(migrations.STEPS) == list(range(1, archive.FORMAT))


@pytest.mark.parametrize("name", ["method.no-such", "method.npe.no-such", "method.__init__", "x"])
def test_an_unknown_name_is_refused(name):
    with pytest.raises(po.InputError, match="does not know"):
        registry.stored_class(name)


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


def test_a_step_may_dissolve_a_class_into_a_plain_value():
    def to_pair(node):
        fields = node["fields"]
        node.clear()
        node["tuple"] = [fields["low"], fields["high"]]

    tree = [part("box", side=part("range", low=1, high=4))]
    migrations.migrate(tree, 1, {1: {"range": to_pair}})
    assert tree == [part("box", side={"tuple": [1, 4]})]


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
